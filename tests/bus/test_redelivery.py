"""A message goes only once it is handled."""

import json
import subprocess
import threading

import pytest

from tests.bus.test_agents import mail, tick
from tests.bus.test_mailboxes import texts
from tests.support.crew import eventually
from tests.support.model import error


def seen(asked):
    return [message["body"]["text"] for message in mail(asked.prompt)]


@pytest.fixture
def watched(crew):
    crew("bus", "watch", "--as", "ann")
    for text in ("bad", "good"):
        crew("bus", "send", "ann", text)


@pytest.mark.both_databases
def test_the_messages_of_a_watch_that_fails_come_again(crew, model, watched):
    model.says(error(400, "No."), "[SILENT]")
    assert [tick(crew, "ann")["status"] for _ in range(3)] == ["failed", "succeeded", "skipped"]
    assert [*map(seen, model.requests)] == [["bad", "good"]] * 2


def test_a_resumed_watch_takes_its_messages_back(crew, model, watched):
    model.says(error(400, "No."), "[SILENT]")
    assert crew("runs", "resume", tick(crew, "ann")["id"]).code == 0
    assert texts(crew, "ann") == []


def test_a_message_that_keeps_failing_is_set_aside_and_blocks_no_other(crew, model, watched):
    model.says(lambda asked: error(400, "No.") if "bad" in seen(asked) else "[SILENT]")
    tick(crew, "ann")
    crew("bus", "send", "ann", "new")
    assert [tick(crew, "ann")["status"] for _ in range(6)] == ["failed"] * 3 + ["succeeded"] * 2 + ["skipped"]
    assert [*map(seen, model.requests)] == [["bad", "good"]] * 2 + [["bad"]] * 2 + [["good"], ["new"]]
    assert "1 that kept failing" in crew("doctor").out
    assert texts(crew, "ann") == ["bad"]


def test_a_bad_key_is_not_held_against_the_messages(crew, model, watched):
    model.says(error(401, "Incorrect API key provided."))
    for _ in range(5):
        tick(crew, "ann")
    assert [*map(seen, model.requests)] == [["bad", "good"]] * 5


def test_the_messages_of_a_killed_run_come_again(crew, model, watched):
    over = threading.Event()
    model.says(lambda _: over.wait(60) and "Late.")
    process = crew.spawn("cron", "run", "bus-watch-ann")
    eventually(lambda: model.requests)
    assert texts(crew, "ann") == []
    process.kill()
    process.wait()
    over.set()
    assert texts(crew, "ann") == ["bad", "good"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_drain_whose_reader_has_gone_takes_nothing(crew, watched, flags):
    process = crew.spawn("bus", "drain", "--as", "ann", *flags)
    process.stdout.close()
    assert process.wait(60) != 0
    assert texts(crew, "ann") == ["bad", "good"]


@pytest.mark.parametrize(("dies", "left"), [(True, ["bad", "good"]), (False, [])])
def test_an_mcp_client_that_dies_after_its_drain_gets_the_messages_again(crew, watched, dies, left):
    server = crew.spawn("mcp", "--as", "ann", stdin=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "bus.drain"}},
    ):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        answer = server.stdout.readline() if "id" in message else None
    assert "good" in answer
    if dies:
        server.stdout.close()
    server.stdin.close()
    server.wait(60)
    assert texts(crew, "ann") == left
