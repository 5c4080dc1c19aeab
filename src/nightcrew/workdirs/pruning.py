"""Checkpoints go when their run does, and a folder's cache when no run has used it for as long."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from nightcrew.home import Home
from nightcrew.locks import try_lock
from nightcrew.runs.tables import runs
from nightcrew.workdirs.checkpoints import Index, root

MOST_BYTES = 10 * 10**9  # a job that adds a line to a large log each minute keeps a copy each minute
FRESH = 60.0  # an undo makes its folder before its run


def prune(home: Home) -> None:
    kept = sorted(root(home).glob("runs/*"), key=lambda folder: folder.stat().st_mtime, reverse=True)
    sizes: dict[str, int] = {}
    total = 0
    for folder in kept:
        if home.db.row(select(runs.c.id).where(runs.c.id == folder.name)) and total <= MOST_BYTES:
            new = {file.name: file.stat().st_size for file in folder.iterdir() if file.name not in sizes}
            sizes |= new
            total += sum(new.values())
        elif folder.stat().st_mtime < time.time() - FRESH:
            shutil.rmtree(folder, ignore_errors=True)
    for cache in root(home).glob("folders/*"):
        with suppress(FileNotFoundError):
            _prune_cache(cache, time.time() - home.config.retention)


def _prune_cache(cache: Path, before: float) -> None:
    used_at = (cache / "lock").stat().st_mtime
    if (lock := try_lock(cache / "lock")) is None:
        return
    with lock:
        if used_at < before:
            (cache / "index").unlink(missing_ok=True)
        needed = {version[1] for version in Index.read(cache).versions.values()}
        for file in (cache / "files").iterdir():
            if file.name not in needed:
                file.unlink()
