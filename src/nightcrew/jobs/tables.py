from sqlalchemy import JSON, Column, Integer, String, Table, Text

from nightcrew.runs.tables import partial_index
from nightcrew.store.schema import Time, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("spec", JSON, nullable=False),
    Column("status", String, nullable=False),
    Column("anchor", Time, nullable=False),  # when its schedule was set
    Column("next_at", Time),
    Column("follows", String),  # the id of the job in --after
    Column("creator", String),  # the run whose agent made it
    Column("conversation", String),  # the chat that it comes back to
    Column("secret", String),  # of its webhook, in the clear: checking a signature needs it
    Column("ran", Integer, nullable=False, default=0),  # slots, for --times
    Column("failures", Integer, nullable=False, default=0),  # in a row
    Column("alerted_at", Time),
    # What the job has seen. Only a success moves these, and they outlast the pruning of runs.
    Column("seen", String),
    Column("succeeded_at", Time),
    Column("last_output", Text),
    partial_index("jobs_to_fire", "next_at", where="next_at IS NOT NULL"),
    partial_index("jobs_by_follows", "follows", where="follows IS NOT NULL"),
    partial_index("jobs_by_creator", "creator", where="creator IS NOT NULL"),
    partial_index("jobs_by_conversation", "conversation", where="conversation IS NOT NULL"),
)
