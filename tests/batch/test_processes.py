import signal
import threading

import pytest

from tests.support.crew import eventually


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
