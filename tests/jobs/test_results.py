"""A run's result is its first answer, and what is shown of it stays true."""

import time

import pytest

from nightcrew.board import feature as board
from nightcrew.runs import lifecycle, records
from nightcrew.runs.spec import RunSpec
from tests.support.model import call, error
from tests.support.running import drive

GIVES_UP = call("report_failure", reason="No data.")


def ending(run):
    return [run[key] for key in ("status", "reason", "error", "output", "finished_at")]


@pytest.mark.both_databases
def test_thanks_is_answered_and_the_result_stands(crew, night, model, chats):
    model.says("The briefing.", "You are welcome.", GIVES_UP, "Found it.")
    night.add("--output", "memory,file:out.md,notify:telegram")
    night.passes()
    [before] = night.runs()
    assert crew("runs", "reply", before["id"], "thanks").out.strip() == "You are welcome."
    assert crew("runs", "reply", before["id"], "And yesterday?").code == 1
    assert ending(night.runs()[0]) == ending(before)
    assert crew("runs", "resume", before["id"]).out.strip() == "Found it."
    [after] = night.runs()
    assert (ending(after), after["deliveries"]) == (ending(before), before["deliveries"])
    assert after["reply"]["output"] == "Found it."
    assert "## j\nThe briefing.\n<" in crew("memory", "show").out
    assert (crew.work / "out.md").read_text().strip().endswith("The briefing.")
    assert [message["text"] for message in chats.telegram] == ["The briefing."]


def test_a_talk_about_a_failure_neither_mends_it_nor_holds_up_the_next_slot(crew, night, model):
    model.says(GIVES_UP, call("ask_human", question="Which?"), "Next.", "That is why.")
    night.add()
    night.passes()
    failed = night.runs()[0]["id"]
    assert crew("runs", "reply", failed, "Why?").code == 3
    night.passes()
    crew("approvals", "answer", crew.json("approvals", "list")[0]["id"], "This one")
    night.work()
    assert night.outcomes() == ["agent", "succeeded"]
    assert "was replied to after it failed" in crew("runs", "resume", failed).err


def test_a_reply_changes_no_batch_item_and_no_card(crew, night, model):
    model.says(lambda asked: "Welcome." if len(asked.of("user")) > 1 else "The result.")
    (crew.work / "items.txt").write_text("one\n")
    assert crew("batch", "run", "--input", "items.txt", "--prompt", "Do {item}", "--output", "a.jsonl").code == 0
    crew("board", "add", "Card", "--prompt", "Go", "--lane", "ready")
    board.advance(crew.home)
    night.work()
    both = crew.json("runs", "list")
    assert [crew("runs", "reply", run["id"], "thanks").out for run in both] == ["Welcome.\n"] * 2
    crew("batch", "resume", "--output", "b.jsonl")
    assert (crew.work / "b.jsonl").read_text() == (crew.work / "a.jsonl").read_text()
    assert [card["result"] for card in crew.json("board", "list")] == ["The result."]


def test_a_detached_run_that_fails_tells_its_chat(crew, night, model, chats):
    model.says(GIVES_UP)
    crew("run", "Go", "--detach", "--output", "notify:telegram,file:out.md", "--tools", "read_file")
    night.work()
    [told] = chats.telegram
    assert "No data." in told["text"]
    assert not (crew.work / "out.md").exists()


@pytest.mark.both_databases
def test_a_retried_slot_cannot_be_resumed_and_shows_as_recovered(crew, night, model):
    model.says(GIVES_UP, GIVES_UP, "Done.")
    night.add("--retries", "2")
    night.passes()
    first = night.runs()[0]["id"]
    assert "has been retried" in crew("runs", "resume", first).err
    night.passes(15, times=2)
    assert [run["recovered"] for run in night.runs()] == [True, True, False]
    assert f"succeeded as run {night.runs()[2]['id']}" in crew("runs", "resume", first).err
    assert crew("cron", "history", "j").out.count("recovered") == 2
    report = crew.json("report")
    assert (report["counts"], report["failed"], report["problems"]) == ({"succeeded": 1, "recovered": 2}, [], [])
    crew("run", "No job's run")
    assert [run["job"] for run in crew.json("runs", "list", "--job", "j", "--status", "failed")] == ["j", "j"]
    assert (len(crew.json("runs", "list", "--job", "j")), crew("runs", "list", "--job", "k").code) == (3, 2)


def test_a_resumed_slot_counts_once_for_times(crew, night, model):
    model.says(GIVES_UP, "Done.")
    night.add("--times", "2")
    night.passes()
    crew("runs", "resume", night.runs()[0]["id"])
    night.passes()
    assert night.outcomes() == ["succeeded", "succeeded"]


def test_working_time_adds_up_and_the_limit_begins_afresh(crew, model, spawned):
    model.says(GIVES_UP, "Done.")
    home = crew.home
    run = lifecycle.submit(home, RunSpec(prompt="Go", timeout=600), wake_at=time.time())
    drive(home, run.id)
    for worked, command in ((1000, ("resume", run.id)), (2000, ("reply", run.id, "More"))):
        lifecycle.change(home, run.id, elapsed=worked)
        assert crew("runs", *command).code == 0
        assert records.get(home, run.id).elapsed > worked


def test_tools_none_offers_nothing(crew, model):
    crew("run", "Go", "--tools", "none")
    assert model.last.tools == []


def test_a_reply_to_an_item_that_an_outage_held_is_not_its_result(crew, model):
    model.says(error(401), "Welcome.", "The result.")
    (crew.work / "items.txt").write_text("one\n")
    crew("batch", "run", "--input", "items.txt", "--prompt", "Do {item}", "--output", "a.jsonl")
    assert crew("runs", "reply", crew.run_with("failed")["id"], "thanks").out == "Welcome.\n"
    assert crew("batch", "resume", "--retry-failed").code == 0
    assert "The result." in (crew.work / "a.jsonl").read_text()
