"""The daemon's workers, and the typed commands that hand their runs to them."""

import os
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from nightcrew.runs import handover, lifecycle, records
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually, is_running, prelude, written
from tests.support.model import call

HOLD = call("shell_exec", command="echo x >> effects; echo $$ > pid; sleep 600")


def held(crew):
    return int(eventually(lambda: written(crew.work / "pid")))


def family(daemon):
    return [child.pid for child in psutil.Process(daemon.pid).children(recursive=True)]


@pytest.mark.both_databases
def test_a_worker_that_dies_is_replaced_and_its_run_goes_on(crew, model):
    model.follows(HOLD, "Done.")
    daemon = crew.daemon()
    crew("run", "Go", "--detach")
    command = held(crew)
    for worker in crew.workers_of(daemon):
        worker.kill()
    assert crew.run_with("succeeded")["output"] == "Done."
    first_steps = [asked for asked in model.requests if asked.turn == 0]
    assert (written(crew.work / "effects"), len(first_steps), is_running(command)) == ("x\n", 1, False)


def test_workers_and_their_commands_end_with_a_daemon_that_is_killed(crew, model):
    model.follows(HOLD, "Done.")
    daemon = crew.daemon()
    crew("run", "Go", "--detach")
    command, left = held(crew), family(daemon)
    assert command in left
    daemon.kill()
    eventually(lambda: not any(map(is_running, left)))


def test_workers_rest_and_come_back_for_work(crew):
    crew.configure(daemon={"rest_after": "1s"})
    daemon = crew.daemon()
    for _ in range(2):
        assert crew("runs", "wait", crew.json("run", "Go", "--detach")["id"]).out == "Done.\n"
        eventually(lambda: not family(daemon))


def test_a_typed_run_works_in_a_worker_as_if_in_its_terminal(crew, model):
    model.follows(call("shell_exec", command='echo "$PWD $(umask) $WHO $DAEMONS" > seen; echo $$ > pid'), "Done.")
    crew.daemon(env={"DAEMONS": "own"})
    (folder := crew.work / "folder").mkdir()
    program = ("-X", "importtime", "-m", "nightcrew")
    typed = crew.spawn("run", "Go", program=program, cwd=folder, umask=0o027, env={"WHO": "typed-here"})
    out, err = typed.communicate(timeout=60)
    assert (typed.returncode, out, "pydantic_ai" in err) == (0, "Done.\n", False)
    assert written(folder / "seen") == f"{folder} 0027 typed-here \n"
    assert not any(b"typed-here" in path.read_bytes() for path in crew.path.glob("nightcrew.db*"))
    assert stat.S_IMODE((crew.path / "sockets").stat().st_mode) == 0o700


@pytest.mark.parametrize(("fate", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_run_that_was_handed_over_stops_with_its_caller_and_stays_stopped(crew, model, fate, code):
    model.says(HOLD, "Done.")
    daemon = crew.daemon()
    typed = crew.spawn("run", "Go")
    command = held(crew)
    assert command in family(daemon)
    typed.send_signal(fate)
    assert typed.wait(60) == code
    run = crew.run_with("interrupted")
    eventually(lambda: not is_running(command))
    crew("runs", "wait", crew.json("run", "Other", "--detach", "--tools", "none")["id"])
    assert crew.json("runs", "show", run["id"])["status"] == "interrupted"


def test_a_typed_run_outlives_the_daemon_that_took_it(crew, model):
    model.follows(HOLD, "Done.")
    daemon = crew.daemon()
    typed = crew.spawn("run", "Go")
    held(crew)
    daemon.kill()
    assert (typed.communicate(timeout=60)[0], typed.returncode) == ("Done.\n", 0)
    assert written(crew.work / "effects") == "x\n"


def test_an_approval_is_asked_in_place_while_a_worker_has_the_run(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    model.follows(call("shell_exec", command="echo $PPID > made"), "Done.")
    crew.daemon()
    ours, theirs = os.openpty()
    typed = crew.spawn("run", "Go", stdin=theirs, stderr=theirs)
    eventually(lambda: crew.json("approvals", "list"))
    eventually(lambda: os.write(ours, b"y\n") and not crew.json("approvals", "list"))  # it may not have asked yet
    assert (typed.communicate(timeout=60)[0], (crew.work / "made").exists()) == ("Done.\n", True)


def test_a_batch_is_handed_over(crew, model):
    crew.daemon()
    (crew.work / "in.txt").write_text("a\nb\n")
    program = ("-X", "importtime", "-m", "nightcrew")
    typed = crew.spawn(
        "batch", "run", "--input", "in.txt", "--prompt", "Say {item}", "--output", "out.jsonl", program=program
    )
    assert ("pydantic_ai" in typed.communicate(timeout=60)[1], typed.returncode) == (False, 0)
    assert written(crew.work / "out.jsonl").count("succeeded") == 2


def test_a_daemon_with_other_code_is_not_handed_a_run(crew, model):
    model.follows(HOLD, "Done.")
    daemon = crew.daemon(env={"PYTHONPATH": ":".join([*sys.path, "/elsewhere"])})
    crew.spawn("run", "Go")
    assert held(crew) not in family(daemon)
    crew("runs", "cancel", crew.run_with("running")["id"])


def test_a_daemon_with_other_rights_is_not_handed_a_run(monkeypatch):
    before = handover.greeting()
    monkeypatch.setattr(os, "getgroups", lambda: [64_999])
    assert handover.greeting() != before


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("modle: x\n")], ids=["gone", "broken"])
def test_new_workers_have_the_daemons_settings_while_the_file_is_no_good(crew, model, spoil):
    crew.configure(daemon={"rest_after": "1s"}, budget={"daily_usd": 0})
    daemon, home = crew.daemon(), crew.home
    eventually(lambda: not family(daemon))
    spoil(crew.path / "config.yaml")
    run = lifecycle.submit(home, RunSpec(prompt="Go"))
    eventually(lambda: records.get(home, run.id).finished)
    assert (records.get(home, run.id).reason, model.requests) == ("budget", [])


def test_where_no_fork_is_safe_each_worker_is_a_fresh_process(crew, model):
    model.follows(HOLD, "Done.")
    as_on_macos = crew.work / "as_on_macos.py"
    as_on_macos.write_text("import os, nightcrew.daemon.children as it\nit.MAY_FORK = False\ndel os.fork\n")
    daemon = crew.daemon(env=prelude(as_on_macos))
    crew("run", "Go", "--detach")
    command = held(crew)
    [worker] = psutil.Process(daemon.pid).children()
    worker.kill()
    assert (crew.run_with("succeeded")["output"], is_running(command)) == ("Done.", False)
    left = family(daemon)
    daemon.terminate()
    assert (daemon.wait(60), (crew.path / "sockets").exists()) == (0, False)
    eventually(lambda: not any(map(is_running, left)))
