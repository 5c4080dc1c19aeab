"""`batch`."""

import asyncio
import itertools
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.batch import inputs, operations, records, template
from nightcrew.batch.operations import Options, Plan
from nightcrew.batch.records import Batch
from nightcrew.batch.scope import BatchItems
from nightcrew.batch.tables import items
from nightcrew.cli.asking import ask_pending, at_a_terminal
from nightcrew.cli.batch_progress import counts_in_words, watch
from nightcrew.cli.common import Json, Limit, print_fields, print_json, print_table, say, short_time, tell
from nightcrew.cli.options import RUN_OPTIONS, taking, text
from nightcrew.cli.stopping import work_then_report
from nightcrew.config.fields import parse
from nightcrew.errors import ConflictError
from nightcrew.home import Home
from nightcrew.policy import approvals
from nightcrew.runs import handover
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import as_text
from nightcrew.text import clip, counted, one_line
from nightcrew.units import format_cost, iso

SHOWN = 3
CANCEL_PATIENCE = 15.0
app = typer.Typer()
BatchId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="A batch's id, or the start of it. Default: the latest.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Print the batch's id, and let it work in the background.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]
PACE_AND_PLACE = {
    "concurrency": text("N", "Items in flight at once. Default: 5."),
    "output": text("FILE", "Where the results go: a .jsonl or a .csv file."),
}
PER_ITEM = {"max_cost": text("USD", "The most that each item may spend. A budget caps the whole batch.")}


@app.command()
@taking(PACE_AND_PLACE, {"limit": text("N", "Do only the first N items.")}, RUN_OPTIONS, PER_ITEM)
def run(
    input: Annotated[
        str, typer.Option(metavar="FILE|GLOB|-", help="Lines, CSV, JSON Lines or a JSON array; files; or stdin.")
    ],
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="May use {item}, {item.FIELD}, {index} and {total}.")],
    format: Annotated[
        str | None, typer.Option(metavar="|".join(inputs.FORMATS), help="Default: by the input's name.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The input's, such as windows-1250. Default: by its bytes.")
    ] = None,
    schema: Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON Schema that answers must fit.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the first prompts and the count.")] = False,
    overwrite: Overwrite = False,
    detach: Detach = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a prompt once for each item. Run options apply to each item."""
    home = open_home()
    own = {name: options.pop(name) for name in Options.model_fields if name in options}
    own.setdefault("output", _fresh_name())
    settings = parse(Options, own | {"overwrite": overwrite})
    spec = parse(RunSpec, {"prompt": prompt.replace("\\n", "\n"), "cwd": str(Path.cwd()), **options})
    if input == "-" and sys.stdin.isatty():
        tell("Type one item a line, then Ctrl-D.")
    with inputs.opened(input, template.fields_in(spec.prompt), format, encoding) as given:
        for remark in given.remarks:
            tell(remark)
        planned = operations.plan(home, spec, given, settings, _schema(schema))
        for doubt in planned.doubts:
            tell(doubt, "yellow")
        if dry_run:
            return _preview(planned, json=json)
        batch = operations.create(home, planned, background=detach)
    _see_through(home, batch, detach=detach, json=json)


def _fresh_name() -> str:
    """A script may start several batches within a second."""
    stem = time.strftime("batch-%Y%m%d-%H%M%S")
    names = (f"{stem}{f'-{n}' if n > 1 else ''}.jsonl" for n in itertools.count(1))
    return next(name for name in names if not Path(name).exists())


def _schema(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    from nightcrew.agent.answers import read_schema

    return read_schema(path.expanduser())


def _preview(planned: Plan, *, json: bool) -> None:
    first = list(islice(planned.input.items(), min(SHOWN, planned.total)))
    prompts = [template.fill(planned.spec.prompt, item, at, planned.total) for at, item in enumerate(first)]
    if json:
        doubts = {"doubts": planned.doubts} if planned.doubts else {}
        return print_json({"total": planned.total, "prompts": prompts, **doubts})
    for index, prompt in enumerate(prompts):
        attached = f", with the file {first[index]}" if planned.input.files else ""
        say(f"Item {index}{attached}:\n{clip(prompt, 2000)}\n")
    say(f"{counted(planned.total, 'item')}. Nothing was run.")


@app.command()
@taking(PACE_AND_PLACE)
def resume(
    batch_id: BatchId = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also redo the items that failed.")] = False,
    overwrite: Overwrite = False,
    detach: Detach = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Carry a batch on. What is done is not paid for again."""
    home, batch = _find(batch_id)
    if batch.owner and not (options or retry_failed or overwrite):
        tell(f"Batch {batch.id} is running already.")
    else:
        settings = parse(Options, options | {"overwrite": overwrite})
        batch = operations.resume(home, batch.id, settings, background=detach, retry_failed=retry_failed)
        return _see_through(home, batch, detach=detach, json=json)
    _see_through(home, batch, detach=detach, json=json, drive=False)


