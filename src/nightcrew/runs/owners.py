"""Who is alive. A process that owns work holds a file lock, which the kernel frees however the process dies.

On one machine a heartbeat would not do: a laptop that sleeps is silent, and not dead. A cluster has nothing else.
"""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakKeyDictionary

from nightcrew.home import Home
from nightcrew.locks import is_locked, lock_soon, try_lock
from nightcrew.runs import heartbeat
from nightcrew.runs.spec import ANY_MACHINE, this_machine

OPEN_FILES = 10_240  # the most that macOS gives
_identities: WeakKeyDictionary[Home, tuple[str, IO[str]]] = WeakKeyDictionary()
_daemons: WeakKeyDictionary[Home, int] = WeakKeyDictionary()


def enclosing_run() -> str:
    """The id of the run whose command started this process. Empty if a person did."""
    return os.environ.get("NIGHTCREW_RUN", "")


def work_for(home: Home, daemon_pid: int) -> None:
    """Called by a worker before `me`, so that its name says whose worker it is."""
    _daemons[home] = daemon_pid


def me(home: Home) -> str:
    """This process's name as an owner: PID-RANDOM@MACHINE, and for a daemon's worker PID-RANDOM-DAEMON@MACHINE."""
    if home not in _identities:
        _allow_many_files()
        folder = home.path / "owners"
        for stale in folder.glob("*@*"):
            if not is_locked(stale):
                if home.db.shared:
                    heartbeat.forget(home, stale.name)
                stale.unlink(missing_ok=True)
        daemon = f"-{_daemons[home]}" if home in _daemons else ""
        name = f"{os.getpid()}-{os.urandom(4).hex()}{daemon}@{this_machine()}"
        draft = folder / name.replace("@", ".")  # locked before it takes the name that others sweep
        lock = try_lock(draft)
        assert lock is not None
        draft.rename(folder / name)
        _identities[home] = name, lock
        if home.db.shared:
            heartbeat.start(home, name)
    return _identities[home][0]


def _allow_many_files() -> None:
    """Each run or delivery in flight holds a connection or pipes, and a shell's own limit may be as low as 256."""
    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < now < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, OPEN_FILES) if most > 0 else OPEN_FILES, most))


def is_alive(home: Home, owner: str) -> bool:
    lock = home.path / "owners" / owner
    if not home.db.shared:
        return is_locked(lock)
    return (is_locked(lock) or not lock.exists()) and bool(heartbeat.beating(home, owner))


def alive(home: Home) -> list[dict[str, Any]]:
    """Each live owner's `id`, and the `queues` that it takes if it is a daemon."""
    if home.db.shared:
        return [dict(row) for row in heartbeat.beating(home) if is_alive(home, row["id"])]
    daemon = f"{daemon_pid(home)}-"
    names = sorted(path.name for path in (home.path / "owners").glob("*@*") if is_locked(path))
    return [{"id": name, "queues": queues_here(home) if name.startswith(daemon) else []} for name in names]


def queues_here(home: Home) -> list[str]:
    return [ANY_MACHINE, f"machine:{this_machine()}", *(f"label:{label}" for label in home.config.daemon.labels)]


def daemon_lock(home: Home) -> Path:
    return home.path / "daemon.lock"


def take_daemon_lock(home: Home) -> IO[str] | None:
    """None if a daemon has it. The holder writes its process id there, for `daemon_pid`."""
    if lock := lock_soon(daemon_lock(home)):
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
    return lock


def daemon_is_here(home: Home) -> bool:
    return is_locked(daemon_lock(home))


def daemon_pid(home: Home) -> int | None:
    for _ in range(500):  # it writes its id just after it takes the lock
        if not daemon_is_here(home):
            break
        if (written := daemon_lock(home).read_text().strip()).isdigit():
            return int(written)
        time.sleep(0.001)
    return None


def daemon_runs(home: Home, queue: str = ANY_MACHINE) -> bool:
    """Whether some daemon, on any machine, would take a run from this queue."""
    return any(queue in owner["queues"] for owner in alive(home)) if home.db.shared else daemon_is_here(home)


def is_stranded(home: Home, queue: str) -> bool:
    """Whether a run in this queue waits for a daemon: none would take it, and this machine cannot."""
    return queue not in queues_here(home) and not daemon_runs(home, queue)
