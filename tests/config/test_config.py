import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai.settings import ModelSettings as LibrarySettings

from nightcrew.config.environment import MASK
from nightcrew.config.settings import ModelSettings
from nightcrew.text import decode
from nightcrew.units import format_duration, parse_duration
from tests.support.model import KEY, call


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("timezone: UTC\nmodle: x", "config.yaml:2: modle: Unknown key. Did you mean 'model'?"),
        ("models:\n  a:\n    name: b\n    base_ur: c", ":4: models.a.base_ur: Unknown key. Did you mean 'base_url'?"),
        ("models: {a: {name: b, provider: antropic}}", "Did you mean 'anthropic'?"),
        ("timezone: Berlin", "Did you mean 'Europe/Berlin'?"),
        ("retention: soon", "retention: 'soon' is not a duration"),
        ("retention: 90", "Write 90d for days"),
        ("retention: 6m", "For 6 months, write 180d. For minutes, write 6min."),
        ("retention: 6 M", "write 180d"),
        ("model: a\nbudget: {daily_usd:0}", ":2: budget.daily_usd:0: Unknown key. Write `daily_usd: VALUE`"),
        ("model: a\nbudget: {daily_usd: 1,000}", ":2: budget.0: Unknown key. If a comma has split a value"),
        ("budget: {daily_usd: 1.000}", ":1: budget.daily_usd: '1.000' can be read in two ways. Write 1000 or 1.00."),
        ("budget: {monthly_usd: $2.500}", "Write 2500 or 2.50."),
        ("budget: {daily_usd: 2,50}", "no separator"),
        ("budget:\n  daily_usd: 1,000", ":2: budget.daily_usd: '1,000' is not a number. Write a number with no sep"),
        ("budget:\n  daily_usd:5", "must be a mapping, written as `key: value`"),
        ("budget:\n  daily_usd:", ":2: budget.daily_usd: This key has no value"),
        ("budget: {daily_usd}", "budget.daily_usd: This key has no value"),
        ("database_url:", "database_url: This key has no value"),
        ("```yaml\nmodel: a\n```", "Line 1 is a Markdown fence"),
        ("budgte:", "Did you mean 'budget'?"),
        ("budgte: null", "Did you mean 'budget'?"),
        ("channels:\n  telegram:", ":2: channels.telegram: This key has no value"),
        ("models: {a: {name: b, settings: {temperature:0}}}", "'temperature:0' has no value"),
        ("mcp_servers: {a: {command: b, type: pipe}}", "Choose from: http, sse, stdio"),
        ("budget: {daily_usd: true}", "budget.daily_usd"),
        ("daemon: 5", "must be a mapping"),
        ("- a list", "must be a mapping"),
        ("a:\n\tb: 1", "config.yaml:2: This is not valid YAML"),
        ("model:\xa0a\ntimezone: UTC", "Line 1 holds a no-break space"),
        ("models: {a: {price: 0}}", "models.a.name: This is required"),
        ("models: {a: {name: b, settings: {temprature: 1}}}", "Did you mean 'temperature'?"),
        ("models: {a: {name: b, settings: {max_tokens: 9}}}", "set `max_output_tokens` beside"),
        ("mcp_servers: {a: {env: {DEBUG: true}}}", "env.DEBUG: This must be text. Put it in quotes."),
        ("model: a\nmodel: b", "duplicate key"),
        ("model: wrok\nmodels: {work: {name: b}}", "Did you mean 'work'?"),
        ("model: opnai:gpt", "Did you mean 'openai'?"),
        ("model: anthropic:claude", "ANTHROPIC_API_KEY"),
    ],
)
def test_wrong_config_exits_2_with_the_place_and_the_nearest_right_value(crew, text, told):
    (crew.path / "config.yaml").write_text(text)
    ran = crew("run", "Go", "--json")
    assert (ran.code, list(ran.json)) == (2, ["error"])
    assert told in ran.err
    assert len(ran.err.splitlines()) == 1


def test_an_unset_variable_is_an_error_only_where_it_is_used(crew):
    crew.configure(models=crew.config["models"] | {"other": crew.model | {"api_key": "${NOT_SET}"}})
    assert crew("run", "Go").code == 0
    ran = crew("run", "Go", "--model", "other")
    assert ran.code == 2
    assert "${NOT_SET}" in ran.err


