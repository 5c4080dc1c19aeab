"""A time that is safe to delete or expire by, though the wall clock may leap and come back.

The clock is held against the machine's uptime, which counts sleep and cannot be set. Their difference is the time of
the boot. When that moves, the clock was set or the machine was off, and the new one is believed once it has held.
"""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nightcrew.text import replace_file

SLACK = 60.0
LONGEST_PROBATION = 3600.0


class Bounds(NamedTuple):
    """The true time is one of these. They are equal unless the clock is in doubt."""

    earliest: float
    latest: float


class _Mark(NamedTuple):
    believed: float  # a time of boot
    seen: float  # the one that the clock gives
    since: float


def now(folder: Path, probation: float = LONGEST_PROBATION) -> Bounds:
    """All processes of a home share what they have seen, so a short-lived one can tell a leap too."""
    wall, up, path = time.time(), uptime(), folder / f"clock.{socket.gethostname()}"
    boot, stored = wall - up, _read(path)
    mark = stored or _Mark(min(_last_edit(folder), wall) - up, boot, wall)
    if abs(boot - mark.seen) > SLACK:
        mark = mark._replace(seen=boot, since=wall)
    if wall - mark.since >= LONGEST_PROBATION:
        mark = mark._replace(believed=mark.seen)
    if mark != stored:
        with suppress(OSError):  # on a full disk the doubt lasts longer
            replace_file(path, json.dumps(mark))
    if abs(boot - mark.believed) <= SLACK or wall - mark.since >= probation:
        return Bounds(wall, wall)
    return Bounds(*sorted((wall, mark.believed + up)))


def uptime() -> float:
    """On macOS it is the monotonic clock that counts sleep."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _read(path: Path) -> _Mark | None:
    with suppress(OSError, ValueError):
        return _Mark(*json.loads(path.read_text()))
    return None


def _last_edit(folder: Path) -> float:
    """For a first look, which may fall in a leap."""
    config = folder / "config.yaml"
    return config.stat().st_mtime if config.exists() else time.time()
