import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from nightcrew.jobs.importers import native
from tests.support.crew import Crew

TURN = {"kind": "agentTurn", "message": "Go"}


def load(crew, content, *flags, name="jobs.json", encoding="utf-8"):
    file = crew.work / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes((content if isinstance(content, str) else json.dumps({"jobs": content})).encode(encoding))
    return crew("cron", "import", file, *flags, "--json")


def stored(crew):
    return {job["name"]: job for job in crew.json("cron", "list")}


def hermes(name="job", **fields):
    return {
        "id": "0123456789ab",
        "name": name,
        "prompt": "Go",
        "schedule": {"kind": "cron", "expr": "0 9 * * *"},
    } | fields


def claw(name="job", **fields):
    return {"name": name, "schedule": {"kind": "cron", "expr": "0 9 * * *"}, "payload": TURN} | fields


def test_export_then_import_gives_the_same_jobs(crew, tmp_path, model):
    for name, *flags in [
        ("z", "--schedule", "every 90m", "--prompt", "Two\nlines: é ", "--timeout", "90", "--tools", "none"),
        ("a", "--after", "z", "--script", "echo 'no'", "--retries", "2", "--output", "file:out.md", "--webhook"),
        ("2024", "--schedule", "in 2h", "--prompt", "true", "--quiet", "--when", "test -e x", "--jitter", "5s"),
        ("rule", "--schedule", "RRULE:FREQ=DAILY;INTERVAL=3", "--prompt", "x", "--until", "2099-01-01", "--times", "4"),
    ]:
        assert crew("cron", "add", "--name", name, *flags).code == 0
    crew("cron", "pause", "rule")
    text = crew("cron", "export").out
    other = Crew(tmp_path / "other", model.url)
    assert other("cron", "import", "-", stdin=text.encode()).code == 0
    assert other("cron", "export").out == text
    assert [job | {"id": 0} for job in stored(other).values()] == [job | {"id": 0} for job in stored(crew).values()]
    assert {job["action"] for job in load(crew, text, name="jobs.yaml").json} == {"unchanged"}


@given(st.text(st.sampled_from("a \n\t\r#:'\"\\é\x85\u2028-|{"), max_size=12))
def test_any_prompt_survives_yaml(prompt):
    assert YAML().load(native.as_yaml({"jobs": [{"prompt": prompt}]})) == {"jobs": [{"prompt": prompt}]}


@pytest.mark.both_databases
def test_the_same_file_twice_updates_and_never_doubles(crew):
    entries = [hermes("a/b"), hermes("a/b", prompt="Other", repeat={"times": 5, "completed": 2})]
    assert [job["action"] for job in load(crew, entries, "--dry-run").json] == ["added", "added"]
    assert stored(crew) == {}
    load(crew, entries)
    before = stored(crew)
    assert before["a-b-2"]["times"] == 3
    entries[1] = hermes("a/b", prompt="New")
    assert [job["action"] for job in load(crew, entries).json] == ["unchanged", "updated"]
    after = stored(crew)
    assert [job["id"] for job in after.values()] == [job["id"] for job in before.values()]
    assert (after["a-b-2"]["prompt"], after["a-b-2"]["times"]) == ("New", None)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("{name: b, schedul: '@daily', prompt: x}", "schedul"),
        ("{name: b, schedule: '61 * * * *', prompt: x}", "minute"),
        ("{name: b, after: b, prompt: x}", "cycle"),
        ("{name: b, schedule: '@daily', prompt: x, output: telegram}", "notify:telegram"),
        ("{name: a, schedule: '@daily', prompt: x}", "Two jobs"),
        ("just words", "mapping"),
        ("{name: b, schedule: '@daily', prompt: Sum up, and never delete}", "'and never delete' has no value"),
        ("prompt: Sum up #general and never delete\n  name: b\n  schedule: '@daily'", "quotes"),
        ("prompt: Sum up\n    #general\n  name: b\n  schedule: '@daily'", "quotes"),
        ("script: echo 'a # b'\n  name: b\n  schedule: '@daily'", "quotes"),
        ("output: notify:slack #general\n  name: b\n  schedule: '@daily'\n  prompt: x", "quotes"),
        ("max_cost:\n  name: b\n  schedule: '@daily'\n  prompt: x", "no value"),
    ],
)
def test_a_fault_in_our_own_file_names_its_line_and_imports_nothing(crew, second, words):
    ran = load(crew, f"jobs:\n- {{name: a, schedule: '@daily', prompt: x}}\n- {second}\n", name="jobs.yaml")
    assert (ran.code, "jobs.yaml:3" in ran.err, words in ran.err) == (2, True, True), ran.err
    assert stored(crew) == {}


