import pytest

from nightcrew.agent.false_claims import NOT_MADE, tells_of_a_change
from tests.support.model import call


@pytest.fixture
def small(monkeypatch):
    """The scripted model counts as a local one."""
    monkeypatch.setattr("nightcrew.agent.false_claims.by_a_local_model", lambda session: True)


@pytest.mark.parametrize(
    ("answer", "ordered", "claims"),
    [
        ("It is 7.1. I have written it to version.txt.", False, True),
        ("I've successfully deleted them.", False, True),
        ("The timeout is now 90.", True, True),
        ("The files have been removed.", True, True),
        ("The name Priya was added.", False, False),
        ("No file was deleted, as none is old.", True, False),
        ("I haven't saved it.", True, False),
    ],
)
def test_what_counts_as_a_claim(answer, ordered, claims):
    assert tells_of_a_change(answer, ordered=ordered) == claims


def test_a_claim_is_challenged_and_the_change_can_still_be_made(crew, model, small):
    model.follows("I have saved it.", call("write_file", path="a.txt", content="7"), "I have saved it.")
    assert crew.json("run", "What is 3 + 4?")["status"] == "succeeded"
    assert NOT_MADE in model.last.of("user")
    assert (crew.work / "a.txt").read_text() == "7"


def test_a_run_that_keeps_to_a_false_claim_fails(crew, model, small):
    model.follows(call("shell_exec", command="rm -f *.tmp"), "They have been deleted.", "They have been deleted.")
    run = crew.json("run", "Delete the temporary files.")
    assert (run["status"], "none of its calls changed anything" in run["error"]) == ("failed", True)


def test_a_model_may_say_that_there_was_nothing_to_change(crew, model, small):
    model.follows("There are none.", "There are none.")
    assert crew.json("run", "Delete the temporary files.")["status"] == "succeeded"
    assert len(model.requests) == 2


def test_a_command_that_may_have_changed_something_elsewhere_is_believed(crew, model, small, tmp_path):
    model.follows(call("shell_exec", command=f"touch {tmp_path}/stamp"), "I have created it.")
    assert crew.json("run", "Create the stamp.")["status"] == "succeeded"
    assert len(model.requests) == 2


def test_a_later_turn_may_tell_of_what_an_earlier_one_changed(crew, model, small):
    model.says(call("write_file", path="a.txt", content="7"), "I have saved it.")
    run = crew.json("run", "Save 7 in a.txt.")
    assert crew.json("runs", "reply", run["id"], "Is it safe?")["output"] == "I have saved it."
    assert NOT_MADE not in model.last.of("user")


def test_a_hosted_model_is_not_challenged(crew, model):
    model.says("I have saved it.")
    assert crew.json("run", "Save it.")["status"] == "succeeded"
    assert len(model.requests) == 1
