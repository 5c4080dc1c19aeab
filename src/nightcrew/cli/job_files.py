"""`cron import` and `cron export`."""

from collections import Counter
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from nightcrew import app as wiring
from nightcrew.cli.common import Json, print_json, say, short_time, text_or_stdin, warn
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.importers import storing
from nightcrew.runs import owners
from nightcrew.runs.tools import as_text
from nightcrew.text import read_text, replace_file

app = typer.Typer()


def open_home() -> Home:
    """For a command about jobs, which must not see half of an import."""
    home = wiring.open_home()
    storing.finish(home)
    return home


@app.command("import")
def import_jobs(
    file: Annotated[Path, typer.Argument(metavar="FILE|FOLDER", help="The jobs, a Hermes home, or - for stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, field by field.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove jobs that came from there and are gone.")] = False,
    json: Json = False,
) -> None:
    """Add jobs, or update them by name: from Markdown files, YAML, Hermes's jobs.json, OpenClaw's JSON or a crontab."""
    from nightcrew.jobs.importers import importing, left_behind

    home, file = open_home(), file.expanduser()
    if (file / "cron" / "jobs.json").exists():
        file = file / "cron" / "jobs.json"
    if file.is_dir() or file.suffix.lower() == ".md":
        text = None
    else:
        text = text_or_stdin("-") if str(file) == "-" else read_text(file, importing.SIZE_LIMIT)
    results = importing.import_jobs(home, text, file, Path.cwd(), dry_run=dry_run, prune=prune)
    if json:
        print_json(results)
    else:
        for job in results:
            standing = f"next {short_time(job['next_run'])}" if job["next_run"] else job["status"]
            say(f"{job['action']:9}  {job['name']}" + (f" ({standing})" if standing else ""))
            for line in [*_diff(job["changes"] if dry_run else {}), *job["notes"]]:
                say(indent(line, " " * 13))
        total = ", ".join(f"{n} {action}" for action, n in Counter(job["action"] for job in results).items())
        say(f"{total or 'The file has no jobs'}.{' This was a dry run: nothing changed.' if dry_run else ''}")
        if not dry_run and any(job["status"] == "paused" and job["notes"] for job in results):
            say("Mend a paused job with `nightcrew cron edit`, then start it with `nightcrew cron resume`.")
    for thing in left_behind.left_behind(home, file):
        (warn if json else say)(f"Not imported: {thing}")
    for fault in () if dry_run else jobs.begin_watching(home):
        warn(fault)
    if not dry_run and any(job["status"] == "active" for job in results) and not owners.daemon_runs(home):
        warn("No daemon is running, so nothing fires yet. Start one with `nightcrew daemon start`.")


def _diff(changes: dict[str, dict[str, Any]]) -> Iterator[str]:
    for key, change in changes.items():
        old, new = ("(not set)" if value is None else as_text(value) for value in (change["from"], change["to"]))
        if "\n" in old + new:
            yield f"{key}:"
            lines = list(unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=1))
            yield from (f"  {'…' if line.startswith('@@') else line}" for line in lines[3:])
        else:
            yield f"{key}: {old} → {new}"


@app.command()
def export(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE|FOLDER]", help="Where to write. A new name with no suffix is a folder. Default: stdout."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Write every job for version control and `cron import`: as YAML, or into a folder as Markdown files."""
    from nightcrew.jobs.importers import markdown, native

    home = open_home()
    document = native.export(home, jobs.everything(home))
    for name in native.with_bare_urls(document):
        warn(f"A webhook's URL of '{name}' is written as it is. If it is a secret, put it in .env and export again.")
    if to_file := file and str(file) != "-" and file.expanduser():
        if to_file.is_dir() or not (to_file.suffix or to_file.exists()):
            for warning in markdown.write(to_file, document["jobs"]):
                warn(warning)
        else:
            replace_file(to_file, native.as_yaml(document))
    if json:
        return print_json(document)
    say(f"Wrote {len(document['jobs'])} jobs to {to_file}." if to_file else native.as_yaml(document).removesuffix("\n"))
