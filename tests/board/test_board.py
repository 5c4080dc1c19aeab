import time
from unittest import mock

import pytest
import time_machine

from nightcrew.board import cards
from nightcrew.board.feature import advance
from nightcrew.errors import UsageError
from nightcrew.runs import lifecycle
from tests.support.crew import eventually
from tests.support.model import call, error


def lane(crew, card):
    return crew.json("board", "show", card["id"])["lane"]


def start_and_drive(crew, card):
    advance(crew.home)
    return crew("runs", "resume", crew.json("board", "show", card["id"])["run_id"])


@pytest.mark.both_databases
def test_the_daemon_runs_ready_cards_by_priority_and_after_their_dependencies(crew, model):
    crew.configure(daemon={"concurrency": 1})
    model.says(lambda asked: f"Did {asked.prompt.splitlines()[0]}")
    low = crew.json("board", "add", "low", "--lane", "ready")
    high = crew.json("board", "add", "high", "--lane", "ready", "--priority", 5)
    last = crew.json("board", "add", "last", "--lane", "ready", "--depends-on", high["id"])
    crew("board", "add", "idea")
    crew.daemon()
    eventually(lambda: lane(crew, low) == "review")
    assert [asked.prompt.splitlines()[0] for asked in model.requests] == ["high", "low"]
    assert (crew.json("board", "show", high["id"])["result"], lane(crew, last)) == ("Did high", "ready")
    crew("board", "move", high["id"], "done")
    eventually(lambda: lane(crew, last) == "review")
    assert "Did high" in model.last.prompt
    assert [card["lane"] for card in crew.json("board", "list")] == ["triage", "review", "review", "done"]


def test_a_card_with_a_time_waits_in_scheduled(crew):
    card = crew.json("board", "add", "later", "--at", "in 1h")
    assert advance(crew.home) == pytest.approx(time.time() + 3600, abs=60)
    assert lane(crew, card) == "scheduled"
    with time_machine.travel(time.time() + 3700):
        advance(crew.home)
    assert lane(crew, card) == "running"


def test_a_time_holds_a_card_back_until_it_is_hurried_or_loses_its_time(crew):
    card = crew.json("board", "add", "later", "--lane", "ready", "--at", "in 1h")
    moves = [crew.json("board", "move", card["id"], to)["lane"] for to in ("todo", "ready", "ready", "todo", "ready")]
    assert [card["lane"], *moves] == ["scheduled", "todo", "scheduled", "ready", "todo", "ready"]
    assert [cards.update(crew.home, card["id"], at=at).lane for at in ("in 2h", None)] == ["scheduled", "todo"]


def test_an_archived_card_is_listed_only_when_asked_for(crew):
    card = crew.json("board", "add", "old", "--lane", "archived")
    assert (crew.json("board", "list"), crew.json("board", "list", "--lane", "archived")) == ([], [card])


def test_a_card_is_blocked_if_its_run_fails_and_can_be_tried_again(crew, model):
    model.says(error(401), "Done.")
    card = crew.json("board", "add", "task", "--lane", "ready")
    start_and_drive(crew, card)
    assert lane(crew, card) == "blocked"
    crew("board", "move", card["id"], "ready")
    start_and_drive(crew, card)
    assert lane(crew, card) == "review"


def test_a_card_is_blocked_while_its_run_waits_for_a_person(crew, model):
    model.follows(call("ask_human", question="Which one?"), "Done.")
    card = crew.json("board", "add", "task", "--lane", "ready")
    assert (start_and_drive(crew, card).code, lane(crew, card)) == (3, "blocked")
    assert "Which one?" in crew("board", "show", card["id"]).out
    crew("approvals", "answer", crew.json("approvals", "list")[0]["id"], "That one")
    eventually(lambda: lane(crew, card) == "review")


def test_moving_a_running_card_away_cancels_its_run(crew):
    card = crew.json("board", "add", "task", "--lane", "ready")
    advance(crew.home)
    assert crew.json("board", "move", card["id"], "todo")["lane"] == "todo"
    assert [run["status"] for run in crew.json("runs", "list")] == ["cancelled"]


def test_bad_cards_are_refused(crew):
    first = crew.json("board", "add", "first")
    second = crew.json("board", "add", "second", "--depends-on", first["id"])
    with pytest.raises(UsageError, match="wait for each other"):
        cards.update(crew.home, first["id"], depends_on=[second["id"]])
    assert "'review'" in crew("board", "move", first["id"], "reviw").err
    assert crew("board", "move", first["id"], "scheduled").code == 2
    untitled = crew("board", "add", " ")
    assert (untitled.code, "needs a title" in untitled.err) == (2, True)
    assert "in the past" in crew("board", "add", "x", "--at", "2020-03-01 09:00").err
    assert crew("board", "add", "x", "--model", "nope").code == 2


@pytest.mark.both_databases
def test_waiting_cards_take_no_turn_to_write_and_start_in_rounds_by_priority(crew, monkeypatch):
    monkeypatch.setattr("nightcrew.board.feature.CARDS_A_ROUND", 2)
    first = cards.add(crew.home, title="first")
    later = [cards.add(crew.home, title="later", lane="ready", priority=n, depends_on=[first.id]) for n in range(3)]
    with mock.patch.object(crew.home.db, "write", side_effect=AssertionError):
        assert advance(crew.home) is None
    cards.update(crew.home, first.id, lane="done")
    assert advance(crew.home) <= time.time()
    assert [cards.find(crew.home, card.id).lane for card in later] == ["ready", "running", "running"]
    assert (advance(crew.home), cards.find(crew.home, later[0].id).lane) == (None, "running")


@pytest.mark.both_databases
@pytest.mark.parametrize("fault", ["stored", "internal"])
def test_a_card_that_cannot_start_is_blocked_and_stops_no_other(crew, monkeypatch, fault):
    first, bad, last = (cards.add(crew.home, title=title, lane="ready") for title in ("first", "bad", "last"))
    submit = lifecycle.submit

    def submit_then_fail(home, spec, **columns):
        run = submit(home, spec, **columns)
        return 1 / 0 if spec.prompt == "bad" else run

    if fault == "stored":
        crew.home.db.execute(cards.cards.update().where(cards.cards.c.id == bad.id).values(spec={"timeout": "soon"}))
    monkeypatch.setattr(lifecycle, "submit", submit_then_fail)
    advance(crew.home)
    assert [cards.find(crew.home, card.id).lane for card in (first, bad, last)] == ["running", "blocked", "running"]
    assert ("soon" if fault == "stored" else "ZeroDivisionError") in cards.find(crew.home, bad.id).result
    assert len(crew.json("runs", "list")) == 2
