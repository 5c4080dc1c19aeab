"""`runs`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, Limit, print_fields, print_json, print_table, say, short_time, text_or_stdin
from nightcrew.cli.options import taking, text
from nightcrew.cli.run import Detach, report, see_through
from nightcrew.cli.watch import delivery_in_words, log_lines, status_in_words, tree_in_words, usage_in_words
from nightcrew.delivery.foreground import work_detached
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.runs import dispatch, journal, lifecycle, owners, records
from nightcrew.runs.journal import Event
from nightcrew.runs.outcome import STATUSES
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs
from nightcrew.runs.worker import Worker
from nightcrew.text import one_line
from nightcrew.units import format_cost, format_time, iso, parse_duration

CANCEL_PATIENCE = 15.0
app = typer.Typer()
RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.")]


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help=f"One of {', '.join(STATUSES)}.")] = None,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    if status and status not in STATUSES:
        raise unknown("status", status, STATUSES)
    print_runs(open_home(), *([runs.c.status == status] if status else []), limit=limit, json=json)


def print_runs(home: Home, *conditions: Any, limit: int, json: bool) -> None:
    lifecycle.reap(home)
    found = records.newest(home, *conditions, limit=limit)
    if json:
        return print_json(records.describe(home, found))
    rows = [
        (
            run.id[:8] if run.id.isalnum() else run.id[:11],
            status_in_words(run.shown_status, run.reason),
            run.job or (run.parent and f"↳ {run.parent[:8]}"),
            short_time(iso(run.started_at or run.created_at, home.zone)),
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
    [described] = records.describe(home, [run])
    if json:
        return print_json(described)
    times = {name: getattr(run, f"{name}_at") for name in ("due", "started", "finished")}
    print_fields(
        {"id": run.id, "status": status_in_words(run.shown_status, run.reason), "error": run.error}
        | {key: described.get(key) for key in ("job", "retry", "parent", "persona", "host", "backend")}
        | {name: moment and format_time(moment, home.zone) for name, moment in times.items()}
        | {"used": usage_in_words(run, described), "subagents": tree_in_words(described)}
        | {"delivery": "\n".join(map(delivery_in_words, described["deliveries"]))}
        | {"prompt": run.spec.prompt, "output": run.output}
    )


@app.command()
def logs(
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    json: Json = False,
) -> None:
    """Print a run's journal."""
    home, run = _find(run_id)
    if follow:
        asyncio.run(_follow(home, run, None if json else lambda event: print_event(home, event)))
    if json:
        print_json([vars(event) | {"at": iso(event.at, home.zone)} for event in journal.read(home, run.id)])
    elif not follow:
        for event in journal.read(home, run.id):
            print_event(home, event)


def print_event(home: Home, event: Event) -> None:
    for line in log_lines(event):
        say(f"{str(iso(event.at, home.zone))[11:19]} " + line.replace("\n", "\n" + " " * 11))


@app.command()
def wait(
    run_id: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this long.")] = None,
    json: Json = False,
) -> None:
    """Wait until a run ends or needs a person, and exit as `run` would have."""
    home, run = _find(run_id)
    asyncio.run(_follow(home, run, patience=parse_duration(timeout) if timeout else None))
    raise typer.Exit(report(home, records.get(home, run.id), json=json))


@app.command()
def cancel(run_id: RunId, json: Json = False) -> None:
    """End a run, with its commands and subagents."""
    home, run = _find(run_id)
    dispatch.hand_over(home, lifecycle.cancel(home, run.id))
    if home.fault and not owners.daemon_runs(home, run.queue) and not owners.is_stranded(home, run.queue):
        # No other worker would start, and this one only cleans up.
        asyncio.run(Worker(home, background=True).drive(run.id))
    asyncio.run(_follow(home, run, patience=CANCEL_PATIENCE))
    run = records.get(home, run.id)
    if json:
        return print_json(records.describe(home, [run])[0])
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


@app.command(hidden=True)
def work(run_ids: list[str]) -> None:
    """What `--detach` starts when no daemon runs."""
    asyncio.run(work_detached(open_home(), *run_ids))


def _find(prefix: str) -> tuple[Home, Run]:
    home = open_home()
    lifecycle.reap(home)
    return home, records.find(home, prefix)


async def _follow(
    home: Home, run: Run, show: Callable[[Event], None] | None = None, patience: float | None = None
) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            async for event in dispatch.follow(home, run.id):
                if show:
                    show(event)
