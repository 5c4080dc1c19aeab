import itertools
import json
import os
import random

import pytest

from tests.support.model import Say, call, error

RULE = "Never touch the folder vault."


def working(steps, summary="I counted some numbers.", size=300, talk=600):
    """A model that takes these steps and then ends. A request without tools is one for a summary."""
    numbers = itertools.count()

    def reply(asked):
        if not asked.tools:
            return summary
        if (n := next(numbers)) < steps:
            return Say(f"Step {n}. " + "x" * talk, call("shell_exec", command=f"echo step-{n}; seq {size}").calls)
        return "Done."

    return reply


@pytest.fixture(autouse=True)
def small_window(crew, model):
    crew.configure_model(context_window=8192)
    model.window = 8192


def summaries(model):
    return [asked for asked in model.requests if not asked.tools]


def test_old_results_give_way_to_handles_before_any_summary_is_paid_for(crew, model):
    model.says(working(8, size=800, talk=0))
    run = crew.json("run", "Go")
    assert not summaries(model)
    old = model.last.results[0]
    assert len(old) < 200
    model.says(call("output_read", id=old.split('"')[1], find="777"), "Done.")
    crew("runs", "reply", run["id"], "Look again")
    assert model.last.results[-1].endswith(": 777")


def test_a_rule_in_the_second_message_is_in_every_request_and_summaries_are_charged(crew, model):
    run = crew.json("run", "Hello")
    model.says(working(25))
    run = crew.json("runs", "reply", run["id"], RULE)
    assert run["status"] == "succeeded"
    assert all(RULE in json.dumps(asked) for asked in model.requests[1:])
    assert 1 <= len(summaries(model)) <= 5
    assert "step-0" in summaries(model)[0].prompt
    assert "I counted some numbers." in model.last.of("user")[2]
    assert run["usage"]["output_tokens"] == 20 * len(model.requests)

    model.says(call("output_read", id="history", find="Step 0."), "Done.")
    paid = len(summaries(model))
    crew.configure_model(context_window=9000)
    crew("runs", "reply", run["id"], "How did you start?")
    assert "Agent: Step 0." in model.last.results[-1]
    assert "I counted some numbers." in model.last.of("user")[2]
    assert len(summaries(model)) == paid


@pytest.mark.parametrize("failure", [error(400), Say(""), call("shell_exec", command="touch made")])
def test_when_summing_up_fails_the_run_goes_on_by_trimming(crew, model, failure):
    model.says(working(15, summary=failure))
    assert crew.json("run", "The task")["output"] == "Done."
    assert model.last.prompt.startswith("The task")
    assert model.last.of("user")[1].endswith('output_read(id="history") has them.]')
    assert not (crew.work / "made").exists()


def test_past_half_the_window_the_users_oldest_messages_are_summed_up_too(crew, model):
    model.says(lambda asked: "Noted." if asked.tools else "They sent letters.")
    run = crew.json("run", "Letter 0 " + "a" * 2000)
    for n in range(1, 9):
        assert crew("runs", "reply", run["id"], f"Letter {n} " + "a" * 2000).code == 0
    assert "Letter 0" in summaries(model)[0].prompt
    assert len(summaries(model)) <= 2
    sent = json.dumps(model.last)
    assert ("Letter 0" in sent, "Letter 7" in sent, "They sent letters." in sent) == (False, True, True)


@pytest.mark.parametrize("seed", range(3))
def test_steps_of_any_size_fit_and_none_is_refused(crew, model, seed):
    chance = random.Random(seed)
    for n in range(25):
        (crew.work / str(n)).write_text("é日a\n" * chance.choice([1, 50, 500, 1900]))
    steps = iter([Say("y" * chance.choice([0, 300, 3000]), call("read_file", path=str(n)).calls) for n in range(25)])
    model.says(lambda asked: next(steps, "Done.") if asked.tools else "z" * 50_000)
    run = crew.json("run", RULE)
    assert run["output"] == "Done."
    assert len(model.requests) - len(summaries(model)) == 26
    assert all(RULE in asked.prompt for asked in model.requests)


def test_most_of_a_long_runs_bytes_repeat_the_start_of_the_request_before(crew, model):
    steps = iter([call("memory_read", query=f"fact {n}") for n in range(300)])
    model.says(lambda asked: next(steps, "Done.") if asked.tools else "Nothing so far.")
    assert crew.json("run", "Go", "--max-iterations", 400)["output"] == "Done."
    sent = [json.dumps([asked.get("tools"), asked["messages"]]) for asked in model.requests]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in itertools.pairwise(sent))  # noqa: RUF071
    assert summaries(model)
    assert repeated / sum(map(len, sent)) > 0.9
