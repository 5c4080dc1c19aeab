"""A batch is stored in steps and takes effect whole, and each item stands by itself."""

import threading
import time

import pytest
from sqlalchemy import func, select

from nightcrew.batch import steps, template
from nightcrew.batch.output import Output
from nightcrew.batch.tables import batches, items
from nightcrew.ops.retention import prune
from nightcrew.runs import lifecycle
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import newest
from tests.support.crew import eventually
from tests.support.model import call, error


def count(crew, table):
    return crew.home.db.value(select(func.count()).select_from(table))


@pytest.mark.parametrize("sweeper", ["upkeep", "the next batch"])
def test_a_kill_while_items_are_added_leaves_no_batch(crew, model, batch, sweeper):
    process = crew.spawn(*batch.arguments(range(200_000)))
    eventually(lambda: count(crew, items))
    assert sum(prune(crew.home, 0)) == 0  # its owner lives
    process.kill()
    process.wait()
    assert 0 < count(crew, items) < 200_000
    assert (crew.json("batch", "list"), crew("batch", "resume").code, model.requests) == ([], 2, [])
    assert not (crew.work / "out.jsonl").exists()
    list(prune(crew.home, 0)) if sweeper == "upkeep" else batch("a")
    assert count(crew, items) == count(crew, batches) == (sweeper != "upkeep")


@pytest.mark.both_databases
def test_adding_redoing_and_pruning_go_in_steps(crew, model, batch, monkeypatch):
    monkeypatch.setattr(steps, "ROWS", 2)
    monkeypatch.setattr(steps, "ROWS_TO_CHANGE", 2)
    model.says(error(400, "No."))
    batch("abcde")
    model.says("Yes.")
    assert crew("batch", "resume", "--retry-failed").code == 0
    assert (batch.column("item"), batch.column("output")) == ([*"abcde"], ["Yes."] * 5)
    assert [count(crew, items) for _ in steps.sweep(crew.home, time.time())] == [3, 1, 0, 0]


def test_a_result_that_comes_while_the_file_is_ended_is_in_it(crew, model, batch, monkeypatch):
    model.says(call("ask_human", question="Which?"))
    finish = Output.finish

    def finish_then_answer(output):
        finish(output)
        if not (run := newest(crew.home)[0]).finished:
            lifecycle.conclude(crew.home, run, Outcome("succeeded", output="Late."))

    monkeypatch.setattr(Output, "finish", finish_then_answer)
    assert (batch("a").code, batch.column("output")) == (0, ["Late."])


def test_a_file_that_cannot_be_read_fails_alone(crew, batch):
    (crew.work / "a.md").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (crew.work / "b.md").write_text("Text.")
    ran = crew("batch", "run", "--input", "*.md", "--prompt", "Read", "--output", "out.jsonl")
    assert (ran.code, batch.column("status")) == (1, ["failed", "succeeded"])
    assert "Cannot read a.md: It is damaged" in batch.column("error")[0]


def test_any_fault_in_one_item_stops_no_other(crew, batch, monkeypatch):
    fill = template.fill
    monkeypatch.setattr(template, "fill", lambda *given: 1 / 0 if given[1:] == ("b", 1, 3) else fill(*given))
    ran = batch("abc")
    assert (ran.code, batch.column("output")) == (1, ["A", None, "C"])
    assert "Item 1: Internal error: ZeroDivisionError" in ran.err


def test_a_reply_to_an_item_in_progress_is_answered_and_its_result_stands(crew, model, batch):
    replied = threading.Event()
    model.says(lambda _: replied.wait(60) and "Result.", "You are welcome.")
    process = crew.spawn(*batch.arguments("a"))
    eventually(lambda: model.requests)
    [run] = crew.json("runs", "list")
    assert crew("runs", "reply", run["id"], "Thanks", "--detach").code == 0
    replied.set()
    assert process.wait(60) == 0
    eventually(lambda: len(model.requests) == 2 and crew.json("runs", "show", run["id"])["status"] == "succeeded")
    assert "You are welcome." in crew("runs", "logs", run["id"]).out
    assert (crew("batch", "resume").code, batch.column("output")) == (0, ["Result."])
