"""A slot is one occasion for a job to run: a due time, the success of the job before, or a webhook's call.

A slot that has to wait its turn is a queued run with no time to wake. The end of the run before gives it one.
"""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from sqlalchemy.exc import OperationalError

from nightcrew.errors import ConflictError, NightcrewError, StoreError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.policy.decision import line_changes
from nightcrew.runs import journal, lifecycle
from nightcrew.runs.entries import BusDrained, ModelReply, RequestedCall, ToolResult
from nightcrew.runs.feature import toolbox
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

MOST_HELD = 100
log = logging.getLogger(__name__)


class NoRoomError(ConflictError):
    """The job cannot take a call now. Nothing was recorded, so the caller may try again."""


@contextmanager
def apart(home: Home, on_fault: Callable[[str], object]) -> Iterator[None]:
    """A part of a transaction. If it fails it is undone, `on_fault` is told why, and the rest goes on."""
    try:
        with home.db.savepoint():
            yield
    except (StoreError, OperationalError):
        raise
    except NightcrewError as error:
        on_fault(str(error))
    except Exception as error:
        log.exception("A fault in nightcrew.")
        on_fault(f"Internal error: {error!r}")


def unit(home: Home, job: Job, key: str, due: float) -> AbstractContextManager[None]:
    """The start of one slot. If that fails, a failed run says why, and no other job is held up."""
    return apart(home, partial(fail, home, job, key, due))


def fail(home: Home, job: Job, key: str, due: float, why: str) -> Run:
    """It reads nothing of the job's spec, which may be what is broken."""
    spec = RunSpec(origin=JobSlot(job=job.id))
    return lifecycle.record(home, spec, key, Failed("agent", why), due_at=due, **job.stamp)


def fill(
    home: Home, job: Job, key: str, due: float, *, owed: bool = False, awaited: bool = False, **brought: Any
) -> Run:
    """Start the slot, hold it or skip it, by the job's --overlap. One that is `owed` is held rather than skipped.

    `brought` is its `input`, with its `source` if that is outside. One that is `awaited` may raise NoRoomError.
    """
    policy = job.spec.overlap or ("queue" if brought else "skip")
    for run in reversed(jobs.open_runs(home, job.id)):
        if (policy == "replace" and not owed) or (not brought and _is_stale(home, run)):
            lifecycle.cancel(home, run.id)
    ahead = release(home, job.id)
    if why := _no_room(job, policy, [run for run in ahead if not run.cancel], owed=owed, distinct=bool(brought)):
        if awaited and policy != "skip":
            raise NoRoomError(f"Job '{job.name}' has no room for this call. {why} Try again later.")
        return skip(home, job, key, due, Outcome("skipped", "overlap", why))
    wake_at = None if ahead and policy != "allow" else time.time() + random.uniform(0, job.spec.jitter)
    return submit(home, job.run_spec(**job.gates, **brought), key, due_at=due, wake_at=wake_at, **job.stamp)


def skip(home: Home, job: Job, key: str, due: float, outcome: Outcome) -> Run:
    return lifecycle.record(home, job.run_spec(), key, outcome, due_at=due, **job.stamp)


def submit(home: Home, spec: RunSpec, key: str, *, wake_at: float | None, **columns: Any) -> Run:
    """What was fine when the job was saved may not be now. That is then the run's failure."""
    try:
        return lifecycle.submit(home, spec, key, wake_at=wake_at, **columns)
    except UsageError as error:
        return lifecycle.record(home, spec, key, Failed("agent", str(error)), **columns)


def release(home: Home, job_id: str) -> list[Run]:
    """Let the oldest held slot go, if nothing is before it. Returns the job's open runs."""
    ahead = jobs.open_runs(home, job_id)
    if ahead and all(map(_is_held, ahead)):
        ahead[0] = lifecycle.wake(home, ahead[0])
    return ahead


def _no_room(job: Job, policy: str, ahead: list[Run], *, owed: bool, distinct: bool) -> str | None:
    if not ahead:
        return None
    held = sum(map(_is_held, ahead))
    if len(ahead) >= job.slots_left:
        return "The last of the runs that --times allows had not ended."
    if policy == "queue" or owed:
        # One due time is as good as another, but each input is work of its own.
        room = MOST_HELD if owed or distinct else 1
        return None if held < room else f"Run {ahead[0].id} had not ended, and the queue behind it was full."
    if parked := next((run for run in ahead if run.waits_for_person and not (distinct and policy == "allow")), None):
        return f"Run {parked.id} was still waiting for a person."
    return None if policy == "allow" else f"Run {ahead[0].id} had not ended."


def _is_held(run: Run) -> bool:
    return run.status == "queued" and run.wake_at is None and run.owner is None


def _is_stale(home: Home, run: Run) -> bool:
    """Whether it waits for a person and has changed nothing, so that a newer slot does the same work better."""
    slot, of_tree = run.spec.origin, runs.c.root == run.id
    if not run.waits_for_person or not isinstance(slot, JobSlot) or slot.by_hand or slot.input is not None:
        return False
    if run.is_due:  # it has its answer, and is about to go on
        return False
    if journal.read_kind(home, BusDrained, of_tree):  # input that no later run would get
        return False
    harmless = {name for name, tool in toolbox(home, run.spec).items() if tool.effect == "read"}
    replies = journal.read_kind(home, ModelReply, of_tree)
    reads = {(by, call.key) for by, reply in replies for call in reply.calls if _only_reads(call)}
    return all(
        result.name in harmless or result.invalid or (by, result.key) in reads
        for by, result in journal.read_kind(home, ToolResult, of_tree)
    )


def _only_reads(call: RequestedCall) -> bool:
    match call:
        case RequestedCall(name="shell_exec", args={"command": str(line)}):
            return not line_changes(line)
    return False
