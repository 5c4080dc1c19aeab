"""The Overview's chart of a day past and a day to come."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Integer, cast, func, select

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.runs.tables import runs

DAY, STEP = 86400, 1800
LANES, DRAWN = 10, 10_000
WORST_LAST = ("skipped", "cancelled", "succeeded", "queued", "running", "waiting", "interrupted", "failed")


@dataclass
class Lane:
    """A row of the timeline. Its marks are keyed by half hours since the timeline's start."""

    job: str | None
    past: dict[int, dict[str, Any]] = field(default_factory=dict)
    due: dict[int, float] = field(default_factory=dict)
    has_page: bool = False  # a job's runs outlast it


def lanes(home: Home, start: float, now: float) -> list[Lane]:
    """Jobs that failed come first, then those that are due soonest. Runs of no job share the last lane."""
    past = _past(home, start)
    soonest = jobs.SELECT.where(jobs.jobs.c.next_at < now + DAY).order_by(jobs.jobs.c.next_at).limit(LANES)
    failed = [job for job, marks in past.items() if any(mark["status"] == "failed" for mark in marks.values())]
    wanted = dict.fromkeys([*failed, *(row["name"] for row in home.db.rows(soonest)), *past])
    found = {name: Lane(name, past.get(name, {})) for name in sorted([name for name in wanted if name][:LANES])}
    for job in jobs.where(home, jobs.jobs.c.name.in_(found)):
        found[job.name].has_page = True
        with suppress(UsageError):  # a schedule that no longer parses has no times
            due, marks = job.next_at, found[job.name].due
            while due and due < start + 2 * DAY and len(marks) < job.slots_left:
                marks[step := int((max(due, now) - start) // STEP)] = due
                due = job.schedule.next(start + (step + 1) * STEP - 0.001)
    return [*found.values(), *([Lane(None, past[None])] if None in past else [])]


def _past(home: Home, start: float) -> dict[str | None, dict[int, dict[str, Any]]]:
    """For each job and half hour, the runs with the worst status."""
    step = cast(func.round((runs.c.created_at - start) / STEP - 0.5), Integer).label("step")
    newest = select(runs.c.id, runs.c.job, runs.c.status, runs.c.created_at, step).where(runs.c.created_at > start)
    name_taken = select(jobs.jobs).where(jobs.jobs.c.name == runs.c.job, jobs.jobs.c.id != runs.c.job_id).exists()
    drawn = (
        newest.where(runs.c.parent.is_(None), ~name_taken).order_by(runs.c.created_at.desc()).limit(DRAWN).subquery().c
    )
    keys = drawn.job, drawn.step, drawn.status
    sums = func.count().label("runs"), func.min(drawn.id).label("id"), func.min(drawn.created_at).label("at")
    marks: dict[str | None, dict[int, dict[str, Any]]] = defaultdict(dict)
    rows = home.db.rows(select(*keys, *sums).group_by(*keys))
    for row in sorted(rows, key=lambda row: WORST_LAST.index(row["status"])):
        marks[row["job"]][row["step"]] = dict(row)
    return marks


def hours(home: Home, start: float) -> Iterator[tuple[float, str]]:
    """Every sixth hour of the clock, as a percentage of the timeline's width and a label."""
    zone = home.zone
    for moment in range(int(start - start % 900) + 900, int(start + 2 * DAY), 900):
        local = datetime.fromtimestamp(moment, zone)
        if local.minute == 0 and local.hour % 6 == 0:
            yield round((moment - start) / (2 * DAY) * 100, 2), local.strftime("%H:%M" if local.hour else "%a")
