"""`agent`."""

import shlex
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli import approvals, personas
from nightcrew.cli.common import Json, print_fields, print_json, print_table, say, short_time, tell, warn
from nightcrew.external.agents import cards, launch, operations, service, state
from nightcrew.external.agents.machine import Options
from nightcrew.external.model_proxy import tokens
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.models import catalog
from nightcrew.policy.guard import refuse_inside_a_run

app = typer.Typer()
app.add_typer(personas.app, name="personas", help="The same as `nightcrew personas`.", no_args_is_help=True)
app.add_typer(approvals.app, name="approvals", help="The same as `nightcrew approvals`.", no_args_is_help=True)

Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the installed agent.")]
Repair = Annotated[bool, typer.Option("--repair", help="Do every phase again, at the same version.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what the installer prints.")]
Offline = Annotated[bool, typer.Option("--offline", help="Install from what is staged in the home's agents/wheels.")]
Skip = Annotated[list[str] | None, typer.Option("--skip-phase", metavar="PHASE", help="Leave a phase out. Repeats.")]


def _options(
    verbose: bool, offline: bool, skip: list[str] | None, *, repair: bool = False, dry_run: bool = False
) -> Options:
    refuse_inside_a_run("change the installed agent")

    def progress(phase: str, status: str, detail: str) -> None:
        tell(f"{phase:<14}  {'…' if status == 'started' else status}  {detail}".rstrip(), "green" if detail else None)

    def output(line: str) -> None:
        if verbose:
            tell(f"    {line}")

    return Options(repair, dry_run, offline, skip or (), progress, output)


def _report(result: dict[str, Any], json: bool) -> None:
    if json:
        return print_json(result)
    name, version = result["name"], result["version"]
    if result["dry_run"]:
        print_table(("phase", "standing"), result["actions"].items())
        return tell(f"This was a dry run for {name} {version}: nothing was changed.")
    if result["status"] != "ok":
        return say(f"{name} is not ready yet. Finish with `nightcrew agent bootstrap`.")
    if before := result.get("previous_version"):
        return say(
            f"{name} was at {before} already." if before == version else f"{name} went from {before} to {version}."
        )
    say(f"{name} {version} is ready. Try `nightcrew run --agent {name} PROMPT`, or {result['shim']}.")
    if catalog.default_name(open_home()) == catalog.no_key_model():
        warn("No model is set up for it yet. Run `nightcrew init`.")


def _warn_of_stranded_jobs(home: Home) -> None:
    absent = {each["name"] for each in operations.listing(home) if not each["installed"]}
    for job in jobs.everything(home):
        run = job.spec.run
        if job.status == "active" and run.agent in absent and not (run.host or run.label):
            mend = f"nightcrew cron edit {shlex.quote(job.name)} --agent NAME"
            warn(f"The job {job.name} needs {run.agent}, and will fail. Give it another with `{mend}`.")


@app.command()
def install(
    name: Annotated[str, typer.Argument(help="hermes or opencode.")],
    switch: Annotated[bool, typer.Option("--switch", help="Replace the installed agent, once this one works.")] = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    offline: Offline = False,
    skip: Skip = None,
    json: Json = False,
) -> None:
    """Install an agent under the home. Your own copy and its settings are left alone."""
    options = _options(verbose, offline, skip, dry_run=dry_run)
    home = open_home()
    _report(operations.install(home, name, options, switch=switch), json)
    _warn_of_stranded_jobs(home)


@app.command()
def bootstrap(
    name: Name = None,
    repair: Repair = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    offline: Offline = False,
    skip: Skip = None,
    json: Json = False,
) -> None:
    """Do the phases that are due. With nothing installed, this installs Hermes."""
    options = _options(verbose, offline, skip, repair=repair, dry_run=dry_run)
    _report(operations.bootstrap(open_home(), options, name), json)


@app.command()
def reprovision(
    name: Name = None, repair: Repair = False, verbose: Verbose = False, offline: Offline = False, json: Json = False
) -> None:
    """Put back what is missing of the installed agent."""
    home = open_home()
    options = _options(verbose, offline, None, repair=repair)
    _report(operations.bootstrap(home, options, state.installed(home, name).name), json)


