"""The full-text index, with the runs that have ended so far."""

from collections import defaultdict

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Integer, String, column, select, table

from nightcrew.store import words

RUNS_A_STEP = 200
runs = table("runs", *map(column, ("id", "status", "job", "job_id", "created_at")), column("spec", JSON))
events = table("events", *map(column, ("run_id", "seq", "kind")), column("data", JSON))
_SEARCHABLE = {
    "postgresql": ["CREATE INDEX run_words_search ON run_words USING gin (words)"],
    "sqlite": [
        "CREATE VIRTUAL TABLE run_words_search USING fts5"
        "(words, content=run_words, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)",
        "CREATE TRIGGER run_words_added AFTER INSERT ON run_words BEGIN "
        "INSERT INTO run_words_search (rowid, words) VALUES (new.id, new.words); END",
        "CREATE TRIGGER run_words_deleted AFTER DELETE ON run_words BEGIN "
        "INSERT INTO run_words_search (run_words_search, rowid, words) VALUES ('delete', old.id, old.words); END",
    ],
}


def upgrade() -> None:
    index = op.create_table(
        "run_words",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        Column("seq", Integer, nullable=False),
        Column("words", words.Words, nullable=False),
    )
    op.create_index("run_words_by_run_id", "run_words", ["run_id"])
    connection, position = op.get_bind(), 0
    for statement in _SEARCHABLE[connection.dialect.name]:
        connection.exec_driver_sql(statement)

    turns = select(events).where(events.c.kind.in_(("user", "end")))
    has_ended = select(events.c.seq).where(events.c.run_id == runs.c.id, events.c.kind == "end").exists()
    ids = connection.scalars(
        select(runs.c.id).where(has_ended, runs.c.status != "skipped").order_by("created_at")
    ).all()
    for start in range(0, len(ids), RUNS_A_STEP):
        step, rows = ids[start : start + RUNS_A_STEP], []
        said: dict[str, list[str | None]] = defaultdict(list)
        for entry in connection.execute(turns.where(events.c.run_id.in_(step))):
            if not entry.data.get("repair"):
                said[entry.run_id] += map(entry.data.get, ("text", "output", "error"))
        for run in connection.execute(select(runs).where(runs.c.id.in_(step)).order_by("created_at")).all():
            found = words.of_texts([*said[run.id], run.spec.get("prompt"), run.spec.get("script")])
            memory = run.spec.get("memory") or ("default" if run.spec.get("persona_copy") else None)
            stored = words.as_stored(found, memory=memory, status=run.status, job=run.job, job_id=run.job_id)
            position = max(position + 1, round(run.created_at * 1e6))
            rows.append({"id": position, "run_id": run.id, "seq": 0, "words": stored})
        connection.execute(index.insert(), rows)
