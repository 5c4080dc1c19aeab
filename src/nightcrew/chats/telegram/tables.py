from sqlalchemy import BigInteger, Column, String, Table

from nightcrew.runs.tables import run_key
from nightcrew.store.schema import Time, metadata

bots = Table(
    "telegram_bots",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String),  # the one daemon that polls it
    Column("last_update", BigInteger),  # advanced in the transaction that acts on the update
    Column("last_update_at", Time),
)

# The conversation that plain messages in a chat or topic go to.
chats = Table("telegram_chats", metadata, Column("route", String, primary_key=True), run_key())
