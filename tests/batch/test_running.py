import csv
import json
import threading
import time

import pytest

import nightcrew
from nightcrew.batch.throttle import Throttle
from nightcrew.ops.retention import prune
from nightcrew.runs.entries import ModelFault, ModelReply
from nightcrew.runs.tables import runs
from tests.support.crew import eventually, written
from tests.support.model import Say, call, error

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}, "status": {"type": "string"}}, "required": ["n"]}


def test_results_are_in_input_order_whichever_ends_first(crew, model, batch):
    model.says(lambda asked: Say(asked.prompt[0].upper(), delay=0.3 * asked.prompt.startswith("a")))
    ran = batch("abc", "--json")
    assert (ran.code, ran.json["succeeded"]) == (0, 3), ran.err
    assert (batch.column("index"), batch.column("item"), batch.column("output")) == ([0, 1, 2], [*"abc"], [*"ABC"])
    costs = [crew.json("runs", "show", run_id)["usage"]["cost_usd"] for run_id in batch.column("run_id")]
    assert ran.json["cost_usd"] == pytest.approx(sum(costs))
    assert "3/3" in crew("batch", "list").out
    assert "3 of 3 succeeded" in crew("batch", "status").out


@pytest.mark.both_databases
def test_a_failure_stops_no_other_item_and_is_redone_only_when_asked(crew, model, batch):
    model.says(lambda asked: error(400, "No.") if asked.prompt.startswith("b") else "Fine.")
    ran = batch("abc")
    assert ran.code == 1
    assert "2 of 3 succeeded, 1 failed" in ran.err
    model.says("Mended.")
    assert (crew("batch", "resume").code, len(model.requests)) == (1, 3)
    assert crew("batch", "resume", "--retry-failed").code == 0
    assert batch.column("output") == ["Fine.", "Mended.", "Fine."]


def test_an_item_that_moderation_refuses_fails_alone(model, batch):
    flagged = error(403, 'The model requires moderation. Your input was flagged for "violence".')
    model.says(lambda asked: flagged if asked.prompt.startswith("a") else "Fine.")
    assert batch("abc", "--concurrency", 1, "--json").json["status"] == "failed"
    assert batch.column("status") == ["failed", "succeeded", "succeeded"]
    assert batch.column("error")[0].endswith('flagged for "violence".')


def test_a_bad_key_pauses_at_once_and_a_plain_resume_does_the_rest(crew, model, batch):
    model.says(error(401, "Incorrect API key provided."))
    ran = batch(range(30), "--concurrency", 3, "--json")
    assert (ran.code, ran.json["status"], ran.json["pending"]) == (1, "paused", 30)
    assert "401" in ran.json["error"]
    assert len(model.requests) <= 3
    model.says("Done.")
    assert crew("batch", "resume").code == 0
    assert batch.column("status") == ["succeeded"] * 30


def test_a_provider_that_takes_two_calls_at_once_gets_every_item(model, batch):
    slots = threading.Semaphore(2)

    def limited(asked):
        if not slots.acquire(blocking=False):
            return error(429, "Slow down.", retry_after="0.02")
        model.stopped.wait(0.15)
        slots.release()
        return "Done."

    model.says(limited)
    assert batch(range(16), "--concurrency", 8).code == 0
    assert batch.column("status") == ["succeeded"] * 16


def test_a_rate_limit_that_lasts_pauses_the_batch(model, batch):
    model.says(error(429, "Slow down.", retry_after="28800"))
    found = batch(range(50), "--json").json
    assert (found["status"], found["failed"]) == ("paused", 0)
    assert len(model.requests) < 15


def test_concurrency_halves_once_for_a_burst_of_refusals_and_recovers():
    throttle = Throttle(8)
    for _ in range(5):
        throttle.observe(ModelFault("Slow down.", "rate_limit"))
    assert throttle.limit == 4
    for _ in range(40):
        throttle.observe(ModelReply("Done.", []))
    assert throttle.limit == 8


def test_no_file_is_written_over_in_silence(crew, model, batch):
    out = crew.work / "out.jsonl"
    out.write_text("mine")
    assert (batch("a").code, out.read_text(), model.requests) == (2, "mine", [])
    assert "is the input too" in batch("a", "--overwrite", output="in.txt").err
    assert batch("a", "--overwrite").code == 0
    out.write_text(edited := out.read_text() + "my note\n")
    assert "has changed" in crew("batch", "resume").err
    assert crew("batch", "resume", "--output", "new.csv").code == 0
    assert out.read_text() == edited
    assert ",succeeded,A," in (crew.work / "new.csv").read_text()


def test_an_output_file_that_is_removed_meanwhile_ends_up_whole(crew, model, batch):
    def remove_the_first_line(_):
        eventually(lambda: written(crew.work / "out.jsonl"))
        (crew.work / "out.jsonl").unlink()
        return "B"

    model.says("A", remove_the_first_line)
    assert (batch("ab", "--concurrency", 1).code, batch.column("output")) == (0, ["A", "B"])


