"""The first page. Each query is bounded by an index, so it stays quick however many runs are kept."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Integer, cast, func, select

from nightcrew.board import cards
from nightcrew.budget import accounts
from nightcrew.delivery import outbox
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle, records
from nightcrew.runs.tables import runs
from nightcrew.server.api.common import Here
from nightcrew.server.pages.common import page
from nightcrew.server.pages.control import accounts_of

DAY, STEP = 86400, 1800
LANES, LISTED, DRAWN = 10, 5, 10_000
WORST_LAST = ("skipped", "cancelled", "succeeded", "queued", "running", "waiting", "interrupted", "failed")
_TOP = runs.c.root == runs.c.id
router = APIRouter()


@dataclass
class Lane:
    """A row of the timeline. Its marks are keyed by half hours since the timeline's start."""

    job: str | None
    past: dict[int, dict[str, Any]] = field(default_factory=dict)
    due: dict[int, float] = field(default_factory=dict)
    has_page: bool = False  # a job's runs outlast it


@router.get("/")
def overview(home: Here, request: Request) -> Response:
    lifecycle.reap(home)
    now, sent = time.time(), outbox.outbox.c
    start, recent = now - now % 60 - DAY, runs.c.created_at >= now - DAY

    def count(status: str, *conditions: Any) -> int:
        return int(home.db.value(select(func.count()).where(runs.c.status == status, *conditions)))

    counts = {status: count(status, recent, ~runs.c.recovered) for status in ("succeeded", "failed")} | {
        "running": count("running")
    }
    lanes = _lanes(home, start, now)
    return page(
        request,
        "overview",
        counts=counts,
        fresh=not lanes and not records.newest(home, limit=1),
        asking=approvals.pending(home),
        stalled=records.newest(home, _TOP, runs.c.status == "interrupted", runs.c.wake_at.is_(None), limit=LISTED),
        reviews=cards.where(home, cards.cards.c.lane == "review"),
        undelivered=outbox.deliveries(
            home, sent.created_at >= start, sent.status.in_(("failed", "unconfirmed")), limit=LISTED
        ),
        failures=_failures(home, start),
        lanes=lanes,
        steps=2 * DAY // STEP,
        hours=list(_hours(home, start)),
        days=accounts.spend_by_day(home),
        overall=accounts.show(home),
        capped=[entry for entry in accounts_of(home) if entry["account"] and entry["account"]["remaining"]],
        listed=LISTED,
    )


def _failures(home: Home, start: float) -> list[tuple[records.Run, int]]:
    """Each job's latest failure, with how many it had, so that one which fails every minute hides no other."""
    failed = (_TOP, runs.c.status == "failed", ~runs.c.recovered, runs.c.created_at >= start)
    latest = func.max(runs.c.created_at).label("at")
    groups = (
        select(runs.c.job_id.label("job"), latest, func.count().label("runs")).where(*failed).group_by(runs.c.job_id)
    )
    return [
        (run, row["runs"])
        for row in home.db.rows(groups.order_by(latest.desc()).limit(2 * LISTED))
        for run in records.newest(home, *failed, runs.c.job_id == row["job"], runs.c.created_at == row["at"], limit=1)
    ]


def _lanes(home: Home, start: float, now: float) -> list[Lane]:
    """Jobs that failed come first, then those that are due soonest. Runs of no job share the last lane."""
    past = _past(home, start)
    soonest = jobs.SELECT.where(jobs.jobs.c.next_at < now + DAY).order_by(jobs.jobs.c.next_at).limit(LANES)
    failed = [job for job, marks in past.items() if any(mark["status"] == "failed" for mark in marks.values())]
    wanted = dict.fromkeys([*failed, *(row["name"] for row in home.db.rows(soonest)), *past])
    lanes = {name: Lane(name, past.get(name, {})) for name in sorted([name for name in wanted if name][:LANES])}
    for job in jobs.where(home, jobs.jobs.c.name.in_(lanes)):
        lanes[job.name].has_page = True
        with suppress(UsageError):  # a schedule that no longer parses has no times
            due, marks = job.next_at, lanes[job.name].due
            while due and due < start + 2 * DAY and len(marks) < job.slots_left:
                marks[step := int((max(due, now) - start) // STEP)] = due
                due = job.schedule.next(start + (step + 1) * STEP - 0.001)
    return [*lanes.values(), *([Lane(None, past[None])] if None in past else [])]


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


def _hours(home: Home, start: float) -> Iterator[tuple[float, str]]:
    """Every sixth hour of the clock, as a percentage of the timeline's width and a label."""
    zone = home.zone
    for moment in range(int(start - start % 900) + 900, int(start + 2 * DAY), 900):
        local = datetime.fromtimestamp(moment, zone)
        if local.minute == 0 and local.hour % 6 == 0:
            yield round((moment - start) / (2 * DAY) * 100, 2), local.strftime("%H:%M" if local.hour else "%a")
