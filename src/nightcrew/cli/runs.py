"""`runs`."""

import asyncio
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import (
    Json,
    Limit,
    print_fields,
    print_json,
    print_table,
    say,
    short_time,
    tell,
    text_or_stdin,
)
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, Rehearse, RunId, taking, text
from nightcrew.cli.run import Detach, report, see_through
from nightcrew.cli.run_files import files
from nightcrew.cli.watch import Typewriter, delivery_in_words, log_lines, status_in_words, tree_in_words, usage_in_words
from nightcrew.delivery.routes import resolve_routes
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.runs import dispatch, handover, journal, lifecycle, records, views
from nightcrew.runs import follow as following
from nightcrew.runs.entries import Entry, ModelReply
from nightcrew.runs.follow import Words
from nightcrew.runs.outcome import STATUSES
from nightcrew.runs.records import Run
from nightcrew.runs.scopes import Detached, Foreground
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.text import one_line, visible
from nightcrew.units import format_cost, format_time, iso, parse_duration

CANCEL_PATIENCE = 15.0
app = typer.Typer()


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help=f"One of {', '.join(STATUSES)}.")] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only this job's runs.")] = None,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    if status and status not in STATUSES:
        raise unknown("status", status, STATUSES)
    home = open_home()
    wanted = [runs.c.status == status] if status else []
    print_runs(home, *wanted, *([runs_of_job(home, job)] if job else []), limit=limit, json=json)


def runs_of_job(home: Home, name: str) -> Any:
    """A job that was removed still has its runs. A name that no job ever had is refused."""
    named = jobs.runs_of(home, name)
    return named if records.newest(home, named, limit=1) else runs.c.job_id == jobs.find(home, name).id


@app.command()
def search(
    text: Annotated[str, typer.Argument(help="Words that a run's prompts and results must all hold.")],
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only this job's runs.")] = None,
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, a time, or an age such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. A date counts whole.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Show at most this many.")] = 20,
    json: Json = False,
) -> None:
    """Find past runs by their words, newest first."""
    from nightcrew.recall import search as recall

    if status and status not in STATUSES:
        raise unknown("status", status, STATUSES)
    home = open_home()
    found = recall.search(home, text, job=job, status=status, limit=limit, **recall.period(home, since, until))
    if json:
        return print_json(recall.describe(home, found))
    rows = [(*_columns(home, match.run), one_line(match.snippet, 120)) for match in found]
    print_table(("id", "status", "job", "started", "match"), rows, "No run holds all of these words.")


def _columns(home: Home, run: Run) -> tuple[str | None, ...]:
    return (
        run.id[:8] if run.id.isalnum() else run.id[:11],
        status_in_words(run.shown_status, run.reason),
        run.job or (run.parent and f"↳ {run.parent[:8]}") or ("(rehearsal)" if run.spec.rehearse else None),
        short_time(iso(run.started_at or run.created_at, home.zone)),
    )


def print_runs(home: Home, *conditions: Any, limit: int, json: bool) -> None:
    lifecycle.reap(home)
    found = records.newest(home, *conditions, limit=limit)
    if json:
        return print_json(views.describe(home, found))
    rows = [
        (
            *_columns(home, run),
            None if run.cost is None else format_cost(run.cost),
            one_line(run.error or run.output or run.spec.prompt, 60),
        )
        for run in found
    ]
    print_table(("id", "status", "job", "started", "cost", "result"), rows, 'No runs. Try `nightcrew run "…"`.')


@app.command()
def show(run_id: RunId, json: Json = False) -> None:
    """Show one run: its status, cost, subagents, deliveries and result."""
    home, run = _find(run_id)
    [described] = views.describe(home, [run])
    if json:
        return print_json(described)
    times = {name: getattr(run, f"{name}_at") for name in ("due", "started", "finished")}
    print_fields(
        {"id": run.id, "status": status_in_words(run.shown_status, run.reason), "error": run.error}
        | {key: described.get(key) for key in ("job", "retry", "parent", "persona", "host", "backend")}
        | {name: moment and format_time(moment, home.zone) for name, moment in times.items()}
        | {"used": usage_in_words(run, described), "subagents": tree_in_words(described)}
        | {"files": ", ".join(file["name"] for file in described["files"])}
        | {"delivery": "\n".join(map(delivery_in_words, described["deliveries"]))}
        | {"prompt": run.spec.prompt, "output": run.output}
    )
    if run.spec.rehearse and run.finished:
        from nightcrew.cli.rehearsals import print_findings

        print_findings(home, run, described["rehearsal"])


@app.command()
def logs(
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    json: Json = False,
) -> None:
    """Print a run's journal."""
    home, run = _find(run_id)
    if follow and not json:
        return asyncio.run(_print_as_it_goes(home, run))
    if follow:
        asyncio.run(_wait(home, run))
    if json:
        return print_json([journal.describe(home, entry) for entry in journal.read(home, run.id)])
    for entry in journal.read(home, run.id):
        print_entry(home, entry)


app.command()(files)


def print_entry(home: Home, entry: Entry) -> None:
    for line in log_lines(entry):
        say(f"{_clock(home, entry.at)} " + line.replace("\n", "\n" + " " * 11))


def _clock(home: Home, at: float) -> str:
    return str(iso(at, home.zone))[11:19]


