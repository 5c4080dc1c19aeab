"""Alembic revisions that bring an older database up to `schema.FORMAT`. A new one is made from the tables directly."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "nightcrew.store:migrations")
    command.upgrade(config, "head")
