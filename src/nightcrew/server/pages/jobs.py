import time
from contextlib import suppress
from datetime import tzinfo
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import bindparam, select

from nightcrew.backends.walls import enclosure
from nightcrew.backends.walls.plan import Walls, is_contained
from nightcrew.delivery.routes import resolve_routes
from nightcrew.errors import UsageError
from nightcrew.jobs import by_hand, items, jobs, state
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.schedules import parse_upcoming
from nightcrew.jobs.spec import anchored
from nightcrew.jobs.tables import items as source_items
from nightcrew.policy.preview import must_ask
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.server.api import jobs as job_routes
from nightcrew.server.api import runs as run_routes
from nightcrew.server.api.common import Here, workspace
from nightcrew.server.pages.common import PAGE, choices, page
from nightcrew.server.render import html
from nightcrew.units import format_time, parse_zone

STRIP, RECENT = 16, 10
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
        entry | {"words": _in_words(job, home.zone), "outcomes": home.db.rows(_OUTCOMES, {"job_id": job.id})[::-1]}
        for job, entry in zip(listed, jobs.describe(home, listed[:PAGE]), strict=False)
    ]
    return page(request, "jobs", jobs=rows, more=len(listed) > PAGE)


def _in_words(job: Job, usual_zone: tzinfo | None = None) -> str:
    try:
        spec = job.spec
        triggers = (
            spec.schedule and job.schedule.words + ("" if job.zone == usual_zone else f" ({job.zone})"),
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
def say_schedule(home: Here, request: Request, schedule: str = "", timezone: str = "", job: str = "") -> Response:
    """The part of the job form that says a schedule back. One that stays as it is keeps the job's own times."""
    said: dict[str, Any] = {}
    try:
        if schedule.strip():
            zone, now = parse_zone(timezone.strip()) if timezone.strip() else home.zone, time.time()
            stored = jobs.find(home, job) if job else None
            kept = stored if stored and (stored.spec.schedule, stored.zone) == (schedule, zone) else None
            parsed = kept.schedule if kept else parse_upcoming(schedule, zone, now)
            said = {"words": parsed.words, "times": [format_time(at // 1, zone) for at in parsed.upcoming(now, 3)]}
    except UsageError as error:
        said = {"error": str(error)}
    return html(request, "schedule", **said)


@router.get("/paths")
def say_paths(home: Here, request: Request, workdir: str = "", output: str = "", job: str = "") -> Response:
    """The part of the job form that says where its paths lead."""
    typed, paths = {"workdir": workdir.strip(), "output": output.strip()}, {}
    with suppress(UsageError):  # half typed
        spec = jobs.find(home, job).spec.run if job else RunSpec(cwd=workspace(home))
        changed = {name: value for name, value in typed.items() if value != (getattr(spec, name) or "")}
        spec = spec.but(**anchored(changed | {"cwd": workspace(home)}))
        paths["Works in"] = [str(spec.local_path(spec.workdir))]
        paths["Writes"] = [route.address for route in resolve_routes(spec.output, spec) if route.kind == "file"]
    return html(request, "paths", paths=paths)


@router.get("/jobs/{name}/before/{action}")
def say_effects(home: Here, name: str, action: Literal["pause", "remove"]) -> Response:
    """The question to ask first. There is none if nothing else is touched."""
    job = jobs.find(home, name)
    effects = "\n".join((by_hand.effects_of_pause if action == "pause" else by_hand.effects_of_removal)(home, job))
    return PlainTextResponse(effects and f"{action.title()} {job.name}?\n\n{effects}")


@router.get("/jobs/{name}")
def show_job(home: Here, request: Request, name: str) -> Response:
    job = jobs.find(home, name)
    known: dict[str, Any] = {}
    with suppress(UsageError):  # a job that is broken must still be shown, to be mended
        times = job.schedule.upcoming(time.time(), int(min(4, job.slots_left))) if job.next_at else []
        known["times"] = {moment: format_time(moment // 1, job.zone) for moment in times}
        spec = lifecycle.admit(home, job.spec.run)
        known |= {"asks": must_ask(home, spec), "walls": Walls.of(spec), "contained": is_contained(spec)}
        known |= {"local": not spec.host and spec.backend in (None, "local"), "wall": enclosure.kind(home)}
    return page(
        request,
        "job",
        job=job_routes.described(home, job, secret=True) | {"words": _in_words(job)},
        runs=run_routes.newest(home, None, job.name, None, RECENT),
        state=state.read(home, job),
        held=items.describe(home, source_items.c.job_id == job.id, limit=PAGE),
        down_at=job.down_at,
        leader=jobs.get(home, job.follows) if job.follows else None,
        followers=jobs.followers(home, job),
        **known,
    )