def test_the_output_can_be_written_again_after_the_runs_are_pruned(crew, model, batch):
    batch("ab")
    crew.home.db.execute(runs.delete())
    (crew.work / "out.jsonl").unlink()
    assert crew("batch", "resume").code == 0
    assert (batch.column("output"), len(model.requests)) == (["A", "B"], 2)


def test_an_answer_is_repaired_to_fit_the_schema_or_fails_the_check(crew, model, batch):
    (crew.work / "s.json").write_text(json.dumps(SCHEMA))
    mended = '```json\n{"n": 1}\n```'
    model.follows('{"n": "one"}', lambda asked: mended if asked.prompt.startswith("a") else "Never.")
    assert batch("ab", "--schema", "s.json", "--concurrency", 1).code == 1
    assert (batch.column("output")[0], batch.asked()) == ({"n": 1}, [*"aabbb"])
    assert '"required"' in model.last.system
    assert "'one' is not of type 'integer'" in model.requests[1].of("user")[1]
    assert crew.json("runs", "show", batch.column("run_id")[1])["reason"] == "check"


def test_csv_output_has_the_schemas_columns_and_no_formulas(crew, model, batch):
    (crew.work / "s.json").write_text(json.dumps(SCHEMA))
    model.says(json.dumps({"n": -3, "status": "=1+1\nGrüße"}))
    assert batch(["@SUM(A1)"], "--schema", "s.json", output="out.csv").code == 0
    assert (crew.work / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfindex,")
    with (crew.work / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["item"], row["n"], row["output.status"]) == ("'@SUM(A1)", "-3", "'=1+1\nGrüße")


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ('{"type": "objekt"}', "not a valid JSON Schema"),
        ('{"name": "string"}', "every answer"),
        ('{"$ref": "#/$defs/gone"}', "$ref"),
        ('{"$ref": "URL/s.json"}', "$ref"),
        ('{"type": ', "line 1"),
    ],
)
def test_a_bad_schema_is_named_before_any_call(crew, model, batch, schema, complaint):
    (crew.work / "s.json").write_text(schema.replace("URL", model.url))
    ran = batch("a", "--schema", "s.json")
    assert (ran.code, model.requests) == (2, [])
    assert complaint in ran.err


def test_a_globs_files_are_attached_and_one_that_has_gone_fails_alone(crew, model):
    for name in "ab":
        (crew.work / f"{name}.py").write_text(f"print('{name}')")
    model.follows(call("shell_exec", command="rm b.py"), "Done.")
    found = crew.json("batch", "run", "--input", "**/*.py", "--prompt", "Review {item}", "--concurrency", 1)
    assert (found["succeeded"], found["failed"]) == (1, 1)
    assert "Review a.py" in model.last.prompt
    assert "print('a')" in model.last.prompt


def test_the_python_api_takes_any_list(crew, model):
    model.says(lambda asked: json.dumps({"n": int(asked.prompt[0])}))
    done = nightcrew.run_batch("{item.n}", ({"n": n} for n in range(3)), schema=SCHEMA, concurrency=2)
    assert (done.status, [result["output"]["n"] for result in done.results]) == ("succeeded", [0, 1, 2])
    with pytest.raises(nightcrew.NightcrewError, match="list of items"):
        nightcrew.run_batch("{item}", "abc")


def test_a_spent_budget_pauses_the_batch_but_an_items_own_cap_does_not(crew, model, batch):
    found = batch("abc", "--max-cost", "0.000001", "--json").json
    assert (found["status"], found["failed"]) == ("failed", 3)
    crew.configure(budget={"daily_usd": 0.0001})
    found = batch(range(20), "--overwrite", "--json").json
    assert (found["status"], found["failed"], model.requests) == ("paused", 0, [])
    crew.configure(budget={"daily_usd": 5})
    assert crew("batch", "resume").code == 0
    assert batch.column("status") == ["succeeded"] * 20


def test_retention_prunes_a_finished_batch_and_keeps_one_that_can_go_on(crew, model, batch):
    batch("a")
    model.says(error(401))
    batch("b", "--overwrite")
    list(prune(crew.home, time.time() + 1))
    assert [found["status"] for found in crew.json("batch", "list")] == ["paused"]
    model.says("Done.")
    assert (crew("batch", "resume").code, batch.column("output")) == (0, ["Done."])


@pytest.mark.both_databases
def test_the_cost_includes_subagents(crew, model, batch):
    model.says(
        lambda asked: "Done." if asked.turn or "Child" in asked.prompt else call("spawn_subagent", prompt="Child")
    )
    assert batch("ab", "--json").json["cost_usd"] == crew.json("budget", "show")["spend"]["today_usd"]
    assert len(model.requests) == 6


def test_batches_of_the_same_second_get_files_of_their_own(crew, time_machine):
    time_machine.move_to(time.time(), tick=False)
    started = [crew.json("batch", "run", "--input", "-", "--prompt", "{item}", stdin=b"a") for _ in range(2)]
    assert started[1]["output"] == started[0]["output"].replace(".jsonl", "-2.jsonl")