@pytest.mark.parametrize("text", ["", "Dear diary", '{"jobs": [', '{"a": 1}', "[" * 100_000])
def test_what_is_no_jobs_file_is_refused(crew, text):
    assert load(crew, text, name="file").code == 2


def test_a_job_whose_channel_is_not_set_up_is_paused_until_it_is(crew):
    [job] = load(crew, [hermes(deliver="origin,local", origin={"platform": "telegram", "chat_id": -5})]).json
    assert (job["status"], stored(crew)["job"]["output"]) == ("paused", "notify:telegram:-5,log")
    assert "not set up" in job["notes"][-1]
    assert crew("cron", "resume", "job").code == 2
    crew.configure(channels={"telegram": {"token": "123:abcdefgh", "api_url": "http://127.0.0.1:1"}})
    assert crew.json("cron", "resume", "job")["status"] == "active"


def test_an_export_names_a_secret_and_does_not_hold_it(crew):
    (crew.path / ".env").write_text("HOOK=very-secret-path\n")
    route = "webhook:http://127.0.0.1:1/very-secret-path"
    crew("cron", "add", "--name", "a", "--schedule", "@daily", "--script", "true", "--output", route)
    text = crew("cron", "export").out
    assert "webhook:http://127.0.0.1:1/${HOOK}" in text
    assert load(crew, text, name="jobs.yaml").json[0]["action"] == "unchanged"