def test_a_number_may_come_from_a_variable_and_an_empty_key_is_left_out(crew, monkeypatch):
    monkeypatch.setenv("AT_ONCE", "7")
    (crew.path / "config.yaml").write_text("channels:\ndaemon:\n  concurrency: ${AT_ONCE}\n")
    assert crew.home.config.daemon.concurrency == 7


def test_text_that_looks_like_a_number_stays_as_typed(crew):
    (crew.path / "config.yaml").write_text("mcp_servers: {a: {command: uvx, args: [-p, 3.10], env: {PIN: 0123}}}")
    server = crew.home.config.mcp_servers["a"]
    assert (server.args, server.env) == (["-p", "3.10"], {"PIN": "0123"})


@pytest.mark.parametrize("line", ["OTHER: hush-hush", "OTHER='hush-hush", "OTHER=\u201chush-hush\u201d"])
def test_a_line_of_dotenv_that_would_be_lost_is_named_and_not_shown(crew, line):
    (crew.path / ".env").write_text(f"WORK_KEY={KEY}\n\n{line}\n")
    ran = crew("run", "Go")
    assert (ran.code, ".env:3: " in ran.err, "hush" in ran.err, crew("runs", "list").code) == (2, True, False, 0)


def test_a_pasted_rule_that_would_match_nothing_is_refused(crew):
    persona = '[persona]\nid = "default"\napproval.deny = ["shell_exec(rm\xa0*)"]\n'
    (crew.path / "personas" / "default.toml").write_text(persona)
    assert "no-break space" in crew("run", "Go").err


def test_settings_are_read_as_meant(crew):
    (crew.path / "config.yaml").write_text(
        "budget:\n  daily_usd: $2.50\n  monthly_usd: null\nretention: 6min\nfallback_models: ollama:a, ollama:b\n"
    )
    config = crew.home.config
    assert (config.budget.daily_usd, config.budget.monthly_usd, config.retention) == (2.5, None, 360)
    assert config.fallback_models == ["ollama:a", "ollama:b"]


@pytest.mark.parametrize("amount", ["1,000", '"1,000"', "2,5", "1.000", ""])
def test_an_amount_with_a_separator_is_refused_in_a_persona_and_as_an_option(crew, model, amount):
    assert "--max-cost" in crew("run", "Go", "--max-cost", amount.strip('"') or " ").err
    persona = f'[persona]\nid = "default"\nbudget = {{daily_usd = {amount}}}\n'
    (crew.path / "personas" / "default.toml").write_text(persona)
    assert "default.toml:3" in crew("run", "Go").err
    assert not model.requests


PLAIN = {
    "APP_ENV": "production",
    "CITY": "Amsterdam",
    "REGION": "eu-central-1",
    "OWNER": "Maria van den Berg",
    "EMAIL": "maria@example.com",
    "SITE": "https://shop.example.com/api/v2",
    "SHOP": "MyLittleShop",
    "SINCE": "2027-03-01",
    "SECRET_BACKEND": "keychain",
    "MAX_TOKENS_A_DAY": "20000000",
    "TELEGRAM_CHAT_ID": "-1001234567890",
    "BOX": "nightcrew01",
}
SECRET = {
    "DB_PASSWORD": "correcthorse",
    "SMTP_PASS": "wintertime",
    "STRIPE_KEY_2": "plainwords",
    "ACME": "f3a9c1d07b2e4856",
    "OTHER": "sk-live-Zq8xT2mVw9Lk",
    "LETTERS": "kQzPwXnRtYbV",
    "MIXED": "xY!7q^Lp*2",
    "GROUPS": "A1B2-C3D4-E5F6",
    "LOGIN": "550e8400-e29b-41d4-a716-446655440000",
    "CACHE": "redis://me:sunshine@cache.example.com",
}


