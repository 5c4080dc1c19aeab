import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

from sqlalchemy import bindparam, func, select

from nightcrew.delivery.routes import resolve_routes
from nightcrew.home import Home
from nightcrew.jobs import after_run, commands, jobs, prompts, slots, timer
from nightcrew.jobs.clock import Clock
from nightcrew.jobs.opening import open_slot
from nightcrew.jobs.state import state_write
from nightcrew.jobs.tools import TOOLS, cron_list
from nightcrew.jobs.watcher import Watcher
from nightcrew.runs.entries import TurnEnd, every
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed
from nightcrew.runs.outputs import shorten
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.text import clip

FAILURE_MARK = "[CRON_FAILURE]"
log = logging.getLogger(__name__)


_DUE_BY = select(func.count()).where(jobs.jobs.c.next_at <= bindparam("until"))


class Scheduling(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        named = [pattern for pattern in spec.tools or () if pattern.startswith("cron")]
        return [
            offered
            for offered in TOOLS
            if spec.by_person or offered is cron_list or any(fnmatchcase(offered.name, name) for name in named)
        ] + [state_write] * isinstance(spec.origin, JobSlot)

    async def prepare(self, session: Session) -> None:
        if session.spec.script and (ends := every(TurnEnd, session.journal.entries)) and session.begun:
            result = shorten(session, ends[0].error or ends[0].output or "", commands.GATE_TEXT)  # a person replied
            told = prompts.as_outside_data(result, "script")
            session.instructions.append(f"The user asks about a run of `{session.spec.script}`:\n{told}")
        if isinstance(slot := session.spec.origin, JobSlot) and not session.begun:
            await open_slot(session, slot)

    async def verify(self, session: Session, output: str) -> None:
        if isinstance(session.spec.origin, JobSlot) and output.lstrip().startswith(FAILURE_MARK):
            reason = output.lstrip().removeprefix(FAILURE_MARK).strip()
            raise Failed("agent", clip(reason, commands.ERROR_TEXT) or "The agent said that it failed.", output)

    def finished(self, home: Home, run: Run) -> None:
        if isinstance(slot := run.spec.origin, JobSlot):
            with _apart(home, run):
                after_run.after_slot(home, run, slot)
        if run.job_id and (run.started_at or run.status == "cancelled"):
            slots.release(home, run.job_id)

    def turn_ended(self, home: Home, run: Run) -> None:
        if run.spec.chat:
            with _apart(home, run):
                after_run.after_chat_turn(home, run)

    def on_failure(self, home: Home, run: Run) -> str | None:
        job = jobs.get(home, run.job_id) if run.job_id else None
        return ",".join(map(str, resolve_routes(job.spec.on_failure or "", job.spec.run))) if job else None

    def backlog(self, home: Home, until: float) -> int:
        return int(home.db.value(_DUE_BY, {"until": until}))

    async def serve(self, home: Home) -> None:
        clock = Clock(home)

        def tick_and_show_it() -> float | None:
            again = clock.tick()
            timer.pulse(home).touch()
            return again

        await asyncio.gather(home.wakeup.repeat(tick_and_show_it), Watcher(home).serve())


def _apart(home: Home, run: Run) -> AbstractContextManager[None]:
    """A job whose stored spec is broken must not undo the run's end."""
    return slots.apart(home, lambda why: log.error("After run %s: %s", run.id, why))
