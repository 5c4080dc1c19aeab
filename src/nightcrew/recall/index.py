"""The index: a row of words for each run that has ended. FTS5 searches it on SQLite, and GIN on PostgreSQL."""

from typing import Any

from sqlalchemy import Column, Connection, Integer, Table, bindparam, event, select

from nightcrew.home import Home
from nightcrew.jobs.prompts import unmarked
from nightcrew.memory.store import DEFAULT
from nightcrew.runs.entries import UserMessage
from nightcrew.runs.records import Run
from nightcrew.runs.tables import events, run_key
from nightcrew.store import words
from nightcrew.store.schema import Serial, metadata

run_words = Table(
    "run_words",
    metadata,
    # When the run was made, in microseconds, so that the index itself can sort and filter by time.
    Column("id", Serial, primary_key=True, autoincrement=False),
    run_key(),
    Column("seq", Integer, nullable=False),  # of the last message that it has taken in
    Column("words", words.Words, nullable=False),
)
_SEARCHABLE = {
    "postgresql": ["CREATE INDEX run_words_search ON run_words USING gin (words)"],
    "sqlite": [
        "DROP TABLE IF EXISTS run_words_search",
        "CREATE VIRTUAL TABLE run_words_search USING fts5"
        "(words, content=run_words, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)",
        "CREATE TRIGGER run_words_added AFTER INSERT ON run_words BEGIN "
        "INSERT INTO run_words_search (rowid, words) VALUES (new.id, new.words); END",
        "CREATE TRIGGER run_words_deleted AFTER DELETE ON run_words BEGIN "
        "INSERT INTO run_words_search (run_words_search, rowid, words) VALUES ('delete', old.id, old.words); END",
    ],
}
_ADD = run_words.insert()
_TAKE = run_words.delete().where(run_words.c.run_id == bindparam("run_id")).returning(run_words)
_IS_TAKEN = select(run_words.c.id).where(run_words.c.id == bindparam("id"))
_MESSAGES = select(events.c.seq, events.c.data).where(
    events.c.run_id == bindparam("run_id"), events.c.seq > bindparam("after"), events.c.kind == UserMessage.kind
)


@event.listens_for(run_words, "after_create")
def _make_searchable(table: Table, connection: Connection, **_: Any) -> None:
    for statement in _SEARCHABLE[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def position(moment: float) -> int:
    return round(moment * 1e6)


def namespace(spec: dict[str, Any]) -> str | None:
    """Whose agents may find the run. None for a rehearsal, and for one that ended before a persona chose its memory."""
    if spec.get("rehearse"):
        return None
    return spec.get("memory") or (DEFAULT if spec.get("persona_copy") else None)


def add_turn(home: Home, run: Run) -> None:
    """Take in the turn that has just ended."""
    old = home.db.row(_TAKE, {"run_id": run.id})
    row: dict[str, Any] = {"id": position(run.created_at), "run_id": run.id, "seq": 0, "words": ""} | dict(old or {})
    while home.db.row(_IS_TAKEN, {"id": row["id"]}):
        row["id"] += 1
    said = home.db.rows(_MESSAGES, {"run_id": run.id, "after": row["seq"]})
    texts = [run.output, run.error, *(each["data"]["text"] for each in said if not each["data"].get("repair"))]
    texts += [] if old else [run.stored_spec.get("prompt"), run.stored_spec.get("script")]
    found = words.of_texts(unmarked(text) for text in texts if text) + words.of_stored(row["words"])
    status = run.result["status"] if run.result and run.is_commissioned else run.status
    row["words"] = words.as_stored(
        found, memory=namespace(run.stored_spec), status=status, job=run.job, job_id=run.job_id
    )
    home.db.execute(_ADD, row | {"seq": max((each["seq"] for each in said), default=row["seq"])})
