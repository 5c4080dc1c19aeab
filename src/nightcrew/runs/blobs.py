"""Blobs: bytes stored once under their SHA-256, in the database, so that a cluster and a backup have them too.

A table keeps a blob by having a `blob_key` column. A blob that no row refers to is deleted by retention.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import (
    Column,
    ColumnElement,
    ForeignKey,
    Integer,
    LargeBinary,
    String,
    Table,
    and_,
    bindparam,
    exists,
    select,
)

from nightcrew import documents
from nightcrew.home import Home
from nightcrew.runs.tables import run_key
from nightcrew.store.schema import metadata

CHUNK_BYTES = 256 * 1024  # so that a large blob can be read and copied without holding all of it


def blob_key(*, primary_key: bool = False) -> Column[str]:
    return Column("sha256", String, ForeignKey("blobs.sha256"), primary_key=primary_key, nullable=False, index=True)


blobs = Table("blobs", metadata, Column("sha256", String, primary_key=True))
chunks = Table(
    "blob_chunks",
    metadata,
    Column("blob", ForeignKey("blobs.sha256", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
run_blobs = Table("run_blobs", metadata, run_key(primary_key=True), blob_key(primary_key=True))

_STORED = select(blobs).where(blobs.c.sha256 == bindparam("sha256"))
_CHUNK = select(chunks.c.data).where(chunks.c.blob == bindparam("blob"), chunks.c.position == bindparam("position"))
_KEPT = select(run_blobs).where(run_blobs.c.run_id == bindparam("run_id"), run_blobs.c.sha256 == bindparam("sha256"))
_KEEP = run_blobs.insert()


@dataclass(frozen=True)
class Blob:
    """A reference to a blob."""

    sha256: str
    size: int
    media_type: str
    name: str

    @classmethod
    def of(cls, data: bytes, media_type: str, name: str) -> "Blob":
        return cls(hashlib.sha256(data).hexdigest(), len(data), media_type, name)


Part = str | Blob  # of a message


def put(home: Home, data: bytes) -> str:
    """Store bytes, and return their hash. Call it in the transaction that writes the row which refers to them."""
    sha256 = hashlib.sha256(data).hexdigest()
    if not home.db.row(_STORED, {"sha256": sha256}):
        home.db.execute(blobs.insert(), {"sha256": sha256})
        for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
            chunk = data[start : start + CHUNK_BYTES]
            home.db.execute(chunks.insert(), {"blob": sha256, "position": position, "data": chunk})
    return sha256


def store(home: Home, data: bytes, name: str) -> Blob:
    """A file for `RunSpec.files` or `UserMessage.files`. Call it in the transaction that submits or replies."""
    return Blob(put(home, data), len(data), documents.media_type(data, name), name)


def keep(home: Home, run_id: str, sha256: str) -> None:
    """Keep a stored blob for as long as this run is kept."""
    if not home.db.row(_KEPT, row := {"run_id": run_id, "sha256": sha256}):
        home.db.execute(_KEEP, row)


def stream(home: Home, blob: Blob) -> Iterator[bytes]:
    for position in range(-(-blob.size // CHUNK_BYTES)):
        yield home.db.value(_CHUNK, {"blob": blob.sha256, "position": position})


def read(home: Home, blob: Blob) -> bytes:
    return b"".join(stream(home, blob))


def save(home: Home, blob: Blob, path: Path) -> None:
    """A reader, or a crash, sees the whole file or none. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            file.writelines(stream(home, blob))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_text(home: Home, part: Part) -> str:
    """A part for a reader that takes only text."""
    if isinstance(part, str):
        return part
    if part.media_type.startswith("text/"):
        return read(home, part).decode()
    return f"[{part.name}: {part.media_type}, {part.size:,} bytes]"


def unused() -> ColumnElement[bool]:
    """Which blobs no row refers to. Every feature's tables must have been imported."""
    keys = (key.parent for table in metadata.tables.values() for key in table.foreign_keys if key.references(blobs))
    return and_(*(~exists().where(key == blobs.c.sha256) for key in keys if key.table is not chunks))
