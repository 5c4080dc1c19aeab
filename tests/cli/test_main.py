import pytest

from nightcrew.cli.main import COMMANDS
from nightcrew.text import replace_file

HEAVY = ("pydantic_ai", "openai", "fastapi", "mcp", "alembic")


@pytest.mark.parametrize("command", [["--help"], ["cron", "list"], ["runs", "list"]])
def test_a_light_command_loads_no_heavy_library(crew, command):
    imported = crew.spawn(*command, program=["-X", "importtime", "-m", "nightcrew"]).communicate()[1]
    assert "typer" in imported
    assert not [name for name in HEAVY if f" {name}\n" in imported]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(crew, name):
    ran = crew(name, "--help")
    assert (ran.code, ran.out.startswith(f"Usage: nightcrew {name}")) == (0, True)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{group} list" for group in ("runs", "cron", "batch", "approvals", "audit", "deliveries", "board")),
        *("cron history", "memory history", "remote list", "agent peers", "workers"),
    ],
)
def test_a_list_on_an_empty_home_is_empty(crew, command):
    ran = crew("--home", crew.work / "new", *command.split(), "--json")
    assert (ran.code, ran.json) == (0, [])


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("corn list", "'cron'"),
        ("run Go --timeout soon", "--timeout: 'soon' is not a duration"),
        ("run Go --max-iterations 0", "--max-iterations"),
        ("run Go --tools shel_exec", "'shell_exec'"),
        ("run Go --backend dokcer", "'docker'"),
        ("run Go --workdir nowhere", "not a folder"),
        ("run Go --context nothing.txt", "nothing.txt"),
        ("run Go --label gpu", "daemon.labels"),
        ("run Go --detatch", "--detach"),
        ("runs show abc", "No run"),
        ("runs list --status faild", "'failed'"),
    ],
)
def test_bad_usage_exits_2_in_a_line_and_json_stays_json(crew, model, command, told):
    ran = crew(*command.split(), "--json")
    assert (ran.code, len(ran.err.splitlines()), model.requests) == (2, 1, [])
    assert told in ran.err
    assert told in ran.json["error"]


def test_init_writes_a_config_that_loads_and_overwrites_nothing(crew):
    home = ("--home", crew.work / "new")
    assert crew.json(*home, "init")["created"] == ["config.yaml", ".env"]
    assert (crew.work / "new/.env").stat().st_mode & 0o777 == 0o600
    assert crew.json(*home, "init")["created"] == []
    assert crew.json(*home, "doctor")["ok"]


def test_a_new_home_has_a_cap_and_a_model_of_unknown_price_is_told_the_fix(crew, model):
    home = ("--home", crew.work / "new")
    assert "capped at $10 a day" in crew(*home, "init").out
    assert crew.json(*home, "budget", "show")["budget"]["daily_usd"] == 10
    with (crew.work / "new" / "config.yaml").open("a") as file:
        file.write(f"models: {{own: {{name: mine, base_url: '{model.url}/v1'}}}}\n")
    assert "`price`" in crew.json(*home, "run", "Go", "--model", "own")["error"]


def test_init_promises_no_local_model_without_its_extra(crew, monkeypatch):
    monkeypatch.setattr("nightcrew.cli.setup.find_spec", lambda name: None)
    assert "no model yet" in crew("--home", crew.work / "new", "init").out


def test_a_terminal_that_is_not_utf_8_gets_what_it_can_show(crew):
    replace_file(crew.path / "memory/default/MEMORY.md", "Zoë → tea")
    assert crew.spawn("memory", "show", env={"PYTHONIOENCODING": "ascii"}).communicate()[0].startswith("Zo\\xeb")


def test_doctor_names_what_is_broken(crew):
    crew.configure(channels={"telegram": {"token": "${NO_TOKEN}"}, "family": {"token": "t"}})
    ran = crew("doctor")
    assert (ran.code, "${NO_TOKEN}" in ran.out) == (1, True)
    assert "channels.family needs an Apprise `url` or a known `type`" in ran.out


def test_the_shell_completes_commands(crew):
    env = {"_NIGHTCREW_COMPLETE": "complete_bash", "COMP_WORDS": "nightcrew cron h", "COMP_CWORD": "2"}
    assert crew.spawn(env=env).communicate()[0].split() == ["history"]
