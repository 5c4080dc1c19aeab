import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Any

from nightcrew.delivery.routes import resolve_routes
from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.runs.outcome import Failed
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import Call, Tool, tool
from nightcrew.schedule import agent_jobs, commands, conversations, jobs, prompts, sequel, slots, timer
from nightcrew.schedule.clock import Clock
from nightcrew.text import clip

FAILURE_MARK = "[CRON_FAILURE]"
log = logging.getLogger(__name__)


@tool("database")
def cron_create(call: Call, schedule: str, prompt: str, name: str | None = None, output: str | None = None) -> Any:
    """Schedule a prompt for later. `schedule`: cron (six fields: seconds first), 'every 2h', 'in 10m' or
    'at 2027-03-01 14:00'. `output`: notify:NAME."""
    session = call.session
    work = session.delegated(prompt).but(output=session.spec.output)
    conversation = session.run.id if conversations.NOTE in session.spec.notes else None
    return agent_jobs.create(session.home, work, schedule, name, output, conversation=conversation)


@tool("read")
async def cron_list(call: Call) -> Any:
    """List scheduled jobs."""
    return agent_jobs.listing(call.session.home)


@tool("database")
def cron_delete(call: Call, id: str) -> str:
    """Delete a job, by id or name."""
    session = call.session
    return agent_jobs.delete(session.home, session.spec.but(creator=session.run.id), id, run_id=session.run.root)


class Scheduling(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        named = [pattern for pattern in spec.tools or () if pattern.startswith("cron")]
        return [
            offered
            for offered in (cron_create, cron_list, cron_delete)
            if spec.by_person or offered is cron_list or any(fnmatchcase(offered.name, name) for name in named)
        ]

    async def prepare(self, session: Session) -> None:
        if session.spec.script and session.begun:  # a person has replied to it, and the model takes over
            ended = next(event.data for event in session.journal.events if event.kind == "end")
            result = clip(ended["error"] or ended["output"] or "", commands.GATE_TEXT)
            told = prompts.as_outside_data(result, "script")
            return session.instructions.append(f"The user asks about a run of `{session.spec.script}`:\n{told}")
        if session.spec.script:
            session.agent = commands.run_script
        if jobs.NOTE in session.spec.notes and not session.begun:
            await _open_slot(session, session.spec.notes[jobs.NOTE])

    async def verify(self, session: Session, output: str) -> None:
        if jobs.NOTE in session.spec.notes and output.lstrip().startswith(FAILURE_MARK):
            reason = output.lstrip().removeprefix(FAILURE_MARK).strip()
            raise Failed("agent", clip(reason, commands.ERROR_TEXT) or "The agent said that it failed.", output)

    def finished(self, home: Home, run: Run) -> None:
        if note := run.stored_spec.get("notes", {}).get(jobs.NOTE):
            with _apart(home, run):
                sequel.after_slot(home, run, note)
        if run.job_id and (run.started_at or run.status == "cancelled"):
            slots.release(home, run.job_id)

    def turn_ended(self, home: Home, run: Run) -> None:
        if conversations.NOTE in run.stored_spec.get("notes", {}):
            with _apart(home, run):
                sequel.after_chat_turn(home, run)

    def on_failure(self, home: Home, run: Run) -> str | None:
        job = jobs.get(home, run.job_id) if run.job_id else None
        return ",".join(map(str, resolve_routes(job.spec.on_failure or "", job.spec.run))) if job else None

    async def serve(self, home: Home) -> None:
        clock = Clock(home)

        def tick_and_show_it() -> float | None:
            again = clock.tick()
            timer.pulse(home).touch()
            return again

        await home.bell.repeat(tick_and_show_it)


def _apart(home: Home, run: Run) -> AbstractContextManager[None]:
    """A job whose stored spec is broken must not undo the run's end."""
    return slots.apart(home, lambda why: log.error("After run %s: %s", run.id, why))


async def _open_slot(session: Session, note: dict[str, Any]) -> None:
    """Pass the gates, and hand what they and the slot brought to the prompt or the script."""
    home, spec = session.home, session.spec
    job, brought = jobs.get(home, note["job"]), note.get("input", "")
    outputs = await commands.pass_gates(session, note, job.seen if job else None)
    if "source" in note and not spec.script:
        brought = prompts.as_outside_data(brought, note["source"])
    given = "\n\n".join(filter(None, [brought, *outputs]))
    if spec.script:
        session.spec = spec.noting(jobs.NOTE, note | {"input": given})
    else:
        session.spec = spec.but(prompt=prompts.render(home, job, spec.prompt, given))
