"""`daemon`."""

import asyncio
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, say, tell, warn
from nightcrew.daemon import control
from nightcrew.daemon import install as service
from nightcrew.home import Home
from nightcrew.ops import liveness
from nightcrew.runs import owners
from nightcrew.server import address
from nightcrew.units import iso

app = typer.Typer()


@app.command()
def run(quiet: Annotated[bool, typer.Option("--quiet", help="Log only to logs/daemon.log.")] = False) -> None:
    """Run the daemon in the foreground."""
    from nightcrew.daemon.logs import keep_log
    from nightcrew.daemon.serve import serve

    home = open_home()
    keep_log(home, echo=not quiet)
    asyncio.run(serve(home, echo=not quiet))


@app.command()
def start(json: Json = False) -> None:
    """Start the daemon in the background, unless one runs."""
    home = open_home()
    _print(home, control.start(home), json)


@app.command()
def stop(
    now: Annotated[bool, typer.Option("--now", help="Interrupt the calls in flight.")] = False, json: Json = False
) -> None:
    """Stop the daemon once the calls in flight have finished. The next start carries their runs on."""
    home = open_home()
    if owners.daemon_is_here(home) and not now:
        tell("Letting calls in flight finish. `nightcrew daemon stop --now` interrupts them.")
    stopped = control.stop(home, now=now)
    if json:
        return print_json({"running": False, "stopped": stopped})
    say("The daemon has stopped." if stopped else "No daemon was running.")


@app.command()
def status(json: Json = False) -> None:
    """Exit 0 only while the daemon's timer ticks."""
    home = open_home()
    found = liveness.status(home)
    _print(home, found, json)
    raise typer.Exit(0 if found.ticking else 1)


@app.command()
def install(
    start: Annotated[bool, typer.Option(help="Enable and start the service, or only write its file.")] = True,
    json: Json = False,
) -> None:
    """Keep the daemon running as a systemd user unit, or as a launchd agent on macOS, with this shell's PATH."""
    change = service.install(open_home(), start=start)
    _print_change(change, "started", f"Wrote {change.path}{', and started it' if change.done else ''}.", json)


@app.command()
def uninstall(json: Json = False) -> None:
    """Stop and remove the service. Jobs and runs stay."""
    change = service.uninstall(open_home())
    _print_change(change, "removed", f"Removed {change.path}." if change.done else "No service was installed.", json)


def _print_change(change: service.Change, done: str, words: str, json: bool) -> None:
    print_json({"path": change.path, done: change.done, "warnings": change.warnings}) if json else say(words)
    for warning in change.warnings:
        warn(warning)


def _print(home: Home, found: liveness.Status, json: bool) -> None:
    described = {"running": found.pid is not None, **vars(found), "last_tick": iso(found.last_tick, home.zone)}
    print_json(described) if json else say(liveness.in_words(home, found))
    if found.ticking and (obstacle := address.obstacle(home)) and not address.is_served(home):
        warn(f"{obstacle} Jobs still fire.")
