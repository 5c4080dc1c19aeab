"""Starting, stopping and asking after the daemon, from another process."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.dispatch import spawn
from nightcrew.schedule.timer import pulse

TICK_PATIENCE = 5.0
START_PATIENCE = 90.0


@dataclass(frozen=True)
class Status:
    pid: int | None
    ticking: bool
    last_tick: float | None


def status(home: Home, patience: float = TICK_PATIENCE) -> Status:
    """Ask the timer for a tick. A process that merely exists, frozen or cut off from its database, gives none."""
    before = _last_tick(home)

    def answered() -> bool:
        home.bell.ring()
        return _last_tick(home) != before or not owners.daemon_is_here(home)

    ticking = _wait_for(answered, patience) and owners.daemon_is_here(home)
    return Status(_pid(home), ticking, _last_tick(home))


def start(home: Home) -> Status:
    """Return once a daemon ticks, whether this started it or another command did."""
    _ = home.db  # so that a fault in it is told here, and not in a log
    process = None if owners.daemon_is_here(home) else spawn(home, "daemon", "run", "--quiet")

    def has_lock() -> bool:
        return owners.daemon_is_here(home) or process is None or process.poll() is not None

    _wait_for(has_lock, START_PATIENCE)
    found = status(home, START_PATIENCE if process else 3 * TICK_PATIENCE)
    if not found.ticking:
        raise NightcrewError(f"The daemon's timer does not tick. See the logs in {home.path / 'logs'}.")
    return found


def stop(home: Home, *, now: bool = False) -> bool:
    """Wait until the daemon has ended. False if none was running."""
    if (pid := _pid(home)) is None:
        return False
    with suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGCONT, *([signal.SIGINT] if now else [])):
            os.kill(pid, number)
    _wait_for(lambda: _pid(home) != pid, float("inf"))
    return True


def _pid(home: Home) -> int | None:
    while owners.daemon_is_here(home):
        if (written := owners.daemon_lock(home).read_text().strip()).isdigit():
            return int(written)
    return None


def _last_tick(home: Home) -> float | None:
    return pulse(home).stat().st_mtime if pulse(home).exists() else None


def _wait_for(condition: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
