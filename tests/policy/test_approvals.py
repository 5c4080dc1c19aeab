import os
import pty
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import time_machine

from nightcrew import steady_clock
from nightcrew.errors import ConflictError
from nightcrew.policy import approvals, audit, grants
from nightcrew.runs import dispatch, lifecycle, records
from nightcrew.runs.spec import RunSpec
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


@pytest.fixture
def later(monkeypatch):
    """Time that really passes, as in a sleep, and a leap of the clock on top of it."""
    now, up = time.time(), steady_clock.uptime()

    def travel(seconds, leap=0):
        monkeypatch.setattr(steady_clock, "uptime", lambda: up + seconds)
        return time_machine.travel(now + seconds + leap)

    return travel


@pytest.mark.parametrize(("asked_at", "leap"), [(0, 365 * 86400), (-365 * 86400, 0)], ids=["ahead", "back"])
def test_a_leap_of_the_clock_expires_nothing(crew, gated, later, asked_at, leap):
    steady_clock.now(crew.path)
    with later(0, asked_at):
        run = crew.json("run", "Count")["id"]
    with later(1, leap):
        crew("approvals", "list")
        assert crew.json("runs", "resume", run)["status"] == "waiting"
        assert not records.get(crew.home, run).is_due
    approvals.approve(crew.home, waiting(crew)["id"], by="me", wake=False)
    assert crew("runs", "resume", run).code == 0


def test_a_leap_that_holds_expires_what_waits(crew, gated, later, monkeypatch):
    monkeypatch.setattr(dispatch, "spawn", lambda *_: None)
    run = crew.json("run", "Count")["id"]
    with later(0, 2 * 86400):
        assert "leapt ahead" in crew.json("runs", "resume", run)["error"]
        assert "leapt ahead" in crew("approvals", "approve", approvals.newest(crew.home)[0].id).err
    with later(330, 2 * 86400):
        approvals.expire_overdue(crew.home)
        assert records.get(crew.home, run).is_due
        assert crew.json("runs", "resume", run)["reason"] == "approval_expired"


def test_an_unanswered_call_expires(crew, gated, later):
    crew.configure(approvals={"expire_after": "1h"})
    run = crew.json("run", "Count")
    with later(5 * 3600):
        assert not approvals.pending(crew.home)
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


@pytest.fixture
def spawned(monkeypatch):
    """The real processes that stand in for a daemon."""
    started, spawn = [], dispatch.spawn
    monkeypatch.setattr(dispatch, "spawn", lambda *arguments: started.append(spawn(*arguments)))
    return started


@pytest.mark.both_databases
def test_always_answers_the_queued_calls_that_it_covers_in_one_process(crew, gated, spawned):
    crew.configure(daemon={"concurrency": 2})
    for name in ("count", "other"):
        crew("cron", "add", "--name", name, "--schedule", "@daily", "--prompt", "Count", "--overlap", "allow")
    covered = [crew.json("cron", "run", "count")["id"] for _ in range(3)]
    others = [crew.json("cron", "run", "other")["id"], crew.json("run", "Count")["id"]]
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"], "--always")
    assert [process.wait() for process in spawned] == [0]
    assert {crew.json("runs", "show", run)["status"] for run in covered} == {"succeeded"}
    assert [entry["run_id"] for entry in crew.json("approvals", "list")] == others
    assert gated.read_text() == "x\n" * 3


def test_many_expired_calls_are_ended_by_one_process(crew, gated, spawned):
    runs = [crew.json("run", "Count")["id"] for _ in range(3)]
    crew.home.db.execute(approvals.approvals.update().values(expires_at=time.time()))
    assert crew.json("approvals", "list") == []
    assert [process.wait() for process in spawned] == [0]
    assert {crew.json("runs", "show", run)["reason"] for run in runs} == {"approval_expired"}


@pytest.mark.parametrize("elsewhere", [{"backend": "docker:node"}, {"host": "box"}, {"host": "local"}])
def test_a_grant_made_elsewhere_does_not_hold_here(elsewhere):
    assert grants.holder("ops", RunSpec(backend="local")) == "ops" != grants.holder("ops", RunSpec(**elsewhere))


def test_a_grant_for_a_routed_command_does_not_hold_here():
    assert grants.holder("ops", RunSpec(backend="auto"), "isolation") != grants.holder("ops", RunSpec(backend="auto"))


