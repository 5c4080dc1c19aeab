"""The ACP client on its own, with an agent that cannot load a session."""

import asyncio
import sys

import pytest

from nightcrew.external.acp.client import AcpAgent
from nightcrew.runs import lifecycle, records
from nightcrew.runs.spec import RunSpec
from tests.support.crew import is_running, written
from tests.support.running import drive, driving

FORGETFUL = """
import json, os, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        wish = request["params"]["prompt"][0]["text"].split()[0]
        with open("prompts", "a") as log: print(os.getpid(), file=log)
        if wish == "crash": sys.exit("Out of luck.")
        if wish == "hang" and not os.path.exists("go"): continue
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Hi." * (wish != "mute")}}
        send(method="session/update", params={"sessionId": "s", "update": chunk})
        send(id=request["id"], result={"stopReason": "refusal" if wish == "refuse" else "end_turn"})
    elif request["method"] == "session/cancel": break
    elif "id" in request: send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s"})
"""


@pytest.fixture(autouse=True)
def _forgetful(crew, monkeypatch, spawned):
    agent = AcpAgent("It", [sys.executable, "-ISc", FORGETFUL], {}, str(crew.work), crew.work)
    monkeypatch.setattr("nightcrew.runs.runner.agent_for", lambda executor: agent)


@pytest.mark.parametrize(("wish", "said"), [("crash", "Out of luck."), ("mute", "empty"), ("refuse", "refusal")])
def test_only_a_whole_answer_is_a_success(crew, wish, said):
    run = drive(crew.home, lifecycle.submit(crew.home, RunSpec(prompt=wish)).id)
    assert (run.status, said in run.error) == ("failed", True)


def test_a_turn_that_was_cut_off_is_not_repeated_unasked(crew):
    run_id, prompts = lifecycle.submit(crew.home, RunSpec(prompt="hang")).id, crew.work / "prompts"

    async def cut_off():
        task = asyncio.create_task(driving(crew.home, run_id))
        while not (task.done() or written(prompts)):
            await asyncio.sleep(0.03)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cut_off())
    assert records.get(crew.home, run_id).wake_at
    assert not is_running(prompts.read_text())
    (crew.work / "go").touch()

    run = drive(crew.home, run_id)
    assert (run.status, run.wake_at, len(prompts.read_text().split())) == ("interrupted", None, 1)
    assert drive(crew.home, run_id).output == "Hi."
