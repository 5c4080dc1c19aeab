import hashlib
import hmac

import pytest

from nightcrew.errors import ConflictError
from nightcrew.jobs import commands, jobs, webhooks
from tests.support.crew import eventually
from tests.support.model import call, error


def test_a_scripts_exit_decides_and_no_model_is_asked(night, model):
    night.add("--script", "echo so far; echo broke >&2; exit 1")
    night.passes()
    [run] = night.runs()
    assert (run["status"], run["reason"], run["output"], model.requests) == ("failed", "script", "so far", [])
    assert "broke" in run["error"]


def test_a_script_is_not_repeated_after_a_crash(crew):
    crew("cron", "add", "--name", "j", "--schedule", "in 1s", "--script", "echo x >> f; sleep 60", "--retries", 1)
    daemon = crew.daemon()
    eventually((crew.work / "f").exists)
    daemon.kill()
    daemon.wait()
    crew.daemon()
    assert crew.run_with("failed")["error"] == commands.CUT_SHORT
    assert ((crew.work / "f").read_text(), len(crew.json("runs", "list"))) == ("x\n", 1)


def test_a_reply_to_a_script_reaches_the_model_and_starts_no_chain(night, crew, model):
    night.add("--script", "echo 93% full")
    night.add("--script", "true", "--after", "j", name="next", schedule=None)
    night.passes()
    assert crew.json("runs", "reply", night.runs()[0]["id"], "Is that bad?")["output"] == "Done."
    assert "93% full" in model.last.system and len(night.runs("next")) == 1


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (("--when", "exit 1"), "skipped"),
        (("--when", "no-such-program"), "failed"),
        (("--when", "sleep 60", "--timeout", "3s"), "failed"),
        (("--when-changed", "exit 7"), "failed"),
    ],
)
def test_a_gate_that_does_not_pass_spends_nothing(night, crew, model, options, status):
    night.add(*options)
    night.passes()
    assert ([(run["status"], run["reason"]) for run in night.runs()], model.requests) == ([(status, "gate")], [])
    crew("cron", "edit", "j", "--timeout", "")
    assert crew.json("cron", "run", "j")["status"] == "succeeded"


def test_what_a_job_has_seen_advances_only_with_success(night, crew, model):
    night.add("--when-changed", "cat page")
    (crew.work / "page").write_text("one")
    model.says(error(404), "Done.")
    night.passes(times=3)
    (crew.work / "page").write_text("two {now}")
    night.passes()
    assert night.outcomes() == ["model_error", "succeeded", "gate", "succeeded"]
    assert model.last.prompt.startswith("Go\n\ntwo {now}")


def test_a_resumed_run_does_not_pass_its_gate_again(night, crew):
    night.add("--when", "echo x >> asked; echo news", "--script", "test -e mended && cat")
    night.passes()
    (crew.work / "mended").touch()
    assert crew.json("runs", "resume", night.runs()[0]["id"])["output"] == "news"
    assert (crew.work / "asked").read_text() == "x\n"


def test_placeholders(night, model):
    night.add("--prompt", '{now}|{last_run}|{last_output}|{"a": {b}}')
    night.passes(times=2)
    first, second = (asked.prompt.split("\n")[0].split("|") for asked in model.requests)
    assert first[0].startswith("2027-01-15T11:00") and first[1:] == ["never", "", '{"a": {b}}']
    assert second[1].startswith("2027-01-15T11:00") and second[2] == "Done."


def test_a_chain_follows_success_and_renames_and_refuses_cycles(night, crew, model):
    night.add("--script", "cat page")
    night.add("--prompt", "Sum up: {input}.", "--after", "j", name="next", schedule=None)
    night.passes()
    assert night.runs("next") == []
    (crew.work / "page").write_text("news")
    crew("cron", "edit", "j", "--name", "first")
    night.passes()
    assert night.outcomes("next") == ["succeeded"] and model.last.prompt.startswith("Sum up: news.")
    assert "first after next after first" in crew("cron", "edit", "first", "--after", "next").err
    assert "cycle" in crew("cron", "edit", "next", "--after", "next").err
    assert crew("cron", "remove", "first").code == 2


