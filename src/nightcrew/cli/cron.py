"""`cron`."""

import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.cli import job_files, job_memory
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
    warn,
)
from nightcrew.cli.job_files import open_home
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, JobName, Rehearse, switch, taking, text
from nightcrew.delivery.routes import parse_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs, webhooks
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.schedules import FORMS, parse_upcoming
from nightcrew.runs import journal, lifecycle, owners, records
from nightcrew.runs.executors import BuiltIn, Script
from nightcrew.runs.tables import runs
from nightcrew.units import format_duration, format_time, format_usd, iso, parse_time, parse_zone

app = typer.Typer()
app.add_typer(job_files.app)
app.add_typer(job_memory.app)
JOB_OPTIONS = {
    "name": text("NAME", "What the job is called."),
    "schedule": text("SCHEDULE", f"Such as {FORMS}."),
    "prompt": text("TEXT", "What to do, or - to read it from stdin."),
    "script": text("COMMAND", "Run this command in place of a prompt. No model is used."),
    "timezone": text(
        "ZONE", "The schedule's time zone. Default: `timezone` in config.yaml, else the machine's.", "--tz"
    ),
    "after": text("JOB", "Run when that job succeeds, with its output as {input}."),
    "after_failure": text("JOB", "Run when that job fails, with the cause as {input}."),
    "watch": text("SOURCE", "Run for what is new in feed:URL, files:GLOB, mail:CHANNEL[:FOLDER] or lines:COMMAND."),
    "each": switch("each", "Make a run for each new item."),
    "backfill": switch("backfill", "Count what the source holds already as new."),
    "webhook": switch("webhook", "Run when its URL is called, with the body as {input}."),
    "when": text("COMMAND", "Run only if this exits 0. Its output is {input}."),
    "when_changed": text(
        "COMMAND", "Run only if this prints something new. Its output is {input}, and a diff follows."
    ),
    "missed": text("once|skip|all", "What to do about slots that passed while no daemon ran. Default: once."),
    "grace": text("DURATION", "This late still counts as on time. Default: 5m."),
    "overlap": text(
        "skip|queue|allow|replace",
        "What to do while the run before goes on. Default: skip a due time, and queue a call or a chained result.",
    ),
    "retries": text("N", "Try a failed slot again this often. Default: 0."),
    "jitter": text("DURATION", "Start up to this much later, at random."),
    "times": text("N", "Stop after this many slots have run."),
    "until": text("TIME", "Stop after this time or date."),
    "quiet": switch("quiet", "Let the model answer [SILENT], and then deliver nothing."),
    "on_failure": text("ROUTES", "Where alerts go. Default: the job's own notify routes."),
}


