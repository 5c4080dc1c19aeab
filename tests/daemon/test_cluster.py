"""Real daemons, each with a home and a machine name of its own, on one real PostgreSQL."""

import json
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support.crew import Crew, eventually, for_its_tree
from tests.support.model import call

WHO = 'echo "$NIGHTCREW_MACHINE"'


@pytest.fixture
def machine(crew, postgres, model, tmp_path):
    crew.configure(database_url=postgres.new_database(), daemon={"dead_after": "4s"})
    started = []

    def start(name, *labels, **settings):
        started.append(other := Crew(tmp_path / name, model.url))
        other.configure(**crew.config | {"daemon": {"dead_after": "4s", "labels": list(labels), **settings}})
        process = other.daemon(env={"NIGHTCREW_MACHINE": name})
        eventually(lambda: name in [worker["host"] for worker in crew.json("workers")])
        return process

    yield start
    for other in started:
        other.close()


def test_labels_and_pinning_route_runs_and_each_slot_runs_once(crew, model, machine, monkeypatch):
    model.follows(call("shell_exec", command=WHO), lambda asked: asked.results[0])
    machine("a")
    machine("b", "gpu")
    assert {worker["host"]: worker["labels"] for worker in crew.json("workers")} == {"a": [], "b": ["gpu"]}
    monkeypatch.setenv("NIGHTCREW_MACHINE", "a")
    for options, place in [(["--label", "gpu"], "b"), ([], "a")] * 2:
        assert crew("runs", "wait", crew.json("run", "Go", "--detach", *options)["id"]).out == f"{place}\n"
    crew("cron", "add", "--name", "j", "--schedule", "every 1s", "--prompt", "Tick", "--workdir", "/")
    eventually(lambda: len(crew.json("cron", "history")) >= 5)
    assert set(Counter(run["due_at"] for run in crew.json("cron", "history")).values()) == {1}


def test_a_batch_spreads_under_its_one_concurrency_and_its_output_is_in_order(crew, model, machine):
    at_work, most, both = set(), [], threading.Barrier(2)

    def step(asked):
        if asked.turn == 0:
            at_work.add(asked.prompt)
            most.append(len(at_work))
            both.wait(60)
            return call("shell_exec", command=WHO)
        at_work.remove(asked.prompt)
        return asked.results[0]

    model.says(step)
    machine("a", "pool", concurrency=1)
    machine("b", "pool", concurrency=1)
    machine("c", "pool", concurrency=1)
    options = ("--prompt", "Do {item}", "--output", "out.jsonl", "--label", "pool", "--concurrency", 2, "--detach")
    ran = crew("batch", "run", "--input", "-", *options, stdin=b"0\n1\n2\n3\n4\n5\n")
    assert ran.code == 0, ran.err
    eventually(lambda: crew.json("batch", "list")[0]["status"] == "succeeded")
    rows = [json.loads(line) for line in (crew.work / "out.jsonl").read_text().splitlines()]
    assert ([row["index"] for row in rows], max(most)) == (sorted(row["index"] for row in rows), 2)
    assert (len(rows), len({row["output"] for row in rows} & {"a", "b", "c"}) > 1) == (6, True)


def test_another_machines_job_is_checked_where_it_runs(crew, model, machine, monkeypatch):
    model.follows(call("shell_exec", command="pwd"), lambda asked: asked.results[0])
    (only_here := crew.work / "only-here").mkdir()
    monkeypatch.chdir(only_here)
    for name, options in {"pinned": [], "labelled": ["--label", "gpu"]}.items():
        crew("cron", "add", "--name", name, "--schedule", "in 1s", "--prompt", "Go", *options)
    monkeypatch.chdir(crew.work)
    only_here.rmdir()
    machine("b", "gpu")
    assert crew.run_with("succeeded", "labelled")["output"] == str(Path.home())
    assert crew.run_with("queued", "pinned")["started_at"] is None


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_workers_run_moves_and_it_can_write_nothing(crew, model, machine, chats, fate):
    hold = f"{WHO} >> effects; until [ -e go ]; do sleep 0.1; done"
    model.follows(call("shell_exec", command=hold), "Done.")
    first = machine("a", "pool")
    run_id = crew.json("run", "Go", "--detach", "--label", "pool", "--output", "notify:telegram")["id"]
    eventually((crew.work / "effects").exists)
    machine("b", "pool")
    for_its_tree(first, lambda process: process.send_signal(fate))
    crew.run_with("succeeded")
    journal = crew.json("runs", "logs", run_id)
    if fate == signal.SIGSTOP:
        for_its_tree(first, lambda process: process.send_signal(signal.SIGCONT))
        eventually(lambda: "has moved" in (crew.path.parent / "a/home/logs/daemon.log").read_text())
    eventually(lambda: crew.json("runs", "show", run_id)["deliveries"][0]["status"] == "sent")
    assert crew.json("runs", "logs", run_id) == journal
    turns = [asked.turn for asked in model.requests]  # the last asks whether the task was done all the same
    assert ((crew.work / "effects").read_text(), turns, len(chats.telegram)) == ("a\n", [0, 1, 2], 1)


def test_a_daemon_and_its_run_outlive_a_restart_of_the_database(crew, model, machine, postgres):
    model.follows(
        call("shell_exec", command="touch began; until [ -e go ]; do sleep 0.1; done; touch ended; echo whole"), "Ok"
    )
    daemon = machine("a", "pool")
    crew("run", "Go", "--detach", "--label", "pool")
    eventually((crew.work / "began").exists)
    with postgres.stopped():
        (crew.work / "go").touch()
        eventually((crew.work / "ended").exists)
    crew.run_with("succeeded")
    assert model.last.results == ["whole"]
    assert crew("runs", "wait", crew.json("run", "Again", "--detach", "--label", "pool")["id"]).code == 0
    daemon.terminate()
    assert daemon.wait(60) == 0


def test_a_run_that_no_daemon_would_take_is_told_of(crew, machine):
    assert "No daemon has the label 'gpu'" in crew("run", "Go", "--detach", "--label", "gpu").err
    assert "wait for a daemon with label:gpu" in crew("doctor").out


def test_a_machine_with_a_long_name_gets_its_runs(crew, machine, monkeypatch):
    machine(name := "ip-10-120-133-201.eu-central-1.compute.internal")
    monkeypatch.setenv("NIGHTCREW_MACHINE", name)
    assert crew("runs", "wait", crew.json("run", "Go", "--detach")["id"], "--timeout", "50s").out == "Done.\n"
