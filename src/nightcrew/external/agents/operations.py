"""What the `agent` commands do."""

import re
import shutil
from typing import Any

from nightcrew.errors import ConflictError, UsageError
from nightcrew.external.agents import cards, launch, machine, service, state
from nightcrew.external.agents.machine import Options
from nightcrew.external.agents.packages import LATEST
from nightcrew.external.agents.phases import Work
from nightcrew.external.agents.recipe import NAMES, recipe
from nightcrew.external.agents.state import Install, State
from nightcrew.external.model_proxy.guest import private_memory
from nightcrew.home import Home
from nightcrew.memory.store import Memory
from nightcrew.units import iso


def install(home: Home, name: str, options: Options, *, switch: bool = False, to: str | None = None) -> dict[str, Any]:
    """Install an agent, or go on with its install. An installed version stays unless `to` names another."""
    tested = recipe(name).version
    if to is not None and not re.fullmatch(rf"{LATEST}|\d[\w.+!-]*", to):
        raise UsageError(f"'{to}' is not a version. Give one such as {tested}, or `{LATEST}`.")
    with machine.alone(home):
        now = state.load(home)
        current = now.current
        if current and current.name != name and current.is_usable(home) and not switch:
            mend = f"`nightcrew agent install {name} --switch` replaces it"
            raise ConflictError(f"{current.name} is installed, and there is one agent at a time. {mend}.")
        version = to or (current.version if current and current.name == name else tested)
        begun = (each for each in (now.current, now.successor) if each and (each.name, each.version) == (name, version))
        chosen = (None if options.repair else next(begun, None)) or Install.new(name, version)
        return _converged(home, now, chosen, options)


def bootstrap(home: Home, options: Options, name: str | None = None) -> dict[str, Any]:
    """Go on with whatever was begun, and mend what is missing. With nothing begun, install Hermes."""
    with machine.alone(home):
        now = state.load(home)
        begun = now.current if options.repair else now.successor or now.current
        if begun and name in (None, begun.name):
            if options.repair and "provision_venv" in options.skip:
                begun.phases |= {phase: state.Step() for phase in begun.phases if phase not in options.skip}
            elif options.repair:
                begun = Install.new(begun.name, begun.version)  # beside the old copy, which may yet be needed
            return _converged(home, now, begun, options)
    return install(home, name or NAMES[0], options)


def upgrade(home: Home, options: Options, to: str | None = None, name: str | None = None) -> dict[str, Any]:
    before = state.installed(home, name)
    return install(home, before.name, options, to=to or LATEST) | {"previous_version": before.version}


def _converged(home: Home, now: State, chosen: Install, options: Options) -> dict[str, Any]:
    plan = machine.converge(home, now, chosen, options)
    return _described(home, chosen) | {"dry_run": options.dry_run, "actions": plan}


def uninstall(home: Home, name: str | None = None, *, keep_memory: bool = False) -> dict[str, Any]:
    with machine.alone(home):
        if name and not keep_memory and _is_left_over(home, recipe(name).name):
            _forget(home, name)
            return {"name": name, "version": None, "kept_memory": False}
        gone = state.installed(home, name)
        if state.is_in_use(gone.program(home).parents[1]):
            raise ConflictError(f"A run is using {gone.name}. Wait for it, or end it with `nightcrew runs cancel`.")
        # The record goes last, so that the same command can finish after a kill.
        gone.keeper, gone.phases["configure"] = None, state.Step()
        state.save(home, State(current=gone))
        machine.sweep(home, State(), keep_card=keep_memory)
        if not keep_memory:
            _forget(home, gone.name)
        state.save(home, State())
    return {"name": gone.name, "version": gone.version, "kept_memory": keep_memory}


def _is_left_over(home: Home, name: str) -> bool:
    """By a switch, or by --keep-memory."""
    now = state.load(home)
    installed = any(each and each.name == name for each in (now.current, now.successor))
    return not installed and launch.own_home(home, name).exists()


def _forget(home: Home, name: str) -> None:
    cards.withdraw(home, name)
    if all(card["metadata"]["agent_id"] != name for card in cards.peers(home)):  # other machines may share it
        Memory(home, private_memory(name)).forget()
    shutil.rmtree(launch.own_home(home, name), ignore_errors=True)


def status(home: Home, name: str | None = None) -> dict[str, Any]:
    current, successor = state.installed(home, name), state.load(home).successor
    running = {"keeper": current.keeper, "running": service.is_running(home, current)} if current.keeper else None
    return _described(home, current) | {"service": running, "successor": successor and _described(home, successor)}


def listing(home: Home) -> list[dict[str, Any]]:
    current = state.load(home).current
    absent = {"installed": False, "version": None, "status": "not installed"}
    return [
        _described(home, current) if current and current.name == name else {"name": name} | absent for name in NAMES
    ]


def _described(home: Home, install: Install) -> dict[str, Any]:
    phases = []
    for name, step in install.phases.items():
        standing = "missing" if step.status == "done" and not Work(home, install).still_holds(name) else step.status
        phases.append({"phase": name, "status": standing, "at": iso(step.at, home.zone), "detail": step.detail})
    standings = {phase["status"] for phase in phases}
    ready = install.is_usable(home) and not standings & {"pending", "missing"}
    return {
        "name": install.name,
        "installed": True,
        "version": install.version,
        "status": "failed" if "failed" in standings else "ok" if ready else "incomplete",
        "shim": str(state.shim(home, install.name)),
        "home": str(launch.own_home(home, install.name)),
        "phases": phases,
    }
