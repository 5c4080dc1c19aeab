"""The ACP client on its own, with an agent that cannot load a session."""

import asyncio
import json
import sys

import pytest

from nightcrew.external.acp.client import AcpAgent
from nightcrew.policy import approvals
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


CURRENT = """
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    with open("heard", "a") as log: log.write(line)
    match request := json.loads(line):
        case {"method": "session/set_model"}: send(id=request["id"], error={"code": -32601, "message": "Unknown"})
        case {"method": "session/prompt", "id": prompt}:
            call = {"toolCallId": "c", "kind": "execute", "rawInput": {"command": "touch made"}}
            send(id="ask", method="session/request_permission", params={"toolCall": call, "options": []})
        case {"id": "ask"}: send(id=prompt, result={"stopReason": "cancelled"})
        case {"id": id}:
            options = [{"id": "brain", "category": "model"}]
            send(id=id, result={"protocolVersion": int(sys.argv[1]), "sessionId": "s", "configOptions": options})
"""


def use_current(crew, monkeypatch, version):
    argv = [sys.executable, "-ISc", CURRENT, str(version)]
    agent = AcpAgent("It", argv, {}, str(crew.work), crew.work, model="big")
    monkeypatch.setattr("nightcrew.runs.runner.agent_for", lambda executor: agent)
    return lifecycle.submit(crew.home, RunSpec(prompt="Go")).id


def test_another_version_of_the_protocol_is_refused(crew, monkeypatch):
    assert "version 2 of ACP" in drive(crew.home, use_current(crew, monkeypatch, 2)).error


def test_the_model_is_set_as_an_option_and_a_cancel_answers_an_open_request(crew, monkeypatch):
    (crew.path / "personas" / "default.toml").unlink()
    run_id = use_current(crew, monkeypatch, 1)

    async def cancel_while_it_asks():
        task = asyncio.create_task(driving(crew.home, run_id))
        while not (task.done() or approvals.pending(crew.home)):
            await asyncio.sleep(0.03)
        lifecycle.cancel(crew.home, run_id)
        return await task

    assert asyncio.run(cancel_while_it_asks()).status == "cancelled"
    heard = [
        each.get("params") or each["result"] for each in map(json.loads, written(crew.work / "heard").splitlines())
    ]
    assert {"sessionId": "s", "configId": "brain", "value": "big"} in heard
    assert {"outcome": {"outcome": "cancelled"}} in heard
