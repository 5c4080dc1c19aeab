"""Jobs watch sources and keep a state, and the ledger is summed by job."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, String, Text, UniqueConstraint, text


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer, "sqlite")
    for name, kind in {"watch": String, "look_at": Double, "down_at": Double, "state": Text, "printed": Text}.items():
        op.add_column("jobs", Column(name, kind))
    op.create_table(
        "watches",
        Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("source", String, nullable=False),
        Column("cursor", JSON, nullable=False),
    )
    op.create_table(
        "source_items",
        Column("id", serial, primary_key=True),
        Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        Column("key", String, nullable=False),
        Column("status", String, nullable=False),
        Column("text", Text),
        Column("files", JSON),
        Column("run_id", String),
        Column("failures", Integer, nullable=False),
        Column("error", Text),
        Column("wake_at", Double),
        Column("aside_at", Double),
        UniqueConstraint("job_id", "key", name="source_items_one_job_id_key"),
    )
    op.create_table(
        "source_blobs",
        Column("item", serial, ForeignKey("source_items.id", ondelete="CASCADE"), primary_key=True),
        Column("sha256", String, ForeignKey("blobs.sha256"), primary_key=True),
    )
    op.create_index("source_blobs_by_sha256", "source_blobs", ["sha256"])
    op.create_index("ledger_by_job", "ledger", ["job_id", "at", "cost"])
    op.create_index("ledger_by_time", "ledger", ["at"])
    for name, table, columns, filled in (
        ("jobs_watching", "jobs", ["watch"], "watch"),
        ("source_items_due", "source_items", ["job_id", "failures", "id"], "wake_at"),
        ("source_items_open", "source_items", ["job_id", "run_id"], "text"),
    ):
        where = text(f"{filled} IS NOT NULL")
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
