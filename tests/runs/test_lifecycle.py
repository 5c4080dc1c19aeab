import signal

import pytest

from nightcrew.agent.hollow import NOTHING_CHANGED
from nightcrew.runs import lifecycle
from nightcrew.runs.journal import Journal
from nightcrew.runs.outcome import LostError
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from tests.support.crew import eventually, is_running, written
from tests.support.model import Say, call

pytestmark = pytest.mark.both_databases
SLEEP = call("shell_exec", command="echo x >> effects; echo $$ > pid; sleep 600")


def sleeping_command(crew):
    return eventually(lambda: written(crew.work / "pid"))


def test_the_same_key_is_the_same_run_with_one_owner_and_a_former_one_cannot_write(crew, spawned):
    home = crew.home
    run = lifecycle.submit(home, RunSpec(prompt="Go"), "key")
    assert lifecycle.submit(home, RunSpec(prompt="Other"), "key") == run
    former = Journal(home, lifecycle.claim(home, run.id, background=True), lambda event: None)
    assert lifecycle.claim(home, run.id, background=True) is None
    lifecycle.interrupt(home, runs.c.id == run.id)
    with pytest.raises(LostError):
        former.note("Too late.")
    assert crew.json("runs", "logs", run.id) == []


def test_a_killed_run_shows_as_interrupted_and_resumes_without_repeating(crew, model):
    model.follows(SLEEP, "Done.")
    process = crew.spawn("run", "Go")
    pid = sleeping_command(crew)
    process.kill()
    run = crew.run_with("interrupted")
    assert crew("runs", "wait", run["id"]).code == 1
    assert crew.json("runs", "resume", run["id"][:6])["status"] == "succeeded"
    assert "outcome is unknown" in model.last.results[0]
    assert model.last.of("user")[-1] == NOTHING_CHANGED
    assert ((crew.work / "effects").read_text(), len(model.requests)) == ("x\n", 3)
    eventually(lambda: not is_running(pid))


def test_ctrl_c_exits_130_and_ends_the_command(crew, model):
    model.follows(SLEEP, "Done.")
    process = crew.spawn("run", "Go")
    pid = sleeping_command(crew)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "runs resume" in process.stderr.read()
    eventually(lambda: not is_running(pid))


def test_a_detached_run_is_cancelled_with_its_command_and_can_be_replied_to(crew, model):
    model.follows(SLEEP, "Done.")
    run_id = crew("run", "Go", "--detach").out.strip()
    pid = sleeping_command(crew)
    assert crew.json("runs", "cancel", run_id)["status"] == "cancelled"
    eventually(lambda: not is_running(pid))
    assert crew("runs", "cancel", run_id).code == 2
    assert crew.json("runs", "reply", run_id, "Never mind")["output"] == "Done."
    assert model.last.of("user")[-1] == "Never mind"
    assert (crew.work / "effects").read_text() == "x\n"


def test_wait_and_follow_see_a_detached_run_to_its_end(crew, model):
    model.follows(call("shell_exec", command="echo hi"), "Done.")
    run_id = crew.json("run", "Go", "--detach")["id"]
    log = crew("runs", "logs", "--follow", run_id).out
    assert [line.split(" ", 1)[1] for line in log.splitlines()][-3:] == [
        "✓ shell_exec: hi",
        "model: Done.",
        "succeeded",
    ]
    ran = crew("runs", "wait", run_id)
    assert (ran.code, ran.out) == (0, "Done.\n")


def test_a_message_for_a_busy_run_follows_the_turn_in_progress(crew, model):
    model.follows(call("shell_exec", command="echo $$ > pid; until [ -e go ]; do sleep 0.1; done"), "One.", "Two.")
    run_id = crew.json("run", "Go", "--detach")["id"]
    sleeping_command(crew)
    crew("runs", "reply", run_id, "And then", "--detach")
    (crew.work / "go").touch()
    assert crew.json("runs", "wait", run_id)["output"] == "Two."
    assert [message["role"] for message in model.last["messages"]][-3:] == ["tool", "assistant", "user"]


def test_the_time_limit_fails_the_run_with_its_last_words(crew, model, clock):
    clock.jump_when((crew.work / "pid").exists, 60)
    model.says(Say("Working on it.", SLEEP.calls))
    run = crew.json("run", "Go", "--timeout", "1m")
    assert (run["status"], run["reason"], run["output"]) == ("failed", "timeout", "Working on it.")


def test_a_fault_in_cleaning_up_does_not_cost_a_run_its_end(crew, monkeypatch):
    async def release(*_):
        raise OSError("Stale file handle")

    monkeypatch.setattr("nightcrew.policy.feature.Policy.release", release)
    run = crew.json("run", "Go")
    assert (run["status"], "Stale file handle" in crew("runs", "logs", run["id"]).out) == ("succeeded", True)
