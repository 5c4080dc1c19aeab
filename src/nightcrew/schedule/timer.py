"""The timer advances a job's next due time and submits its slot in one transaction."""

import logging
import time
from pathlib import Path
from typing import Any

from sqlalchemy import bindparam, func, select

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle
from nightcrew.runs.feature import Feature
from nightcrew.runs.outcome import OPEN, Failed, Outcome
from nightcrew.runs.tables import runs
from nightcrew.schedule.jobs import Job, jobs

JOBS_A_TICK = 200
log = logging.getLogger(__name__)

_NEXT = select(func.min(jobs.c.next_at)).where(jobs.c.next_at.is_not(None))
_DUE = select(jobs).where(jobs.c.next_at <= bindparam("now")).order_by(jobs.c.next_at).limit(JOBS_A_TICK)


class Scheduling(Feature):
    async def serve(self, home: Home) -> None:
        def tick_and_show_it() -> float | None:
            again = tick(home)
            pulse(home).touch()
            return again

        await home.bell.repeat(tick_and_show_it)


def pulse(home: Home) -> Path:
    """The file that the daemon touches after each tick that worked."""
    return home.path / "daemon.pulse"


def tick(home: Home) -> float | None:
    """Submit the slots that are due, and return when the next one is."""
    now, next_at = time.time(), home.db.value(_NEXT)
    if next_at is not None and next_at <= now:
        with home.db.write():
            for row in home.db.rows(_DUE, {"now": now}):
                _fire(home, Job.of(row), row["next_at"], now)
        next_at = home.db.value(_NEXT)
    return None if next_at is None else float(next_at)


def _fire(home: Home, job: Job, due: float, now: float) -> None:
    advance = jobs.update().where(jobs.c.id == job.id)
    try:
        next_at = job.schedule.next(now)
    except UsageError as error:
        log.error("Job %s is paused: %s", job.name, error)
        home.db.execute(advance.values(status="paused", next_at=None))
        return
    home.db.execute(advance.values(status="active" if next_at else "done", next_at=next_at))
    key = f"job {job.id} {due}"
    columns: dict[str, Any] = {"job": job.name, "due_at": due}
    if home.db.row(select(runs.c.id).where(runs.c.job == job.name, runs.c.status.in_(OPEN)).limit(1)):
        lifecycle.record(
            home, job.run_spec, key, Outcome("skipped", "overlap", "The run before had not ended."), **columns
        )
        return
    try:
        lifecycle.submit(home, job.run_spec, key, **columns)
    except UsageError as error:
        lifecycle.record(home, job.run_spec, key, Failed("agent", str(error)), **columns)
