"""`remote`."""

import asyncio
import json as jsonlib
import sys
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
    warn,
)
from nightcrew.cli.main import in_words
from nightcrew.errors import NightcrewError
from nightcrew.external.ssh import fetch as fetching
from nightcrew.external.ssh import hosts, jobs, probe
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.text import one_line, read_text

app = typer.Typer()
JobId = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or the start of it.")]
NO_HOSTS = "No hosts. Add one under `remote.hosts` in config.yaml."


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@app.command("hosts")
def list_hosts(json: Json = False) -> None:
    """List the hosts of config.yaml, and how busy each is."""
    found = jobs.list_hosts(open_home())
    if json:
        return print_json(found)
    rows = [
        (
            host["host"] + " (default)" * host["default"] + " (off)" * (not host["enabled"]),
            host["ssh_host"],
            host["agent"],
            f"{host['jobs']} of {host['max_jobs']}" if host["max_jobs"] else host["jobs"],
            ",".join(host["labels"]) or None,
            host["workspace_root"],
        )
        for host in found
    ]
    print_table(("host", "ssh", "agent", "jobs", "labels", "workspace root"), rows, NO_HOSTS)


@app.command()
def check(
    alias: Annotated[str | None, typer.Argument(metavar="[HOST]", help="Default: every enabled host.")] = None,
    host: Annotated[str | None, typer.Option(hidden=True)] = None,
    json: Json = False,
) -> None:
    """Log in to a host, and see that its workspace and agent are there. No model is called."""
    home, alias = open_home(), alias or host
    if alias:
        hosts.settings(home, alias)
    aliases = [alias] if alias else [name for name, each in home.config.remote.hosts.items() if each.enabled]

    async def check_all() -> list[dict[str, Any]]:
        return await asyncio.gather(*(probe.check(home, name) for name in aliases))

    found = asyncio.run(check_all())
    if json:
        print_json(found[0] if alias else found)
    else:
        rows = [
            (each["host"], "ok", f"{each['agent']} ({each['mode']}) in {each['workspace']}")
            if each["success"]
            else (each["host"], "failed", each["error"])
            for each in found
        ]
        print_table(("host", "status", "detail"), rows, NO_HOSTS)
    raise typer.Exit(0 if all(each["success"] for each in found) else 1)


@app.command()
def delegate(
    goal: Annotated[str, typer.Argument(help="What to do, or - to read it from stdin.")],
    host: Annotated[str | None, _option("ALIAS", "Or auto, or auto:LABEL. Default: remote.default_host.")] = None,
    workspace: Annotated[str | None, _option("FOLDER", "A folder under the host's workspace_root.")] = None,
    profile: Annotated[str | None, _option("NAME", "One of the host's allowed_profiles.")] = None,
    label: Annotated[list[str] | None, _option("LABEL", "Pick a host that has this label. Repeats.")] = None,
    context: Annotated[list[Path] | None, _option("FILE", "Send this file's text along. Repeats.")] = None,
    max_turns: Annotated[int | None, _option("N", "Default, and at most: the host's max_turns.")] = None,
    timeout: Annotated[str | None, _option("DURATION", "Default, and at most: its task_timeout_seconds.")] = None,
    json: Json = False,
) -> None:
    """Start a job, and print its id."""
    files = "\n\n".join(f'<file path="{path}">\n{read_text(path)}\n</file>' for path in context or [])
    try:
        if label and host not in (None, hosts.AUTO):
            raise RefusedError("invalid_task", "--label picks the host. Leave out --host or --label.")
        host = f"{hosts.AUTO}:{','.join(label)}" if label else host
        job = jobs.delegate(open_home(), text_or_stdin(goal), host, workspace, files, profile, max_turns, timeout)
    except RefusedError as error:
        if not json:
            raise
        print_json(error.as_json())
        tell(f"Error: {error}", "red")
        raise typer.Exit(error.exit_code) from None
    if json:
        return print_json(job)
    say(job["job_id"])
    tell(
        f"It is {job['status']} on {job['host']}. Get the answer with `nightcrew remote result --wait {job['job_id']}`."
    )


@app.command()
def status(job_id: JobId, json: Json = False) -> None:
    """Show a job's state and recent activity."""
    job = jobs.status(open_home(), job_id)
    if json:
        return print_json(job)
    shown = {name: job[name] for name in ("host", "status", "error", "warning")}
    print_fields({"id": job["job_id"], **shown, "activity": "\n".join(job["activity"])})


@app.command()
def result(
    job_id: JobId,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the job ends or needs a person.")] = False,
    fetch: Annotated[list[str] | None, _option("GLOB", "Bring these files back from the workspace. Repeats.")] = None,
    to: Annotated[Path, _option("FOLDER", "Where fetched files go. Default: here.")] = Path(),
    json: Json = False,
) -> None:
    """Print a job's answer. Exits 0 only if the job has succeeded."""
    home = open_home()
    fetching.check_globs(fetch or [])
    job = asyncio.run(jobs.wait(home, job_id, patience=None if wait else 0))
    over = job["exit_status"] is not None
    if not json and over and job["output"]:
        say(job["output"])
    fault = None
    if fetch and over:
        try:
            job["fetched"] = list(map(str, asyncio.run(fetching.fetch(home, job["job_id"], fetch, to.expanduser()))))
        except (NightcrewError, OSError) as error:
            fault = in_words(error)
            job |= {"fetched": [], "fetch_error": str(fault)}
    if json:
        print_json(job)
    tell(
        f"Job {job['job_id']} on {job['host']}: {job['status']}."
        + " Add --wait to wait for it." * (not over and not wait)
    )
    for line in [
        *filter(None, [job["error"], job["warning"]]),
        *(f"Fetched {path}" for path in job.get("fetched", [])),
    ]:
        tell(line)
    if fault:
        tell(f"Error: {fault}", "red")
        raise typer.Exit(fault.exit_code)
    raise typer.Exit(0 if job["success"] else 3 if jobs.find(home, job["job_id"]).waits_for_person else 1)


@app.command()
def cancel(job_id: JobId, json: Json = False) -> None:
    """End a job, here and on its host."""
    job = asyncio.run(jobs.cancel(open_home(), job_id))
    if json:
        print_json(job)
    else:
        say(f"Job {job['job_id']} on {job['host']}: {job['status']}.")
    if job["warning"]:
        warn(job["warning"])
        raise typer.Exit(1)


@app.command("list")
def list_jobs(limit: Limit = 20, json: Json = False) -> None:
    """List jobs, newest first."""
    found = jobs.list_jobs(open_home(), limit)
    if json:
        return print_json(found)
    rows = [
        (job["job_id"][:11], job["status"], job["host"], short_time(job["created_at"]), one_line(job["goal"], 60))
        for job in found
    ]
    print_table(("id", "status", "host", "created", "goal"), rows, 'No jobs. Try `nightcrew remote delegate "…"`.')


@app.command(hidden=True)
def serve() -> None:
    """What a controller starts over ssh."""
    from nightcrew.external.ssh.serve import answer

    for message in answer(open_home(), sys.stdin.buffer.readline()):
        print(f"\n{jsonlib.dumps(message)}", flush=True)  # a login script's greeting may lack its line end
