"""`run`, and how every command that starts or continues a run sees it through."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.asking import attend
from nightcrew.cli.common import Json, print_json, say, tell, text_or_stdin, warn
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, Rehearse, taking
from nightcrew.cli.stopping import work_then_report
from nightcrew.cli.watch import Terminal, delivery_in_words, status_in_words, usage_in_words
from nightcrew.config.fields import parse
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle, owners, records, views
from nightcrew.runs.origins import Person
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec

Detach = Annotated[bool, typer.Option("--detach", help="Print the run's id, and let it work in the background.")]


@taking(OUTPUT, RUN_OPTIONS)
def run(
    prompt: Annotated[str, typer.Argument(help="What to do, or - to read it from stdin.")],
    rehearse: Rehearse = False,
    detach: Detach = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a prompt now. The answer goes to stdout, and progress to stderr."""
    home, options = open_home(), options | {"rehearse": rehearse}
    spec = parse(RunSpec, {"prompt": text_or_stdin(prompt), "cwd": str(Path.cwd()), "origin": Person(), **options})
    catalog.require_a_model(home, lifecycle.admit(home, spec))
    see_through(home, lifecycle.submit(home, spec, background=detach), detach=detach, json=json)


def see_through(home: Home, run: Run, *, detach: bool, json: bool) -> None:
    if detach:
        if run.spec.label and owners.is_stranded(home, run.queue):
            warn(f"No daemon has the label '{run.spec.label}', so the run waits for one. See `nightcrew workers`.")
        return print_json(views.describe(home, [run])[0]) if json else say(run.id)
    terminal = Terminal(home, run.id, stream=not json)
    work_then_report(
        attend(home, run.id, terminal.catch_up, ask=not json),
        lambda: report(home, records.get(home, run.id), json=json, shown=terminal.last_streamed),
    )


def report(home: Home, run: Run, *, json: bool, shown: str = "") -> int:
    """Print how a run stands, and return the exit code for that."""
    [described] = views.describe(home, [run := views.last_turn(home, run)])
    if json:
        print_json(described)
    elif run.output and run.output != shown.strip():
        say(run.output)
    tell(f"Run {run.id} {status_in_words(run.status, run.reason)}: {usage_in_words(run, described)}")
    if run.error:
        tell(run.error, "red" if run.finished else "yellow")
    if run.waits_for_person and (count := len(approvals.pending(home, run.id))) > 1:
        tell(f"{count} wait for you in all. See `nightcrew approvals list`.", "yellow")
    if run.status == "interrupted":
        tell(f"Continue it with `nightcrew runs resume {run.id}`.", "yellow")
    for words, status in {delivery_in_words(each): each["status"] for each in described["deliveries"]}.items():
        (tell if status in ("sent", "suppressed") else warn)(words)
    if any(delivery["status"] == "pending" for delivery in described["deliveries"]):
        tell("A daemon goes on trying, and so does `nightcrew deliveries retry`.")
    if run.spec.rehearse and run.finished and not json:
        from nightcrew.cli.rehearsals import print_findings

        print_findings(home, run, described["rehearsal"])
    return 0 if run.status in ("succeeded", "skipped") else 3 if run.waits_for_person else 1
