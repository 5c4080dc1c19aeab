from sqlalchemy import JSON, Boolean, Column, ForeignKey, Integer, String, Table, Text

from nightcrew.runs.tables import partial_index
from nightcrew.store.schema import Money, Time, metadata

PARTIAL = "partial"  # the status of a batch whose items are being added or deleted. Nobody sees it

batches = Table(
    "batches",
    metadata,
    Column("id", String, primary_key=True),
    Column("spec", JSON, nullable=False),  # of each item's run, with the prompt still a template
    Column("queue", String, nullable=False),  # its machine's, because the output file is there
    Column("source", Text, nullable=False),
    Column("files", Boolean, nullable=False),  # each item is a path, and its text is attached
    Column("fields", JSON, nullable=False),  # the columns of a CSV input
    Column("total", Integer, nullable=False),
    Column("concurrency", Integer, nullable=False),
    Column("throttled", Integer),  # its concurrency while rate limits hold it lower
    Column("output", Text),
    Column("digest", String),  # of the output file as it was left, to tell it from a file that is not ours
    Column("status", String, nullable=False),
    Column("error", Text),
    Column("created_at", Time, nullable=False),
    Column("finished_at", Time),
    Column("wake_at", Time),  # when a runner in the background should take it; null for never
    Column("background", Boolean, nullable=False),
    Column("owner", String),
    Column("cancel", Boolean, nullable=False, default=False),
    Column("doubts", JSON, nullable=False, server_default="[]"),  # sentences on items that may be none
)

# An item keeps a copy of its result, because retention may prune its run while the batch is still of use.
items = Table(
    "batch_items",
    metadata,
    Column("batch_id", ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("item", JSON, nullable=False),
    Column("attempt", Integer, nullable=False, default=0),
    Column("run_id", String),  # null until there is room for it
    Column("status", String),  # null until its result stands
    Column("output", Text),
    Column("error", Text),
    Column("cost", Money, default=0),
    Column("earlier_cost", Money, default=0),  # of the attempts before this one
    partial_index("batch_items_begun", "batch_id", "position", where="status IS NULL AND run_id IS NOT NULL"),
)
