import pytest

from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route
from tests.support.model import call, error


def test_an_empty_home(crew):
    assert "nothing ran" in crew("report").out
    assert crew.json("report")["cost_usd"] == 0


@pytest.mark.both_databases
def test_the_page_tells_what_ran_failed_waits_was_not_delivered_and_cost(crew, model, past_run):
    crew("cron", "add", "--name", "news", "--schedule", "@daily", "--prompt", "News?")
    good = crew.json("cron", "run", "news")
    model.says(error(404, "No such model."))
    bad = crew.json("cron", "run", "news")
    past_run("asks", 3, "waiting", error="May I push?")
    past_run("killed", 3, "interrupted")
    past_run("long-ago", 2, "failed", reason="loop", error="Old news.")
    news = {"job": "news", "job_id": crew.json("cron", "show", "news")["id"]}
    past_run("late", 0, "skipped", **news, reason="missed", error="3 slots were missed.")
    past_run("calm", 0, "skipped", **news, reason="gate", error="Nothing changed.")
    outbox.post(crew.home, [Route("file", "out.md")], Message("m", "t", "x", 0, {}), kind="result", run_id=good["id"])

    page = crew.json("report")
    cost = page["jobs"][0].pop("cost_usd")
    assert 0 < cost == page["jobs"][0].pop("known_cost_usd") <= page["cost_usd"]
    assert page["jobs"][0] == news | {"counts": {"succeeded": 1, "failed": 1, "skipped": 2}}
    ids = [[run["id"] for run in page[key]] for key in ("failed", "waiting", "stalled")]
    assert ids == [[bad["id"]], ["asks"], ["killed"]]
    assert page["cost_usd"] == pytest.approx(good["usage"]["cost_usd"])
    text = crew("report").out
    for words in ("No such model", "May I push?", "file:out.md (pending)", "3 slots", "No daemon is running"):
        assert words in text
    assert "Old news" not in text
    assert "Nothing changed" not in text
    assert "Old news" in crew("report", "--since", "3d").out
    assert "Old news" in crew("report", "--since", "2020-01-01").out
    assert crew("report", "--since", "yesterday").code == 2


def test_a_job_that_fails_all_night_is_one_line_and_hides_no_other(crew, past_run):
    past_run("rare", 0.9, "failed", job="rare", reason="check", error="The check failed.")
    with crew.home.db.write():
        for n in range(150):
            past_run(f"n{n}", n / 1000, "failed", job="noisy", reason="script", error=f"Fault {n}.")
    found = [(each["job"], each["count"], each["error"]) for each in crew.json("report")["problems"]]
    assert found == [("noisy", 150, "Fault 0."), ("rare", 1, "The check failed.")]


def test_a_scheduled_report_does_not_count_itself(crew, past_run, monkeypatch):
    past_run("morning", 0, "running", job="morning")
    assert crew.json("report")["counts"] == {"running": 1}
    monkeypatch.setenv("NIGHTCREW_RUN", "morning")
    assert crew.json("report")["counts"] == {}


def test_an_unknown_cost_is_not_called_zero(crew):
    crew.configure_model(price=None)
    crew("run", "Hi")
    assert crew.json("report")["cost_usd"] is None
    assert "price is unknown" in crew("report").out


def test_approvals_and_questions_are_listed_by_their_own_ids(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    model.says(call("shell_exec", command="git push"), call("ask_human", question="Which one?"))
    assert [crew("run", "Go").code for _ in range(2)] == [3, 3]
    push, question = crew.json("report")["approvals"]
    text = crew("report").out
    assert f"{push['id'][:11]} (no job) wants shell_exec" in text
    assert f"{question['id'][:11]} (no job) asks" in text
    assert "Held up" not in text
