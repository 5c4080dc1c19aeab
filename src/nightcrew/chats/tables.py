from sqlalchemy import JSON, Column, String, Table

from nightcrew.runs.tables import partial_index, run_key
from nightcrew.store.schema import Serial, Time, metadata

bots = Table(
    "chat_bots",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String),  # the one daemon that listens for it
    Column("state", JSON, nullable=False),  # how far it has read, and which progress messages it shows
)

# What was heard. The row outlasts its content, so that an event which is delivered again is known.
events = Table(
    "chat_events",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("key", String, nullable=False, unique=True, index=True),
    Column("bot", String, nullable=False),
    Column("heard_at", Time, nullable=False, index=True),
    Column("message", JSON(none_as_null=True)),  # cleared in the transaction that acts on it
    partial_index("chat_events_waiting", "bot", where="message IS NOT NULL"),
)

# The conversation that plain messages in a chat, topic or thread go to.
chats = Table(
    "chats",
    metadata,
    Column("route", String, primary_key=True),
    run_key(),
    Column("told_until", Time, nullable=False),  # it knows what other runs sent here before this
)
