import os
import pty
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from nightcrew.errors import ConflictError
from nightcrew.policy import approvals, audit, grants
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually
from tests.support.model import call


@pytest.fixture
def gated(crew, model, persona):
    persona()
    model.follows(call("shell_exec", command="echo x >> count"), "Done.")
    return crew.work / "count"


def waiting(crew):
    [entry] = crew.json("approvals", "list")
    return entry


def test_a_call_parks_and_runs_once_however_many_approve(crew, gated):
    crew.configure(approvals={"notify": "file:notices.md"})
    assert crew("run", "Count").code == 3
    entry = waiting(crew)
    assert (entry["tool"], entry["summary"], entry["client_id"]) == ("shell_exec", "echo x >> count", "nightcrew")
    assert entry["id"][:8] in (crew.path / "notices.md").read_text()

    def press(by, home=crew.home):
        with suppress(ConflictError):
            return approvals.approve(home, entry["id"], by=str(by))

    with ThreadPoolExecutor(8) as pool:
        assert len([*filter(None, pool.map(press, range(8)))]) == 1
    crew.run_with("succeeded")
    assert gated.read_text() == "x\n"
    assert crew.json("approvals", "show", entry["id"])["state"] == "executed"
    assert [row["outcome"] for row in crew.json("audit", "list")] == ["executed", "approved", "enqueued"]


def test_the_model_reads_a_denial_and_an_answer(crew, model, gated):
    model.follows(call("shell_exec", command="touch count"), call("ask_human", question="Which?"), "Done.")
    run = crew.json("run", "Count")
    approvals.deny(crew.home, waiting(crew)["id"], "Not today", by="me", wake=False)
    assert crew("runs", "resume", run["id"]).code == 3
    approvals.answer(crew.home, waiting(crew)["id"], "Blue", by="me", wake=False)
    assert crew("runs", "resume", run["id"]).code == 0
    assert "Not today" in model.last.results[0] and model.last.results[1] == "Blue" and not gated.exists()


def test_an_unanswered_call_expires(crew, gated):
    crew.configure(approvals={"expire_after": "1s"})
    run = crew.json("run", "Count")
    eventually(lambda: not approvals.pending(crew.home))
    assert crew.json("runs", "resume", run["id"])["reason"] == "approval_expired"
    assert "expired" in crew("approvals", "approve", approvals.newest(crew.home)[0].id).err


def test_always_holds_for_the_jobs_next_run_until_it_is_revoked(crew, gated):
    crew("cron", "add", "--name", "count", "--schedule", "@daily", "--prompt", "Count")
    run = crew.json("cron", "run", "count")
    approvals.approve(crew.home, waiting(crew)["id"], by="me", always=True, wake=False)
    assert (crew("runs", "resume", run["id"]).code, crew("cron", "run", "count").code) == (0, 0)
    crew("approvals", "revoke", crew.json("approvals", "grants")[0]["id"])
    assert crew("cron", "run", "count").code == 3
    assert gated.read_text() == "x\nx\n"


@pytest.mark.parametrize("elsewhere", [{"backend": "docker:node"}, {"host": "box"}, {"host": "local"}])
def test_a_grant_made_elsewhere_does_not_hold_here(elsewhere):
    assert grants.holder("ops", RunSpec(backend="local")) == "ops" != grants.holder("ops", RunSpec(**elsewhere))


def test_a_run_cannot_approve_or_activate(crew, gated, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_RUN", crew.json("run", "Count")["id"])
    assert "Refused" in crew("approvals", "approve", waiting(crew)["id"]).err
    assert "Refused" in crew("personas", "activate", "autonomous").err


def test_a_terminal_is_asked_in_place(crew, gated):
    ours, theirs = pty.openpty()
    process, screen = crew.spawn("run", "Count", stdin=theirs, stderr=theirs), b""
    os.close(theirs)
    while b"Run it?" not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"y\n")
    assert (process.wait(), gated.read_text()) == (0, "x\n")
    os.close(ours)


def test_verify_names_the_first_row_that_was_removed_or_altered(crew, model):
    model.follows([call("shell_exec", command=f"echo {n}") for n in range(3)], "Done.")
    crew("run", "Count")
    assert crew.json("audit", "verify")["rows"] == 3
    crew.home.db.execute(audit.audit.delete().where(audit.audit.c.id == 3))
    assert crew.json("audit", "verify")["first_altered"] == 3
    crew.home.db.execute(audit.audit.update().where(audit.audit.c.id == 2).values(outcome="denied"))
    ran = crew("audit", "verify")
    assert ran.code == 1 and "Row 2" in ran.out


def test_one_notice_serves_the_runs_that_replace_a_parked_one(crew, gated):
    crew.configure(approvals={"notify": "file:notices.md"})
    crew("cron", "add", "--name", "count", "--schedule", "every 15m", "--prompt", "Count")
    replaced, told = crew.json("cron", "run", "count"), waiting(crew)
    lifecycle.cancel(crew.home, replaced["id"])
    crew("runs", "resume", replaced["id"])
    newer = crew.json("cron", "run", "count")
    assert waiting(crew)["hit_count"] == 2
    assert [d["kind"] for d in crew.json("deliveries", "list")].count("approval") == 1
    assert approvals.approve(crew.home, told["id"], by="me", wake=False).run_id == newer["id"]
