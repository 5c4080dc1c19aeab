"""A job remembers the file or folder that it came from, and whether its pause is the import's."""

from alembic import op
from sqlalchemy import Boolean, Column, String


def upgrade() -> None:
    op.add_column("jobs", Column("imported_from", String))
    op.add_column("jobs", Column("paused_by_import", Boolean))
