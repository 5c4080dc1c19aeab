"""The model's tools, `host: auto`, and the queue."""

import json

from nightcrew.external.ssh import jobs
from tests.support.crew import eventually, is_running
from tests.support.model import call


def about_the_job(tool):
    return lambda asked: call(tool, job_id=json.loads(asked.results[0])["job_id"])


def test_the_tools_are_offered_only_with_a_host(crew, model):
    crew("run", "Hello.")
    assert not [name for name in model.last.tools if name.startswith("remote")]


def test_a_model_delegates_and_reads_the_result(crew, model, box, newer):
    steps = map(about_the_job, ["remote_worker_result", "remote_worker_status", "remote_worker_cancel"])
    model.follows(call("remote_delegate_task", goal="Build.", context="Use make."), *steps, "Built.")
    assert crew("run", "Have it built.").code == 0
    started, result, status, cancelled = map(json.loads, model.last.results)
    assert (started["success"], started["status"], started["host"]) == (True, "starting", "box")
    assert (result["output"], result["session_id"]) == ("All is well.", "20270101_abc")
    assert (status["status"], cancelled["status"]) == ("succeeded", "succeeded")
    assert "✓ terminal: README" in status["activity"]
    assert "Use make." in newer()[0]["query"]
    assert "- box" in model.last.system

    model.follows(call("remote_worker_result", job_id=started["job_id"]), "Oh.")
    crew("run", "Read another run's job.")
    assert "No remote job" in model.last.results[0]


def test_a_model_picks_only_aliases_and_cannot_delegate_without_end(crew, model, box):
    model.follows(call("remote_delegate_task", goal="Go.", host="127.0.0.1"), "No.")
    crew("run", "Try.")
    assert json.loads(model.last.results[0])["error_code"] == "unknown_host"
    crew.configure(limits={"subagents_per_run": 0})
    model.follows(call("remote_delegate_task", goal="Go."), "No.")
    crew("run", "Try.")
    assert "the limit" in model.last.results[0]
    assert crew.json("remote", "list") == []


def test_delegating_needs_the_personas_leave(crew, model, box):
    (crew.path / "personas" / "default.toml").unlink()
    model.follows(call("remote_delegate_task", goal="Go."), "Sent.")
    assert crew("run", "Try.").code == 3
    assert crew.json("remote", "list") == []


def test_the_same_key_is_the_same_job(crew, box, newer):
    first, second = (jobs.delegate(crew.home, "Do it.", key="call 1")["job_id"] for _ in range(2))
    assert box.result(first, "--wait")["success"]
    assert jobs.delegate(crew.home, "Do it.", key="call 1")["status"] == "succeeded"
    assert (first, len(newer())) == (second, 1)


def test_auto_picks_by_labels_and_free_slots_and_the_rest_queue_in_order(crew, box, newer):
    gpu = box.settings | {"labels": ["gpu"], "max_jobs": 1}
    crew.configure(remote={"hosts": {"plain": box.settings, "a": gpu, "b": gpu, "off": gpu | {"enabled": False}}})
    found = [box.delegate(goal, "--label", "gpu") for goal in ("1 hang", "2 hang", "3", "4", "5")]
    assert [(job["host"], job["status"]) for job in found] == [
        ("a", "starting"),
        ("b", "starting"),
        *[("auto:gpu", "queued")] * 3,
    ]
    eventually(lambda: len(box.written("hanging").split()) == 2)
    assert crew.json("remote", "cancel", found[3]["job_id"])["status"] == "cancelled"
    assert [host["jobs"] for host in crew.json("remote", "hosts")] == [0, 1, 1, 0]

    assert crew.json("remote", "cancel", found[1]["job_id"])["status"] == "cancelled"
    assert sum(map(is_running, box.written("hanging").split())) == 1
    eventually(lambda: len(newer()) == 4)  # with nobody asking after them
    assert [start["query"][0] for start in newer()[2:]] == ["3", "5"]
    assert box.result(found[4]["job_id"], "--wait")["host"] == "b"
    crew("remote", "cancel", found[0]["job_id"])


def test_a_run_in_the_foreground_waits_for_its_slot(crew, box, newer):
    box.configure(max_jobs=1)
    box.delegate("Please hang")
    process = crew.spawn("run", "Next.", "--host", "box")
    eventually(lambda: "queued" in [job["status"] for job in crew.json("remote", "list")])
    assert "waits for a free slot" in process.stderr.readline()
    (box.root / "go").touch()
    assert (process.communicate()[0], process.returncode) == ("All is well.\n", 0)


def test_a_scheduled_job_can_have_a_host(crew, box, newer):
    assert crew("cron", "add", "--name", "far", "--schedule", "@daily", "--prompt", "Look.", "--host", "box").code == 0
    run = crew.json("cron", "run", "far")
    assert (run["output"], run["host"]) == ("All is well.", "box")
