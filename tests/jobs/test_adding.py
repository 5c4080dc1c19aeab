"""What `cron add` refuses or warns of, so that a job does not first fail at night."""

import pytest

from tests.support.model import KEY

ADD = ("cron", "add", "--name", "j", "--schedule", "@daily")


def test_a_channel_that_is_not_set_up_comes_with_a_line_that_sets_it_up(crew):
    (crew.path / "config.yaml").unlink()
    add = (*ADD, "--prompt", "Go", "--output", "notify:telegram,file:standup.md")
    refused = crew(*add)
    assert (refused.code, "@BotFather" in refused.err) == (2, True)
    (crew.path / "config.yaml").write_text(refused.err.split("`")[1])
    assert crew(*add).code == 0


def test_a_missing_key_or_token_is_warned_of(crew):
    crew.configure(model="anthropic:x", channels={"telegram": {"token": "${BOT}", "api_url": "http://127.0.0.1:1"}})
    added = crew(*ADD, "--prompt", "Go", "--on-failure", "notify:telegram")
    assert (added.code, "${BOT}" in added.err, "ANTHROPIC_API_KEY" in added.err) == (0, True, True)


@pytest.mark.parametrize("option", ["--script", "--when", "--when-changed", "--check"])
def test_a_command_that_masking_would_break_is_refused(crew, option):
    refused = crew(*ADD, "--script", "true", option, f"echo {KEY}")
    assert (refused.code, "pass_env" in refused.err, crew.json("cron", "list")) == (2, True, [])


def test_settings_in_dotenv_are_not_taken_for_secrets(crew):
    (crew.path / ".env").write_text(f"TZ=Europe/Berlin\nTERMINAL_CWD={crew.work}\n")
    assert crew.json(*ADD, "--script", "pwd", "--tz", "Europe/Berlin")["timezone"] == "Europe/Berlin"
    assert crew.json("cron", "run", "j")["output"] == str(crew.work)


@pytest.mark.parametrize(("pasted", "fix"), [(f"“{KEY}”", "curly quote"), (f'"{KEY} "', "Paste it again")])
def test_a_badly_pasted_key_is_not_taken_for_an_outage(crew, pasted, fix):
    (crew.path / ".env").write_text(f"WORK_KEY={pasted}\n")
    assert fix in crew(*ADD, "--prompt", "Go").err
    assert crew("run", "Go").code == 2


@pytest.mark.parametrize(
    ("schedule", "meant"), [("*/90 * * * *", "90m"), ("0 */36 * * *", "36h"), ("*/90 * * * * *", "90s")]
)
def test_a_step_that_cron_cannot_keep_is_refused(crew, schedule, meant):
    assert f"Write 'every {meant}'" in crew("cron", "next", schedule).err


def test_a_question_mark_is_any_day(crew):
    assert crew.json("cron", "next", "0 0 9 ? * MON") == crew.json("cron", "next", "0 9 * * MON")


def test_a_failed_script_says_its_exit_code_and_stderr_first(crew):
    crew(*ADD, "--script", "echo working; echo no disk >&2; exit 3")
    assert crew.json("cron", "run", "j")["error"] == "The script exited 3: no disk\nworking"


@pytest.mark.parametrize("zone", ["PST", "UTC+2", "Mars"])
def test_an_abbreviation_or_a_strange_name_is_not_corrected_to_another_zone(crew, zone):
    assert "Name a place" in crew("cron", "next", "@daily", "--tz", zone).err


def test_an_empty_value_puts_any_option_back_to_its_default(crew):
    (crew.path / "skills" / "s").mkdir(parents=True)
    (crew.path / "skills" / "s" / "SKILL.md").write_text("Do it.")
    plain = crew.json(*ADD, "--prompt", "Go")
    options = {"--skill": "s", "--allow": "read_file", "--tools": "none", "--output": "memory", "--tz": "Asia/Tokyo"}
    options |= {"--context": crew.path / "skills" / "s" / "SKILL.md", "--timeout": "5m", "--retries": 2}
    assert crew("cron", "edit", "j", *(word for pair in options.items() for word in pair)).code == 0
    assert crew.json("cron", "edit", "j", *(word for name in options for word in (name, ""))) == plain


def test_an_alert_says_when_the_job_failed(night, chats):
    night.add("--script", "false", "--output", "notify:discord")
    night.passes()
    assert "on Fri 2027-01-15 11:00" in chats.discord[0]["content"]
