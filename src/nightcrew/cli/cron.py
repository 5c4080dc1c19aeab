"""`cron`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli import transfer
from nightcrew.cli.common import (
    Json,
    Limit,
    print_fields,
    print_json,
    print_table,
    say,
    short_time,
    text_or_stdin,
    warn,
)
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, taking, text
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import journal, owners, records
from nightcrew.runs.tables import runs
from nightcrew.schedule import jobs
from nightcrew.schedule.forms import FORMS, parse_upcoming
from nightcrew.schedule.jobs import Job
from nightcrew.units import format_time, iso, parse_time, parse_zone

app = typer.Typer()
app.add_typer(transfer.app)
Name = Annotated[str, typer.Argument(metavar="NAME", help="A job's name or id.")]
JOB_OPTIONS = {
    "name": text("NAME", "What the job is called."),
    "schedule": text("SCHEDULE", f"Such as {FORMS}."),
    "prompt": text("TEXT", "What to do, or - to read it from stdin."),
    "timezone": text(
        "ZONE", "The schedule's time zone. Default: `timezone` in config.yaml, else the machine's.", "--tz"
    ),
}


@app.command()
@taking(JOB_OPTIONS, OUTPUT, RUN_OPTIONS)
def add(json: Json = False, **options: Any) -> None:
    """Schedule a prompt."""
    home = open_home()
    _announce(home, "Added", jobs.add(home, cwd=str(Path.cwd()), **_with_prompt(options)), json)


@app.command()
@taking(JOB_OPTIONS, OUTPUT, RUN_OPTIONS)
def edit(job: Name, json: Json = False, **options: Any) -> None:
    """Change the options that are given, and keep the rest."""
    if not options:
        raise UsageError("Nothing to change. Give an option, such as --schedule or --prompt.")
    home = open_home()
    _announce(home, "Changed", jobs.edit(home, job, cwd=str(Path.cwd()), **_with_prompt(options)), json)


def _with_prompt(options: dict[str, Any]) -> dict[str, Any]:
    return options | ({"prompt": text_or_stdin(options["prompt"])} if "prompt" in options else {})


def _announce(home: Home, verb: str, job: Job, json: bool) -> None:
    if json:
        print_json(jobs.describe(home, [job])[0])
    elif job.status == "active":
        say(f"{verb} {job.name}: {job.schedule.words} ({job.zone.key}).")
        print_fields(
            {"Next": "\n".join(format_time(moment, job.zone) for moment in job.schedule.upcoming(time.time(), 3))}
        )
    else:
        say(f"{verb} {job.name}. It is {job.status}.")
    if job.status == "active" and not owners.daemon_runs(home):
        warn("No daemon is running, so nothing fires yet. Start one with `nightcrew daemon start`.")


@app.command("list")
def list_jobs(json: Json = False) -> None:
    """List the jobs."""
    home = open_home()
    described = jobs.describe(home, jobs.everything(home))
    if json:
        return print_json(described)
    rows = [
        (
            job["name"],
            job["schedule"] if job["timezone"] == home.zone.key else f"{job['schedule']} ({job['timezone']})",
            job["status"],
            job["last_run"] and f"{short_time(job['last_run'])} {job['last_status']}",
            short_time(job["next_run"]),
        )
        for job in described
    ]
    print_table(
        ("name", "schedule", "status", "last run", "next run"), rows, "No jobs. See `nightcrew cron add --help`."
    )


@app.command()
def show(name: Name, json: Json = False) -> None:
    """Show one job."""
    home = open_home()
    job = jobs.find(home, name)
    [described] = jobs.describe(home, [job])
    if json:
        return print_json(described)
    print_fields(
        {"name": job.name, **described, "schedule": f"{job.spec.schedule} ({job.schedule.words})"}
        | {key: short_time(described[key]) for key in ("last_run", "next_run")}
    )


@app.command("run")
def run_now(
    name: Name,
    detach: Annotated[bool, typer.Option("--detach", help="Let it work in the background.")] = False,
    json: Json = False,
) -> None:
    """Run a job now, outside its schedule."""
    from nightcrew.cli.run import see_through

    home = open_home()
    see_through(home, jobs.start(home, name, background=detach), detach=detach, json=json)


@app.command()
def pause(name: Name, json: Json = False) -> None:
    """Stop a job from firing."""
    home = open_home()
    _announce(home, "Paused", jobs.pause(home, name), json)


@app.command()
def resume(name: Name, json: Json = False) -> None:
    """Let a paused job fire again, from its next due time."""
    home = open_home()
    _announce(home, "Resumed", jobs.resume(home, name), json)


@app.command()
def remove(name: Name, json: Json = False) -> None:
    """Delete a job. Its past runs stay."""
    home = open_home()
    [described] = jobs.describe(home, [jobs.find(home, name)])
    jobs.remove(home, name)
    print_json(described) if json else say(f"Removed {described['name']}.")


@app.command()
def logs(name: Name, limit: Limit = 3, json: Json = False) -> None:
    """Print the journals of a job's latest runs."""
    from nightcrew.cli.runs import print_event, print_runs

    home = open_home()
    if json or not (found := records.newest(home, _runs_of(home, name), limit=limit)):
        return print_runs(home, _runs_of(home, name), limit=limit, json=json)
    for run in reversed(found):
        say(f"── {format_time(run.started_at or run.created_at, home.zone)} · run {run.id} · {run.status}")
        for event in journal.read(home, run.id):
            print_event(home, event)


@app.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only this job's.")] = None, limit: Limit = 20, json: Json = False
) -> None:
    """List the runs of jobs, newest first, with the slots that did not run."""
    from nightcrew.cli.runs import print_runs

    home = open_home()
    print_runs(home, _runs_of(home, name) if name else runs.c.job.is_not(None), limit=limit, json=json)


def _runs_of(home: Home, name: str) -> Any:
    """A job that was removed still has its runs."""
    return runs.c.job == (name if records.newest(home, runs.c.job == name, limit=1) else jobs.find(home, name).name)


@app.command("next")
def next_times(
    schedule: Annotated[str, typer.Argument(help=f"Such as {FORMS}.")],
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The schedule's time zone.")] = None,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Count from this time, and not from now.")] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000, help="How many times.")] = 5,
    json: Json = False,
) -> None:
    """Show when a schedule would fire."""
    zone = parse_zone(tz) if tz else open_home().zone
    start = parse_time(after, zone) if after else time.time()
    parsed = parse_upcoming(schedule, zone, start)
    times = parsed.upcoming(start, count)
    if json:
        return print_json([iso(moment, zone) for moment in times])
    say("\n".join([f"{parsed.words} ({zone.key}):", *(format_time(moment, zone) for moment in times)]))