def test_only_secrets_are_masked_and_commands_get_nothing_of_dotenv(crew, monkeypatch):
    (crew.path / ".env").write_text("".join(f"{name}={value}\n" for name, value in (PLAIN | SECRET).items()))
    for name, value in (PLAIN | SECRET | {"COPY": "production"}).items():
        monkeypatch.setenv(name, value)
    env = crew.home.env
    assert (env.mask(PLAIN), env.mask(SECRET), env.mask("sunshine")) == (PLAIN, dict.fromkeys(SECRET, MASK), MASK)
    assert not env.for_commands().keys() & {*PLAIN, *SECRET, "COPY"}


def test_model_settings_reach_the_request(crew, model, monkeypatch):
    monkeypatch.setenv("WARMTH", "0.5")
    settings = {"temperature": "${WARMTH}", "reasoning_effort": "high", "openai_user": "me", "extra_body": {"min_p": 1}}
    crew.configure_model(settings=settings)
    crew("run", "Go")
    assert [model.last[key] for key in ("temperature", "reasoning_effort", "user", "min_p")] == [0.5, "high", "me", 1]


@pytest.mark.parametrize(("effort", "thinking"), [("low", "low"), ("none", False)])
def test_reasoning_effort_is_a_hosted_model_s_thinking(crew, effort, thinking):
    crew.configure_model(provider="anthropic", settings={"reasoning_effort": effort})
    assert crew.home.config.models["work"].settings == {"thinking": thinking}


def test_model_settings_are_the_library_s_but_for_those_that_we_set():
    theirs, ours = set(LibrarySettings.__annotations__), set(ModelSettings.model_fields)
    assert theirs ^ ours == {"reasoning_effort", "max_tokens", "timeout", "request_timeout", "max_retries"}


def test_the_form_of_every_section_in_the_manual_loads(crew):
    (crew.path / "config.yaml").write_text(
        "execution:\n  docker: {image: a, environment: [A=1], memory_limit: 2g, cpu_limit: 2, network: none}\n"
        "channels:\n  telegram: {token: '${T}', chat_id: -100123, allowed_users: [1, 2]}\n"
        "remote: {hosts: {gpu: {ssh_host: g, agent: hermes, toolsets: [a]}}}\nmcp_servers: {a: {command: b}}\n"
    )
    config = crew.home.config
    assert (config.execution.docker.environment, config.channels["telegram"].chat_id) == ({"A": "1"}, "-100123")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(crew, encoding):
    for name in ("config.yaml", ".env"):
        (crew.path / name).write_text((crew.path / name).read_text(), encoding=encoding, newline="\r\n")
    assert crew("run", "Go").code == 0


@pytest.mark.parametrize(
    "spoil", [lambda path: path.write_text("model: ["), lambda path: path.write_text(""), os.remove]
)
def test_a_broken_edit_leaves_a_long_lived_process_its_settings(crew, spoil):
    assert crew.home.config.model == "work"
    spoil(crew.path / "config.yaml")
    assert crew.home.config.model == "work"
    crew.configure(model="ollama:x")
    assert crew.home.config.model == "ollama:x"


def test_secrets_reach_no_command_journal_or_file(crew, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-from-the-environment")
    (crew.work / "copy").write_text(f"key={KEY}\n")
    leak = call("write_file", path="copy", content=f"key={MASK}")
    model.says(
        call("shell_exec", command="env | grep -c -e WORK_KEY -e sk-ant"), call("read_file", path="copy"), leak, "Ok"
    )
    crew("run", f"My key is {KEY}")
    counted, read, refused = model.last.results
    assert counted.startswith("0\n")
    assert read == f"key={MASK}\n"
    assert refused.startswith("Nothing was run")
    assert (crew.work / "copy").read_text() == f"key={KEY}\n"
    assert KEY.encode() not in b"".join(path.read_bytes() for path in crew.path.glob("nightcrew.db*"))


def test_pass_env_hands_a_secret_to_commands_and_it_is_still_masked(crew, model):
    crew.configure(execution={"pass_env": ["WORK_KEY"]})
    model.says(call("shell_exec", command="echo $WORK_KEY"), "Done.")
    crew("run", "Go")
    assert model.last.results == [MASK]


@given(st.integers(0, 10**8))
def test_a_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text("aé€→日😀 ;\n", max_size=20), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_misread(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding), "file") == text
