"""Whether the daemon is really at work."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from nightcrew.home import Home
from nightcrew.jobs.timer import pulse
from nightcrew.runs import owners
from nightcrew.units import format_time

TICK_PATIENCE = 5.0


@dataclass(frozen=True)
class Status:
    pid: int | None
    ticking: bool
    last_tick: float | None


def status(home: Home, patience: float = TICK_PATIENCE) -> Status:
    """Ask the timer for a tick. A process that merely exists, frozen or cut off from its database, gives none."""
    before = _last_tick(home)

    def answered() -> bool:
        home.wakeup.notify()
        return _last_tick(home) != before or not owners.daemon_is_here(home)

    ticking = wait_for(answered, patience) and owners.daemon_is_here(home)
    return Status(owners.daemon_pid(home), ticking, _last_tick(home))


def in_words(home: Home, found: Status) -> str:
    if found.ticking:
        log = home.path / "logs" / "daemon.log"
        return f"The daemon is running, as process {found.pid}. Its log is {log}. `nightcrew dashboard` signs you in."
    if found.pid:
        last = format_time(found.last_tick, home.zone)
        return f"The daemon (process {found.pid}) does not tick; it last did at {last}. See {home.path / 'logs'}."
    return "No daemon is running, so no job fires. Start one with `nightcrew daemon start`."


def _last_tick(home: Home) -> float | None:
    return pulse(home).stat().st_mtime if pulse(home).exists() else None


def wait_for(condition: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