@app.command()
def upgrade(
    name: Name = None,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="Default: the latest.")] = None,
    verbose: Verbose = False,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Move to another version. The old one stays until the new one works."""
    _report(operations.upgrade(open_home(), _options(verbose, offline, None), to, name), json)


@app.command("list")
def list_(json: Json = False) -> None:
    """The agents that can be installed, and which one is."""
    agents = operations.listing(open_home())
    if json:
        return print_json(agents)
    print_table(("agent", "version", "status"), [(each["name"], each["version"], each["status"]) for each in agents])


@app.command()
def status(name: Name = None, json: Json = False) -> None:
    """How each phase stands."""
    found = operations.status(open_home(), name)
    if json:
        return print_json(found)
    fields = {key: found[key] for key in ("name", "version", "status", "shim", "home")}
    if kept := found["service"]:
        fields["service"] = f"{'running' if kept['running'] else 'down'}, under {kept['keeper']}"
    if found["status"] != "ok" or (kept and not kept["running"]):
        fields["mend"] = f"nightcrew agent {'restart' if found['status'] == 'ok' else 'bootstrap'}"
    if new := found["successor"]:
        fields["unfinished"] = f"{new['name']} {new['version']}. `nightcrew agent bootstrap` goes on with it."
    print_fields(fields)
    say("")
    rows = [(step["phase"], step["status"], short_time(step["at"]), step["detail"]) for step in found["phases"]]
    print_table(("phase", "status", "time", "detail"), rows)


@app.command()
def log(
    name: Name = None,
    phase: Annotated[str | None, typer.Option("--phase", metavar="PHASE", help="Only this phase.")] = None,
    json: Json = False,
) -> None:
    """What the phases did and printed, oldest first."""
    entries = state.read_log(open_home(), name, phase)
    if json:
        return print_json(entries)
    rows = [(short_time(entry["at"]), entry["agent"], entry["phase"], entry["text"]) for entry in entries]
    print_table(("time", "agent", "phase", "text"), rows, "Nothing has been logged.")


@app.command()
def peers(json: Json = False) -> None:
    """The cards that any machine on this database has published."""
    found = cards.peers(open_home())
    if json:
        return print_json(found)
    rows = [(card["metadata"]["agent_id"], card["metadata"]["host"], card.get("text")) for card in found]
    print_table(("agent", "host", "card"), rows, "No agent has published a card.")


@app.command()
def restart(name: Name = None, json: Json = False) -> None:
    """Restart the agent's own service."""
    done = service.restart(open_home(), name)
    print_json(done) if json else say(done["detail"])


@app.command()
def uninstall(
    name: Name = None,
    keep_memory: Annotated[bool, typer.Option("--keep-memory", help="Keep its memory, HOME and card.")] = False,
    json: Json = False,
) -> None:
    """Remove the agent, with its private memory."""
    refuse_inside_a_run("change the installed agent")
    home = open_home()
    gone = operations.uninstall(home, name, keep_memory=keep_memory)
    print_json(gone) if json else say(f"Removed {gone['name']}{'. Its memory is kept' if keep_memory else ''}.")
    _warn_of_stranded_jobs(home)


@app.command()
def token(
    name: Annotated[str, typer.Argument(help="Any name. It gets the memory private:NAME.")],
    persona: Annotated[str | None, typer.Option(metavar="ID", help="Who pays. Default: whichever is active.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="End all of this agent's tokens.")] = False,
    json: Json = False,
) -> None:
    """Make a token for an agent elsewhere. It opens /v1 and a private memory, and is shown only now."""
    refuse_inside_a_run("make or end tokens")
    if revoke:
        count = tokens.revoke_all(open_home(), name)
        return print_json({"agent": name, "revoked": count}) if json else say(f"Revoked: {count}.")
    made = tokens.issue(open_home(), name, persona)
    print_json({"agent": name, "persona": persona, "token": made}) if json else say(made)


@app.command("exec", hidden=True)
def exec_(name: str, arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """What the shim calls."""
    launch.become(open_home(), name, arguments or [], warn)
