import pytest

from tests.support.model import call

FAILS = call("shell_exec", command="cp missing copy")


def test_a_typed_run_is_told_its_place_and_what_needs_approval(crew, model):
    (crew.path / "personas/default.toml").write_text(
        '[persona]\nid = "default"\n[persona.approval]\ndefault_policy = "auto-approve"\n'
        'require_approval = ["shell_exec(git push *)"]\n'
    )
    crew("run", "Go")
    for told in (str(crew.work), "The user is waiting", "approval: shell_exec(git push *)."):
        assert told in model.last.prompt
        assert told not in model.last.system


def test_a_job_is_told_of_its_last_run_and_where_its_answer_goes(crew, model):
    crew.configure(channels={"team": {"type": "discord", "webhook_url": f"{model.url}/hook"}})
    crew("cron", "add", "--name", "daily", "--schedule", "every 1d", "--prompt", "Go", "--output", "notify:team")
    model.says(call("report_failure", reason="The site is down."))
    crew("cron", "run", "daily")
    assert "job 'daily'. It has not run before." in model.last.prompt
    crew("cron", "run", "daily")
    for told in ("last run failed", "The site is down.", "discord. Keep it under 2,000", "Nobody is watching"):
        assert told in model.last.prompt


def test_a_run_that_changed_nothing_can_take_its_success_back(crew, model):
    model.says(call("shell_exec", command="ls"), FAILS, "Copied!", call("report_failure", reason="No such file."))
    run = crew.json("run", "Copy it")
    assert (run["status"], run["error"]) == ("failed", "No such file.")


@pytest.mark.parametrize(
    ("calls", "options", "asked"),
    [
        ([FAILS], [], True),
        ([call("write_file", path="a", content="b")], ["--tools", "read_file"], True),
        ([FAILS, call("write_file", path="a", content="b")], [], False),
        ([call("shell_exec", command="grep x missing")], [], False),
        ([call("read_file", path="missing")], [], False),
        ([call("read_file", path="missing")], ["--quiet"], True),
        ([], ["--quiet"], False),
    ],
)
def test_who_is_asked_once_whether_the_task_was_done(crew, model, calls, options, asked):
    model.says(*calls, "First.", "Second.")
    crew("cron", "add", "--name", "daily", "--schedule", "every 1d", "--prompt", "Go", *options)
    assert crew.json("cron", "run", "daily")["output"] == ("Second." if asked else "First.")
    assert len(model.requests) == len(calls) + 1 + asked
