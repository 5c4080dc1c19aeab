import time

import pytest
import time_machine
from sqlalchemy import select

from nightcrew import steady_clock
from nightcrew.budget.ledger import ledger
from nightcrew.delivery.outbox import outbox
from nightcrew.jobs import jobs
from nightcrew.memory.store import Memory
from nightcrew.memory.versions import versions
from nightcrew.ops import feature, retention
from nightcrew.runs.tables import events, runs
from tests.support.crew import eventually


def prune(crew, days=90):
    return sum(retention.prune(crew.home, time.time() - days * 86400))


def stored(crew, column):
    return sorted(crew.home.db.values(select(column)))


def message(crew, name, status, run_id=None, part=0, created_at=0):
    row = {"id": name, "part": part, "run_id": run_id, "kind": "result", "target": "log", "status": status}
    crew.home.db.execute(outbox.insert(), row | {"created_at": created_at})


@pytest.mark.both_databases
def test_old_runs_go_with_their_rows_and_live_ones_stay(crew, past_run, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_A_STEP", 2)
    past_run("open", 200, "waiting")
    past_run("child-of-open", 200, root="open", parent="open")
    past_run("unsent", 200)
    past_run("child-of-unsent", 200, root="unsent", parent="unsent")
    past_run("ended-lately", 200, finished_at=time.time())
    past_run("parent-of-reopened", 200)
    past_run("reopened", 200, "queued", parent="parent-of-reopened")
    past_run("young", 89)
    message(crew, "pending", "pending", "unsent")
    kept = stored(crew, runs.c.id)
    for name in ("old", "older", "oldest"):
        past_run(name, created_at=5, finished_at=6)
        past_run(f"{name}-child", 100, root=name, parent=name)
        message(crew, name, "sent", name)
        crew.home.db.execute(events.insert(), {"run_id": name, "seq": 1, "at": 0, "kind": "note", "data": {}})
    assert prune(crew) == 6
    assert stored(crew, runs.c.id) == kept
    assert (stored(crew, outbox.c.id), stored(crew, events.c.run_id)) == (["pending"], [])


@pytest.mark.both_databases
def test_a_message_with_no_run_goes_once_all_its_parts_are_done(crew):
    message(crew, "done", "dismissed")
    message(crew, "new", "sent", created_at=time.time())
    message(crew, "half", "sent")
    message(crew, "half", "pending", part=1)
    prune(crew)
    assert stored(crew, outbox.c.id) == ["half", "half", "new"]


@pytest.mark.both_databases
def test_memory_keeps_its_latest_version_and_the_one_before_a_recent_edit(crew):
    memory = Memory(crew.home)
    for text in "abc":
        memory.write(text, None, "test")
    crew.home.db.execute(versions.update().where(versions.c.version < 3).values(at=0))
    prune(crew)
    assert stored(crew, versions.c.version) == [2, 3]
    prune(crew, days=-1)
    assert stored(crew, versions.c.version) == [3]
    assert memory.read() == "a\nb\nc\n"


def test_the_daemon_prunes_and_rotates_a_log_that_is_held_open(crew, past_run):
    crew.configure(retention="7d")
    past_run("old", 8)
    past_run("new", 6)
    log = crew.path / "logs" / "stderr.log"
    log.parent.mkdir()
    with log.open("ab", 0) as held:
        held.write(b"x" * (feature.LOG_BYTES + 1))
        crew.daemon()
        eventually(lambda: stored(crew, runs.c.id) == ["new"])
        held.write(b"later")
    assert log.read_bytes() == b"later"
    assert log.with_name("stderr.log.1").stat().st_size > feature.LOG_BYTES


def test_a_chat_that_a_job_will_come_back_to_stays_and_so_does_the_ledger(crew, past_run):
    past_run("chat", 200)
    jobs.add(crew.home, name="remind", schedule="@yearly", prompt="Hi", conversation="chat")
    crew("run", "Hi")
    prune(crew, days=-1)
    assert stored(crew, runs.c.id) == ["chat"]
    assert stored(crew, ledger.c.id)


@pytest.mark.both_databases
@pytest.mark.parametrize("status", ["pending", "failed", "unconfirmed"])
def test_what_never_arrived_stays_until_it_is_dismissed(crew, past_run, status):
    past_run("old", 200)
    message(crew, "result", status, "old")
    assert prune(crew) == 0
    assert [each["id"] for each in crew.json("report")["undelivered"]] == ["result"]
    assert crew.json("deliveries", "dismiss", "res")[0]["status"] == "dismissed"
    assert "left to dismiss" in crew("deliveries", "dismiss", "res").err
    assert (crew.json("report")["undelivered"], prune(crew)) == ([], 1)


def test_pruning_follows_a_leap_of_the_clock_only_once_it_has_held(crew, monkeypatch):
    today, year, up = time.time(), 365 * 86400, steady_clock.uptime()
    with time_machine.travel(today + year):
        assert steady_clock.now(crew.path).earliest < today + 600  # also at the very first look
    assert steady_clock.now(crew.path).earliest >= today - 600
    for later, believed in [(4000, False), (7000, False), (7700, True)]:
        monkeypatch.setattr(steady_clock, "uptime", lambda later=later: up + later)
        with time_machine.travel(today + year + later):
            assert (steady_clock.now(crew.path).earliest > today + year) == believed
