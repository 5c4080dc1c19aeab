"""The timer advances a job's next due time and submits its slot in one transaction."""

import logging
import time
from itertools import islice, takewhile
from pathlib import Path

from sqlalchemy import ColumnElement, bindparam, select, true

from nightcrew.home import Home
from nightcrew.jobs import conversations, jobs, slots
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.schedules import Schedule
from nightcrew.jobs.tables import jobs as table
from nightcrew.runs.outcome import Outcome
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


def tick(home: Home, conversation: str | None = None, *, spared: set[str] | None = None) -> float | None:
    """Submit the slots that are due, and return when the next one is. An open chat does so for its own tasks.

    `spared` is given while the clock is in doubt. It collects the jobs that a wrong time would harm, which wait.
    """
    mine = _whose(home, conversation)
    if spared:
        mine = table.c.id.not_in(spared) & (true() if mine is None else mine)
    upcoming, due = (_NEXT, _DUE) if mine is None else (_NEXT.where(mine), _DUE.where(mine))
    now, next_at = time.time(), home.db.value(upcoming)
    if next_at is not None and next_at <= now:
        with home.db.write():
            deadline = time.monotonic() + LONGEST_TICK
            for row in home.db.rows(due, {"now": now}):
                _fire(home, Job.of(row), row["next_at"], now, attended=bool(conversation), spared=spared)
                if time.monotonic() > deadline:
                    break
        next_at = home.db.value(upcoming)
    return None if next_at is None else float(next_at)


def _whose(home: Home, conversation: str | None) -> ColumnElement[bool] | None:
    if conversation:
        return table.c.conversation == conversation
    attended = conversations.attended(home)
    return table.c.conversation.is_(None) | table.c.conversation.not_in(attended) if attended else None


def _fire(home: Home, job: Job, due: float, now: float, *, attended: bool, spared: set[str] | None) -> None:
    try:
        spec, standing = job.spec, job.standing(now)
        keep = int(min(slots.MOST_HELD, job.slots_left)) if spec.missed == "all" else 1
        passed, latest = _passed(job.schedule, due, min(now, spec.ends_at), keep)
    except Exception as error:
        return _set_aside(home, job, due, error)
    if spared is not None and (standing["next_at"] is None or spec.missed == "all"):
        return spared.add(job.id)
    jobs.change(home, job, **standing)
    if (spec.missed == "skip" or now > spec.ends_at) and now - latest[-1] > max(spec.grace, 1):
        latest = []
    if missed := passed - len(latest):
        number = f"More than {MOST_COUNTED - slots.MOST_HELD:,}" if passed > MOST_COUNTED else f"{missed:,}"
        why = f"{number} slot{'s were' if missed > 1 else ' was'} missed, from {format_time(due, job.zone)}."
        with slots.unit(home, job, key := f"job {job.id} {due} missed", due):
            slots.skip(home, job, key, due, Outcome("skipped", "missed", why))
    if spec.watch and latest:  # one look makes up for all
        jobs.change(home, job, look_at=latest[-1])
        return home.db.after_commit(home.wakeup.notify)
    for slot in latest:
        with slots.unit(home, job, key := f"job {job.id} {slot}", slot):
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
    why = f"The job is paused until `cron edit` and `cron resume` mend it. {error}"
    slots.fail(home, job, f"job {job.id} {due}", due, why)
