"""A real second nightcrew, behind a real sshd."""

import json
import os

import psutil

from nightcrew.external.ssh import serve
from nightcrew.runs import records
from nightcrew.text import replace_file
from tests.support.crew import TRUSTING_PERSONA, eventually, is_running
from tests.support.model import call


def gate(name):
    """A command that counts its starts, and waits for the test."""
    return call("shell_exec", command=f"echo $$ >> {name}; until [ -e {name}.open ]; do sleep 0.05; done; echo {name}")


def steps(crew, run_id):
    events = crew.json("runs", "logs", run_id)
    return [(event["kind"], event["data"]["text"]) for event in events if event["kind"] in ("model", "result")]


def test_a_job_outlives_a_cut_link_and_a_killed_controller_and_no_event_is_lost_or_doubled(crew, box, far):
    far.says(gate("one"), gate("two"), "Both done.")
    job = box.delegate()
    assert (job["success"], job["status"], job["host"], job["job_id"][:3]) == (True, "starting", "box", "rw_")

    def activity():
        return "\n".join(crew.json("remote", "status", job["job_id"])["activity"])

    box.written("one")
    eventually(lambda: "echo $$ >> one" in activity())
    box.sshd.stop()
    eventually(lambda: "Trying again" in activity())
    (box.root / "one.open").touch()
    box.written("two")  # with no link at all
    box.sshd.start()
    eventually(lambda: "echo $$ >> two" in activity())
    box.kill_controller(job["job_id"])
    (box.root / "two.open").touch()
    there = far.run_with("succeeded")  # with no controller at all

    result = box.result(job["job_id"], "--wait")
    assert (result["success"], result["output"], result["exit_status"]) == (True, "Both done.", 0)
    assert (result["session_id"], result["usage"]) == (there["id"], there["usage"])
    assert steps(crew, job["job_id"]) == steps(far, there["id"])
    assert [len(box.written(name).split()) for name in ("one", "two")] == [1, 1]
    assert len(far.json("runs", "list")) == 1


def test_a_profile_is_a_persona_there_and_a_reply_continues_the_conversation(crew, model, box, far):
    persona = TRUSTING_PERSONA.replace("default", "ops", 1) + '[persona.prompt]\nsystem = "You are Ops."\n'
    replace_file(far.path / "personas" / "ops.toml", persona)
    box.configure(allowed_profiles=["ops"], max_turns=7, task_timeout_seconds=600)
    (box.root / "app").mkdir()
    (crew.work / "brief.txt").write_text("From the controller.")
    far.says(call("shell_exec", command="pwd"), "First.", "Second.")

    job = box.run("Look around.", "--persona", "ops", "--workdir", "app", "--context", "brief.txt")
    assert job["output"] == "First."
    assert "You are Ops." in far.asked[0].system
    assert "From the controller." in far.asked[0].prompt
    assert str(box.root / "app") in far.asked[1].results[0]
    spec = records.get(far.home, job["session_id"]).spec
    assert (spec.max_iterations, spec.timeout) == (7, 600)

    assert crew.json("runs", "reply", job["job_id"], "And then?")["output"] == "Second."
    assert far.asked[-1].of("user")[1:] == ["And then?"]
    assert not model.requests


def test_a_killed_worker_there_is_replaced_and_a_cancel_ends_its_command(crew, box, far):
    far.says(gate("one"), gate("two"), "Never.")
    job_id = box.delegate()["job_id"]
    box.written("one")
    worker = int(records.get(far.home, far.run_with("running")["id"]).owner.partition("-")[0])
    assert str(far.path) in psutil.Process(worker).cmdline()
    os.kill(worker, 9)
    command = box.written("two")

    box.sshd.stop()
    unheard = crew("remote", "cancel", job_id)
    box.sshd.start()
    assert unheard.code == 1 and "may go on" in unheard.err and is_running(command)

    cancelled = crew.json("remote", "cancel", job_id)
    assert (cancelled["status"], cancelled["warning"]) == ("cancelled", None)
    assert far.json("runs", "list")[0]["status"] == "cancelled"
    eventually(lambda: not is_running(command))
    assert crew.json("runs", "logs", job_id)[-1]["kind"] == "end"  # or a reply would not start a turn


def test_a_failure_there_is_a_failure_here(box, far):
    job = box.run("Do it.", "--check", "test -e proof")
    assert (job["success"], job["error_code"], job["exit_status"]) == (False, "remote_agent_failed", 1)
    assert "test -e proof" in job["error"]


def test_a_job_that_was_refused_there_can_be_resumed_once_that_is_mended(crew, box, far):
    box.configure(profile="ghost")
    ran = crew("remote", "check")
    assert (ran.code, "ghost" in ran.out) == (1, True)
    job = box.run("The whole task.")
    assert (job["error_code"], far.json("runs", "list")) == ("remote_refused", [])

    box.configure(profile=None)
    found = crew.json("remote", "check", "box")
    assert (found["success"], found["agent"], found["workspace"]) == (True, "nightcrew", str(box.root))
    assert crew("runs", "resume", job["job_id"]).code == 0
    assert [asked.prompt[:15] for asked in far.asked] == ["The whole task."]


def served(crew, **request):
    return list(serve.answer(crew.home, json.dumps({"version": 1} | request).encode()))


def test_a_cancel_that_overtakes_its_job_keeps_it_from_starting(crew, model):
    assert served(crew, op="cancel", key="k", turn=0) == [{"type": "done"}]
    assert served(crew, op="attach", key="k", turn=0, after=0, spec={"prompt": "Go."})[0]["status"] == "cancelled"
    assert not model.requests


def test_another_version_of_the_protocol_is_refused_in_words(crew):
    [refusal] = served(crew, version=2, op="attach")
    assert (refusal["code"], "Upgrade" in refusal["message"]) == ("protocol_error", True)


def test_its_approvals_and_questions_are_answered_in_this_queue(crew, box, far):
    (far.path / "personas" / "default.toml").unlink()
    touch = [call("shell_exec", command=f"touch {name}") for name in ("yes", "yes", "no")]
    far.says(*touch, call("ask_human", question="Which colour?"), "Painted.")
    job_id = box.delegate()["job_id"]

    def waiting():
        assert crew("remote", "result", job_id, "--wait").code == 3
        [entry] = crew.json("approvals", "list")
        return entry

    first = waiting()
    assert (first["run_id"], first["client_id"], first["summary"]) == (job_id, "box", "touch yes")
    assert not (box.root / "yes").exists()
    crew("approvals", "approve", first["id"], "--always")
    [grant] = crew.json("approvals", "grants")
    assert (grant["persona"], grant["rule"]) == ("default@box", "shell_exec(touch yes)")
    crew("approvals", "deny", waiting()["id"], "--reason", "Not that one.")
    crew("approvals", "answer", waiting()["id"], "Blue.")

    assert box.result(job_id, "--wait")["output"] == "Painted."
    assert [path.name for path in box.root.iterdir()] == ["yes"]
    assert "Not that one." in far.asked[-1].results[2]
    assert far.asked[-1].results[3] == "Blue."
