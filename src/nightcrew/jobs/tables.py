from sqlalchemy import JSON, Boolean, Column, ForeignKey, Integer, String, Table, Text, UniqueConstraint

from nightcrew.runs.blobs import blob_key
from nightcrew.runs.tables import partial_index
from nightcrew.store.schema import Serial, Time, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("spec", JSON, nullable=False),
    Column("status", String, nullable=False),
    Column("anchor", Time, nullable=False),  # when its schedule was set
    Column("next_at", Time),
    Column("follows", String),  # the id of the job in --after or --after-failure
    Column("creator", String),  # the run whose agent made it
    Column("conversation", String),  # the chat that it comes back to
    Column("imported_from", String),  # the file or folder, for --prune
    Column("paused_by_import", Boolean),  # so the next import may lift it, which it never does with a person's pause
    Column("secret", String),  # of its webhook, in the clear: checking a signature needs it
    Column("ran", Integer, nullable=False, default=0),  # slots, for --times
    Column("failures", Integer, nullable=False, default=0),  # in a row
    Column("alerted_at", Time),
    Column("watch", String),  # its source, as in its spec
    Column("look_at", Time),  # a due time at which that source has yet to be read
    Column("down_at", Time),  # since when that source has been down
    # What the job has seen. Only a success moves these, and they outlast the pruning of runs.
    Column("seen", String),
    Column("succeeded_at", Time),
    Column("last_output", Text),
    Column("printed", Text),  # by --when-changed
    Column("state", Text),
    partial_index("jobs_watching", "watch", where="watch IS NOT NULL"),
    partial_index("jobs_to_fire", "next_at", where="next_at IS NOT NULL"),
    partial_index("jobs_by_follows", "follows", where="follows IS NOT NULL"),
    partial_index("jobs_by_creator", "creator", where="creator IS NOT NULL"),
    partial_index("jobs_by_conversation", "conversation", where="conversation IS NOT NULL"),
)


def _job_key(*, primary_key: bool = False) -> Column[str]:
    return Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False)


# A job has a row here from the first good look at its source.
watches = Table(
    "watches",
    metadata,
    _job_key(primary_key=True),
    Column("source", String, nullable=False),
    Column("cursor", JSON, nullable=False),
)

# All that a job's source has listed. An item keeps its content until it is seen, as the source may drop it.
items = Table(
    "source_items",
    metadata,
    Column("id", Serial, primary_key=True),
    _job_key(),
    Column("key", String, nullable=False),  # a hash
    Column("status", String, nullable=False),  # old (there from the start), waiting, seen or aside
    Column("text", Text),
    Column("files", JSON(none_as_null=True)),
    Column("run_id", String),  # the latest run that took it, and has it while that run is open
    Column("failures", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("wake_at", Time),  # when a run may take it. Null until the job's next due time
    Column("aside_at", Time),
    UniqueConstraint("job_id", "key"),
    partial_index("source_items_due", "job_id", "failures", "id", where="wake_at IS NOT NULL"),
    partial_index("source_items_open", "job_id", "run_id", where="text IS NOT NULL"),
)
item_blobs = Table(
    "source_blobs",
    metadata,
    Column("item", ForeignKey("source_items.id", ondelete="CASCADE"), primary_key=True),
    blob_key(primary_key=True),
)
