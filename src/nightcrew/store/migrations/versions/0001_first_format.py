"""The first format. No database is older, so there is nothing to change."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    pass
