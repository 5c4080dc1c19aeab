"""Who is alive. A process that owns work holds a file lock, which the kernel frees however the process dies.

A heartbeat would not do: a laptop that sleeps is silent, and not dead.
"""

import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO
from weakref import WeakKeyDictionary

from nightcrew.home import Home

_identities: WeakKeyDictionary[Home, tuple[str, IO[str]]] = WeakKeyDictionary()


def try_lock(path: Path, kind: int = fcntl.LOCK_EX) -> IO[str] | None:
    """The open file, which holds the lock until it is closed; or None if another holds it."""
    path.parent.mkdir(exist_ok=True)
    file = path.open("a+")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def me(home: Home) -> str:
    """This process's name as an owner."""
    if home not in _identities:
        folder = home.path / "owners"
        for stale in folder.glob("*@*"):
            if not is_locked(stale):
                stale.unlink(missing_ok=True)
        name = f"{os.getpid()}-{os.urandom(4).hex()}@{socket.gethostname()}"
        draft = folder / name.replace("@", ".")  # locked before it takes the name that others sweep
        lock = try_lock(draft)
        assert lock is not None
        draft.rename(folder / name)
        _identities[home] = name, lock
    return _identities[home][0]


def is_alive(home: Home, owner: str) -> bool:
    return is_locked(home.path / "owners" / owner)


def daemon_lock(home: Home) -> Path:
    return home.path / "daemon.lock"


def daemon_runs(home: Home) -> bool:
    return is_locked(daemon_lock(home))
