import json
from contextlib import closing
from pathlib import Path

from nightcrew.runs import records
from nightcrew.runs.lifecycle import id_for
from nightcrew.store.driver import sqlite3

RELEASED = Path(__file__).with_name("homes") / "0001" / "nightcrew.sql"
RUN = """INSERT INTO runs (id, root, spec, job, status, created_at, queue, priority, background, epoch, cancel,
elapsed, tool_calls, tool_errors, input_tokens, output_tokens)
VALUES (?1, ?1, ?2, 'j', ?3, 1, 'any', 0, 1, 1, 0, 0, 0, 0, 0, 0)"""


def test_results_reply_routes_and_retries_of_format_1_are_found(crew):
    ended = {"status": "succeeded", "reason": None, "error": None}
    second = id_for("retry first")
    third = id_for(f"retry {second}")
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as old:
        old.executescript(RELEASED.read_text())
        for run_id, notes, status in (
            ("thanked", {"reply_to": "notify:telegram"}, "succeeded"),
            ("first", {"schedule": {}}, "failed"),
            (second, {"schedule": {"retry": 1}}, "failed"),
            (third, {"schedule": {"retry": 2}}, "succeeded"),
        ):
            old.execute(RUN, (run_id, json.dumps({"notes": notes}), status))
        for seq, text in enumerate(["Go", "The result.", "thanks", "Welcome.", "bye", "Bye."], 1):
            kind, data = ("user", {"text": text}) if seq % 2 else ("end", ended | {"output": text})
            old.execute("INSERT INTO events VALUES ('thanked', ?, 2, ?, ?)", (seq, kind, json.dumps(data)))
        old.commit()
    thanked, *tries = (records.get(crew.home, run_id) for run_id in ("thanked", "first", second, third))
    assert (thanked.result["output"], thanked.reply_to) == ("The result.", "notify:telegram")
    assert [(run.retry, run.recovered) for run in tries] == [(third, True), (third, True), (None, False)]
