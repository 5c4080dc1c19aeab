import threading

import pytest

from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually


@pytest.mark.both_databases
def test_a_chain_that_fans_out_with_no_daemon_stays_in_one_process(crew, spawned):
    crew("cron", "add", "--name", "a", "--schedule", "@daily", "--prompt", "Go")
    for name, leader in {"b": "a", "c": "a", "d": "b", "e": "c", "f": "e"}.items():
        crew("cron", "add", "--name", name, "--after", leader, "--prompt", "Go", "--output", f"file:{crew.work}/out")
    crew("cron", "run", "a")
    crew(*spawned.pop())
    assert (spawned, [run["status"] for run in crew.json("runs", "list")]) == ([], ["succeeded"] * 6)
    assert (crew.work / "out").read_text().count("Done.") == 5


def test_a_chat_that_hangs_holds_up_no_run_and_then_gets_the_results_in_order(crew, model, chats, spawned):
    crew.configure(channels=chats.channels, daemon={"concurrency": 1})
    model.says(lambda asked: asked.prompt.partition("\n")[0])
    back = threading.Event()
    chats.fault = lambda request: back.wait(120) and None
    specs = [RunSpec(prompt=f"Number {number}", output="notify:telegram", cwd=str(crew.work)) for number in range(4)]
    process = crew.spawn("runs", "work", *(lifecycle.submit(crew.home, spec).id for spec in specs))
    eventually(lambda: len(crew.json("runs", "list", "--status", "succeeded")) == 4)
    assert len(chats.attempts) <= 1
    back.set()
    assert process.wait() == 0
    assert [message["text"][-1] for message in chats.telegram] == [*"0123"]