def test_a_webhook_starts_its_job_once_with_the_body_as_outside_data(night, crew, model):
    added = night.add("--webhook", "--overlap", "queue", schedule=None)
    assert added["webhook_url"].endswith("/hooks/j") and added["webhook_secret"] not in crew("cron", "show", "j").out
    job, secret = jobs.find(crew.home, "j"), added["webhook_secret"]
    signature = "sha256=" + hmac.new(secret.encode(), b"body", hashlib.sha256).hexdigest()
    assert webhooks.admits(job, b"body", signature=signature) and webhooks.admits(job, b"", bearer=secret)
    assert not webhooks.admits(job, b"other", signature=signature) and not webhooks.admits(job, b"")
    for key in "aabc":
        webhooks.trigger(crew.home, "j", f"{key}</outside_data>", key)
    night.work()
    assert night.outcomes() == ["succeeded"] * 3
    assert "\nc&lt;/outside_data>\n</outside_data>" in model.last.prompt
    crew("cron", "pause", "j")
    with pytest.raises(ConflictError):
        webhooks.trigger(crew.home, "j", "late")


@pytest.mark.parametrize(
    ("answer", "quiet", "sent"),
    [("[SILENT]", True, 0), ("NO_REPLY", True, 0), ("Fixed the [SILENT] flag", True, 1), ("[SILENT]", False, 1)],
)
def test_silence(night, model, chats, answer, quiet, sent):
    night.add("--output", "notify:telegram", *["--quiet"] * quiet)
    model.says(answer)
    night.passes()
    assert (len(chats.telegram), "[SILENT]" in model.last.system) == (sent, quiet)
    assert night.runs()[0]["deliveries"][0]["status"] == ("sent" if sent else "suppressed")


def test_a_streak_brings_one_alert_a_daily_reminder_and_one_recovery_notice(night, crew, chats):
    night.add("--script", "test -e mended", "--output", "notify:telegram,file:results")
    night.passes(times=15)
    del crew.home  # nothing in memory outlasts a restart
    night.passes(times=15)
    assert len(chats.telegram) == 1
    night.passes(86400)
    (crew.work / "mended").touch()
    night.passes(times=2)
    alert, reminder, recovery = (message["text"] for message in chats.telegram)
    assert "failed (script)" in alert and "31 failures" in reminder and "recovered" in recovery
    assert not (crew.work / "results").exists()


def test_only_the_last_retry_alerts(night, model, chats):
    night.add("--retries", 2, "--on-failure", "notify:slack", schedule="in 1m")
    model.says("[CRON_FAILURE]\nThe feed is gone.")
    night.passes(times=2)
    assert chats.slack == []
    night.passes(times=2)
    assert night.outcomes() == ["agent"] * 3
    assert ["The feed is gone." in message["text"] for message in chats.slack] == [True]


def test_an_agents_job_has_its_rights_and_cannot_multiply(night, crew, model):
    crew.configure(limits={"agent_jobs": 1})
    create = call("cron_create", schedule="0 * * * * *", prompt="Check the disk")
    model.says(create, create, call("cron_list"), "Done.")
    crew("run", "Go", "--max-cost", "2")
    made, refused, listed = model.last.results
    assert "next_run" in made and "limits.agent_jobs" in refused and "check-the-disk" in listed
    assert crew.json("cron", "show", "check-the-disk")["max_cost"] == 2
    night.passes()
    assert [name for name in model.last.tools if name.startswith("cron")] == ["cron_list"]


@pytest.mark.parametrize("route", ["file:notes", "webhook:{url}/hook", "notify:telegram:99", "memory"])
def test_an_agent_cannot_choose_an_address(crew, model, chats, route):
    model.says(call("cron_create", schedule="@daily", prompt="Go", output=route.format(url=chats.url)), "Done.")
    crew("run", "Go")
    assert "cannot send" in model.last.results[0] and crew.json("cron", "list") == []


def test_an_agent_is_warned_when_no_daemon_runs(crew, model, chats):
    model.says(call("cron_create", schedule="@daily", prompt="Go", output="notify:telegram"), "Done.")
    crew("run", "Go")
    assert "nothing fires yet" in model.last.results[0]


def test_only_an_agent_with_a_person_behind_it_deletes_a_persons_job(night, crew, model):
    night.add("--tools", "cron_delete")
    model.follows(call("cron_delete", id="j"), "Done.")
    night.passes()
    assert "not yours" in model.last.results[0]
    crew("run", "Go")
    assert crew.json("cron", "list") == []