@app.command("list")
def list_batches(limit: Limit = 20, json: Json = False) -> None:
    """List batches, newest first."""
    home = open_home()
    operations.reap(home)
    found = records.newest(home, limit=limit)
    if json:
        return print_json([records.describe(home, batch) for batch in found])
    rows = [
        (
            batch.id,
            batch.status,
            f"{(tally := records.tally(home, batch.id)).done}/{batch.total}",
            tally.counts["failed"],
            format_cost(tally.cost),
            short_time(iso(batch.created_at, home.zone)),
            one_line(batch.source, 60),
        )
        for batch in found
    ]
    headings = ("id", "status", "done", "failed", "cost", "started", "input")
    print_table(headings, rows, "No batches. Try `nightcrew batch run --help`.")


@app.command()
def status(batch_id: BatchId = None, json: Json = False) -> None:
    """Show how far a batch has got."""
    home, batch = _find(batch_id)
    if json:
        return print_json(records.describe(home, batch))
    print_fields(
        {"id": batch.id, "status": batch.status, "error": batch.error}
        | {
            "items": counts_in_words(batch, records.tally(home, batch.id)),
            "failures": "\n".join(_failures(home, batch)),
            "check": "\n".join(batch.doubts),
        }
        | {"input": batch.source, "output": batch.output, "prompt": batch.spec["prompt"], "next": _advice(batch)}
    )


@app.command()
def cancel(batch_id: BatchId = None, json: Json = False) -> None:
    """End a batch. The results so far stay in its output file."""
    home, batch = _find(batch_id)
    operations.cancel(home, batch.id)
    deadline = time.monotonic() + CANCEL_PATIENCE
    while not (batch := records.get(home, batch.id)).finished_at and time.monotonic() < deadline:
        time.sleep(0.05)
    if json:
        return print_json(records.describe(home, batch))
    say(f"Batch {batch.id} {f'is {batch.status}' if batch.finished_at else 'is ending: see `nightcrew batch status`'}.")


@app.command(hidden=True)
def work(batch_id: str) -> None:
    """What `--detach` starts when no daemon runs."""
    from nightcrew.batch.background import work_detached

    asyncio.run(work_detached(open_home(), batch_id))


def _find(prefix: str | None) -> tuple[Home, Batch]:
    home = open_home()
    operations.reap(home)
    return home, records.find(home, prefix)


def _see_through(home: Home, batch: Batch, *, detach: bool, json: bool, drive: bool = True) -> None:
    if detach:
        return print_json(records.describe(home, batch)) if json else say(batch.id)
    tell(f"Batch {batch.id}: {counted(batch.total, 'item')}, {batch.concurrency} at a time.")
    work_then_report(
        _attend(home, batch, drive=drive, ask=not json), lambda: _report(home, records.get(home, batch.id), json=json)
    )


async def _attend(home: Home, batch: Batch, *, drive: bool, ask: bool) -> None:
    await _follow(home, batch, drive=drive)
    while ask and records.get(home, batch.id).status == "waiting" and await _ask(home, batch):
        with suppress(ConflictError):  # the daemon was first
            batch = operations.resume(home, batch.id, Options(), background=False)
        await _follow(home, batch, drive=True)


async def _ask(home: Home, batch: Batch) -> bool:
    """Ask in place what its items wait for, until one is put off. True if any was settled."""
    settled = False
    for row in records.each_item(home, batch.id, records.STANDING == "waiting") if at_a_terminal() else ():
        if approvals.pending(home, row["run_id"]):
            tell(f"\nItem {row['position']}: {one_line(as_text(row['item']))}")
            if not await ask_pending(home, row["run_id"]):
                break
            operations.leave_to_runner(home, row["run_id"])
            settled = True
    return settled


async def _follow(home: Home, batch: Batch, *, drive: bool) -> None:
    watching = asyncio.create_task(watch(home, batch))
    try:
        if drive:
            await handover.host(BatchItems(home, batch.id))
        while records.get(home, batch.id).owner:
            await asyncio.sleep(0.2)
            operations.reap(home)
    finally:
        watching.cancel()
        await asyncio.wait([watching])


def _report(home: Home, batch: Batch, *, json: bool) -> int:
    """Print how a batch stands, and return the exit code for that."""
    if json:
        print_json(records.describe(home, batch))
    for failure in _failures(home, batch):
        tell(failure, "red")
    tell(f"Batch {batch.id} {batch.status}: {counts_in_words(batch, records.tally(home, batch.id))}")
    if batch.output:
        tell(f"Results: {batch.output}")
    for line in filter(None, (*batch.doubts, batch.error, _advice(batch))):
        tell(line, "yellow")
    return {"succeeded": 0, "waiting": 3}.get(batch.status, 1)


def _failures(home: Home, batch: Batch) -> list[str]:
    failed = islice(records.each_item(home, batch.id, items.c.status == "failed"), SHOWN)
    return [f"Item {row['position']}{_its_run(row)}: {one_line(row['error'] or '', 200)}" for row in failed]


def _its_run(row: records.Item) -> str:
    return f" (run {row['run_id'][:8]})" if row["run_id"] else ""


def _advice(batch: Batch) -> str | None:
    resuming = f"nightcrew batch resume {batch.id}"
    return {
        "failed": f"Redo the failures with `{resuming} --retry-failed`.",
        "paused": "It will try again by itself." if batch.wake_at else f"Mend that, then run `{resuming}`.",
        "interrupted": f"Continue it with `{resuming}`.",
        "waiting": "See `nightcrew approvals list`. An item goes on when you answer, and the output file follows.",
    }.get(batch.status)