def test_a_run_cannot_approve_or_activate(crew, gated, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_RUN", crew.json("run", "Count")["id"])
    assert "Refused" in crew("approvals", "approve", waiting(crew)["id"]).err
    assert "Refused" in crew("personas", "activate", "autonomous").err


def at_a_terminal(crew, arguments, *answers):
    """The exit code and the screen of a command, with an answer for each prompt. None is Ctrl-C."""
    ours, theirs = pty.openpty()
    process, screen = crew.spawn(*arguments, stdin=theirs, stderr=theirs), b""
    os.close(theirs)
    for asked, answer in enumerate(answers, 1):
        while screen.count(b"Run it?") < asked:
            screen += os.read(ours, 4096)
        os.write(ours, f"{answer}\n".encode()) if answer else process.send_signal(signal.SIGINT)
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    return process.wait(), screen.decode()


def test_a_terminal_is_asked_in_place(crew, gated):
    assert (at_a_terminal(crew, ["run", "Count"], "y")[0], gated.read_text()) == (0, "x\n")


def test_a_question_that_is_left_with_ctrl_c_is_sent_on(crew, gated, chats):
    crew.configure(approvals={"notify": "notify:telegram"})
    assert (at_a_terminal(crew, ["run", "Count"], None)[0], len(chats.telegram)) == (130, 1)


def test_a_batch_asks_in_place_and_always_answers_for_the_items_after(crew, gated):
    (crew.work / "in.txt").write_text("a\nb\nc\nd")
    code, screen = at_a_terminal(crew, ["batch", "run", "--input", "in.txt", "--prompt", "Count"], "n", "a")
    assert (code, gated.read_text(), screen.count("Run it?")) == (0, "x\n" * 3, 2)
    assert "4 of 4 succeeded" in screen


def test_a_daemon_leaves_items_that_are_answered_in_place_to_their_batch(crew, gated):
    crew.daemon()
    (crew.work / "in.txt").write_text("a\nb\nc")
    code, _ = at_a_terminal(crew, ["batch", "run", "--input", "in.txt", "--prompt", "Count"], "y", "a")
    assert (code, [run.background for run in records.newest(crew.home)]) == (0, [False] * 3)


@pytest.mark.both_databases
def test_a_batch_that_waits_sends_a_few_notices_in_order_with_no_daemon(crew, gated, chats):
    chats.fault = lambda request: time.sleep(0 if "More of its batch" in request.json["text"] else 0.4)
    crew.configure(approvals={"notify": "notify:telegram"})
    ran = crew("batch", "run", "--input", "-", "--prompt", "Count", stdin=b"a\n" * 7)
    assert (ran.code, len(crew.json("approvals", "list"))) == (3, 7)
    assert ["More of its batch" in message["text"] for message in chats.telegram] == [False] * 4 + [True]


def test_a_notice_has_buttons_or_a_link(crew, gated, chats):
    crew.configure(approvals={"notify": "notify:telegram,discord"}, server={"public_url": "http://127.0.0.1:9/crew"})
    crew("cron", "add", "--name", "count", "--schedule", "@daily", "--prompt", "Count")
    crew("cron", "run", "count")
    entry, [told], [linked] = waiting(crew), chats.telegram, chats.discord
    pressed = [button["callback_data"] for row in told["reply_markup"]["inline_keyboard"] for button in row]
    assert pressed == [f"{verb}:{entry['id']}" for verb in ("approve", "always", "deny")]
    assert "of the job count" in told["text"]
    assert f"http://127.0.0.1:9/crew/approvals/{entry['id']}" in linked["content"]


def test_subagents_park_their_root_and_each_gets_its_own_answer(crew, model, gated):
    def step(asked):
        if asked.turn:
            return " ".join(asked.results)
        if asked.prompt.startswith("Parent"):
            return [call("spawn_subagent", prompt=name) for name in "ab"]
        return call("shell_exec", command=f"echo {asked.prompt[0]} >> count")

    model.says(step)
    ran = crew("run", "Parent", "--json")
    assert (ran.code, "2 wait for you" in ran.err) == (3, True)
    first, second = sorted(approvals.pending(crew.home, ran.json["id"]), key=lambda entry: entry.summary)
    approvals.approve(crew.home, first.id, by="test", wake=False)
    approvals.deny(crew.home, second.id, "Not b.", by="test", wake=False)
    done = crew.json("runs", "resume", ran.json["id"])
    assert (done["status"], "Not b." in done["output"], gated.read_text()) == ("succeeded", True, "a\n")
    assert crew("runs", "list").out.count(f"↳ {done['id'][:8]}") == 2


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
