"""A backup is a zip file: a manifest, the home's own files, and every table in one SQLite file.

That file is the same whatever database the home uses, and an older one is brought up to date by the usual migrations.
"""

import json
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightcrew.errors import StoreError, UsageError
from nightcrew.home import Home
from nightcrew.ops import copying
from nightcrew.ops.staging import draft_folder
from nightcrew.store.database import Database
from nightcrew.store.schema import FORMAT
from nightcrew.units import iso

MANIFEST, TABLES = "nightcrew-backup.json", "tables.sqlite"
OWN_FILES = (
    "config.yaml",
    "personas",
    "skills",
    "memory",
    ".env",
)  # secrets last, so that a draft holds them only briefly


def back_up(home: Home, path: Path, *, with_env: bool = True) -> dict[str, Any]:
    """Safe while a daemon runs. An earlier backup at `path` is replaced only once the new one is whole."""
    path = path.expanduser().resolve()
    _check_place(path)
    home.define_tables()
    with draft_folder(home, path.parent) as folder:
        tables, draft = folder / TABLES, folder / "draft"
        copying.snapshot(home.db, tables)
        if copying.is_damaged(tables):
            raise StoreError("The database is damaged, so no backup was written. Restore an earlier one.")
        copy = Database(tables, define_tables=lambda: None)
        manifest = {"format": FORMAT, "created_at": iso(time.time(), home.zone), "rows": copying.count_rows(copy)}
        copy.dialect.engine.dispose()
        own = [home.path / name for name in OWN_FILES if with_env or name != ".env"]
        draft.touch(0o600)
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3, strict_timestamps=False) as archive:
                archive.writestr(MANIFEST, json.dumps(manifest, indent=2))
                archive.write(tables, TABLES)
                for found in _files_in(own, above=(folder,)):
                    with suppress(FileNotFoundError):  # the draft of an edit that was in progress
                        archive.write(found, found.relative_to(home.path))
                files = archive.namelist()[2:]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    return {"path": str(path), "bytes": path.stat().st_size, **manifest, "files": files, "env": ".env" in files}


def _check_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Make it, or name another place.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'nightcrew.zip'}.")
    if path.exists() and (not path.is_file() or path.stat().st_size):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if MANIFEST in archive.namelist():
                return
        raise UsageError(f"{path} exists and is no backup, so it was left alone. Name another file.")


def _files_in(paths: list[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, as skills are often linked in from a repository, but not in a circle."""
    for path in paths:
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in above:
            yield from _files_in(sorted(path.iterdir()), (*above, path.resolve()))