@app.command()
@taking(JOB_OPTIONS, OUTPUT, RUN_OPTIONS)
def add(
    paused: Annotated[bool, typer.Option("--paused", help="Save it, but let it wait for `cron resume`.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it and show its times, but save nothing.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Schedule a prompt or a script."""
    home = open_home()
    job = (jobs.draft if dry_run else jobs.add)(home, cwd=str(Path.cwd()), paused=paused, **_with_prompt(options))
    announce(home, "Would add" if dry_run else "Added", job, json, saved=not dry_run, secret=not dry_run)
    _warn_of_what_would_fail(home, job)
    _say_what_it_must_ask(home, job)
    if not dry_run and isinstance(job.spec.run.executor, BuiltIn | Script):
        tell(f"Try it with no effects: nightcrew cron run {shlex.quote(job.name)} --rehearse")


@app.command()
@taking(JOB_OPTIONS, OUTPUT, RUN_OPTIONS)
def edit(job: JobName, json: Json = False, **options: Any) -> None:
    """Change the options that are given, and keep the rest. An empty value puts one back to its default."""
    if not options:
        raise UsageError("Nothing to change. Give an option, such as --schedule or --prompt.")
    home = open_home()
    changed = jobs.edit(home, job, cwd=str(Path.cwd()), **_with_prompt(options))
    announce(home, "Changed", changed, json, secret="webhook" in options)
    _warn_of_what_would_fail(home, changed)


def _warn_of_what_would_fail(home: Home, job: Job) -> None:
    """No error, as the daemon's environment may hold a key that this one lacks."""
    from nightcrew.delivery.channels import open_channel
    from nightcrew.models.catalog import require_a_model

    routes = parse_routes(f"{job.spec.run.output},{job.spec.on_failure or ''}")
    checks: list[Callable[[], object]] = [partial(require_a_model, home, job.spec.run)]
    checks += [partial(open_channel, home, route) for route in routes if route.kind == "notify"]
    for check in checks:
        try:
            check()
        except UsageError as error:
            warn(str(error))


def _say_what_it_must_ask(home: Home, job: Job) -> None:
    from nightcrew.policy.preview import must_ask

    if asked := must_ask(home, lifecycle.admit(home, job.spec.run)):
        tell(f"It will stop and wait for your approval of: {'; '.join(asked)}. `--allow RULE` lets a call through.")


def _with_prompt(options: dict[str, Any]) -> dict[str, Any]:
    return options | ({"prompt": text_or_stdin(options["prompt"])} if "prompt" in options else {})


def announce(home: Home, verb: str, job: Job, json: bool, *, saved: bool = True, secret: bool = False) -> None:
    hook = webhooks.describe(home, job, secret=secret)
    if json:
        print_json(jobs.describe(home, [job])[0] | hook)
    else:
        standing = {"paused": "It is paused until `cron resume`", "done": "It has no time left to run at"}
        say(f"{verb} {job.name}" + (f". {standing[job.status]}." if job.status in standing else f": {_in_words(job)}."))
        times = job.schedule.upcoming(time.time(), int(min(3, job.slots_left))) if job.next_at else []
        if times or hook:
            upcoming = "\n".join(format_time(moment, job.zone) for moment in times)
            print_fields({"Next": upcoming, "URL": hook.get("webhook_url"), "Secret": hook.get("webhook_secret")})
    if saved and job.status == "active" and not owners.daemon_runs(home):
        warn("No daemon is running, so nothing fires yet. Start one with `nightcrew daemon start`.")


def _in_words(job: Job) -> str:
    timed = job.spec.schedule and f"{job.schedule.words} ({job.zone.key})"
    return _triggers(timed, job.stored_spec)


def _triggers(schedule: str | None, options: dict[str, Any]) -> str:
    words = {
        "watch": "watching {}",
        "after": "after {}",
        "after_failure": "after {} fails",
        "webhook": "on its webhook",
    }
    events = (said.format(options[key]) for key, said in words.items() if options.get(key))
    return ", ".join(filter(None, [schedule, *events]))


@app.command("list")
def list_jobs(json: Json = False) -> None:
    """List the jobs."""
    home = open_home()
    described = jobs.describe(home, jobs.everything(home))
    if json:
        return print_json(described)
    here = home.zone.key
    rows = [
        (
            job["name"],
            _triggers(job["schedule"], job)
            + (f" ({job['timezone']})" if job["schedule"] and job["timezone"] != here else ""),
            job["status"],
            job["last_run"] and f"{short_time(job['last_run'])} {job['last_status']}",
            short_time(job["next_run"]),
            format_usd(job["cost_30d_usd"]),
        )
        for job in described
    ]
    print_table(
        ("name", "schedule", "status", "last run", "next run", "30 days"),
        rows,
        "No jobs. See `nightcrew cron add --help`.",
    )


@app.command()
def show(name: JobName, json: Json = False) -> None:
    """Show one job."""
    home = open_home()
    job = jobs.find(home, name)
    [described] = jobs.describe(home, [job])
    described |= webhooks.describe(home, job, secret=False)
    if json:
        return print_json(described)
    with suppress(UsageError):  # a schedule that no longer parses is shown as it is stored
        described["schedule"] = job.spec.schedule and f"{job.spec.schedule} ({job.schedule.words})"
    print_fields(
        {key: value for key, value in described.items() if value and key not in ("persona_copy", "webhook")}
        | {key: "\n".join(value) or "none" for key, value in described.items() if isinstance(value, list)}
        | {key: format_duration(described[key]) for key in ("grace", "jitter", "timeout") if described.get(key)}
        | {"cost_30d_usd": format_usd(described["cost_30d_usd"])}
        | {key: short_time(described[key]) for key in ("until", "last_run", "next_run")}
    )


@app.command("run")
def run_now(
    name: JobName,
    rehearse: Rehearse = False,
    detach: Annotated[bool, typer.Option("--detach", help="Let it work in the background.")] = False,
    json: Json = False,
) -> None:
    """Run a job now, outside its schedule."""
    from nightcrew.cli.run import see_through

    home = open_home()
    see_through(home, jobs.start(home, name, background=detach, rehearse=rehearse), detach=detach, json=json)


@app.command()
def pause(name: JobName, json: Json = False) -> None:
    """Stop a job from firing."""
    home = open_home()
    before = jobs.open_runs(home, jobs.find(home, name).id)
    job = jobs.pause(home, name)
    print_json(jobs.describe(home, [job])[0]) if json else say(f"Paused {job.name}.")
    still_open = jobs.open_runs(home, job.id)
    if dropped := len(before) - len(still_open):
        tell(f"Cancelled {dropped} of its runs that had not started.")
    for run in still_open:
        tell(f"Its run {run.id} is {run.status}, and may still deliver. `nightcrew runs cancel {run.id}` stops it.")
    if names := ", ".join(follower.name for follower in jobs.followers(home, job)):
        tell(f"These jobs follow it, and get nothing from it while it does not run: {names}.")


@app.command()
def resume(name: JobName, json: Json = False) -> None:
    """Let a paused job fire again, from its next due time."""
    home = open_home()
    announce(home, "Resumed", jobs.resume(home, name), json)


@app.command()
def remove(name: JobName, json: Json = False) -> None:
    """Delete a job, and cancel its open runs. Its past runs stay."""
    home = open_home()
    [described] = jobs.describe(home, [jobs.find(home, name)])
    cancelled = jobs.open_runs(home, described["id"])
    jobs.remove(home, name)
    print_json(described) if json else say(f"Removed {described['name']}.")
    if cancelled:
        tell(f"Cancelled what it had open: {', '.join(run.id for run in cancelled)}.")


@app.command()
def logs(name: JobName, limit: Limit = 3, json: Json = False) -> None:
    """Print the journals of a job's latest runs."""
    from nightcrew.cli.runs import print_entry, print_runs, runs_of_job

    home = open_home()
    if json or not (found := records.newest(home, runs_of_job(home, name), limit=limit)):
        return print_runs(home, runs_of_job(home, name), limit=limit, json=json)
    for run in reversed(found):
        say(f"── {format_time(run.started_at or run.created_at, home.zone)} · run {run.id} · {run.status}")
        for entry in journal.read(home, run.id):
            print_entry(home, entry)


@app.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only this job's.")] = None, limit: Limit = 20, json: Json = False
) -> None:
    """List the runs of jobs, newest first, with the slots that did not run."""
    from nightcrew.cli.runs import print_runs, runs_of_job

    home = open_home()
    print_runs(home, runs_of_job(home, name) if name else runs.c.job.is_not(None), limit=limit, json=json)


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
