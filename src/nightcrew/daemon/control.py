"""Starting and stopping the daemon, from another process."""

import os
import signal
from contextlib import suppress

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.ops.liveness import TICK_PATIENCE, Status, status, wait_for
from nightcrew.runs import owners
from nightcrew.runs.dispatch import spawn

START_PATIENCE = 90.0


def start(home: Home) -> Status:
    """Return once a daemon ticks, whether this started it or another command did."""
    _ = home.db  # so that a fault in it is told here, and not in a log
    process = None if owners.daemon_is_here(home) else spawn(home, "daemon", "run", "--quiet")

    def has_lock() -> bool:
        return owners.daemon_is_here(home) or process is None or process.poll() is not None

    wait_for(has_lock, START_PATIENCE)
    found = status(home, START_PATIENCE if process else 3 * TICK_PATIENCE)
    if not found.ticking:
        raise NightcrewError(f"The daemon's timer does not tick. See the logs in {home.path / 'logs'}.")
    return found


def stop(home: Home, *, now: bool = False) -> bool:
    """Wait until the daemon has ended. False if none was running."""
    if (pid := owners.daemon_pid(home)) is None:
        return False
    with suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGCONT, *([signal.SIGINT] if now else [])):
            os.kill(pid, number)
    wait_for(lambda: owners.daemon_pid(home) != pid, float("inf"))
    return True
