"""A grant may be a pattern, and is bound to a workdir. Those given before have none, and hold in any."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Text, false


def upgrade() -> None:
    op.add_column("grants", Column("workdir", Text))
    op.add_column("grants", Column("pattern", Boolean, nullable=False, server_default=false()))
    op.add_column("approvals", Column("workdir", Text))
    op.add_column("approvals", Column("patterns", JSON, nullable=False, server_default="[]"))
