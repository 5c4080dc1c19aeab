"""The entries that were told apart by the keys of a `note` or an `intent` get kinds of their own.

Each stays one entry with its old number, because another machine may have copied the journal up to there.
"""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Column, Double, ForeignKey, Integer, String, Text, bindparam, column, select, table, tuple_

PAGE = 500

Data = dict[str, Any]

events = table("events", column("run_id"), column("seq"), column("kind"), column("data", JSON))
remote_jobs = table("remote_jobs", column("run_id"), column("copied"))


def upgrade() -> None:
    op.add_column("remote_jobs", Column("copied", Integer, nullable=False, server_default="0"))
    op.create_table(
        "drafts",
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("followed_until", Double, nullable=False),
        Column("after", Integer, nullable=False),
        Column("text", Text, nullable=False),
    )
    op.create_index("drafts_by_followed_until", "drafts", ["followed_until"])

    connection, key = op.get_bind(), (events.c.run_id, events.c.seq)
    concerned = events.c.kind.in_(("note", "intent")) | events.c.run_id.in_(select(remote_jobs.c.run_id))
    pages = select(events).where(concerned).order_by(*key).limit(PAGE)
    update = events.update().where(events.c.run_id == bindparam("run"), events.c.seq == bindparam("number"))
    last = ("", 0)
    while page := connection.execute(pages.where(tuple_(*key) > last)).all():
        changed = []
        for row in page:
            data = dict(row.data)
            if copied := data.pop("far_seq", None):
                connection.execute(remote_jobs.update().where(remote_jobs.c.run_id == row.run_id).values(copied=copied))
            kind, data = typed(row.kind, data)
            if (kind, data) != (row.kind, row.data):
                changed.append({"run": row.run_id, "number": row.seq, "kind": kind, "data": data})
        if changed:
            connection.execute(update, changed)
        last = page[-1].run_id, page[-1].seq


def typed(kind: str, data: Data) -> tuple[str, Data]:
    if kind == "intent" and "permit" in data:
        permit = data["permit"] or {}
        return "permit" if permit else "permit_closed", {"call_id": data["id"], **permit}
    if kind != "note":
        return kind, data
    kind, fields = _about_a_call(data) or _about_a_task(data.get("facts", {})) or _about_the_run(data)
    return kind, {"text": data.get("text", ""), **fields}


def _about_the_run(data: Data) -> tuple[str, Data]:
    marks = {"fault": "fault", "usage": "charge", "gate": "gate", "stdout": "script"}
    if kind := next((kind for mark, kind in marks.items() if mark in data), None):
        return kind, data
    renamed = {
        "place": ("backend", "backend"),
        "subagent": ("subagent", "run_id"),
        "parked": ("subagent_parked", "run_id"),
        "bus": ("bus", "messages"),
    }
    return next(((kind, {name: data[mark]}) for mark, (kind, name) in renamed.items() if mark in data), ("note", {}))


def _about_a_call(data: Data) -> tuple[str, Data] | None:
    match data:
        case {"spent": key}:
            call_id, refusal = next(iter(data.get("not_run", {}).items()), ("", None))
            return "call_decided", {"key": key, "call_id": call_id, "refusal": refusal}
        case {"facts": {"held": held}, "not_run": not_run}:
            return "call_held", {"not_run": list(not_run), **(held or {})}
        case {"facts": {"held": None}}:
            return "call_replayed", {}
    return None


def _about_a_task(facts: Data) -> tuple[str, Data] | None:
    match facts:
        case {"agent": _}:
            return "host", facts
        case {"sent": True}:
            return "task_sent", {"session_id": facts.get("session_id"), "counts_tokens": not facts.get("uncounted")}
        case {"sent": False}:
            return "task_cut_off", {}
        case {"error_code": code}:
            return "task_failed", {"code": code}
        case {"over": True}:
            return "task_ended", {name: facts.get(name) for name in ("session_id", "exit_status")}
        case {"down_since": since}:
            return "link", {"up": since is None}
        case {"session_id": _}:
            return "agent_session", facts
    return None
