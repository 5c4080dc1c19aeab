import pytest

from tests.support.model import call


@pytest.fixture
def original(crew, model):
    model.follows(call("shell_exec", command="echo 1 >> log"), call("shell_exec", command="echo 2 >> log"), "Done.")
    return crew.json("run", "Go", "--output", "file:out.md")


@pytest.mark.both_databases
def test_shared_steps_are_neither_done_nor_paid_for_again(crew, model, original):
    crew.configure(models=crew.config["models"] | {"better": crew.model | {"name": "better"}})
    model.requests.clear()
    fork = crew.json("runs", "fork", original["id"], "--at", 1, "--model", "better")
    assert [(asked["model"], asked.turn) for asked in model.requests] == [("better", 1), ("better", 2)]
    assert (crew.work / "log").read_text() == "1\n2\n2\n"
    assert (fork["status"], fork["tool_calls"], fork["deliveries"]) == ("succeeded", 1, [])
    assert 0 < fork["usage"]["cost_usd"] < original["usage"]["cost_usd"]
    assert crew("runs", "diff", fork["id"]).out.endswith("\n 1\n 2\n+2\n")


def test_by_default_it_answers_again_or_takes_a_message(crew, model, original):
    crew("runs", "fork", original["id"])
    assert model.last.turn == 2
    crew("runs", "fork", original["id"], "--prompt", "Shorter.", "--output", "file:fork.md")
    assert (model.last.turn, model.last.of("user")[-1]) == (3, "Shorter.")
    assert "Done." in (crew.work / "fork.md").read_text()
    assert (crew.work / "log").read_text() == "1\n2\n"


def test_a_run_that_met_its_limit_goes_on(crew, model):
    model.follows(call("shell_exec", command="ls"), "Done.")
    failed = crew.json("run", "Go", "--max-iterations", 1)
    assert failed["reason"] == "max_iterations"
    assert crew.json("runs", "fork", failed["id"])["output"] == "Done."


@pytest.mark.parametrize(("at", "words"), [(4, "from 0 to 3"), (-1, "from 0 to 3"), (3, "Give a --prompt")])
def test_a_step_that_cannot_be_continued_is_refused(crew, original, at, words):
    refused = crew("runs", "fork", original["id"], "--at", at)
    assert refused.code == 2
    assert words in refused.err
