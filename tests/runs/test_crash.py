"""kill -9 of the real daemon at every step of a run, judged by what the model, the chat and the files saw."""

import random

import pytest

from tests.support import mcp_server
from tests.support.crew import eventually, written
from tests.support.model import call

# Each point comes just before or just after the commit that records its step.
POINTS = ["claim", "system", "model", "result", "answer", "end", "sending", "sent"]


def schedule(crew, model):
    effects = [call("shell_exec", command=f"echo {word} >> effects") for word in ("one", "two")]
    model.follows([*effects, call("memory_write", text="A note.")], "The summary.")
    routes = "notify:telegram,file:result.md"
    crew("cron", "add", "--name", "job", "--schedule", "in 1s", "--prompt", "Go", "--output", routes)


def finish_and_judge(crew, model, chats, lost_replies):
    crew.daemon()
    eventually(lambda: all(d["status"] != "pending" for d in crew.run_with("succeeded")["deliveries"]))
    [run] = crew.json("runs", "list")
    assert run["output"] == "The summary."
    effects = written(crew.work / "effects").split()
    for word, result in zip(("one", "two"), model.last.results, strict=False):
        assert effects.count(word) == 1 or (effects.count(word) == 0 and "outcome is unknown" in result)
    assert crew.json("memory", "show")["text"] == "A note.\n"
    assert len(model.requests) <= 2 + lost_replies
    telegram, file = sorted(run["deliveries"], key=lambda delivery: delivery["target"], reverse=True)
    assert (telegram["status"], len(chats.telegram)) in (("sent", 1), ("unconfirmed", 1), ("unconfirmed", 0))
    assert (file["status"], (crew.work / "result.md").read_text().count("The summary.")) == ("sent", 1)


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("point", POINTS)
def test_a_kill_at_each_step(crew, model, chats, point, side):
    schedule(crew, model)
    crew.doomed_daemon(side, point)
    # Only a reply that had not reached the disk is asked for again.
    finish_and_judge(crew, model, chats, lost_replies=side == "before" and point in ("model", "answer"))


@pytest.mark.parametrize("slow", ["check", "mcp"])
def test_an_answer_is_on_disk_before_a_slow_end_begins(crew, model, slow):
    if slow == "mcp":
        crew.configure(mcp_servers={"calc": mcp_server.STDIO})
    check = ["--check", "true"] if slow == "check" else []
    crew("cron", "add", "--name", "job", "--schedule", "in 1s", "--prompt", "Go", *check)
    crew.doomed_daemon("before", "end")
    [run] = crew.json("runs", "list")
    assert (crew.json("runs", "resume", run["id"])["output"], len(model.requests)) == ("Done.", 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_several_kills_at_seeded_commits(crew, model, chats, seed):
    schedule(crew, model)
    dice = random.Random(seed)
    for _ in range(3):
        crew.doomed_daemon("after", dice.randint(2, 4))
    finish_and_judge(crew, model, chats, lost_replies=0)
