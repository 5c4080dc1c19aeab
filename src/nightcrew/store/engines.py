"""Connecting: to SQLite, unless a URL names PostgreSQL."""

import fcntl
from importlib.util import find_spec
from pathlib import Path

import psutil
from sqlalchemy import URL, create_engine, event
from sqlalchemy.engine import ExceptionContext

from nightcrew.errors import UsageError
from nightcrew.store.dialect import Dialect
from nightcrew.store.driver import sqlite3
from nightcrew.store.room import note_full

BUSY_SECONDS = 60
# With the folders that a virtual machine shares with its host.
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "davfs", "sshfs", "rclone", "s3fs", "gcsfuse"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "juicefs", "macfuse"),
    *("9p", "drvfs", "virtiofs", "vboxsf", "vmhgfs-fuse", "prl_fs", "grpcfuse", "fakeowner"),
}


def connect(location: Path | str, patience: float) -> Dialect:
    if isinstance(location, str):
        if not location.startswith(("postgresql://", "postgres://")):
            raise UsageError("config.yaml: database_url must start with postgresql://. Leave it out to use SQLite.")
        if not (find_spec("psycopg") and find_spec("procrastinate")):
            raise UsageError("`database_url` needs the `postgres` extra. Run `pip install 'nightcrew[postgres]'`.")
        from nightcrew.store.postgres import postgres

        return postgres(location, patience)
    return _sqlite(location)


def _sqlite(path: Path) -> Dialect:
    mode = "PERSIST" if _is_on_a_network(path) else "WAL"

    def open_connection() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=BUSY_SECONDS, check_same_thread=False)
        # SQLite does not wait for its own locks while it changes the journal mode.
        with path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection.execute(f"PRAGMA journal_mode={mode}")
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=4194304")
        return connection

    def explain(error: BaseException | None) -> str:
        match _code(error):
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                mend = "The file is damaged, and was left as it is. Restore a backup, or try sqlite3's `.recover`."
            case sqlite3.SQLITE_BUSY:
                mend = f"Another process has held it for {BUSY_SECONDS} seconds. End that process."
            case _:
                mend = "Check that the disk has free space and is writable. Nothing that was saved is lost."
        return f"Cannot use the database {path}: {error}. {mend}"

    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, module=sqlite3, creator=open_connection, isolation_level="AUTOCOMMIT", max_overflow=-1)

    @event.listens_for(engine, "handle_error")
    def note_a_full_disk(fault: ExceptionContext) -> None:
        # A quota, or a limit on a file's size, shows as an I/O error.
        if _code(fault.original_exception) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            note_full(path.parent)

    return Dialect(engine, "BEGIN IMMEDIATE", "PRAGMA quick_check(1)", explain)


def _code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_on_a_network(path: Path) -> bool:
    """WAL needs memory that all who use the file share. Of two mounts at one place, the later hides the earlier."""
    place = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if place.is_relative_to(mount.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS
