"""Jobs, runs and the board."""

import time
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import bindparam, select

from nightcrew.board import cards
from nightcrew.errors import UsageError
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.schedules import parse_upcoming
from nightcrew.policy import approvals
from nightcrew.policy.preview import must_ask
from nightcrew.runs import journal, lifecycle
from nightcrew.runs.entries import ToolResult, every
from nightcrew.runs.outcome import STATUSES, Status
from nightcrew.runs.tables import runs
from nightcrew.server.api import jobs as job_routes
from nightcrew.server.api import runs as run_routes
from nightcrew.server.api.common import Here
from nightcrew.server.pages.common import choices, page
from nightcrew.server.render import html
from nightcrew.units import format_time, parse_zone

PAGE, STRIP, EVENTS = 50, 16, 200
_OUTCOMES = (
    select(runs.c.id, runs.c.status, runs.c.created_at)
    .where(runs.c.job_id == bindparam("job_id"))
    .order_by(runs.c.created_at.desc())
    .limit(STRIP)
)
router = APIRouter()


@router.get("/jobs")
def list_jobs(home: Here, request: Request, after: str = "") -> Response:
    found = jobs.SELECT.where(jobs.jobs.c.name > after).order_by(jobs.jobs.c.name).limit(PAGE + 1)
    listed = [Job.of(row) for row in home.db.rows(found)]
    rows = [
        entry | {"words": _in_words(job), "outcomes": home.db.rows(_OUTCOMES, {"job_id": job.id})[::-1]}
        for job, entry in zip(listed, jobs.describe(home, listed[:PAGE]), strict=False)
    ]
    return page(request, "jobs", jobs=rows, more=len(listed) > PAGE)


def _in_words(job: Job) -> str:
    try:
        spec = job.spec
        triggers = (
            spec.schedule and job.schedule.words,
            spec.after and f"After {spec.after}",
            spec.after_failure and f"After {spec.after_failure} fails",
            spec.watch and f"Watches {spec.watch}",
            spec.webhook and "Webhook",
        )
    except UsageError as error:
        return str(error)
    return " · ".join(words for words in triggers if words)


@router.get("/new-job")
def new_job(home: Here, request: Request) -> Response:
    return page(request, "job_form", job={}, choices=choices(home))


@router.get("/jobs/{name}/edit")
def edit_job(home: Here, request: Request, name: str) -> Response:
    return page(request, "job_form", job=job_routes.show_job(home, name), choices=choices(home))


@router.get("/schedule")
def say_schedule(home: Here, request: Request, schedule: str = "", timezone: str = "") -> Response:
    """The part of the job form that says a schedule back."""
    said: dict[str, Any] = {}
    try:
        if schedule.strip():
            zone, now = parse_zone(timezone.strip()) if timezone.strip() else home.zone, time.time()
            parsed = parse_upcoming(schedule, zone, now)
            said = {"words": parsed.words, "times": [format_time(at // 1, zone) for at in parsed.upcoming(now, 3)]}
    except UsageError as error:
        said = {"error": str(error)}
    return html(request, "schedule", **said)


@router.get("/jobs/{name}")
def show_job(home: Here, request: Request, name: str) -> Response:
    job, times, asks = jobs.find(home, name), [], []
    with suppress(UsageError):  # a job that is broken must still be shown, to be mended
        times = job.schedule.upcoming(time.time(), int(min(4, job.slots_left))) if job.next_at else []
        asks = must_ask(home, lifecycle.admit(home, job.spec.run))
    described = job_routes.described(home, job, secret=True) | {"words": _in_words(job)}
    recent = run_routes.newest(home, None, job.name, None, STRIP)
    return page(request, "job", job=described, times=times, asks=asks, runs=recent)


@router.get("/runs")
def list_runs(home: Here, request: Request, status: Status | None = None, job: str = "", before: str = "") -> Response:
    found = run_routes.newest(home, status, job, before, PAGE + 1)
    shown = {"runs": found[:PAGE], "more": len(found) > PAGE, "statuses": STATUSES, "choices": choices(home)}
    return page(request, "runs", status=status, job=job, **shown)


@router.get("/runs/{id}")
def show_run(home: Here, request: Request, run: run_routes.Found, whole: bool = False) -> Response:
    events = journal.read(home, run.id)
    return page(
        request,
        "run",
        run=run,
        about=run_routes.described(home, run),
        events=events if whole else events[-EVENTS:],
        earlier=0 if whole else max(len(events) - EVENTS, 0),
        results={result.key: result for result in every(ToolResult, events)},
        asking=approvals.pending(home, run.id),
    )


@router.get("/board")
def show_board(home: Here, request: Request) -> Response:
    return page(request, "board", lanes=cards.lanes(home), most=PAGE)


@router.get("/board/{id}")
def show_card(home: Here, request: Request, id: str) -> Response:
    card = cards.find(home, id)
    described = card.spec | cards.describe(home, card)
    asking = approvals.pending(home, card.run_id) if card.run_id else []
    return page(request, "card", card=described, asking=asking, choices=choices(home))
