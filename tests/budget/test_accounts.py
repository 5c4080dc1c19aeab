import re

import pytest

from nightcrew.budget import accounts
from nightcrew.errors import UsageError
from nightcrew.policy import personas

OTHERS = "# Mine.\nfallback_models:\n    - 'ollama:a'   # spare\n"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment.",
        OTHERS,
        f"database_url: null\n{OTHERS}",
        f"budget:\n# Nothing yet.\n{OTHERS}",
        f"budget: {{daily_usd: 1}}  # tight\n\n{OTHERS}",
        f"budget:\n  # Why.\n  daily_usd: 1  # tight\n  monthly_usd: 9\n\n{OTHERS}",
        f"---\n{OTHERS}budget:\n    monthly_usd: 9  # goes\n# The end.\n",
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_set_keeps_the_rest_of_config_yaml(crew, text, encoding, newline):
    config = crew.path / "config.yaml"
    config.write_text(text, encoding=encoding, newline=newline)
    assert crew("budget", "set", "--daily", "$2.50", "--monthly", "none", "--soft").code == 0
    assert crew.json("budget", "show")["budget"] == {"daily_usd": 2.5, "hard_cap": False}
    assert re.findall("#.*", config.read_text()) == re.findall("#.*", text)
    assert (OTHERS in config.read_text()) == (OTHERS in text)
    assert "monthly_usd" not in config.read_text()


@pytest.mark.parametrize("others", ["", "timezone: UTC  # here\n"])
@pytest.mark.parametrize("block", [False, True])
def test_the_cap_of_a_new_home_is_changed_and_lifted_with_every_comment_kept(crew, others, block):
    (config := crew.path / "config.yaml").unlink()
    crew("init")
    text = config.read_text() + others
    config.write_text(text.replace(" {daily_usd: 10}", "\n  daily_usd: 10") if block else text)
    for typed, cap in (("5", 5), ("none", None), ("7", 7)):
        assert crew.json("budget", "set", "--daily", typed)["budget"].get("daily_usd") == cap
        assert re.findall("#.*", config.read_text()) == re.findall("#.*", text)


@pytest.mark.parametrize("budget", ["budget:\n  daily_usd: 1\n", "budget: {daily_usd: 1, monthly_usd: 9}\n", ""])
def test_removing_the_last_cap_leaves_nothing_behind(crew, budget):
    (crew.path / "config.yaml").write_text(OTHERS + budget)
    assert crew("budget", "set", "--daily", "none", "--monthly", "none").code == 0
    assert (crew.path / "config.yaml").read_text() == OTHERS


@pytest.mark.parametrize(
    "text",
    [
        '# Mine.\n[persona]\nid = "ops"  # short\n',
        '[persona]\nid = "ops"\n[persona.budget]\n# Why.\ndaily_usd = 1  # tight\nmonthly_usd = 9\n# End.\n',
        '[persona]\nid = "ops"\nbudget = {daily_usd = 1, monthly_usd = 9}  # inline\n',
        '[persona]\nid = "ops"\nbudget.daily_usd = 1\nbudget.monthly_usd = 9\n[persona.prompt]\nsystem = "Hi"\n',
        'persona = {id = "ops"}\n',
    ],
)
def test_set_keeps_a_personas_comments(crew, text):
    path = crew.path / "personas" / "ops.toml"
    path.write_text(text)
    shown = crew.json("budget", "set", "--persona", "ops", "--daily", 5, "--monthly", "none", "--per-call", 1)
    assert shown["budget"] == {"daily_usd": 5, "per_call_max_usd": 1, "hard_cap": True}
    assert re.findall("#.*", path.read_text()) == re.findall("#.*", text)


def test_a_built_in_persona_gets_a_file_with_the_same_rights(crew):
    (crew.path / "personas" / "default.toml").unlink()
    before = personas.load(crew.home, "default")
    crew("budget", "set", "--persona", "default", "--daily", 5)
    after = personas.load(crew.home, "default")
    assert (after.budget.daily_usd, after.approval) == (5, before.approval)


def test_replace_clears_what_is_left_out_and_answers_in_hal0s_shape(crew):
    accounts.change(crew.home, "default", {"monthly_usd": 9, "hard_cap": False})
    assert accounts.replace(crew.home, "default", {"daily_usd": 5}) == {
        "budget": {"daily_usd": 5.0, "hard_cap": True},
        "spend": {"today_usd": 0, "mtd_usd": 0, "lifetime_usd": 0},
        "remaining": {"daily_usd": 5.0},
    }
    for wrong in ({"daily_usd": True}, {"dayly_usd": 1}):
        with pytest.raises(UsageError):
            accounts.replace(crew.home, "default", wrong)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *((("--daily", wrong), "--daily") for wrong in ("-1", "nan", "inf", "2,50", "")),
        (("--persona", "defualt", "--daily", 1), "'default'"),
        ((), "Name a cap"),
    ],
)
def test_a_wrong_cap_is_named_and_changes_nothing(crew, options, cause):
    before = (crew.path / "config.yaml").read_text()
    ran = crew("budget", "set", *options)
    assert (ran.code, cause in ran.err, (crew.path / "config.yaml").read_text()) == (2, True, before)


def test_an_agent_cannot_raise_its_own_cap(crew, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_RUN", crew.json("run", "Go")["id"])
    assert crew("budget", "set", "--daily", 99).code != 0
    assert "daily_usd" not in crew.json("budget", "show")["budget"]


def test_show_draws_spend_against_caps(crew):
    crew.configure_model(price={"input": 0, "output": 1000}, max_output_tokens=20)
    crew("budget", "set", "--persona", "default", "--daily", 0.08)
    crew("run", "Go")
    assert re.search(r"default +daily +\$0\.0200 +\$0\.0800 +█{5}░{15} 25%", crew("budget", "show").out)
