from datetime import datetime

import pytest
from sqlalchemy import event

from nightcrew.jobs import jobs
from nightcrew.runs import lifecycle
from nightcrew.runs.entries import ToolResult
from nightcrew.runs.journal import append
from nightcrew.runs.outcome import Outcome, Parked
from tests.support.model import call

SCRIPT = ("--script", "echo hi")


def test_a_job_is_saved_with_a_warning_when_no_daemon_runs(crew):
    ran = crew("cron", "add", "--name", "j", "--schedule", "@daily", *SCRIPT)
    assert "Next" in ran.out and "nothing fires yet" in ran.err
    assert crew.json("cron", "run", "j")["output"] == "hi"
    assert "echo hi" in crew("cron", "logs", "j").out and "succeeded" in crew("cron", "list").out
    assert crew("cron", "remove", "j").code == 0
    assert (crew.json("cron", "list"), len(crew.json("cron", "history", "j"))) == ([], 1)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        (("--name", "j"), "'j-2'"),
        (("--name", ".."), "not just dots"),
        (("--max-cost", "lots"), "'lots' is not a"),
        (("--output", "notify:telegarm"), "'telegram'"),
        (("--on-failure", "notify:telegarm"), "'telegram'"),
        (("--overlap", "queu"), "'queue'"),
        (("--retries", "-1"), "--retries"),
        (("--until", "2001-01-01"), "never fire"),
        (("--after", "jj"), "'j'"),
        (("--script", "true"), "not both"),
        (("--schedule", ""), "--webhook"),
    ],
)
def test_bad_options_name_the_mend(night, crew, options, hint):
    night.add()
    ran = crew("cron", "add", "--name", "k", "--schedule", "@daily", "--prompt", "Go", *options)
    assert (ran.code, hint in ran.err, len(crew.json("cron", "list"))) == (2, True, 1)


def test_a_dry_run_saves_nothing(night, crew):
    assert night.add("--dry-run")["next_run"] == "2027-01-15T11:00:00+00:00"
    assert crew.json("cron", "list") == []


def test_a_job_fires_in_its_own_zone_and_the_model_is_told_the_time_there(night, model):
    assert night.add("--tz", "America/Vancouver", schedule="30 8 * * *")["next_run"].startswith("2027-01-15T08:30")
    night.clock.move_to(datetime.fromisoformat(night.crew.json("cron", "show", "j")["next_run"]).timestamp())
    night.passes(1)
    assert "2027-01-15 08:30 in America/Vancouver" in model.last.prompt


@pytest.mark.parametrize(
    ("missed", "late", "outcomes"),
    [
        ("skip", 120, ["succeeded"]),
        ("skip", 11.5 * 3600, ["missed"]),
        ("once", 11.5 * 3600, ["missed", "succeeded"]),
        ("all", 2.5 * 3600, ["succeeded"] * 3),
    ],
)
def test_missed_slots(night, missed, late, outcomes):
    night.add(*SCRIPT, "--missed", missed, schedule="@hourly")
    night.passes(late)
    assert night.outcomes() == outcomes
    if "missed" in outcomes:
        assert night.runs()[0]["error"].startswith("12 slots" if missed == "skip" else "11 slots")


def test_a_skipped_slot_takes_no_reply(night, crew):
    night.add("--missed", "skip", schedule="@hourly")
    night.passes(1800)
    assert "nothing to reply to" in crew("runs", "reply", night.runs()[0]["id"], "Why?").err


def test_a_slot_that_could_not_start_is_resumed_once_its_cause_is_mended(night, crew):
    (notes := crew.work / "notes.md").write_text("Bolts.")
    night.add("--context", notes)
    notes.unlink()
    night.passes()
    [failed] = night.runs()
    assert "notes.md" in crew("runs", "resume", failed["id"]).err
    notes.write_text("Nuts.")
    assert crew.json("runs", "resume", failed["id"])["status"] == "succeeded"


def test_a_very_long_outage_leaves_one_row_and_runs_the_latest_slot(night):
    night.add(*SCRIPT)
    night.passes(365 * 86400)
    missed, ran = night.runs()
    assert missed["error"].startswith("More than") and ran["due_at"] == "2028-01-15T10:59:00+00:00"


@pytest.mark.parametrize(
    ("overlap", "outcomes"),
    [
        ("skip", ["succeeded", "overlap", "overlap"]),
        ("queue", ["succeeded", "succeeded", "overlap"]),
        ("allow", ["succeeded"] * 3),
        ("replace", ["cancelled", "cancelled", "succeeded"]),
    ],
)
def test_overlap(night, overlap, outcomes):
    night.add(*SCRIPT, "--overlap", overlap)
    night.tick()
    night.tick()
    night.passes()
    assert night.outcomes() == outcomes


