"""The timer advances a job's next due time and submits its slot in one transaction."""

import logging
import time
from itertools import islice, takewhile
from pathlib import Path

from sqlalchemy import ColumnElement, bindparam, select

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.spec import RunSpec
from nightcrew.schedule import conversations, jobs, slots
from nightcrew.schedule.forms import Schedule
from nightcrew.schedule.jobs import Job
from nightcrew.schedule.tables import jobs as table
from nightcrew.units import format_time

JOBS_A_TICK = 200
LONGEST_TICK = 0.25  # then other writers get their turn
MOST_COUNTED = 10_000
log = logging.getLogger(__name__)

_NEXT = select(table.c.next_at).where(table.c.next_at.is_not(None)).order_by(table.c.next_at).limit(1)
_DUE = jobs.SELECT.where(table.c.next_at <= bindparam("now")).order_by(table.c.next_at).limit(JOBS_A_TICK)


def pulse(home: Home) -> Path:
    """The file that the daemon touches after each tick that worked."""
    return home.path / "daemon.pulse"


def tick(home: Home, conversation: str | None = None) -> float | None:
    """Submit the slots that are due, and return when the next one is. An open chat does so for its own tasks."""
    mine = _whose(home, conversation)
    upcoming, due = (_NEXT, _DUE) if mine is None else (_NEXT.where(mine), _DUE.where(mine))
    now, next_at = time.time(), home.db.value(upcoming)
    if next_at is not None and next_at <= now:
        with home.db.write():
            deadline = time.monotonic() + LONGEST_TICK
            for row in home.db.rows(due, {"now": now}):
                _fire(home, Job.of(row), row["next_at"], now, attended=bool(conversation))
                if time.monotonic() > deadline:
                    break
        next_at = home.db.value(upcoming)
    return None if next_at is None else float(next_at)


def _whose(home: Home, conversation: str | None) -> ColumnElement[bool] | None:
    if conversation:
        return table.c.conversation == conversation
    attended = conversations.attended(home)
    return table.c.conversation.is_(None) | table.c.conversation.not_in(attended) if attended else None


def _fire(home: Home, job: Job, due: float, now: float, *, attended: bool) -> None:
    try:
        spec, standing = job.spec, job.standing(now)
        keep = int(min(slots.MOST_HELD, job.slots_left)) if spec.missed == "all" else 1
        passed, latest = _passed(job.schedule, due, min(now, spec.ends_at), keep)
    except (UsageError, ValueError, OverflowError) as error:
        return _set_aside(home, job, due, error)
    jobs.change(home, job, **standing)
    if (spec.missed == "skip" or now > spec.ends_at) and now - latest[-1] > max(spec.grace, 1):
        latest = []
    if missed := passed - len(latest):
        number = f"More than {MOST_COUNTED - slots.MOST_HELD:,}" if passed > MOST_COUNTED else f"{missed:,}"
        why = f"{number} slot{'s were' if missed > 1 else ' was'} missed, from {format_time(due, job.zone)}."
        slots.skip(home, job, f"job {job.id} {due} missed", due, Outcome("skipped", "missed", why))
    for slot in latest:
        key = f"job {job.id} {slot}"
        if not conversations.come_back(home, job, key, slot, attended=attended):
            slots.fill(home, job, key, slot, owed=len(latest) > 1)


def _passed(schedule: Schedule, due: float, now: float, keep: int) -> tuple[int, list[float]]:
    """How many slots have come due, counted up to a limit, and the last few of them."""
    so_far = schedule.until(now)
    passed = latest = [due, *islice(so_far.times(due), MOST_COUNTED)]
    if len(passed) > MOST_COUNTED:
        spans = takewhile(lambda span: span < 2 * (now - due), (2.0**power for power in range(64)))
        latest = next(found for span in spans if len(found := list(so_far.times(now - span))) >= keep)
    return len(passed), latest[-keep:]


def _set_aside(home: Home, job: Job, due: float, error: Exception) -> None:
    log.error("Job %s is paused: %s", job.name, error)
    jobs.change(home, job, status="paused", next_at=None)
    failure = Failed("agent", f"The job is paused until `cron edit` and `cron resume` mend it. {error}")
    spec = RunSpec().noting(jobs.NOTE, {"job": job.id})
    lifecycle.record(home, spec, f"job {job.id} {due}", failure, due_at=due, **job.stamp)
