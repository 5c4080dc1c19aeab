from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Header, Query
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from nightcrew.budget import accounts
from nightcrew.config.fields import parse
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.models import catalog
from nightcrew.recall import search as recall
from nightcrew.runs import attachments, blobs, follow, journal, lifecycle, records, views
from nightcrew.runs.fork import fork
from nightcrew.runs.origins import Person
from nightcrew.runs.outcome import Status
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.server.api.common import RUN_FIELDS, Here, Json, Limit, Options, fields_of, filled, routes, workspace
from nightcrew.server.errors import named_in_body
from nightcrew.workdirs import changes
from nightcrew.workdirs.undo import undo

BYTES = "application/octet-stream"
router = routes("runs", "/api/runs")
NewRun = Annotated[Json, Options("NewRun", fields_of(RunSpec, ["prompt", "rehearse"]) | RUN_FIELDS, ["prompt"])]
Reply = Annotated[Json, Options("Reply", {"text": fields_of(RunSpec, ["prompt"])["prompt"]}, ["text"])]
NewFork = Annotated[
    Json, Options("NewFork", {"at": int} | fields_of(RunSpec, ["prompt", "model", "output", "rehearse"]))
]
Resuming = Annotated[Json | None, Options("Resuming", fields_of(RunSpec, ["max_cost"]))]


def _find(home: Here, id: str) -> Run:
    lifecycle.reap(home)
    return records.find(home, id)


Found = Annotated[Run, Depends(_find)]


def described(home: Home, run: Run) -> Json:
    return views.describe(home, [run])[0]


def newest(
    home: Home,
    status: Status | None,
    job: str | None,
    before: str | None,
    limit: int,
    since: float | None = None,
    until: float | None = None,
) -> list[Run]:
    lifecycle.reap(home)
    wanted = [runs.c.status == status] if status else []
    wanted += [runs.c.created_at >= since] if since else []
    wanted += [runs.c.created_at < until] if until else []
    if job:
        wanted.append(jobs.runs_of(home, job))
    if before:
        wanted.append(runs.c.created_at < records.find(home, before).created_at)
    return records.newest(home, *wanted, limit=limit)


@router.get("")
def list_runs(
    home: Here, status: Status | None = None, job: str | None = None, before: str | None = None, limit: Limit = 20
) -> list[Json]:
    """Newest first. For the next page, give the last run's id as `before`."""
    return views.describe(home, newest(home, status, job, before, limit))


@router.get("/search")
def search_runs(
    home: Here,
    q: Annotated[str, Query(max_length=recall.QUERY_LIMIT)],
    status: Status | None = None,
    job: str | None = None,
    since: str | None = None,
    until: str | None = None,
    before: str | None = None,
    limit: Limit = 20,
) -> list[Json]:
    """The runs whose prompts and results hold all the words of `q`, newest first, each with a `snippet`.

    `since` and `until` take a date, a time, or an age such as 7d. For the next page, give the last id as `before`.
    """
    last, period = records.find(home, before) if before else None, recall.period(home, since, until)
    return recall.describe(home, recall.search(home, q, job=job, status=status, before=last, limit=limit, **period))


@router.post("", status_code=201)
def start_run(home: Here, options: NewRun, idempotency_key: Annotated[str, Header()] = "") -> Json:
    """Queue a run. The same `Idempotency-Key` twice is the same run."""
    spec = parse(RunSpec, filled(options) | {"cwd": workspace(home), "origin": Person()})
    with named_in_body():
        catalog.require_a_model(home, lifecycle.admit(home, spec))
    return described(home, lifecycle.submit(home, spec, f"http {idempotency_key}" if idempotency_key else None))


@router.get("/{id}")
def show_run(home: Here, run: Found) -> Json:
    return described(home, run)


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_run(
    home: Here,
    run: Found,
    last_event_id: Annotated[int, Header(ge=0, le=10**9)] = 0,
    after: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """The run's journal, and the words of a reply as they are written, until the run is over or needs a person."""
    async for news in follow.follow(home, run.id, last_event_id or after, words=True):
        if isinstance(news, follow.Words):
            yield ServerSentEvent(event="words", data={"kind": "words", "data": vars(news)})
        else:
            yield ServerSentEvent(id=str(news.seq), data=journal.describe(home, news))


@router.get("/{id}/files")
def list_files(home: Here, run: Found) -> list[Json]:
    return [vars(file) for file in attachments.of_run(home, run.id)]


@router.get("/{id}/files/{name}", response_class=StreamingResponse, responses={200: {"content": {BYTES: {}}}})
def download_file(home: Here, run: Found, name: str) -> StreamingResponse:
    """Always as a download: an agent wrote it, and as a page it would act with the dashboard's rights."""
    files = {file.name: file for file in attachments.of_run(home, run.id)}
    if name not in files:
        raise unknown("file", name, files)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(files[name].size),
        "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    }
    return StreamingResponse(blobs.stream(home, files[name]), headers=headers, media_type=BYTES)


@router.post("/{id}/cancel")
def cancel_run(home: Here, run: Found) -> Json:
    """A run that has started ends once its worker has cleaned up."""
    return described(home, lifecycle.cancel(home, run.id))


@router.post("/{id}/resume")
def resume_run(home: Here, run: Found, options: Resuming = None) -> Json:
    """With `max_cost`, under that limit."""
    with home.db.write():
        run = lifecycle.resume(home, run.id, background=True)
        if (cap := (options or {}).get("max_cost")) is not None:
            accounts.change_max_cost(home, run, str(cap))
    return described(home, run)


@router.post("/{id}/reply")
def reply_to_run(home: Here, run: Found, reply: Reply) -> Json:
    return described(home, lifecycle.reply(home, run.id, reply["text"], background=True))


@router.get("/{id}/diff")
def diff_run(home: Here, run: Found) -> Json:
    """What the run and its subagents changed in the workdir."""
    return changes.diff(home, run)


@router.post("/{id}/undo")
def undo_run(home: Here, run: Found, skip_conflicts: bool = False) -> Json:
    """Put back the files that the run changed. The answer's `run_id` is the undo, which can be undone too."""
    return undo(home, run, skip_conflicts=skip_conflicts)


@router.post("/{id}/fork", status_code=201)
def fork_run(home: Here, run: Found, options: NewFork) -> Json:
    """Queue a copy of the run that keeps its first `at` replies."""
    with named_in_body():
        return described(home, fork(home, run, **filled(options)))
