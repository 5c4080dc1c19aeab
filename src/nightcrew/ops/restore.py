"""Filling a home from a backup. All of it is checked first, and what it replaces is set aside, never deleted."""

import filecmp
import json
import os
import shutil
import time
import zipfile
import zlib
from io import StringIO
from pathlib import Path, PurePosixPath
from typing import Any

from dotenv import dotenv_values
from sqlalchemy import inspect
from sqlalchemy.exc import SQLAlchemyError

from nightcrew.config.load import read_yaml, settings_writer
from nightcrew.errors import ConflictError, StoreError, UsageError
from nightcrew.home import Home
from nightcrew.locks import is_locked
from nightcrew.ops import copying
from nightcrew.ops.backup import MANIFEST, OWN_FILES, TABLES, back_up
from nightcrew.ops.staging import draft_folder
from nightcrew.runs import owners
from nightcrew.store.database import Database
from nightcrew.store.schema import FORMAT
from nightcrew.text import read_text, replace_file

FILES_LIMIT = 200_000
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, LookupError, TypeError, RuntimeError)


def restore(home: Home, path: Path, *, force: bool = False) -> dict[str, Any]:
    """`home.db` must not have been opened: it may be damaged."""
    home.define_tables()
    if (lock := owners.take_daemon_lock(home)) is None:
        raise ConflictError(f"A daemon runs for {home.path}. Stop it first, with `nightcrew daemon stop`.")
    with lock, draft_folder(home, home.path) as staged:
        aside = home.path / f"before-restore-{time.strftime('%Y%m%d-%H%M%S')}-{staged.name[-4:]}"
        manifest, files = _unpack(path.expanduser(), staged)
        source = _open_tables(path, staged / TABLES, manifest)
        _keep_own_settings(home.path / "config.yaml", staged / "config.yaml")
        _keep_secrets(home.path / ".env", staged / ".env")
        _make_room(home, aside, force=force)
        try:
            with source.write() as reading, home.db.write() as writing:
                copying.replace_rows(reading, writing)
        except SQLAlchemyError as error:
            raise _damaged(path, getattr(error, "orig", error)) from None
        finally:
            source.dialect.engine.dispose()
        for name in files:
            if (home.path / name).is_file() and not filecmp.cmp(home.path / name, staged / name, shallow=False):
                shutil.copy2(home.path / name, _place(aside, name))
            shutil.move(staged / name, _place(home.path, name).resolve())
    restored = {"rows": copying.count_rows(home.db), "files": files, "env": ".env" in files}
    return {"created_at": manifest.get("created_at"), **restored, "set_aside": str(aside) if aside.exists() else None}


def _unpack(path: Path, folder: Path) -> tuple[dict[str, Any], list[str]]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
            if not {MANIFEST, TABLES} <= entries.keys():
                raise ValueError(f"it lacks {MANIFEST} or {TABLES}")
            manifest = json.loads(archive.open(MANIFEST).read(1_000_000))
            if manifest["format"] > FORMAT:
                raise UsageError(f"A newer nightcrew wrote {path} (format {manifest['format']}). Upgrade nightcrew.")
            if len(entries) > FILES_LIMIT:
                raise ValueError(f"it holds more than {FILES_LIMIT:,} files")
            if (size := sum(entry.file_size for entry in entries.values())) > shutil.disk_usage(folder).free / 2:
                raise UsageError(f"Restoring {path} needs {2 * size:,} free bytes in {folder.parent}. Make room.")
            for name, entry in entries.items():
                parts = PurePosixPath(name).parts
                if (
                    name != "/".join(parts)
                    or ".." in parts
                    or not (parts[0] in OWN_FILES or name in (MANIFEST, TABLES))
                ):
                    raise ValueError(f"{name!r} is no part of a home")
                if (len(parts) == 1) != ("." in parts[0]):
                    raise ValueError(f"{name!r} mixes up a file and a folder")
                Path(archive.extract(entry, folder)).chmod(0o600 | (entry.external_attr >> 16) & 0o100)
    except _UNREADABLE as error:
        raise _damaged(path, error) from None
    return manifest, [name for name in entries if name not in (MANIFEST, TABLES)]


def _open_tables(path: Path, tables: Path, manifest: dict[str, Any]) -> Database:
    if copying.is_damaged(tables):
        raise _damaged(path, "its tables cannot be read")
    try:
        source = Database(tables, define_tables=lambda: None)
        if inspect(source.dialect.engine).get_view_names():
            raise _damaged(path, "it holds views")
        rows = copying.count_rows(source)
    except StoreError as error:
        raise _damaged(path, getattr(error.__cause__, "orig", error)) from None
    if manifest["format"] == FORMAT and rows != manifest.get("rows"):
        raise _damaged(path, "its rows are not those that its manifest counts")
    return source


def _damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is damaged, or no nightcrew backup ({cause}). Nothing was restored.")


def _make_room(home: Home, aside: Path, *, force: bool) -> None:
    others = [owner for owner in (home.path / "owners").glob("*@*") if not owner.name.startswith(f"{os.getpid()}-")]
    if any(map(is_locked, others)) or (home.config.database_url and owners.alive(home)):
        raise ConflictError("A run, a chat or a daemon is at work on this database. See `nightcrew workers`.")
    file = home.path / "nightcrew.db"
    if not home.config.database_url and file.exists() and copying.is_damaged(file):
        for part in list(home.path.glob(f"{file.name}*")):
            part.rename(_place(aside, part.name))
    elif any(copying.count_rows(home.db).values()):
        if not force:
            raise ConflictError(
                f"{home.path} has data. Add --force to replace it (a backup of it is kept), or use an empty --home."
            )
        back_up(home, _place(aside, "backup.zip"))


def _keep_own_settings(current: Path, restored: Path) -> None:
    """The rows go to the database that this home uses, so the settings must name it. `daemon` is this machine's."""
    if not restored.exists():
        return
    mine = (read_yaml(current) or {}) if current.exists() else {}
    settings = read_yaml(restored) or {}
    if not isinstance(settings, dict):
        return
    kept = {"database_url": mine.get("database_url"), "daemon": mine.get("daemon") or settings.get("daemon")}
    if changed := {key: value for key, value in kept.items() if settings.get(key) != value}:
        for key, value in changed.items():
            settings.pop(key, None)
            settings.update({key: value} if value else {})
        settings_writer().dump(settings, restored)


def _keep_secrets(current: Path, restored: Path) -> None:
    """A variable that this home sets is newer than the backup's. In a .env file the last setting counts."""
    if current.exists() and restored.exists():
        mine, theirs = read_text(current), read_text(restored)
        lacking = dotenv_values(stream=StringIO(theirs)).keys() - dotenv_values(stream=StringIO(mine)).keys()
        replace_file(restored, f"{theirs}\n{mine}" if lacking else mine)


def _place(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / name
