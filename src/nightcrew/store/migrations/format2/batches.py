"""A batch keeps what it doubts about its input."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("batches", sa.Column("doubts", sa.JSON, nullable=False, server_default="[]"))
