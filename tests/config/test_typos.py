"""While config.yaml is wrong, what stops or shows things works, and nothing else."""

import json

import pytest

from tests.support.model import call

TYPOS = [
    "budgte: {daily_usd: 1}\n",
    "budget: {daily_usd: 1\n",
    "budget:\n\tdaily_usd: 1\n",
    "daemon: {concurrency: x}\n",
]


def spoil(crew, typo):
    text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in crew.config.items())
    (crew.path / "config.yaml").write_text(typo + text)


@pytest.mark.both_databases
@pytest.mark.parametrize("typo", TYPOS)
def test_things_are_shown_and_stopped_on_the_right_database(crew, model, typo):
    run = crew.json("run", "Go")["id"]
    assert crew("cron", "add", "--schedule", "every 1h", "--prompt", "Go", "--name", "news").code == 0
    spoil(crew, typo)
    shown = {
        "cron pause news": "Paused news",
        "cron list": "paused",
        "report": "1 succeeded",
        "runs list": run[:8],
        f"runs show {run}": run,
        f"runs logs {run}": "Go",
        f"runs diff {run}": "",
        f"runs files {run}": "",
        "budget spend": "$",
        "cron state news": "",
        "approvals list": "",
        "daemon stop": "No daemon",
    }
    for command, words in shown.items():
        ran = crew(*command.split())
        assert (ran.code, words in ran.out, "config.yaml:" in ran.err) == (0, True, True), command
    doctor = crew("doctor", "--json")
    assert (doctor.code, doctor.json["checks"][0]["subject"]) == (1, "config")
    for command in ("run list", "cron run news", "cron resume news", "daemon start", f"runs reply {run} stop"):
        ran = crew(*command.split())
        assert (ran.code, "config.yaml:" in ran.err) == (2, True), command
    assert len(model.requests) == 1


def test_a_daemon_is_asked_after_and_stopped(crew):
    daemon = crew.daemon()
    spoil(crew, "modle: x\n")
    assert crew.json("daemon", "status")["ticking"]
    assert "Did you mean 'model'?" in crew("daemon", "stop").err
    assert daemon.wait() == 0


def test_a_misspelt_database_url_is_still_the_database(crew, postgres):
    crew.configure(database_url=postgres.new_database())
    run = crew.json("run", "Go")["id"]
    spoil(crew, f"databse_url: {crew.config.pop('database_url')}\n")
    assert [each["id"] for each in crew.json("runs", "list")] == [run]


@pytest.mark.parametrize("typo", ["database_url: 'postgresql://db/x\n", "db: postgresql://db/x\n", "database_url:\n"])
def test_no_other_database_stands_in_for_one_that_cannot_be_made_out(crew, typo):
    spoil(crew, typo)
    assert "the database is not known" in crew("runs", "list").err
    assert crew("daemon", "stop").code == 0
    assert not (crew.path / "nightcrew.db").exists()


def test_a_parked_run_is_denied_without_going_on_and_is_cancelled(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    model.says(call("shell_exec", command="touch f"), "Done.")
    run = crew.json("run", "Go")["id"]
    spoil(crew, "budgte: {daily_usd: 1}\n")
    denied = crew("approvals", "deny", crew.json("approvals", "list")[0]["id"])
    assert ("Denied" in denied.out, "goes on" in denied.err, f"runs resume {run}" in denied.err) == (True, False, True)
    cancelled = crew("runs", "cancel", run)
    assert "is cancelled" in cancelled.out, cancelled.err
    assert len(model.requests) == 1