async def _print_as_it_goes(home: Home, run: Run) -> None:
    def write(text: str) -> None:
        print(visible(text) if sys.stdout.isatty() else text, end="", flush=True)

    typewriter, typing = Typewriter(write), False
    async for news in following.follow(home, run.id, words=True):
        if isinstance(news, Words):
            if not news.offset:
                typewriter.end_line()
                write(f"{_clock(home, time.time())} model: ")
            typewriter.words(news)
        elif typing and isinstance(news, ModelReply):
            typewriter.reply(news.text)
            print_entry(home, replace(news, text=""))
        else:
            typewriter.end_line()
            print_entry(home, news)
        typing = isinstance(news, Words)


@app.command()
def wait(
    run_id: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this long.")] = None,
    json: Json = False,
) -> None:
    """Wait until a run ends or needs a person, and exit as `run` would have."""
    home, run = _find(run_id)
    asyncio.run(_wait(home, run, patience=parse_duration(timeout) if timeout else None))
    raise typer.Exit(report(home, records.get(home, run.id), json=json))


@app.command()
def cancel(run_id: RunId, json: Json = False) -> None:
    """End a run, with its commands and subagents."""
    home, run = _find(run_id)
    lifecycle.cancel(home, run.id)
    if home.fault and dispatch.needs_a_process(home, run.queue):  # none would start with a wrong config.yaml
        asyncio.run(handover.host(Foreground(home, run.root)))
    asyncio.run(_wait(home, run, patience=CANCEL_PATIENCE))
    run = records.get(home, run.id)
    if json:
        return print_json(views.describe(home, [run])[0])
    say(f"Run {run.id} is {run.status}." if run.finished else f"Run {run.id} will end when its worker answers.")


@app.command()
@taking({"max_cost": text("USD", "A new --max-cost for the run. What it has spent still counts.")})
def resume(run_id: RunId, detach: Detach = False, json: Json = False, **options: str) -> None:
    """Carry an interrupted, parked or failed run on from its journal."""
    home, run = _find(run_id)
    with home.db.write():
        run = lifecycle.resume(home, run.id, background=detach)
        if "max_cost" in options:
            from nightcrew.budget.accounts import change_max_cost

            change_max_cost(home, run, options["max_cost"])
    see_through(home, run, detach=detach, json=json)


@app.command()
def reply(
    run_id: RunId,
    text: Annotated[str, typer.Argument(help="The message, or - to read it from stdin.")],
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Continue a run's conversation with one more message."""
    home, run = _find(run_id)
    see_through(home, lifecycle.reply(home, run.id, text_or_stdin(text), background=detach), detach=detach, json=json)


@app.command()
def diff(run_id: RunId, json: Json = False) -> None:
    """Show what a run and its subagents changed in the workdir."""
    from nightcrew.workdirs import changes

    found = changes.diff(*_find(run_id))
    if json:
        return print_json(found)
    say(found["diff"].removesuffix("\n")) if found["diff"] else tell("No change of a file is recorded for this run.")
    for line in found["not_recorded"]:
        tell(line, "yellow")


@app.command()
def undo(
    run_id: RunId,
    skip_conflicts: Annotated[
        bool, typer.Option("--skip-conflicts", help="Leave the files that others changed too, and put back the rest.")
    ] = False,
    json: Json = False,
) -> None:
    """Put back the files that a run changed."""
    from nightcrew.workdirs.undo import undo

    done = undo(*_find(run_id), skip_conflicts=skip_conflicts)
    if json:
        return print_json(done)
    verbs = {"added": "Restored", "deleted": "Removed", "modified": "Put back"}
    for file in done["files"]:
        say(f"{verbs[file['change']]} {file['path']}")
    for conflict in done["conflicts"]:
        tell(f"Left {conflict['path']}: {conflict['why']}.", "yellow")
    say(f"To undo this: nightcrew runs undo {done['run_id']}" if done["run_id"] else "There is nothing to put back.")
    if done["not_undone"]:
        tell("\n  ".join(["Not taken back:", *done["not_undone"]]))


@app.command()
@taking(OUTPUT, {"model": RUN_OPTIONS["model"], "prompt": text("TEXT", "A message that follows the kept steps.")})
def fork(
    run_id: RunId,
    at: Annotated[
        int | None, typer.Option(metavar="N", help="How many of the model's replies to keep, with their results.")
    ] = None,
    rehearse: Rehearse = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Continue a copy of a run from one of its steps. It delivers nothing without --output."""
    from nightcrew.runs.fork import fork

    home, run = _find(run_id)
    if "output" in options:  # its paths start here, and not where the run was first asked for
        routes = resolve_routes(options["output"], RunSpec(cwd=str(Path.cwd())))
        options["output"] = ",".join(map(str, routes))
    see_through(home, fork(home, run, at=at, rehearse=rehearse, background=False, **options), detach=False, json=json)


@app.command(hidden=True)
def work(run_ids: list[str]) -> None:
    """What `--detach` starts when no daemon runs."""
    from nightcrew.runs.runner import Runner

    asyncio.run(Runner(Detached(open_home(), run_ids)).run())


def _find(prefix: str) -> tuple[Home, Run]:
    home = open_home()
    lifecycle.reap(home)
    return home, records.find(home, prefix)


async def _wait(home: Home, run: Run, patience: float | None = None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            async for _ in following.until_it_stops(home, run.id):
                pass
