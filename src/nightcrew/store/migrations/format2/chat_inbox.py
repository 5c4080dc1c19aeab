"""Telegram's own tables become those of the inbox that all chat services share."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, String, text


def upgrade() -> None:
    bots = op.create_table(
        "chat_bots",
        Column("id", String, primary_key=True),
        Column("owner", String),
        Column("state", JSON, nullable=False),
    )
    for row in op.get_bind().execute(text("SELECT * FROM telegram_bots WHERE last_update IS NOT NULL")).all():
        state = {"update": [row.last_update, row.last_update_at]}
        op.get_bind().execute(bots.insert().values(id=f"telegram:{row.id}", state=state))
    op.create_table(
        "chat_events",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("key", String, nullable=False),
        Column("bot", String, nullable=False),
        Column("heard_at", Double, nullable=False),
        Column("message", JSON),
    )
    op.create_index("chat_events_by_key", "chat_events", ["key"], unique=True)
    op.create_index("chat_events_by_heard_at", "chat_events", ["heard_at"])
    waiting = text("message IS NOT NULL")
    op.create_index("chat_events_waiting", "chat_events", ["bot"], sqlite_where=waiting, postgresql_where=waiting)
    op.create_table(
        "chats",
        Column("route", String, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        Column("told_until", Double, nullable=False),
    )
    op.create_index("chats_by_run_id", "chats", ["run_id"])
    op.execute("INSERT INTO chats SELECT route, run_id, 0 FROM telegram_chats")
    op.drop_table("telegram_chats")
    op.drop_table("telegram_bots")
