"""A time that is safe to delete by."""

import os
import time
from pathlib import Path

from nightcrew.home import Home

SLACK = 60.0
PROBATION = 3600.0


class SteadyClock:
    """The wall clock, except that it follows a leap ahead only once that has held for PROBATION.

    Sleep and the time between two daemons look like leaps too. That only puts pruning off for a while.
    """

    def __init__(self, home: Home) -> None:
        self._mark = home.path / "pruned_at"
        self._time = _recall(self._mark, home.path / "config.yaml")
        self._read_at = self._agreed_at = time.monotonic()

    def now(self) -> float:
        wall, ticks = time.time(), time.monotonic()
        self._time, self._read_at = self._time + ticks - self._read_at, ticks
        if wall <= self._time + SLACK or ticks - self._agreed_at > PROBATION:
            self._time, self._agreed_at = wall, ticks
        self._mark.touch()
        os.utime(self._mark, (self._time, self._time))
        return self._time


def _recall(*marks: Path) -> float:
    return next((mark.stat().st_mtime for mark in marks if mark.exists()), time.time())
