"""The outbox finds each target's next message, and all that has not arrived, without reading the rest."""

from alembic import op
from sqlalchemy import text


def upgrade() -> None:
    op.drop_index("outbox_to_send", "outbox")
    for name, columns, where in (
        ("outbox_in_line", ["target", "created_at", "id", "part"], "next_at IS NOT NULL"),
        ("outbox_by_due_time", ["target", "next_at"], "next_at IS NOT NULL"),
        ("outbox_undelivered", ["created_at", "id"], "status IN ('pending', 'failed', 'unconfirmed')"),
    ):
        op.create_index(name, "outbox", columns, sqlite_where=text(where), postgresql_where=text(where))
