"""Ending what a command or an agent has started. Run as a script, it ends the session of the given process.

A process's environment may be unreadable, or dropped. Its parent and its session can be seen on every system.
"""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def kill_sessions(sessions: Iterable[int]) -> None:
    """With all that descends from them. Each is stopped first: it starts no more, and its children stay its own."""
    spared = {0, os.getsid(0)}
    doomed, stopped = set(sessions) - spared, set[int]()
    while doomed:
        known = len(stopped)
        for pid in set(psutil.pids()) - stopped:
            with suppress(psutil.Error, OSError):
                session = os.getsid(pid)
                if session not in spared and (session in doomed or psutil.Process(pid).ppid() in stopped):
                    doomed.add(session)
                    stopped.add(pid)
                    os.kill(pid, signal.SIGSTOP)
        if len(stopped) == known:
            break
    for pid in stopped:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def kill_marked(marks: dict[str, str], leaders: Iterable[int] = ()) -> None:
    """Children inherit the marks, so this also finds those that have left both their parent and their session."""
    sessions = set(leaders)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if marks.items() <= psutil.Process(pid).environ().items():
                sessions.add(os.getsid(pid))
    kill_sessions(sessions)


class Leaders:
    """A file that lists the sessions which were started, for whoever must end them after a crash."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, pid: int, tag: str = "") -> None:
        with suppress(psutil.Error, OSError):  # it has ended, or the disk is full and the marks must do
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("a") as file:
                print(pid, _birth(pid), tag, file=file)

    def alive(self, tag: str | None = None) -> list[int]:
        """A process id is used again, so the time of its start must match too."""
        found = []
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            with suppress(psutil.Error, ValueError):
                pid, birth, its_tag = line.split(" ", 2)
                if tag in (None, its_tag) and birth == _birth(int(pid)):
                    found.append(int(pid))
        return found


def _birth(pid: int) -> str:
    """Linux works out a start's time from the boot's, which moves when the clock is set. So there it is left out."""
    started, boot = psutil.Process(pid).create_time(), Path("/proc/sys/kernel/random/boot_id")
    return f"{boot.read_text().strip()}+{started - psutil.boot_time():.2f}" if boot.exists() else f"{started:.2f}"


if __name__ == "__main__":
    kill_sessions([int(sys.argv[1])])
