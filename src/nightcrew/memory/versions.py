"""Every version of each memory. A version is a list of blobs, so a small edit stores only the piece that it changed."""

import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Column, ForeignKeyConstraint, Integer, String, Table, bindparam, select

from nightcrew.home import Home
from nightcrew.runs import blobs
from nightcrew.runs.blobs import blob_key, chunks
from nightcrew.store.schema import Time, metadata

PIECE_BYTES = 8192  # on average

versions = Table(
    "memory",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("author", String, nullable=False),
    Column("at", Time, nullable=False),
)
pieces = Table(
    "memory_pieces",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    blob_key(),
    ForeignKeyConstraint(["namespace", "version"], ["memory.namespace", "memory.version"], ondelete="CASCADE"),
)

_NEWEST = select(versions).where(versions.c.namespace == bindparam("namespace")).order_by(versions.c.version.desc())
_LATEST = _NEWEST.limit(1)
_ONE = _NEWEST.where(versions.c.version == bindparam("version"))
_TEXT = (
    select(chunks.c.data)
    .join_from(pieces, chunks, chunks.c.blob == pieces.c.sha256)
    .where(pieces.c.namespace == bindparam("namespace"), pieces.c.version == bindparam("version"))
    .order_by(pieces.c.position, chunks.c.position)
)


@dataclass(frozen=True)
class Version:
    namespace: str
    version: int
    text: str
    author: str
    at: float


def latest(home: Home, namespace: str) -> Version:
    """Version 0 is the empty memory."""
    row = home.db.row(_LATEST, {"namespace": namespace})
    return _with_text(home, **row) if row else Version(namespace, 0, "", "", 0)


def get(home: Home, namespace: str, version: int) -> Version | None:
    row = home.db.row(_ONE, {"namespace": namespace, "version": version})
    return _with_text(home, **row) if row else None


def newest(home: Home, namespace: str, limit: int | None) -> list[Version]:
    return [_with_text(home, **row) for row in home.db.rows(_NEWEST.limit(limit), {"namespace": namespace})]


def add(home: Home, after: Version, text: str, author: str) -> Version:
    key = {"namespace": after.namespace, "version": after.version + 1}
    added = Version(after.namespace, after.version + 1, text, author, time.time())
    with home.db.write():
        home.db.execute(versions.insert(), key | {"author": author, "at": added.at})
        for position, piece in enumerate(split(text.encode())):
            home.db.execute(pieces.insert(), key | {"position": position, "sha256": blobs.put(home, piece)})
    return added


def namespaces(home: Home) -> list[str]:
    return list(home.db.values(select(versions.c.namespace).distinct()))


def delete(home: Home, namespace: str) -> None:
    home.db.execute(versions.delete().where(versions.c.namespace == namespace))


def split(data: bytes) -> Iterator[bytes]:
    """Whether a line ends a piece depends on that line alone, so an edit moves no cut but its own."""
    start = end = 0
    for line in data.splitlines(keepends=True):
        end += len(line)
        if zlib.crc32(line) % PIECE_BYTES < len(line) or end - start > 4 * PIECE_BYTES or end == len(data):
            yield data[start:end]
            start = end


def _with_text(home: Home, namespace: str, version: int, author: str, at: float) -> Version:
    data = b"".join(home.db.values(_TEXT, {"namespace": namespace, "version": version}))
    return Version(namespace, version, data.decode(), author, at)