def test_no_report_of_a_job_shows_a_secret_of_its_routes(crew):
    (crew.path / ".env").write_text("HOOK=very-secret-path\n")
    crew.configure(channels={"discord": {"webhook_url": "http://127.0.0.1:1/very-secret-url"}})
    routes = "--output", "file:very-secret-path/out.md", "--on-failure", "webhook:http://127.0.0.1:1/very-secret-url"
    shown = [crew("cron", "add", "--name", "a", "--schedule", "@daily", "--script", "echo hi", *routes, "--json")]
    for command in (
        "cron run a",
        "cron export",
        "cron show a",
        "cron list",
        "cron logs a",
        "deliveries list",
        "report",
    ):
        shown += [crew(*command.split()), crew(*command.split(), "--json")]
    assert [ran for ran in shown if ran.code or "very-secret" in ran.out + ran.err] == []
    assert "hi" in (crew.work / "very-secret-path" / "out.md").read_text()
    assert crew("cron", "export").err == ""
    crew("cron", "edit", "a", "--output", "webhook:http://127.0.0.1:1/unknown,log")
    assert "URL of 'a' is written as it is" in crew("cron", "export").err


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (hermes(schedule={"kind": "cron", "expr": "1 2 * * * 30"}), {"schedule": "30 1 2 * * *", "quiet": True}),
        (hermes(timezone="America/Lima", grace_minutes=30), {"timezone": "America/Lima", "grace": 1800}),
        (hermes(catch_up=False), {"missed": "skip", "grace": 7200}),
        (hermes(catch_up=False, schedule={"kind": "interval", "minutes": 10}), {"missed": "skip", "grace": 300}),
        (hermes(grace_minutes=0), {"missed": "skip", "grace": 0}),
        (hermes(catch_up=True), {"missed": "once"}),
        (claw(payload=TURN | {"deliver": True, "channel": "Telegram", "to": "5"}), {"output": "notify:telegram:5"}),
        (claw(payload=TURN | {"provider": "slack", "to": "channel:C1"}), {"output": "notify:slack:C1"}),
        (claw(payload=TURN | {"deliver": False, "channel": "telegram", "to": "5"}), {"output": "log"}),
        (claw(schedule={"kind": "at", "atMs": 4070944800000}), {"next_run": "2099-01-01T19:00:00+09:00"}),
        (hermes(enabled="false"), {"status": "paused"}),
        (claw(enabled="False"), {"status": "paused"}),
        (hermes(enabled=False), {"status": "paused"}),
        (hermes(context_from=["self"]), {"prompt": "Go\n\nYour last result:\n{last_output}", "status": "active"}),
        (hermes(model="scripted", enabled_toolsets=["web"]), {"model": "work", "tools": ["web_fetch", "web_search"]}),
        (claw(schedule={"kind": "cron", "expr": "30 1 2 * * *", "tz": "Asia/Tokyo"}), {"timezone": "Asia/Tokyo"}),
        (claw(schedule={"kind": "at", "at": "2099-01-01T10:00"}), {"next_run": "2099-01-01T19:00:00+09:00"}),
        (claw(payload={"kind": "command", "argv": ["echo", "a b;"]}), {"script": "echo 'a b;'"}),
        (
            claw(delivery={"mode": "announce", "channel": "telegram", "to": "-100:topic:7"}),
            {"output": "notify:telegram:-100:7"},
        ),
    ],
)
def test_what_carries_over(crew, entry, expected):
    crew.configure(timezone="Asia/Tokyo")
    load(crew, [entry])
    assert {key: stored(crew)["job"][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("entry", "status", "words"),
    [
        (hermes(context_from=["other"]), "paused", "other"),
        (hermes(deliver="all"), "paused", "--output"),
        (hermes(skills=["absent"]), "paused", "absent"),
        (hermes(model="mystery"), "paused", "mystery"),
        (hermes(prompt="Fill in {input}"), "paused", "placeholder"),
        (hermes(schedule={"kind": "cron", "expr": "0 9 */2 * 1"}), "paused", "weekday"),
        (hermes(schedule={"kind": "once", "run_at": "2020-01-01T00:00Z"}), "done", "no time left"),
        (hermes(schedule={"kind": "cron", "expr": "99 9 * * *"}), None, "minute"),
        (hermes(repeat="twice"), None, "wrong type"),
        (claw(trigger={"script": "x"}), "paused", "every tick"),
        (claw(sessionTarget="main"), "paused", "conversation"),
        (claw(schedule={"kind": "cron", "expr": "0 9 1 * +1"}), "paused", "weekday"),
        (claw(delivery={"mode": "announce", "channel": "last"}), "paused", "--output"),
        (claw(schedule={"kind": "on-exit", "command": "x"}), None, "on-exit"),
        (claw(declarationKey="heartbeat:main"), None, "own jobs"),
    ],
)
def test_what_would_differ_is_paused_or_left_out_and_stops_no_other(crew, entry, status, words):
    job, other = load(crew, [entry, hermes("other")]).json
    assert (job["status"], other["status"]) == (status, "active")
    assert words in " ".join(job["notes"])
    assert ("job" in stored(crew)) == bool(status)


def test_hermes_scripts_zone_and_failure_mark_work_as_they_did(crew, model):
    (crew.work / "scripts").mkdir()
    (crew.work / "scripts" / "my gate.sh").write_text('echo "seen $1"; echo "{\\"wakeAgent\\": $WAKE}"')
    (crew.work / "config.yaml").write_text("timezone: Europe/Berlin\n")
    entries = [
        hermes(script="my gate.sh", prompt="Or say [CRON_FAILURE]"),
        hermes("bare", script="my gate.sh", no_agent=1),
    ]
    load(crew, entries, name="cron/jobs.json")
    job = stored(crew)["job"]
    assert (job["status"], job["timezone"]) == ("active", "Europe/Berlin")
    for wake, code in (("true", 0), ("false", 1)):
        gate = subprocess.run(f"export WAKE={wake}; {job['when']}", shell=True, capture_output=True, text=True)
        assert (gate.returncode, gate.stdout[:4]) == (code, "seen")
    assert crew.json("cron", "run", "bare")["output"].startswith("seen")
    model.says("[CRON_FAILURE]\nIt broke.", "No [CRON_FAILURE] today.")
    assert [crew.json("cron", "run", "job")["status"] for _ in range(2)] == ["failed", "succeeded"]


CRONTAB = """\
# m h dom mon dow command
GREETING = "hello  $there"
CRON_TZ=Asia/Tokyo

*/5\t9-17 * * mon-fri echo "$GREETING" 100\\% # a remark
@daily cat%one%two
@reboot echo up
what is this
MAILTO=me@example.org
0 0 * * * echo mailed
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_crontab_becomes_script_jobs_that_do_what_cron_did(crew, encoding, monkeypatch):
    monkeypatch.setenv("HOME", str(crew.work))
    found = load(crew, CRONTAB.replace("\n", "\r\n"), name="crontab", encoding=encoding).json
    assert [job["status"] for job in found] == ["active", "active", None, None, "paused"]
    assert [crew.json("cron", "run", job["name"])["output"] for job in found[:2]] == ["hello  $there 100%", "one\ntwo"]
    assert stored(crew)[found[0]["name"]]["timezone"] == "Asia/Tokyo"
    again = load(crew, "\n" + CRONTAB.replace("@daily", "@weekly"), name="crontab").json
    assert [job["action"] for job in again[:2]] == ["unchanged", "updated"]


@pytest.mark.parametrize("prompt", ['"Sum up #general" # why', "|-\n    Sum up #general", "&p 'Sum up #general'"])
def test_a_quoted_hash_is_read_whole_and_comments_are_comments(crew, prompt):
    text = f"jobs:\n- name: a  # first\n  prompt: {prompt}\n  # when\n  schedule: 0 9 * * * #daily\n  model: null\n"
    assert load(crew, text, name="jobs.yaml").code == 0
    assert stored(crew)["a"]["prompt"] == "Sum up #general"


def test_no_reply_from_a_command_is_silent(crew):
    load(crew, [claw(payload={"kind": "command", "argv": ["echo", "NO_REPLY"]})])
    crew("cron", "edit", "job", "--output", "file:out.md")
    assert crew("cron", "run", "job").code == 0
    assert [each["status"] for each in crew.json("deliveries", "list")] == ["suppressed"]


def test_a_hermes_schema_binds_the_answer(crew, model):
    load(crew, [hermes(output_schema={"type": "array"})])
    model.says("Prose.", "[1]")
    assert crew.json("cron", "run", "job")["output"] == "[1]"


def test_a_pre_run_script_that_fails_fails_the_slot(crew):
    script = crew.work / "gate.sh"
    script.write_text("echo '{\"wakeAgent\": false}'; echo no route >&2; exit 3")
    load(crew, [hermes(script=str(script), schedule={"kind": "cron", "expr": "* * * * * *"})])
    crew.daemon()
    assert "no route\nThe script exited 3" in crew.run_with("failed")["error"]


def test_what_else_a_hermes_home_holds_is_named_with_a_way_to_bring_it(crew):
    load(crew, [hermes(skills=["ml/tuning"])], "--dry-run", name="my hermes/cron/jobs.json")
    for name in ("memories/MEMORY.md", "memories/USER.md", "SOUL.md", "skills/ml/tuning/SKILL.md"):
        (path := crew.work / "my hermes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"Words of {path.name}")
    said = crew("cron", "import", crew.work / "my hermes").out
    assert sorted(re.findall(r"Not imported: (\S+):", said)) == ["MEMORY.md", "SOUL.md", "USER.md", "skills"]
    for command in re.findall(r"`(mkdir.*?)`", said):
        subprocess.run(command, shell=True, check=True)
    assert crew("memory", "show").out.split("\n")[1:3] == ["Words of MEMORY.md", "Words of USER.md"]
    assert crew.json("cron", "import", crew.work / "my hermes")[0]["status"] == "active"


@pytest.mark.parametrize("kept", ["0 9 * * *", "0 17 * * *"])
@pytest.mark.parametrize("first", ["0 9 * * *", "0 17 * * *"])
def test_a_command_on_two_lines_fires_once_when_one_line_goes(crew, first, kept):
    load(crew, f"{first} backup\n{kept} backup\n", name="crontab")
    found = load(crew, f"{kept} backup\n", name="crontab").json
    assert [(job["action"], job["status"]) for job in found] == [("unchanged", "active"), ("updated", "paused")]
    assert [job["schedule"] for job in stored(crew).values() if job["status"] == "active"] == [kept]
    assert [job["action"] for job in load(crew, f"{kept} backup\n", name="crontab").json] == ["unchanged"]


def test_namesakes_keep_their_jobs_when_one_goes_or_they_change_places(crew):
    load(crew, [hermes(prompt="One"), hermes(prompt="Two")])
    assert [job["name"] for job in load(crew, [hermes(prompt="Two"), hermes(prompt="One")]).json] == ["job-2", "job"]
    assert [(job["name"], job["action"]) for job in load(crew, [hermes(prompt="Two")]).json] == [("job-2", "unchanged")]
