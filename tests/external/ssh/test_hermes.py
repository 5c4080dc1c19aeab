"""The real Hermes from PyPI, behind a real sshd. That release is driven through ACP."""

import pytest

from tests.support.crew import eventually, is_running
from tests.support.model import call, error
from tests.support.peers import Hermes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # the first test installs it


@pytest.fixture(autouse=True)
def hermes(box, model):
    with Hermes(box.folder, model.url) as peer:
        box.configure(hermes_binary=str(peer.command))
        yield peer


def turns(model):
    """Without the requests for a session's title."""
    return [asked for asked in model.requests if asked.tools]


def test_a_job_and_a_reply(crew, model, box):
    box.configure(model="bigger")
    model.follows(call("terminal", command="pwd | tee where"), "It is done.", "You are welcome.")
    job = box.run("Say where you are; $(touch pwned)")
    assert (job["success"], job["output"], job["exit_status"]) == (True, "It is done.", 0), job
    assert job["session_id"]
    assert job["usage"]["output_tokens"] == 40
    assert box.written("where") == str(box.root)
    assert any(line.startswith("✓") and str(box.root) in line for line in job["logs"])
    assert turns(model)[0]["model"] == "bigger"

    assert crew.json("runs", "reply", job["job_id"], "Thanks.")["output"] == "You are welcome."
    assert "Say where you are; $(touch pwned)" in turns(model)[-1].prompt
    assert box.result(job["job_id"])["session_id"] == job["session_id"]


def test_a_fault_of_its_model_is_no_answer(model, box):
    model.says(error(401, "Incorrect API key provided.", "invalid_api_key"))
    job = box.run()
    assert (job["status"], "401" in job["error"]) == ("failed", True), job


def test_the_turn_cap_holds(model, box):
    box.configure(max_turns=2)
    model.says(lambda asked: call("terminal", command=f"echo {asked.turn} >> turns; sleep 0.{9 * (asked.turn > 1)}"))
    assert "limit of 2 turns" in box.run()["error"]


def test_after_a_killed_controller_it_is_told_so_and_a_cancel_ends_its_command(crew, model, box):
    def sleep(asked):
        name = "second" if "did not finish" in asked.of("user")[-1] else "first"
        return call("terminal", command=f"sh sleep.sh {name}")

    (box.root / "sleep.sh").write_text('echo $$ > "$1"; exec sleep 600')
    model.says(sleep)
    job_id = box.delegate("Sleep.")["job_id"]
    first = box.written("first")
    box.kill_controller(job_id)
    eventually(lambda: not is_running(first))  # with no controller to see to it

    crew("remote", "status", job_id)
    second = box.written("second")
    assert crew.json("remote", "cancel", job_id)["status"] == "cancelled"
    assert not is_running(second)


def test_what_it_asks_leave_for_goes_through_the_policy_and_the_queue(crew, model, box):
    persona = '[persona]\nid = "default"\n[persona.approval]\ndeny = ["shell_exec(rm -rf kept)"]\n'
    (crew.path / "personas" / "default.toml").write_text(persona + 'auto_approve = ["write_file(./*)"]\n')
    for name in ("kept", "gone"):
        (box.root / name).mkdir()
    removals = [call("terminal", command=f"rm -rf {name}") for name in ("kept", "gone")]
    model.follows(call("write_file", path="note", content="Hello"), *removals, "Tidied.")
    job_id = box.delegate()["job_id"]

    [entry] = eventually(lambda: crew.json("approvals", "list"))
    assert (entry["tool"], entry["summary"]) == ("shell_exec", "rm -rf gone")
    crew("approvals", "approve", entry["id"], "--always")
    assert [grant["persona"] for grant in crew.json("approvals", "grants")] == ["default@box"]
    assert box.result(job_id, "--wait")["output"] == "Tidied."
    assert sorted(path.name for path in box.root.iterdir()) == ["kept", "note"]
    assert crew.json("approvals", "show", entry["id"])["state"] == "executed"
