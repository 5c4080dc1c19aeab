"""A message stays in its mailbox, held by its reader, until it is handled."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("bus_messages", sa.Column("holder", sa.String))
    op.add_column("bus_messages", sa.Column("failures", sa.Integer, nullable=False, server_default="0"))
    op.create_index("bus_messages_by_holder", "bus_messages", ["holder"])
