"""What a person, a model or another agent can do with remote jobs. Each function returns the job's JSON.

With `creator`, a function knows only the jobs that were delegated under that name.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select

from nightcrew.config.fields import InvalidError, parse
from nightcrew.errors import NotFoundError
from nightcrew.external.acp.record import TaskState, session_id
from nightcrew.external.ssh import hosts, slots
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.external.ssh.slots import placements
from nightcrew.home import Home
from nightcrew.runs import journal, lifecycle, records
from nightcrew.runs.entries import Entry, HostProbed, ModelReply, Note, TaskSent, ToolResult, TurnEnd, every, last
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.runs.tools import as_text
from nightcrew.text import one_line
from nightcrew.units import iso, to_usd

GOAL_LIMIT, CONTEXT_LIMIT = 50_000, 200_000
ACTIVITY_LINES, LOG_LINES = 8, 60
CANCEL_PATIENCE = 30.0
POLL = 0.2
Job = dict[str, Any]


def delegate(
    home: Home,
    goal: str,
    host: str | None = None,
    workspace: str | None = None,
    context: str | None = None,
    profile: str | None = None,
    max_turns: int | None = None,
    timeout: float | str | None = None,
    *,
    key: str | None = None,
    creator: str | None = None,
    **options: Any,
) -> Job:
    """Start a job, and return at once. The same key twice is the same job. `options` are more fields of its RunSpec.

    Raises RefusedError.
    """
    if not 0 < len(goal.strip()) <= GOAL_LIMIT:
        raise RefusedError("invalid_task", f"The goal must have 1 to {GOAL_LIMIT:,} characters.")
    if len(context or "") > CONTEXT_LIMIT:
        raise RefusedError("invalid_task", f"The context may have at most {CONTEXT_LIMIT:,} characters.")
    task = {"prompt": f"{goal}\n\n<context>\n{context}\n</context>" if context else goal, "creator": creator}
    task |= {"host": host or hosts.default_alias(home), "workdir": workspace, "persona": profile}
    # A limit that is left out is the host's own, to which these are cut.
    limits = {
        "max_iterations": 10**9 if max_turns is None else max_turns,
        "timeout": 10**9 if timeout is None else timeout,
    }
    try:
        spec = parse(RunSpec, options | task | limits)
    except InvalidError as error:
        raise RefusedError("invalid_task", str(error).replace("max_iterations", "max_turns")) from None
    with home.db.write():
        job_id = f"rw_{lifecycle.id_for(key) if key else os.urandom(8).hex()}"
        known = slots.placement(home, job_id)
        run = lifecycle.submit(home, spec, id=job_id, wake_at=None)
        if not known and slots.take(home, run):
            lifecycle.wake(home, run)
        elif not known:  # in line, where it needs no process
            lifecycle.change(home, run.id, wake_at=time.time() + slots.LOOK_AGAIN)
    return _brief(home, run, journal.read(home, run.id))


def count(home: Home, creator: str) -> int:
    return int(home.db.value(select(func.count()).where(placements.c.creator == creator)))


def find(home: Home, job_id: str, creator: str | None = None) -> Run:
    """A job by its id or the start of it. One whose controller has died gets a new one."""
    slots.revive_all(home)
    run = records.get(home, home.db.complete(runs.c.id, job_id, "remote job"))
    if not run.spec.host or creator not in (None, run.spec.creator):
        raise NotFoundError(f"No remote job has an id that starts with '{job_id}'.")
    return run


def status(home: Home, job_id: str, creator: str | None = None) -> Job:
    run = find(home, job_id, creator)
    entries = journal.read(home, run.id)
    return _brief(home, run, entries) | {"activity": _lines(entries, 160)[-ACTIVITY_LINES:]}


def result(home: Home, job_id: str, creator: str | None = None) -> Job:
    """`success` is true only for a job that has succeeded."""
    run = find(home, job_id, creator)
    entries = journal.read(home, run.id)
    host, sent = last(HostProbed, entries), last(TaskSent, entries)
    counted, exit_status = not sent or sent.counts_tokens, TaskState.of(_last_turn(run, entries)).exit_status
    usual_exit = {"succeeded": 0, "cancelled": 130}.get(run.status, 1)
    return _brief(home, run, entries) | {
        "success": run.status == "succeeded",
        "output": run.output,
        "session_id": session_id(entries),
        "agent": host and host.agent,
        "workspace": host and host.workspace,
        "usage": {
            "input_tokens": run.input_tokens if counted else None,
            "output_tokens": run.output_tokens if counted else None,
            "cost_usd": None if host and host.agent == "hermes" else to_usd(run.cost),
        },
        "logs": _lines(entries, 400)[-LOG_LINES:],
        "exit_status": (usual_exit if exit_status is None else exit_status) if run.finished else None,
    }


async def wait(home: Home, job_id: str, creator: str | None = None, patience: float | None = None) -> Job:
    """The result, once the job is over or needs a person, or when the patience runs out."""
    deadline = time.monotonic() + (float("inf") if patience is None else patience)
    while not _has_stopped(run := find(home, job_id, creator)) and time.monotonic() < deadline:
        await asyncio.sleep(POLL)
    return result(home, run.id)


def _has_stopped(run: Run) -> bool:
    return run.finished or (not run.is_due and (run.status == "interrupted" or run.waits_for_person))


async def cancel(home: Home, job_id: str, creator: str | None = None) -> Job:
    """End the job here and there. For one that is over here, only what could not be ended there is tried again."""
    with home.db.write():
        if not (run := find(home, job_id, creator)).finished:
            lifecycle.cancel(home, run.id)
        job = _brief(home, run, entries := journal.read(home, run.id))
    if run.finished and job["warning"]:
        from nightcrew.external.ssh.agent import end_there

        await end_there(home, run.id, job["host"], entries[:-1])
    await wait(home, run.id, patience=CANCEL_PATIENCE)
    return status(home, run.id)


def list_jobs(home: Home, limit: int) -> list[Job]:
    """Newest first."""
    slots.revive_all(home)
    found = records.newest(home, runs.c.id.in_(select(placements.c.run_id)), limit=limit)
    return [_brief(home, run, journal.read(home, run.id)) | {"goal": one_line(run.spec.prompt, 200)} for run in found]


def list_hosts(home: Home) -> list[dict[str, Any]]:
    """As configured. Nothing is contacted."""
    remote, busy = home.config.remote, slots.busy(home)
    shown = ("ssh_host", "enabled", "agent", "workspace_root", "profile", "allowed_profiles", "labels", "max_jobs")
    return [
        {"host": alias, "default": alias == remote.default_host, "jobs": busy[alias]}
        | {key: getattr(host, key) for key in shown}
        for alias, host in remote.hosts.items()
    ]


def _brief(home: Home, run: Run, entries: Sequence[Entry]) -> Job:
    place, turn = slots.placement(home, run.id), TaskState.of(_last_turn(run, entries))
    state: str = run.status
    if state in ("queued", "running"):
        state = "queued" if place and place["slot"] == "wanted" else "running" if turn.sent else "starting"
    code = "timeout" if run.reason == "timeout" else turn.error_code or "remote_agent_failed"
    return {
        "success": True,
        "job_id": run.id,
        "host": (place and place["host"]) or run.spec.host,
        "status": state,
        "error": run.error,
        "error_code": {"failed": code, "cancelled": "cancelled"}.get(state),
        "warning": place and place["warning"],
        "created_at": iso(run.created_at, home.zone),
        "seconds": round((run.finished_at or time.time()) - run.created_at, 1),
    }


def _last_turn(run: Run, entries: Sequence[Entry]) -> Sequence[Entry]:
    ends = [0, *(end.seq for end in every(TurnEnd, entries))]
    return entries[ends[-2 if run.finished else -1] :]


def _lines(entries: Sequence[Entry], width: int) -> list[str]:
    lines = []
    for entry in entries:
        match entry:
            case ModelReply():
                lines += [entry.text, *(f"→ {call.name} {as_text(call.args)}" for call in entry.calls)]
            case ToolResult():
                lines.append(f"{'✗' if entry.error else '✓'} {entry.name}: {entry.text}")
            case Note():
                lines.append(entry.text)
    return [one_line(line[: 10 * width], width) for line in lines if line.strip()]
