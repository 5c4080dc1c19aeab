"""What an agent may do with jobs. Nothing here needs a session, so outside agents can be served too."""

import re
from typing import Any

from sqlalchemy import func, select

from nightcrew.delivery.routes import resolve_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.tables import jobs as table
from nightcrew.policy import personas
from nightcrew.runs import owners, records
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.session import Caller
from nightcrew.runs.spec import RunSpec
from nightcrew.text import one_line

MOST_LISTED = 100
_LIVE = select(func.count()).where(table.c.creator.is_not(None), table.c.status != "done")


def create(
    home: Home,
    work: RunSpec,
    schedule: str,
    name: str | None = None,
    output: str | None = None,
    *,
    conversation: str | None = None,
) -> dict[str, Any]:
    """Schedule `work`, which holds the prompt, the agent's rights, its `creator`, and the routes that it has."""
    if not (schedule.strip() and work.prompt.strip()):
        raise UsageError("A job needs a `schedule` and a `prompt`.")
    with home.db.write():
        _check_room(home, added=1)
        _check_routes(work, output or "")
        wish = "-".join(re.findall(r"\w+", work.prompt.lower())[:4])[:60] or "task"
        options = work.model_dump(exclude_defaults=True) | {"output": output or work.output or "log"}
        job = jobs.add(
            home, name=name or jobs.free_name(home, wish), schedule=schedule, conversation=conversation, **options
        )
    answer = _summaries(home, [job])[0] | {"when": job.schedule.words}
    if not owners.daemon_runs(home):
        limit_of_it = "it fires only while this chat is open" if conversation else "nothing fires yet"
        answer["warning"] = f"No daemon is running, so {limit_of_it}. The user can run `nightcrew daemon start`."
    return answer


def listing(home: Home) -> list[dict[str, Any]]:
    """The jobs that are not done: agents' own first, then the soonest."""
    live = jobs.SELECT.where(table.c.status != "done")
    first = live.order_by(table.c.creator.is_(None), table.c.next_at.nulls_last()).limit(MOST_LISTED)
    return _summaries(home, [Job.of(row) for row in home.db.rows(first)])


def update(caller: Caller, name: str, schedule: str | None, prompt: str | None, paused: bool | None) -> dict[str, Any]:
    home = caller.home
    changes = {key: value for key, value in {"schedule": schedule, "prompt": prompt}.items() if value and value.strip()}
    if not changes and paused is None:
        raise UsageError("Nothing to change. Give a `schedule`, a `prompt` or `paused`.")
    with home.db.write():
        before = job = _managed(caller, name, "change", "edit")
        if "prompt" in changes and job.spec.run.script:
            raise UsageError(f"Job '{job.name}' runs a script, and has no prompt.")
        if changes:
            job = jobs.edit(home, job.name, paused=None, **changes)
        if paused is not None and paused != (job.status == "paused"):
            job = (jobs.pause if paused else jobs.resume)(home, job.name)
        if job.creator and before.status == "done":
            _check_room(home, added=0)
    return _summaries(home, [job])[0] | {"when": job.schedule.words}


def delete(caller: Caller, name: str) -> str:
    home = caller.home
    with home.db.write():
        job = _managed(caller, name, "delete", "remove")
        run_id = records.get(home, caller.id).root if caller.in_a_run else None
        return f"Deleted {jobs.remove(home, job.name, sparing=run_id).name}."


def _managed(caller: Caller, name: str, verb: str, command: str) -> Job:
    """With a person behind it, an agent may manage its persona's jobs. Alone, only what it made, or its own task."""
    home, asker, job = caller.home, caller.spec, jobs.find(caller.home, name)
    own = job.creator and (
        job.creator == caller.id or (isinstance(asker.origin, JobSlot) and asker.origin.job == job.id)
    )
    if not own and not (asker.by_person and _persona(home, job.spec.run) == _persona(home, asker)):
        raise UsageError(f"Job '{job.name}' is not yours to {verb}. The user can, with `nightcrew cron {command}`.")
    return job


def _check_room(home: Home, *, added: int) -> None:
    if home.db.value(_LIVE) + added > (limit := home.config.limits.agent_jobs):
        raise UsageError(f"Agents may keep {limit} jobs (limits.agent_jobs), and have that many. Delete one first.")


def _persona(home: Home, spec: RunSpec) -> str | None:
    return spec.persona or personas.active_id(home)


def _check_routes(work: RunSpec, output: str) -> None:
    """Delivery is not judged by policy, so an agent gets no address that a person has not chosen."""
    granted = resolve_routes(work.output, work)
    for route in resolve_routes(output, work):
        if route not in granted and route.kind != "log" and not (route.kind == "notify" and ":" not in route.address):
            raise UsageError(
                f"You cannot send to {route}. Use `log` or `notify:NAME`, or have the job's prompt do it with a tool."
            )


def _summaries(home: Home, found: list[Job]) -> list[dict[str, Any]]:
    shown = ("id", "name", "schedule", "timezone", "status", "last_run", "last_status", "next_run", "cost_30d_usd")
    brief = ("prompt", "script", "watch", "after", "after_failure", "last_error")
    return [
        {key: job[key] for key in shown} | {key: one_line(job[key], 200) for key in brief if job[key]}
        for job in (jobs.describe(home, [job])[0] for job in found)
    ]
