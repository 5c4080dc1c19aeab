"""The audit trail: a row for every tool call and every decision. Each row's hash covers the one before it."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, RowMapping, String, Table, Text, or_, select

from nightcrew.home import Home
from nightcrew.store.schema import Time, metadata
from nightcrew.text import clip
from nightcrew.units import iso

OUTCOMES = (
    *("executed", "failed", "denied", "invalid", "unknown"),  # of a call
    *("enqueued", "approved", "answered", "expired", "withdrawn", "granted", "revoked"),
)
ARGUMENT_LIMIT = 60_000
MOST_WORDS = 20
_PAGE = 2000

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # counts from 1 with no gaps
    Column("timestamp", Time, nullable=False),
    Column("run_id", String, index=True),  # no foreign key: the trail outlives its runs
    Column("client_id", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("args", Text, nullable=False),  # JSON, as the very text that was hashed
    Column("gated", Boolean, nullable=False),
    Column("outcome", String, nullable=False),
    Column("decided_by", String),
    Column("detail", Text),
    Column("hash", String, nullable=False),
)
# The newest row, so that rows which are cut from the end are missed.
head = Table("audit_head", metadata, Column("id", BigInteger, nullable=False), Column("hash", String, nullable=False))

_HASHED = ("id", "timestamp", "run_id", "client_id", "tool", "args", "gated", "outcome", "decided_by", "detail")
_HEAD, _INSERT, _MOVE_HEAD = select(head), audit.insert(), head.update()


def _hash(previous: str, row: Mapping[Any, Any]) -> str:
    return hashlib.sha256(json.dumps([previous, *(row[name] for name in _HASHED)], default=repr).encode()).hexdigest()


def record(
    home: Home,
    tool: str,
    args: object,
    outcome: str,
    *,
    run_id: str | None,
    client_id: str,
    gated: bool = False,
    by: str | None = None,
    detail: str | None = None,
) -> None:
    """Append a row, in the caller's transaction if there is one."""
    kept = home.env.mask(args if isinstance(args, dict) else {"text": args})
    kept = {key: clip(value, ARGUMENT_LIMIT) if isinstance(value, str) else value for key, value in kept.items()}
    row: dict[str, Any] = home.env.mask({"tool": tool, "client_id": client_id, "decided_by": by, "detail": detail})
    row |= {"run_id": run_id, "args": json.dumps(kept), "gated": gated, "outcome": outcome}
    with home.db.write():
        last = home.db.row(_HEAD)
        if last is None:  # the first row, unless the head was removed
            home.db.execute(head.insert(), {"id": 0, "hash": ""})
            last = home.db.row(select(audit).order_by(audit.c.id.desc()).limit(1))
        row |= {"id": last["id"] + 1 if last else 1, "timestamp": time.time()}
        row["hash"] = _hash(last["hash"] if last else "", row)
        home.db.execute(_INSERT, row)
        home.db.execute(_MOVE_HEAD, {"id": row["id"], "hash": row["hash"]})


def newest(
    home: Home, limit: int = 50, *, words: str = "", before: int | None = None, **equal: str | None
) -> list[dict[str, Any]]:
    """The JSON of the newest rows with all the words. `equal` may give `run_id`, `client_id`, `tool` or `outcome`."""
    conditions = [audit.c[name] == value for name, value in equal.items() if value is not None]
    conditions += [audit.c.id < before] if before else []
    for word in words.split()[:MOST_WORDS]:
        plain = (audit.c[name].icontains(word, autoescape=True) for name in ("tool", "decided_by", "detail"))
        conditions.append(or_(audit.c.args.icontains(json.dumps(word)[1:-1], autoescape=True), *plain))
    rows, zone = home.db.rows(select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(limit)), home.zone
    return [dict(row) | {"args": _arguments(row["args"]), "timestamp": iso(row["timestamp"], zone)} for row in rows]


def _arguments(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # an altered row must still be shown
        return {"text": text}


def verify(home: Home, known_hash: str | None = None) -> dict[str, Any]:
    """Check the chain. `known_hash` is a `head` from an earlier check, which a rewritten chain would not hold."""
    last = home.db.row(_HEAD)  # before the rows, since runs go on appending
    count, previous, seen = 0, "", not known_hash

    def broken(row_id: int | None, problem: str) -> dict[str, Any]:
        return {"ok": False, "rows": count, "head": None, "first_altered": row_id, "error": problem}

    for row in _all_rows(home):
        if row["id"] > count + 1:
            return broken(count + 1, f"Row {count + 1} of the audit trail was removed.")
        if row["hash"] != _hash(previous, row) or (last and last["id"] == row["id"] and last["hash"] != row["hash"]):
            return broken(row["id"], f"Row {row['id']} of the audit trail was altered.")
        count, previous, seen = count + 1, row["hash"], seen or row["hash"] == known_hash
    if last and last["id"] > count:
        return broken(count + 1, f"Row {count + 1} of the audit trail was removed, with any that followed it.")
    if count and not (last or home.db.row(_HEAD)):
        return broken(None, "The record of the audit trail's last row was removed.")
    if not seen:
        return broken(None, f"No row has the hash {known_hash}: the trail was rewritten or cut since.")
    return {"ok": True, "rows": count, "head": previous or None, "first_altered": None, "error": None}


def _all_rows(home: Home) -> Iterator[RowMapping]:
    query = select(audit).order_by(audit.c.id).limit(_PAGE)
    page = home.db.rows(query)
    while page:
        yield from page
        page = home.db.rows(query.where(audit.c.id > page[-1]["id"]))
