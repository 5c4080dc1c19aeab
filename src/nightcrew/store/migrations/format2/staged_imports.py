"""An import is staged before it takes effect."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Integer, String


def upgrade() -> None:
    op.create_table(
        "imports",
        Column("id", String, primary_key=True),
        Column("owner", String, nullable=False),
        Column("status", String, nullable=False),
    )
    op.create_table(
        "staged_jobs",
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("import_id", String, nullable=False),
        Column("job", JSON, nullable=False),
    )
