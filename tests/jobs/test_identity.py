"""A job is its id, and one job's fault is its own."""

import pytest
from sqlalchemy import select

from nightcrew.budget.ledger import ledger
from nightcrew.jobs import jobs, slots
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from tests.support.model import call, error

SCRIPT = ("--script", "echo hi")
PUSH = call("shell_exec", command="sh -c 'touch pushed'")


@pytest.fixture
def asking(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    model.follows(PUSH, "Done.")


@pytest.mark.both_databases
def test_a_chats_task_with_an_empty_prompt_fails_alone(night, crew):
    chat = crew.json("run", "Hello")["id"]
    jobs.add(crew.home, name="empty", schedule="in 2s", prompt="{last_output}", conversation=chat)
    night.add(*SCRIPT)
    night.passes(times=2)
    assert night.outcomes() == ["succeeded"] * 2
    [failed] = night.runs("empty")
    assert (failed["status"], "{last_output}" in failed["error"]) == ("failed", True)


@pytest.mark.both_databases
def test_any_fault_in_a_slot_or_a_follower_is_undone_and_recorded(night, crew, monkeypatch):
    night.add(*SCRIPT, name="bad")
    night.add(*SCRIPT)
    for name in ("bad too", "broken", "good"):
        night.add(*SCRIPT, "--after", "j", name=name, schedule=None)
    broken, fill = jobs.find(crew.home, "broken"), slots.fill
    jobs.change(crew.home, broken, spec=broken.stored_spec | {"timezone": "Gone/Away"})

    def fill_badly(home, job, *args, **kwargs):
        run = fill(home, job, *args, **kwargs)
        return 1 / 0 if job.name.startswith("bad") else run

    monkeypatch.setattr(slots, "fill", fill_badly)
    night.passes()
    assert [night.outcomes(name) for name in ("j", "good")] == [["succeeded"]] * 2
    assert [night.outcomes(name) for name in ("bad", "bad too", "broken")] == [["agent"]] * 3


@pytest.mark.both_databases
def test_a_rename_keeps_all_and_a_namesake_inherits_nothing(night, crew, asking):
    first = night.add()
    night.passes()
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"], "--always")
    night.work()
    crew("cron", "edit", "j", "--name", "k")
    night.passes()
    assert night.outcomes("k") == ["succeeded"] * 2
    assert [grant["job"] for grant in crew.json("approvals", "grants")] == ["k"]
    crew("cron", "remove", "k")
    assert len(night.runs("k")) == 2
    night.add(name="k")
    assert (night.runs("k"), crew.json("cron", "show", "k")["last_run"]) == ([], None)
    night.passes()
    assert (night.outcomes("k"), crew.json("approvals", "grants")) == (["waiting"], [])
    assert sorted(len(job["counts"]) for job in crew.json("report")["jobs"]) == [1, 1]
    crew.home.db.execute(runs.delete())
    assert crew.home.db.values(select(ledger.c.job).where(ledger.c.job_id == first["id"]).order_by(ledger.c.id)) == [
        *"jjkk"
    ]


def test_a_short_word_is_not_taken_for_the_start_of_another_jobs_id(crew):
    job_id = crew.json("cron", "add", "--name", "backup", "--schedule", "@daily", "--script", "true")["id"]
    assert "Unknown job" in crew("cron", "remove", job_id[:4]).err
    assert crew.json("cron", "show", job_id[:6])["name"] == "backup"


def test_a_pause_names_what_goes_on_and_a_removal_cancels_it(night, crew, model):
    model.follows(error(503))
    night.add()
    night.add(*SCRIPT, "--after", "j", name="next", schedule=None)
    night.passes()
    [run] = night.runs()
    assert run["status"] == "waiting"
    said = crew("cron", "pause", "j").err
    assert run["id"] in said and "next" in said
    crew("cron", "remove", "next")
    assert run["id"] in crew("cron", "remove", "j").err
    model.follows("Late.")
    night.passes(3600)
    assert (night.outcomes(), crew.json("deliveries", "list")) == (["cancelled"], [])


@pytest.mark.parametrize("how", ["always", "expiry"])
def test_many_approvals_are_settled_in_steps(night, crew, monkeypatch, how):
    home, begun = crew.home, []
    monkeypatch.setattr(approvals, "STEP", 3)
    for _ in range(10):
        entry = approvals.enqueue(home, lifecycle.submit(home, RunSpec(prompt="Go")), "key", "shell_exec", {"c": "x"})
    decide = approvals._decide

    def counted(*args, **kwargs):
        home.db.after_commit(count, 1)
        return decide(*args, **kwargs)

    def count(*ones):
        begun.append(len(ones))

    monkeypatch.setattr(approvals, "_decide", counted)
    if how == "always":
        with home.db.write():
            approvals.approve(home, entry.id, by="me", always=True)
    else:
        home.db.execute(approvals.approvals.update().values(expires_at=0))
        approvals.expire_overdue(home)
    assert sorted(begun) == [1, 3, 3, 3]
