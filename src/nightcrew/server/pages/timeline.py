"""The Overview's chart of a day past and a day to come."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Integer, Subquery, case, cast, func, select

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
    drawn = _drawn(start)
    fails = func.max(case((drawn.c.status == "failed", 1), else_=0)).label("fails")
    ran = home.db.rows(select(drawn.c.job, fails).group_by(drawn.c.job).order_by(drawn.c.job))
    soonest = jobs.SELECT.where(jobs.jobs.c.next_at < now + DAY).order_by(jobs.jobs.c.next_at).limit(LANES)
    wanted = [*(row["job"] for row in ran if row["fails"]), *(row["name"] for row in home.db.rows(soonest))]
    names = sorted([name for name in dict.fromkeys([*wanted, *(row["job"] for row in ran)]) if name][:LANES])
    past = _past(home, drawn, names)
    found = {name: Lane(name, past.get(name, {})) for name in names}
    for job in jobs.where(home, jobs.jobs.c.name.in_(found)):
        found[job.name].has_page = True
        with suppress(UsageError):  # a schedule that no longer parses has no times
            due, marks = job.next_at, found[job.name].due
            while due and due < start + 2 * DAY and len(marks) < job.slots_left:
                marks[step := int((max(due, now) - start) // STEP)] = due
                due = job.schedule.next(start + (step + 1) * STEP - 0.001)
    return [*found.values(), *([Lane(None, past[None])] if None in past else [])]


def _drawn(start: float) -> Subquery:
    """The newest runs, each with its half hour."""
    step = cast(func.round((runs.c.created_at - start) / STEP - 0.5), Integer).label("step")
    newest = select(runs.c.id, runs.c.job, runs.c.status, runs.c.created_at, step).where(runs.c.created_at > start)
    name_taken = select(jobs.jobs).where(jobs.jobs.c.name == runs.c.job, jobs.jobs.c.id != runs.c.job_id).exists()
    return newest.where(runs.c.parent.is_(None), ~name_taken).order_by(runs.c.created_at.desc()).limit(DRAWN).subquery()


def _past(home: Home, drawn: Subquery, names: list[str]) -> dict[str | None, dict[int, dict[str, Any]]]:
    """For these jobs and for none, each half hour's runs with the worst status."""
    keys, in_a_lane = (drawn.c.job, drawn.c.step, drawn.c.status), drawn.c.job.in_(names) | drawn.c.job.is_(None)
    sums = func.count().label("runs"), func.min(drawn.c.id).label("id"), func.min(drawn.c.created_at).label("at")
    marks: dict[str | None, dict[int, dict[str, Any]]] = defaultdict(dict)
    rows = home.db.rows(select(*keys, *sums).where(in_a_lane).group_by(*keys))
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
