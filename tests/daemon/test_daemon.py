import os
import signal

import pytest

from nightcrew.daemon import control
from tests.support.crew import eventually
from tests.support.model import call


def test_start_status_and_stop(crew):
    assert crew("daemon", "status").code == 1
    pid = crew.json("daemon", "start")["pid"]
    assert crew.json("daemon", "start")["pid"] == pid
    assert crew.spawn("daemon", "run").wait(60) == 2
    os.kill(pid, signal.SIGSTOP)
    assert not control.status(crew.home, patience=1).ticking
    os.kill(pid, signal.SIGCONT)
    eventually(lambda: crew("daemon", "status").code == 0)
    assert crew.json("daemon", "stop")["stopped"]
    assert crew("daemon", "status").code == 1
    assert crew("daemon", "stop").code == 0


@pytest.mark.both_databases
def test_stop_lets_the_call_in_flight_finish_and_the_next_start_carries_on(crew, model):
    model.follows(call("shell_exec", command="touch began; until [ -e go ]; do sleep 0.1; done; echo whole"), "Done.")
    daemon = crew.daemon()
    crew("cron", "add", "--name", "slow", "--schedule", "in 1s", "--prompt", "Go")
    eventually((crew.work / "began").exists)
    daemon.terminate()
    eventually(lambda: "Stopping" in (crew.path / "logs/daemon.log").read_text())
    (crew.work / "go").touch()
    assert daemon.wait(60) == 0
    assert ([run["status"] for run in crew.json("runs", "list")], len(model.requests)) == (["queued"], 1)
    crew.daemon()
    crew.run_with("succeeded")
    assert model.last.results == ["whole"]
    assert len(crew.json("runs", "list")) == 1
