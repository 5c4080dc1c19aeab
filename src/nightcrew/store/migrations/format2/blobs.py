"""Blobs, and memory versions as lists of them."""

import hashlib
import zlib
from collections.abc import Iterator

from alembic import op
from sqlalchemy import Column, ForeignKey, ForeignKeyConstraint, Integer, LargeBinary, String, column, select, table

CHUNK_BYTES, PIECE_BYTES = 256 * 1024, 8192

memory = table("memory", column("namespace"), column("version"), column("text"))


def upgrade() -> None:
    blobs = op.create_table("blobs", Column("sha256", String, primary_key=True))
    chunks = op.create_table(
        "blob_chunks",
        Column("blob", String, ForeignKey("blobs.sha256", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "run_blobs",
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("sha256", String, ForeignKey("blobs.sha256"), primary_key=True),
    )
    pieces = op.create_table(
        "memory_pieces",
        Column("namespace", String, primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("sha256", String, ForeignKey("blobs.sha256"), nullable=False),
        ForeignKeyConstraint(["namespace", "version"], ["memory.namespace", "memory.version"], ondelete="CASCADE"),
    )
    for name in ("run_blobs", "memory_pieces"):
        op.create_index(f"{name}_by_sha256", name, ["sha256"])

    connection, stored = op.get_bind(), set()
    for key in connection.execute(select(memory.c.namespace, memory.c.version)).mappings().all():
        text = connection.execute(select(memory.c.text).filter_by(**key)).scalar_one()
        rows = []
        for position, piece in enumerate(_split(text.encode())):
            rows.append({**key, "position": position, "sha256": (sha256 := hashlib.sha256(piece).hexdigest())})
            if sha256 not in stored:
                stored.add(sha256)
                connection.execute(blobs.insert(), {"sha256": sha256})
                for number, start in enumerate(range(0, len(piece), CHUNK_BYTES)):
                    chunk = piece[start : start + CHUNK_BYTES]
                    connection.execute(chunks.insert(), {"blob": sha256, "position": number, "data": chunk})
        if rows:
            connection.execute(pieces.insert(), rows)
    op.drop_column("memory", "text")


def _split(data: bytes) -> Iterator[bytes]:
    start = end = 0
    for line in data.splitlines(keepends=True):
        end += len(line)
        if zlib.crc32(line) % PIECE_BYTES < len(line) or end - start > 4 * PIECE_BYTES or end == len(data):
            yield data[start:end]
            start = end
