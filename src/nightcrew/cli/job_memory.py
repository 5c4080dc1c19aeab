"""`cron state` and `cron items`: what a job remembers."""

from typing import Annotated

import typer

from nightcrew.cli.common import Json, Limit, print_json, print_table, say, tell, text_or_stdin
from nightcrew.cli.job_files import open_home
from nightcrew.cli.options import JobName
from nightcrew.errors import UsageError
from nightcrew.jobs import items, jobs, state
from nightcrew.jobs.tables import items as source_items

app = typer.Typer()


@app.command("state")
def job_state(
    name: JobName,
    text: Annotated[str | None, typer.Option("--set", metavar="TEXT", help="Replace it; - reads stdin.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False,
    json: Json = False,
) -> None:
    """Show or change the state that a job's next run is shown."""
    if clear and text is not None:
        raise UsageError("Give --set or --clear, not both.")
    job = jobs.find(home := open_home(), name)
    if changed := clear or text is not None:
        state.write(home, job, text_or_stdin(text or ""))
    if json:
        return print_json(state.describe(home, job))
    if not (kept := state.read(home, job)):
        return tell(f"The state of {job.name} is empty.")
    say(f"Replaced the state of {job.name}." if changed else kept)


@app.command("items")
def list_items(
    name: JobName,
    retry: Annotated[bool, typer.Option("--retry", help="Try those that were set aside again.")] = False,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Count those that were set aside as seen.")] = False,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List the items of a job's source that are set aside, or wait."""
    if retry and dismiss:
        raise UsageError("Give --retry or --dismiss, not both.")
    job = jobs.find(home := open_home(), name)
    if dismiss:
        tell(f"Items that now count as seen: {items.dismiss(home, job):,}.")
    if retry:
        tell(f"Items that will be tried again: {items.retry(home, job):,}.")
    found = items.describe(home, source_items.c.job_id == job.id, limit=limit)
    if json:
        return print_json(found)
    shown = ("status", "failures", "title", "error")
    none = "No item waits, and none is set aside." if job.spec.watch else f"{job.name} has no --watch, so no items."
    print_table(shown, [[item[key] for key in shown] for item in found], none)
