"""The real daemon, against a stand-in for peerbus's adapter."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from nightcrew.bus import mailboxes
from nightcrew.text import replace_file
from tests.support.crew import eventually, is_running
from tests.support.model import call

ADAPTER = str(Path(__file__).parents[1] / "support" / "peerbus.py")


@pytest.fixture
def network(crew, tmp_path):
    folder = tmp_path / "network"
    replace_file(folder / "out.jsonl", "")
    adapter = {"command": sys.executable, "args": ["-P", ADAPTER], "env": {"PEERBUS_URL": str(folder)}}
    crew.configure(bus={"name": "home", "mcp_server": "peerbus"}, mcp_servers={"peerbus": adapter})
    return folder


def arrive(crew, network, *bodies):
    for number, body in enumerate(bodies):
        replace_file(network / "in" / f"{number}.json", json.dumps({"from": "far", "body": body}))
    eventually(lambda: mailboxes.unread(crew.home, "home") == len(bodies))


def sent(network, count):
    eventually(lambda: (network / "out.jsonl").read_text().count("\n") >= count)
    return [json.loads(line) for line in (network / "out.jsonl").read_text().splitlines()]


def test_messages_and_hop_counts_cross_both_ways(crew, model, network):
    daemon = crew.daemon()
    eventually(lambda: crew.json("bus", "peers") == ["far"])
    assert "peer on the peerbus network" in crew("bus", "drain", "--as", "far").err
    arrive(crew, network, "One", {"text": "Two"}, {"message": "Three"}, {"content": "Four"})
    assert crew("bus", "drain").out.split() == ["far:", "One", "far:", "Two", "far:", "Three", "far:", "Four"]

    crew("bus", "broadcast", "All")
    assert sent(network, 1) == [{"from": "home", "body": {"text": "All"}}]
    arrive(crew, network, {"text": "Ping", "hops": 3})
    model.follows(call("bus_send", to="far", text="Pong"), "[SILENT]")
    crew("bus", "watch", "--every", "1d")
    crew("cron", "run", "bus-watch-home")
    assert sent(network, 2)[1] == {"from": "home", "to": "far", "body": {"text": "Pong", "hops": 4}}

    [adapter] = (network / "adapters").read_text().split()  # the run started no second one
    daemon.terminate()
    assert daemon.wait(60) == 0 and not is_running(adapter)


def test_sends_outlast_a_network_fault_and_a_dead_adapter(crew, network):
    (network / "down").touch()
    crew.daemon()
    eventually(lambda: crew.json("bus", "peers") == ["far"])
    for text in ("One", "Two"):
        crew("bus", "send", "far", text)
    eventually((network / "refused").exists)
    os.kill(int((network / "adapters").read_text()), signal.SIGKILL)
    (network / "down").unlink()
    assert [each["body"]["text"] for each in sent(network, 2)] == ["One", "Two"]