@pytest.mark.parametrize(
    ("tool", "outcomes"), [("read_file", ["cancelled", "succeeded"]), ("write_file", ["waiting", "overlap"])]
)
def test_a_newer_slot_replaces_a_parked_run_only_if_that_changed_nothing(night, crew, tool, outcomes):
    night.add(*SCRIPT)
    night.tick()
    run = lifecycle.claim(crew.home, night.runs()[0]["id"], background=True)
    append(crew.home, run.id, ToolResult("1.0", tool, "ok"))
    lifecycle.settle(crew.home, run.id, Parked("It waits for a person.", None))
    night.passes()
    assert night.outcomes() == outcomes


@pytest.mark.parametrize(("notify", "output"), [("notify:telegram", "log"), (None, "notify:telegram")])
def test_an_approval_that_nobody_answers_brings_one_notice_and_no_burst(night, crew, model, chats, notify, output):
    (crew.path / "personas" / "default.toml").unlink()
    crew.configure(approvals={"notify": notify})
    model.follows(call("shell_exec", command="git push"), "Done.")
    added = crew("cron", "add", "--name", "j", "--schedule", "*/15 * * * *", "--prompt", "Go", "--output", output)
    assert "approval of: shell_exec" in added.err
    night.passes(900, times=3)
    assert (night.outcomes(), len(chats.telegram)) == (["cancelled", "cancelled", "waiting"], 1)


def test_a_run_that_a_person_interrupted_blocks_no_slot(night, crew):
    night.add(*SCRIPT)
    lifecycle.settle(crew.home, jobs.start(crew.home, "j", background=False).id, Outcome("interrupted"))
    night.passes()
    assert night.outcomes() == ["interrupted", "succeeded"]


def test_times_counts_the_slots_that_ran(night, crew):
    night.add(*SCRIPT, "--times", 2, "--when", "test -e go")
    night.passes()
    (crew.work / "go").touch()
    night.passes(times=3)
    assert night.outcomes() == ["gate", "succeeded", "succeeded"]
    assert crew.json("cron", "resume", "j")["status"] == "done"


def test_until_ends_a_job(night, crew):
    night.add(*SCRIPT, "--until", "2027-01-15 11:01")
    night.passes(times=3)
    assert (night.outcomes(), crew.json("cron", "show", "j")["status"]) == (["succeeded"] * 2, "done")


def test_nothing_is_made_up_for_after_until(night):
    night.add(*SCRIPT, "--until", "2027-02-15")
    night.passes(365 * 86400)
    assert night.outcomes() == ["missed"]


def test_jitter_delays_the_start_and_a_pause_calls_it_off(night, crew):
    night.add(*SCRIPT, "--jitter", "3650d")
    night.passes()
    assert night.outcomes() == ["queued"]
    crew("cron", "pause", "j")
    assert night.outcomes() == ["cancelled"]


def test_the_next_time_is_worked_out_afresh(night, crew):
    night.add(*SCRIPT, "--paused", schedule="@hourly")
    night.passes(7200)
    assert crew.json("cron", "resume", "j")["next_run"] == "2027-01-15T13:00:00+00:00"
    assert crew.json("cron", "edit", "j", "--schedule", "@daily")["next_run"] == "2027-01-16T00:00:00+00:00"
    assert crew.json("cron", "edit", "j", "--prompt", "Go")["script"] is None
    assert night.runs() == []


@pytest.mark.parametrize("damage", [{"schedule": "nonsense"}, {"missed": "nonsense"}])
def test_a_broken_job_stops_no_other(night, crew, damage):
    night.add(*SCRIPT, name="bad")
    night.add(*SCRIPT)
    bad = jobs.find(crew.home, "bad")
    jobs.change(crew.home, bad, spec=bad.stored_spec | damage)
    night.passes()
    assert (night.outcomes(), night.outcomes("bad")) == (["succeeded"], ["agent"])
    assert "paused" in crew("cron", "show", "bad").out


def test_a_slot_scans_no_table_and_reads_no_past_runs(night, crew):
    night.add(*SCRIPT)
    engine, queries = crew.home.db.dialect.engine, []
    event.listen(engine, "before_cursor_execute", lambda *seen: queries.append(seen[2:4]))
    night.tick()
    jobs.describe(crew.home, [jobs.find(crew.home, "j")])
    with engine.connect() as connection:
        selects = [query for query in queries if query[0].startswith("SELECT")]
        plans = [
            row[3] for sql, args in selects for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", args)
        ]
    assert any("runs_open_by_job" in plan for plan in plans)
    assert [plan for plan in plans if plan.startswith("SCAN") and "jobs_to_fire" not in plan] == []


@pytest.mark.parametrize(
    ("first", "outcomes"), [("ls | wc -l", ["cancelled", "waiting"]), ("ls; touch f", ["waiting", "overlap"])]
)
def test_a_read_only_command_has_changed_nothing(night, crew, model, first, outcomes):
    (crew.path / "personas" / "default.toml").unlink()
    model.follows(call("shell_exec", command=first), call("shell_exec", command="git push"), "Done.")
    night.add("--allow", "shell_exec(touch *)")
    night.passes(times=2)
    assert (night.outcomes(), model.last.turn) == (outcomes, 1)
