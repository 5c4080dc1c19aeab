from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from nightcrew import documents
from nightcrew.budget import ledger
from nightcrew.budget.caps import MAX_COST
from nightcrew.errors import ConflictError, NotFoundError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.policy import approvals
from nightcrew.recall import search as recall
from nightcrew.runs import attachments, blobs, journal, lifecycle, records, views
from nightcrew.runs.entries import ModelFault, ToolResult, UserMessage, every, last
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import STATUSES, Status
from nightcrew.server.api import runs as run_routes
from nightcrew.server.api.common import Here
from nightcrew.server.pages.common import PAGE, choices, page
from nightcrew.server.render import IMAGES
from nightcrew.workdirs import changes

EVENTS = 200
router = APIRouter()


@router.get("/runs")
def list_runs(
    home: Here,
    request: Request,
    q: str = "",
    status: Status | Literal[""] = "",
    job: str = "",
    since: str = "",
    until: str = "",
    before: str = "",
) -> Response:
    found, snippets, problem = [], {}, None
    try:
        period = recall.period(home, since, until)
        if q.strip():
            last_shown = records.find(home, before) if before else None
            matches = recall.search(
                home, q, job=job or None, status=status or None, before=last_shown, limit=PAGE + 1, **period
            )
            found, snippets = [match.run for match in matches], {match.run.id: match.snippet for match in matches}
        else:
            found = run_routes.newest(home, status or None, job, before, PAGE + 1, **period)
    except UsageError as error:  # beside the form, which keeps what was typed
        problem = str(error)
    given = {"q": q, "status": status, "job": job, "since": since, "until": until}
    return page(
        request,
        "runs",
        runs=found[:PAGE],
        more=len(found) > PAGE,
        snippets=snippets,
        problem=problem,
        filters={name: value for name, value in given.items() if value},
        statuses=STATUSES,
        names=list(home.db.values(select(jobs.jobs.c.name).order_by(jobs.jobs.c.name))),
        choices=choices(home),
    )


@router.get("/runs/{id}")
def show_run(home: Here, request: Request, run: run_routes.Found, whole: bool = False) -> Response:
    events, origin = journal.read(home, run.id), run.spec.origin
    fault = last(ModelFault, events)
    return page(
        request,
        "run",
        run=run,
        turn=views.last_turn(home, run),
        about=run_routes.described(home, run),
        job=jobs.get(home, origin.job) if isinstance(origin, JobSlot) else None,
        events=events if whole else events[-EVENTS:],
        earlier=0 if whole else max(len(events) - EVENTS, 0),
        results={result.key: result for result in every(ToolResult, events)},
        asking=approvals.pending(home, run.id),
        queued=lifecycle.waiting_messages(home, run.id),
        files=attachments.of_run(home, run.id),
        changed=None if run.status in ("queued", "running") else _diff(home, run.id, len(events)),
        forkable=isinstance(run.spec.executor, BuiltIn) and every(UserMessage, events),
        at_own_cap=fault and fault.fault == MAX_COST,
        estimated=sum(
            ledger.estimates(home, ledger.ledger.c.root == run.root, ledger.ledger.c.run_id == run.id).values()
        ),
        choices=choices(home),
    )


@lru_cache(maxsize=4)  # an open page asks again and again, and only a longer journal changes the answer
def _diff(home: Home, run_id: str, _entries: int) -> dict[str, Any]:
    try:
        return changes.diff(home, records.get(home, run_id))
    except ConflictError as error:
        return {"files": [], "not_recorded": [str(error)]}


@router.get("/runs/{id}/images/{sha256}")
def show_image(home: Here, run: run_routes.Found, sha256: str) -> Response:
    """By what the bytes are, and only kinds that can hold no script."""
    chunk = blobs.chunks.c
    kept = select(blobs.run_blobs.c.sha256).filter_by(run_id=run.id, sha256=sha256)
    data = b"".join(home.db.values(select(chunk.data).where(chunk.blob.in_(kept)).order_by(chunk.position)))
    if (kind := documents.media_type(data, "")) not in IMAGES:
        raise NotFoundError(f"Run {run.id} has no such image.")
    return Response(data, media_type=kind)
