"""The two modes of `hermes chat`, against a stand-in behind a real sshd."""

import pytest

from tests.support.crew import eventually, is_running

both_modes = pytest.mark.parametrize("newer", ["stream-json", "text"], indirect=True)


@both_modes
def test_a_job_and_a_reply(crew, box, newer):
    box.configure(profile="dev", model="big one", provider="nous", toolsets=["web", "file"], max_turns=9)
    job = box.run()
    assert (job["success"], job["output"], job["exit_status"]) == (True, "All is well.", 0)
    assert job["session_id"] == "20270101_abc"
    tail = [
        "--source",
        "tool",
        "--model",
        "big one",
        "--provider",
        "nous",
        "--toolsets",
        "web,file",
        "--max-turns",
        "9",
    ]
    argv = newer()[0]["argv"]
    assert (argv[:2], argv[-10:]) == (["--profile", "dev"], tail)
    if "--format" in argv:
        assert job["usage"] == {"input_tokens": 100, "output_tokens": 20, "cost_usd": None}
        assert {"Let me look.", "✓ terminal: README"} < set(job["logs"])
        assert any("Loading plugins" in line for line in job["logs"])
    else:
        assert job["usage"] == {"input_tokens": None, "output_tokens": None, "cost_usd": None}

    assert crew("runs", "reply", job["job_id"], "More.").code == 0
    assert (newer()[1]["query"], newer()[1]["argv"][-2:]) == ("More.", ["--resume", "20270101_abc"])


@both_modes
def test_a_failure_is_told_with_its_cause(box, newer):
    job = box.run("Please fail")
    assert (job["success"], job["error_code"], job["exit_status"]) == (False, "remote_agent_failed", 1)
    assert "No credit left." in job["error"]


@pytest.mark.parametrize(
    ("newer", "code"), [("stream-json", "protocol_error"), ("text", "remote_agent_failed")], indirect=["newer"]
)
def test_exit_0_with_no_result_is_no_success(box, newer, code):
    assert box.run("Please vanish")["error_code"] == code


def test_the_time_limit_ends_the_work_there(box, newer):
    assert box.run("Please hang", "--timeout", "3s")["error_code"] == "timeout"
    hanging = box.root / "hanging"
    assert not (hanging.exists() and is_running(hanging.read_text()))


def test_after_a_cut_link_the_task_is_sent_again_only_when_a_person_says_so(crew, box, newer):
    job_id = box.delegate("Please hang")["job_id"]
    command = box.written("hanging")
    box.sshd.drop_connections()
    job = box.result(job_id, "--wait")
    assert (job["status"], job["success"], len(newer())) == ("interrupted", False, 1)
    assert not is_running(command)

    (box.root / "go").touch()
    assert crew.json("runs", "resume", job_id)["output"] == "All is well."
    assert len(newer()) == 2


def test_a_cancel_that_cannot_reach_the_host_says_so(crew, box, newer):
    job_id = box.delegate("Please hang")["job_id"]
    command = box.written("hanging")
    box.sshd.stop()
    try:
        ran = crew("remote", "cancel", job_id)
    finally:
        box.sshd.start()
    assert (ran.code, "could not be stopped" in ran.err) == (1, True)
    eventually(lambda: not is_running(command))


def test_an_option_that_hermes_cannot_keep_to_is_refused(box, newer):
    assert "--check" in box.run("Do it.", "--check", "false")["error"]
    assert not newer()
