"""A run keeps its result apart from later turns, its working time across them, and which run tried it again."""

import hashlib

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Connection, Double, String, column, false, select, table, text

_PLAIN = ("id", "job", "status", "reply_to", "retry", "recovered")
runs = table("runs", *map(column, _PLAIN), column("spec", JSON), column("result", JSON))
events = table("events", *map(column, ("run_id", "seq", "at", "kind")), column("data", JSON))
inbox = table("inbox", column("run_id"), column("reply_to"))


def upgrade() -> None:
    op.add_column("runs", Column("result", JSON))
    op.add_column("runs", Column("reply_to", String))
    op.add_column("runs", Column("elapsed_before", Double, nullable=False, server_default="0"))
    op.add_column("runs", Column("retry", String))
    op.add_column("runs", Column("recovered", Boolean, nullable=False, server_default=false()))
    op.add_column("inbox", Column("reply_to", String))
    retried = text("retry IS NOT NULL")
    op.create_index("runs_by_retry", "runs", ["retry"], sqlite_where=retried, postgresql_where=retried)
    for step in (_results, _reply_routes, _retries):
        step(op.get_bind())


def _results(connection: Connection) -> None:
    """A result is the end that a message first followed, or is about to follow."""
    after = events.alias()
    follows = select(after.c.kind).where(after.c.run_id == events.c.run_id, after.c.seq == events.c.seq + 1)
    awaited = ~follows.exists() & events.c.run_id.in_(select(inbox.c.run_id))
    ends = select(events.c.run_id, events.c.at, events.c.data, runs.c.job, runs.c.spec["notes"].label("notes"))
    ends = ends.where(runs.c.id == events.c.run_id, events.c.kind == "end")
    replied_to = ends.where((follows.scalar_subquery() == "user") | awaited)
    for end in connection.execute(replied_to.order_by(events.c.seq.desc())).all():
        if end.job or "chat" not in (end.notes or {}):
            result = {key: end.data.get(key) for key in ("status", "reason", "error", "output")}
            connection.execute(
                runs.update().where(runs.c.id == end.run_id), {"result": result | {"finished_at": end.at}}
            )


def _reply_routes(connection: Connection) -> None:
    noted = runs.c.spec["notes"]["reply_to"].as_string().is_not(None)
    for run in connection.execute(select(runs.c.id, runs.c.spec).where(noted)).all():
        route = run.spec["notes"].pop("reply_to")
        connection.execute(runs.update().where(runs.c.id == run.id).values(spec=run.spec, reply_to=route))
        connection.execute(inbox.update().where(inbox.c.run_id == run.id).values(reply_to=route))


def _retries(connection: Connection) -> None:
    """A retry's id was made from that of the run before it."""
    is_retry = runs.c.spec["notes"]["schedule"]["retry"].as_integer().is_not(None)
    statuses = {run.id: run.status for run in connection.execute(select(runs.c.id, runs.c.status).where(is_retry))}
    for failed in connection.scalars(select(runs.c.id).where(runs.c.status == "failed", runs.c.job.is_not(None))).all():
        last = failed
        while (again := hashlib.sha256(f"retry {last}".encode()).hexdigest()[:16]) in statuses:
            last = again
        if last != failed:
            known = {"retry": last, "recovered": statuses[last] == "succeeded"}
            connection.execute(runs.update().where(runs.c.id == failed).values(known))
