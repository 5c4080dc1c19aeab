"""Keeping an agent's own long-running service up: as a systemd user unit, or else under the daemon."""

import asyncio
import logging
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from nightcrew import system
from nightcrew.backends.ending import Leaders, kill_marked
from nightcrew.errors import ConflictError, NightcrewError
from nightcrew.external.agents import state
from nightcrew.external.agents.recipe import recipe
from nightcrew.external.agents.state import Install
from nightcrew.home import Home
from nightcrew.locks import try_lock
from nightcrew.runs import owners
from nightcrew.text import replace_file

POLL, STOP_SECONDS, LONGEST_PAUSE = 1.0, 15.0, 300.0
LOG_BYTES = 5_000_000
_MARK = "NIGHTCREW_SERVICE_OF"
log = logging.getLogger(__name__)


def _command(home: Home, name: str) -> list[str]:
    return [str(state.shim(home, name)), *(recipe(name).service or ())]


def _unit(home: Home, name: str) -> system.Service:
    command = _command(home, name)
    return system.systemd(f"{system.name_for(home.path)}-{name}.service", command, system.inherited(command))


def enable(home: Home, install: Install) -> str:
    """Sets `install.keeper`, which the daemon acts on once it is saved."""
    if not recipe(install.name).service:
        return "It has no service."
    if system.run([["systemctl", "--user", "show-environment"]]):
        install.keeper = "daemon"
        return "There is no systemd user session, so its service runs whenever the daemon does."
    unit = _unit(home, install.name)
    replace_file(unit.path, unit.text)
    if fault := system.run(unit.enable + unit.start):
        raise NightcrewError(fault)
    install.keeper = "systemd"
    return f"{unit.path}. {unit.logout_warning or ''}".strip()


def disable(home: Home, name: str) -> None:
    if (unit := _unit(home, name)).path.exists():
        system.run(unit.disable)
        unit.path.unlink()
    if process := _process(home, name):
        _end(process)


def is_running(home: Home, install: Install) -> bool:
    if install.keeper == "systemd":
        return not system.run([["systemctl", "--user", "is-active", _unit(home, install.name).path.name]])
    return _process(home, install.name) is not None


def restart(home: Home, name: str | None = None) -> dict[str, Any]:
    """In hal0's shape. It blocks, so the daemon calls it off its own loop."""
    install = state.usable(home, name)
    unit, status, detail = None, "restarted", "Its service has been started again."
    if not recipe(install.name).service:
        status, detail = "no_service", "It has no service: each run starts it afresh."
    elif install.keeper is None:
        raise ConflictError("Its service is not enabled. Run `nightcrew agent bootstrap`.")
    elif install.keeper == "systemd":
        service = _unit(home, install.name)
        if fault := system.run(service.start):
            raise NightcrewError(fault)
        unit = service.path.name
    elif not owners.daemon_is_here(home):
        raise ConflictError("Its service runs under the daemon, which is not running. Run `nightcrew daemon start`.")
    else:
        _restart_under_daemon(home, install.name)
    return {"agent_id": install.name, "unit": unit, "status": status, "detail": detail}


def _restart_under_daemon(home: Home, name: str) -> None:
    if process := _process(home, name):
        _end(process)
    _pid_file(home).unlink(missing_ok=True)  # which cuts the keeper's pause short
    deadline = time.monotonic() + 4 * STOP_SECONDS
    while not _pid_file(home).exists():
        if time.monotonic() > deadline:
            raise NightcrewError(f"The daemon has not started the service. See the logs in {home.path / 'logs'}.")
        time.sleep(0.05)


def _pid_file(home: Home) -> Path:
    return state.folder(home) / "service.pid"


def _process(home: Home, name: str) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int(_pid_file(home).read_text()))
        if process.environ().get(_MARK) == str(state.shim(home, name)):  # a pid may have been used again
            return process
    return None


def _end(process: psutil.Process) -> None:
    with suppress(psutil.Error, ProcessLookupError):
        process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)


def _kept(home: Home) -> Install | None:
    current = state.load(home).current
    return current if current and current.keeper == "daemon" else None


async def keep_up(home: Home) -> None:
    """The daemon's part. A service that keeps falling is started less and less often."""
    pause = POLL
    while True:
        if not (install := _kept(home)) or not (lock := try_lock(state.folder(home) / "service.lock")):
            await asyncio.sleep(2 * POLL)
            continue
        began = time.monotonic()
        with lock:
            await _run_once(home, install)
        pause = POLL if time.monotonic() - began > LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
        for _ in range(round(pause / POLL)):
            if _pid_file(home).exists() and _kept(home) == install:
                await asyncio.sleep(POLL)


async def _run_once(home: Home, install: Install) -> None:
    marks, path = {_MARK: str(state.shim(home, install.name))}, home.path / "logs" / f"{install.name}.log"
    leaders = Leaders(state.folder(home) / "service.sessions")
    await asyncio.to_thread(kill_marked, marks, leaders.alive())  # what a daemon that was killed has left
    leaders.path.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    with path.open("w" if path.exists() and path.stat().st_size > LOG_BYTES else "a") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen(
            _command(home, install.name), env=os.environ | marks, start_new_session=True, **streams
        )
    try:
        leaders.add(child.pid)
        replace_file(_pid_file(home), str(child.pid))
        while child.poll() is None and (kept := _kept(home)) and kept.id == install.id:
            await asyncio.sleep(POLL)
    finally:
        if child.poll() is None:
            await asyncio.to_thread(_end, psutil.Process(child.pid))
        log.info("The service of %s has ended, with status %s. See %s.", install.name, child.wait(), path)
