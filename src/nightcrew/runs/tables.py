from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    String,
    Table,
    Text,
    event,
    false,
    text,
)

from nightcrew.store.schema import Money, Serial, Time, metadata


def partial_index(name: str, *columns: str, where: str) -> Index:
    index = Index(name, *columns, sqlite_where=text(where))
    # Naming the option up front would import the PostgreSQL dialect in every command.
    event.listen(index, "before_create", lambda *_, **__: index.dialect_kwargs.update(postgresql_where=text(where)))
    return index


def run_key(*, primary_key: bool = False, nullable: bool = False) -> Column[str]:
    """The column of a row that belongs to a run, and is pruned with it."""
    reference = ForeignKey("runs.id", ondelete="CASCADE")
    return Column("run_id", String, reference, primary_key=primary_key, nullable=nullable, index=not primary_key)


runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),  # derived from the submitter's key, so the same key is the same run
    Column("spec", JSON, nullable=False),
    Column("job_id", String),
    Column("job", String),  # its name, to show: a later job may have the same one
    Column("parent", String),
    Column("root", String, nullable=False, index=True),  # the run whose worker drives this one; often itself
    Column("status", String, nullable=False),
    Column("reason", String),
    Column("error", Text),
    Column("output", Text),
    Column("result", JSON(none_as_null=True)),  # how it had ended when it was first replied to. Never set for a chat
    Column("reply_to", String),  # the route back to whoever began this turn, if they wrote from a chat service
    Column("retry", String),  # of a failed slot: the run that is its latest try
    Column("recovered", Boolean, nullable=False, server_default=false()),  # and that try has succeeded
    Column("created_at", Time, nullable=False, index=True),
    Column("due_at", Time),
    Column("started_at", Time),
    Column("finished_at", Time),
    Column("wake_at", Time),  # the queue: when a dispatcher should take the run; null for never
    Column("queue", String, nullable=False),  # in a cluster, which daemons may take it
    Column("priority", Integer, nullable=False, default=0),
    Column("background", Boolean, nullable=False),  # nobody watches, so it resumes by itself
    Column("owner", String),
    Column("epoch", Integer, nullable=False, default=0),  # raised by each claim; a write with an old one fails
    Column("cancel", Boolean, nullable=False, default=False),
    Column("elapsed", Double, nullable=False, default=0),  # seconds worked in all; waiting is free
    Column("elapsed_before", Double, nullable=False, server_default="0"),  # those before its time limit began afresh
    Column("tool_calls", Integer, nullable=False, default=0),
    Column("tool_errors", Integer, nullable=False, default=0),
    Column("input_tokens", BigInteger, nullable=False, default=0),
    Column("output_tokens", BigInteger, nullable=False, default=0),
    Column("cost", Money, default=0),  # null once any call's price is unknown
    Index("runs_by_job", "job", "created_at"),
    Index("runs_by_job_id", "job_id", "created_at"),
    Index("runs_by_status", "status", "created_at"),
    # Each slot asks what its job has open. This keeps that from reading the job's past, or other jobs' runs.
    partial_index("runs_open_by_job", "job_id", "finished_at", where="finished_at IS NULL"),
    partial_index("runs_to_wake", "wake_at", where="wake_at IS NOT NULL"),
    partial_index("runs_by_owner", "owner", where="owner IS NOT NULL"),
    partial_index("runs_by_retry", "retry", where="retry IS NOT NULL"),
    partial_index("runs_by_parent", "parent", where="parent IS NOT NULL"),
)

events = Table(
    "events",
    metadata,
    run_key(primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("at", Time, nullable=False),
    Column("kind", String, nullable=False),
    Column("data", JSON, nullable=False),
)

# Messages for a run. Each enters the journal once the turn before it has ended.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    run_key(),
    Column("data", JSON, nullable=False),
    Column("reply_to", String),
)

# The reply that a run's model is writing, kept only while someone follows the run.
drafts = Table(
    "drafts",
    metadata,
    run_key(primary_key=True),
    Column("followed_until", Time, nullable=False, index=True),
    Column("after", Integer, nullable=False, default=0),  # how many entries come before it
    Column("text", Text, nullable=False, default=""),
)
