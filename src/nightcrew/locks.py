"""File locks, which the kernel frees however their process dies."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import IO


def try_lock(path: Path) -> IO[str] | None:
    """The open file, which holds the lock until it is closed; or None if another holds it."""
    path.parent.mkdir(exist_ok=True)
    file = path.open("a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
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


def lock_soon(path: Path) -> IO[str] | None:
    """Like `try_lock`, for a file that others look at with `is_locked`, which holds it for an instant."""
    for _ in range(10):
        if lock := try_lock(path):
            return lock
        time.sleep(0.02)
    return None
