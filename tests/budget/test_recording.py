"""No paid call goes unrecorded, whatever becomes of the disk or the worker."""

import resource
import time
from types import SimpleNamespace

import psutil
import pytest
import time_machine
from sqlalchemy import text

from nightcrew.errors import StoreError
from nightcrew.runs import lifecycle, records
from nightcrew.runs.spec import RunSpec
from tests.budget.test_caps import BY_THE_WORD, costing, entries, spent
from tests.support.crew import eventually, written
from tests.support.http import Response
from tests.support.model import Say
from tests.support.running import drive


@pytest.mark.parametrize(("price", "cost"), [(BY_THE_WORD["price"], 0.1), (None, None)])
def test_a_worker_that_dies_in_a_call_is_charged_with_no_cap_set(crew, model, price, cost):
    crew.configure_model(price=price, max_output_tokens=100)
    model.says(Response(stalls=True))
    process = crew.spawn("run", "Go")
    eventually(lambda: model.requests)
    process.kill()
    process.wait()
    assert crew.json("report")["cost_usd"] == cost
    assert [entry["estimated"] for entry in entries(crew)] == [True]


def test_no_paid_call_starts_on_a_disk_without_room_for_its_reply(crew, model, monkeypatch):
    assert crew.json("report")["disk_full_at"] is None
    with monkeypatch.context() as full:
        full.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1_000_000))
        ran = crew("run", "Go")
    assert (ran.code, "free space" in ran.err, model.requests) == (1, True, [])
    shown = crew("report").out
    assert ("The disk was full" in shown, "Nothing failed" in shown) == (True, False)


def test_a_reply_that_cannot_be_stored_is_kept_and_paid_for_once(crew, model):
    def limit_files(size):
        for process in (root := psutil.Process(daemon.pid), *root.children(recursive=True)):
            process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def too_long_for_the_disk(_):
        crew.home.db.value(text("PRAGMA wal_checkpoint(TRUNCATE)"))
        limit_files(1_500_000)
        return Say("word " * 400_000)

    daemon = crew.daemon()
    model.says(too_long_for_the_disk)
    crew("run", "Go", "--detach")
    eventually(lambda: "".join(map(written, crew.path.glob("logs/*"))).count("stopped: Cannot use the database") > 1)
    limit_files(resource.RLIM_INFINITY)
    run = crew.run_with("succeeded")
    [entry] = entries(crew)
    assert (entry["cost"] / 10**9, entry["estimated"]) == (run["usage"]["cost_usd"], False)
    assert len(model.requests) == 1
    assert crew.json("report")["disk_full_at"]


def test_what_was_spent_while_the_clock_was_a_year_ahead_fills_no_later_days_cap(crew, model):
    crew.configure_model(**BY_THE_WORD)
    model.says(costing(0.1))
    with time_machine.travel(time.time() + 365 * 86400):
        crew("run", "Go")
    assert (spent(crew), crew.json("budget", "show")["spend"]["lifetime_usd"]) == (0, 0.1)


def test_no_other_worker_can_take_a_run_whose_reply_is_kept(crew, model, monkeypatch, spawned):
    run_id, settle, offered = lifecycle.submit(crew.home, RunSpec(prompt="Go")).id, lifecycle.settle, []

    def refuse_once(*_):
        monkeypatch.setattr(lifecycle, "settle", settle)
        monkeypatch.setattr(crew.home.wakeup, "notify", lambda: offered.append(records.get(crew.home, run_id).is_due))
        raise StoreError("The disk is full.")

    monkeypatch.setattr(lifecycle, "settle", refuse_once)
    monkeypatch.setattr("nightcrew.runs.runner.DATABASE_PAUSE", 0)
    assert (drive(crew.home, run_id).status, len(model.requests), any(offered)) == ("succeeded", 1, False)
