"""A run holds a git work tree while it changes it."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, String


def upgrade() -> None:
    op.create_table(
        "holds",
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("tree", String, primary_key=True),
        Column("party", String, nullable=False),
        Column("since", Double, nullable=False),
    )
