"""A spec's free-form `notes` and its `by_person` become an origin and typed fields."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Column, Integer, bindparam, column, select, table

PAGE = 500


def upgrade() -> None:
    op.add_column("batches", Column("throttled", Integer))
    connection = op.get_bind()
    for name in ("runs", "batches", "cards", "jobs"):
        rows = table(name, column("id"), column("spec", JSON))
        pages, update, last = select(rows).order_by(rows.c.id).limit(PAGE), rows.update(), ""
        while page := connection.execute(pages.where(rows.c.id > last)).all():
            specs = [spec | {"run": typed(spec["run"])} if name == "jobs" else typed(spec) for _, spec in page]
            changed = [{"row": row.id, "spec": spec} for row, spec in zip(page, specs, strict=True)]
            connection.execute(update.where(rows.c.id == bindparam("row")), changed)
            last = page[-1].id


def typed(old: dict[str, Any]) -> dict[str, Any]:
    """A jobs file of format 1 goes through this too."""
    spec = {key: value for key, value in old.items() if key not in ("notes", "by_person")}
    notes = old.get("notes") or {}
    if persona := notes.get("persona"):
        spec["persona_copy"] = {"settings": persona["persona"]} | {
            k: persona[k] for k in ("named", "filled", "warnings")
        }
    found = {
        "origin": _origin(old, notes),
        "chat": "chat" in notes,
        "mailbox": notes.get("bus", {}).get("mailbox"),
        "hops": notes.get("remote", {}).get("depth"),
        "answer_schema": notes.get("batch", {}).get("schema"),
    }
    return spec | {key: value for key, value in found.items() if value}


def _origin(old: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any] | None:
    match notes:
        case {"schedule": slot}:
            return {"kind": "job", **slot}
        case {"batch": {"id": batch, "index": index}}:
            return {"kind": "batch", "batch": batch, "index": index}
        case {"subagent": parent}:
            return {"kind": "parent", **parent}
        case {"card": card}:
            return {"kind": "card", "card": card}
        case {"remote": remote}:
            return {"kind": "parent"} if old.get("host") else {"kind": "peer", "turn": remote.get("turn", 0)}
    return {"kind": "person"} if old.get("by_person") else None
