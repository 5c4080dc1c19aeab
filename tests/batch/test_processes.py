import json
import resource
import signal
import threading
from unittest import mock

import pytest

from nightcrew.runs import dispatch, plugins
from nightcrew.runs.outcome import Parked
from nightcrew.runs.tools import FunctionTool
from tests.support.crew import eventually
from tests.support.model import call


@pytest.fixture
def gate(model, batch):
    """The model answers the first request, and holds the others until this is set."""
    opened = threading.Event()
    model.says("First.", lambda asked: opened.wait(120) and "Later.")
    yield opened
    opened.set()


def status(crew):
    return crew.json("batch", "status")["status"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_a_a_killed_after_the_first_resumes_the_other_two(crew, model, batch, gate, number, code):
    process = crew.spawn(*batch.arguments("aaa", "--concurrency", 1))
    eventually(lambda: len(model.requests) == 2 and batch.column("output") == ["First."])
    process.send_signal(number)
    assert (process.wait(), status(crew)) == (code, "interrupted")
    (crew.work / "in.txt").unlink()
    gate.set()
    assert crew("batch", "resume").code == 0
    assert (batch.column("output"), len(model.requests)) == (["First.", "Later.", "Later."], 4)


def test_ctrl_c_while_items_are_starting_leaves_none_running(crew, model, batch):
    process = crew.spawn(*batch.arguments(range(1000), "--concurrency", 200, "--json"))
    eventually(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    told = json.loads(process.communicate()[0])
    assert (process.returncode, told["status"], told["running"]) == (130, "interrupted", 0)


def test_a_detached_batch_is_cancelled_and_then_resumed(crew, model, batch, gate):
    batch_id = batch("abcd", "--concurrency", 1, "--detach").out.strip()
    eventually(lambda: len(model.requests) == 2)
    assert crew("batch", "resume", "--retry-failed").code == 2
    assert crew("batch", "cancel", batch_id[:6]).code == 0
    eventually(lambda: status(crew) == "cancelled")
    assert batch.column("status") == ["succeeded", "cancelled"]
    gate.set()
    assert crew("batch", "resume").code == 0
    assert batch.asked() == [*"abbcd"]


def test_in_the_daemon_a_batch_starves_no_run_and_outlives_a_stop(crew, model, batch, gate):
    crew.configure(daemon={"concurrency": 1})
    daemon = crew.daemon()
    batch("abcde", "--concurrency", 2, "--detach")
    eventually(lambda: len(model.requests) == 3)
    model.says("Other.")
    run_id = crew("run", "z", "--detach").out.strip()
    assert crew("runs", "wait", run_id).code == 0
    daemon.terminate()
    eventually(lambda: "Stopping" in (crew.path / "logs" / "daemon.log").read_text())
    gate.set()
    assert daemon.wait() == 0
    assert (status(crew), batch.column("status")) == ("interrupted", ["succeeded"] * 3)
    crew.daemon()
    eventually(lambda: status(crew) == "succeeded")
    assert sorted(batch.asked()) == [*"abcdez"]


def test_an_item_that_waits_for_a_person_holds_up_no_other_and_reaches_the_file_later(crew, model, batch):
    answered = []

    def confirm():
        if not answered:
            raise Parked("It waits for a yes.", None)
        return "Yes."

    model.follows(lambda asked: call("confirm") if asked.prompt.startswith("a") else "Done.", "Confirmed.")
    with mock.patch.dict(plugins.registered, confirm=FunctionTool(confirm, "read")):
        assert batch("abc", "--concurrency", 1).code == 3
        assert batch.column("status") == ["waiting", "succeeded", "succeeded"]
        assert (crew("batch", "resume").code, len(model.requests)) == (3, 3)
        answered.append(True)
        assert crew("runs", "resume", batch.column("run_id")[0]).code == 0
    eventually(lambda: status(crew) == "succeeded")
    assert batch.column("output") == ["Confirmed.", "Done.", "Done."]


def test_a_shells_low_limit_of_open_files_does_not_bound_the_items_in_flight(crew, model, batch):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    all_in_flight = threading.Barrier(32, timeout=60)
    model.says(lambda asked: f"Number {all_in_flight.wait()}.")
    assert crew.spawn(*batch.arguments(range(32), "--concurrency", 32), preexec_fn=few_files).wait() == 0
    assert len(set(batch.column("output"))) == 32


@pytest.mark.both_databases
def test_items_that_are_answered_at_once_go_on_at_the_batchs_concurrency(crew, model, batch, monkeypatch):
    spawned = []
    monkeypatch.setattr(dispatch, "spawn", lambda home, *arguments: spawned.append(arguments))
    (crew.path / "personas" / "default.toml").unlink()
    model.follows(call("shell_exec", command="rm -f x"), "Done.")
    assert batch("abcd", "--concurrency", 1).code == 3
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"], "--always")
    assert spawned == [("batch", "work", crew.json("batch", "status")["id"])]
    crew(*spawned[0])
    assert (batch.asked(), batch.column("status")) == ([*"abcdabcd"], ["succeeded"] * 4)


def test_an_item_that_is_answered_while_its_batch_runs_does_not_wait_for_the_rest(crew, model, batch):
    (crew.path / "personas" / "default.toml").unlink()
    opened, gated = threading.Event(), call("shell_exec", command="rm -f x")
    model.follows(lambda asked: gated if asked.prompt.startswith("a") else opened.wait(120) and "Later.", "Done.")
    process = crew.spawn(*batch.arguments("ab", "--concurrency", 2))
    crew.run_with("waiting")
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"])
    eventually(lambda: batch.column("output") == ["Done."])
    opened.set()
    assert (process.wait(), batch.column("output")) == (0, ["Done.", "Later."])
