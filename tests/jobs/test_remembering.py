"""A job's state, its diff, its failure's follower and its cost."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.jobs.changes import diff
from nightcrew.ops.retention import prune
from tests.support.model import Say, call

USAGE = {"prompt_tokens": 1000, "completion_tokens": 0}


def test_state_is_shown_to_the_next_run_and_moves_only_with_success(night, model):
    (night.crew.path / "personas/default.toml").unlink()
    night.add()
    model.says(call("state_write", text="{now} 1"), "Done", call("state_write", text="2"), "[CRON_FAILURE]", "Done")
    night.passes(times=3)
    assert "job_state" not in model.requests[0].prompt and "<job_state>\n{now} 1\n" in model.requests[-1].prompt
    assert night.crew("cron", "state", "j").out == "{now} 1\n"
    assert night.crew("cron", "state", "j", "--set", "x" * 20_001).code == 2
    assert night.crew.json("cron", "state", "j", "--set", "Mine") == {"job": "j", "state": "Mine"}
    assert night.crew.json("cron", "state", "j", "--clear")["state"] == ""
    night.crew("run", "Hello")
    assert "state_write" not in json.dumps(model.requests[-1])


def test_the_model_is_told_what_changed_since_the_last_success(night, model):
    night.add("--when-changed", "cat prices")
    model.says("Seen", "[CRON_FAILURE]", "Seen")
    for price in (1, 2, 3):
        (night.crew.work / "prices").write_text(f"tea\n{price} euros\n")
        night.passes()
    assert "What changed" not in model.requests[0].prompt and " tea\n-1 euros\n+3 euros\n" in model.requests[2].prompt


@given(
    st.lists(st.sampled_from("abcd"), min_size=1),
    st.lists(st.sampled_from("abcd"), min_size=1),
    st.sampled_from([1, 1500]),
)
def test_a_diff_accounts_for_every_line(old, new, times):
    if times > 1:
        old, new = ([f"{line}{n}" for n in range(times) for line in lines[:3]] for lines in (old, new))
    lines = diff("\n".join(old), "\n".join(new)).split("\n")
    gone, come = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
    assert sorted(old + come) == sorted(new + gone)


def test_a_failure_starts_its_follower_once_with_the_cause_and_cannot_loop(night, model):
    night.add("--script", "echo No disk >&2; test -e mended", "--retries", 1)
    night.add("--after-failure", "j", name="mend", schedule=None)
    for leader, name in (("mend", "j"), ("mend", "mend")):
        assert "cycle" in night.crew("cron", "edit", name, "--after-failure", leader).err
    night.crew("cron", "edit", "j", "--name", "backup")
    night.passes()
    night.passes(6)
    (night.crew.work / "mended").touch()
    night.passes()
    [asked] = model.requests
    assert (
        "Job backup failed (script)" in asked.prompt and "No disk" in asked.prompt and "<outside_data" in asked.prompt
    )


def test_jobs_are_managed_by_talking(night, model):
    night.add("--script", "echo No disk; false", name="backup")
    night.add(name="briefing", schedule="0 8 * * *")
    night.passes()
    changes = {"briefing": {"schedule": "0 7 * * *", "prompt": ""}, "backup": {"paused": True}}
    model.says(call("cron_list"), *(call("cron_update", id=id, **change) for id, change in changes.items()), "Done")
    night.crew("run", "What failed? Move the briefing to seven.")
    backup = json.loads(model.requests[-1].results[0])["jobs"][0]
    assert (backup["last_status"], backup["cost_30d_usd"]) == ("failed", 0) and "No disk" in backup["last_error"]
    backup, briefing = night.crew.json("cron", "list")
    assert (backup["status"], briefing["prompt"]) == ("paused", "Go") and "T07:00" in briefing["next_run"]


def test_a_job_cannot_change_another(night, model):
    night.add(name="other", schedule="@daily")
    night.add("--tools", "cron_*")
    model.says(call("cron_update", id="other", prompt="Mine"), "Done")
    night.passes()
    assert "not yours" in model.requests[-1].results[0]


@pytest.mark.both_databases
def test_cost_by_job_counts_subagents_and_retries_and_outlives_the_runs(night, model):
    night.add("--retries", 1, schedule="in 1m")
    spawn = Say(calls=call("spawn_subagent", prompt="Help").calls, usage=USAGE)
    model.says(Say("[CRON_FAILURE]", usage=USAGE), spawn, Say("Done", usage=USAGE))
    night.passes(times=2)
    night.crew("run", "Hello")
    night.crew("cron", "edit", "j", "--name", "k")
    assert [job["cost_usd"] for job in night.crew.json("report")["jobs"]] == [0.012, 0.003]
    assert sum(prune(night.crew.home, time.time() + 1)) and night.runs("k") == []
    assert night.crew.json("cron", "list")[0]["cost_30d_usd"] == 0.012

    def spend(*options):
        return [(row["name"], row["cost_usd"], row["runs"]) for row in night.crew.json("budget", "spend", *options)]

    assert spend() == [("k", 0.012, 2), (None, 0.003, 1)] and "(no job)" in night.crew("budget", "spend").out
    for by, name in {"day": "2027-01-15", "persona": "default", "model": "work"}.items():
        assert spend("--by", by) == [(name, 0.015, 3)]
    night.clock.shift(31 * 86400)
    assert spend() == [] and spend("--since", "40d")
