"""Checking for free disk space, and recording when there was none. The record is an empty file's time."""

import shutil
from contextlib import suppress
from pathlib import Path

from nightcrew.errors import StoreError

MARGIN = 10_000_000  # in bytes: room for the replies to all calls in flight
_MARK = "disk-was-full"


def require_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < MARGIN:
        note_full(folder)
        cause = f"The disk of {folder} has under {MARGIN // 10**6} MB of free space, so no paid model call is made."
        raise StoreError(f"{cause} Make room. Nothing that was saved is lost.")


def note_full(folder: Path) -> None:
    with suppress(OSError):
        (folder / _MARK).touch()


def last_full(folder: Path) -> float | None:
    with suppress(FileNotFoundError):
        return (folder / _MARK).stat().st_mtime
    return None
