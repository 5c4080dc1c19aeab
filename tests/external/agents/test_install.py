import json
import subprocess

import pytest

from nightcrew.external.model_proxy import tokens
from nightcrew.memory.store import Memory
from tests.support.crew import eventually, is_running, written
from tests.support.model import KEY, Say

PHASES = ["toolchain", "provision_venv", "configure", "register", "enable", "smoke_test"]
BROKEN = "def main():\n    raise SystemExit('No module named yaml')\n"


def standings(crew):
    return {step["phase"]: step["status"] for step in crew.json("agent", "status")["phases"]}


def files(crew):
    return {path: path.stat().st_mtime_ns for path in crew.path.glob("agents/**/*")}


def works(crew, name):
    return crew.json("run", "Hello", "--agent", name).get("status") == "succeeded"


def test_an_install_does_each_phase_once_and_mends_what_goes_missing(crew, shop, model, tmp_path):
    shop.install_hermes()
    assert list(standings(crew).items()) == [(phase, "done") for phase in PHASES]
    assert not model.requests
    assert not list((tmp_path / "user").glob(".hermes"))
    assert [(each["name"], each["version"]) for each in crew.json("agent", "list")] == [
        ("hermes", "0.19.0"),
        ("opencode", None),
    ]
    assert {entry["phase"] for entry in crew.json("agent", "log", "--phase", "configure")} == {"configure"}
    assert set(crew.json("agent", "install", "hermes")["actions"].values()) == {"unchanged"}

    (crew.path / "agents/bin/hermes").unlink()
    assert (crew.json("agent", "status")["status"], standings(crew)["configure"]) == ("incomplete", "missing")
    settings = crew.path / "agents/hermes/.hermes/config.yaml"
    settings.write_bytes("display: {skin: mine}\r\nplugins: {enabled: [mine]}\r\n".encode("utf-16"))
    actions = crew.json("agent", "reprovision")["actions"]
    assert [phase for phase in actions if actions[phase] == "done"] == ["configure", "smoke_test"]
    assert all(text in settings.read_text() for text in ("skin: mine", "- mine", "- nightcrew"))

    shop.stage("0.20.0")
    repaired = crew.json("agent", "reprovision", "--repair", "--offline")
    assert (set(repaired["actions"].values()), repaired["version"]) == ({"done"}, "0.19.0")
    assert len(list(crew.path.glob("agents/programs/*"))) == 1
    crew("agent", "bootstrap", "--repair", "--offline", "--skip-phase", "enable", "--skip-phase", "smoke_test")
    assert crew.json("agent", "status")["service"]["keeper"] == "daemon"


def test_pip_serves_where_there_is_no_uv(crew, shop, monkeypatch):
    monkeypatch.setattr("nightcrew.external.agents.packages._uv", list)
    shop.install_hermes()
    assert any("-m pip install" in entry["text"] for entry in crew.json("agent", "log"))


def test_the_shim_passes_arguments_and_no_providers_key(crew, shop, monkeypatch):
    shop.install_hermes()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("HERMES_HOME", "/the/users/own")
    arguments = ["--help", "a b", "--debug", "--", "--json"]
    crew.configure(server={"port": 0, "public_url": "https://crew.example"})
    ran = subprocess.run([crew.path / "agents/bin/hermes", *arguments], text=True, capture_output=True, check=True)
    printed = ran.stdout
    assert "daemon start" in ran.stderr
    assert "crew.example" not in printed
    seen = json.loads(printed)
    assert seen["arguments"] == arguments
    assert KEY not in printed
    assert seen["environment"]["HERMES_HOME"] == str(crew.path / "agents/hermes/.hermes")
    assert tokens.bearer_of(crew.home, seen["environment"]["NIGHTCREW_GATEWAY_TOKEN"]).name == "hermes"


def test_a_dry_run_changes_nothing(crew, shop):
    assert set(crew.json("agent", "bootstrap", "--dry-run")["actions"].values()) == {"due"}
    assert not (crew.path / "agents").exists()
    shop.install_hermes()
    before = files(crew)
    actions = crew.json("agent", "bootstrap", "--dry-run", "--repair", "--skip-phase", "enable")["actions"]
    assert (actions.pop("enable"), set(actions.values())) == ("skipped", {"due"})
    assert files(crew) == before


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        (["install", "opencode"], "npm`"),
        (["install", "hermes", "--offline"], "pip wheel"),
        (["install", "hermis"], "Did you mean 'hermes'"),
        (["bootstrap", "--skip-phase", "smoke"], "smoke_test"),
        (["upgrade"], "nightcrew agent install"),
        (["status"], "nightcrew agent install"),
        (["status", "hermis"], "Did you mean 'hermes'"),
        (["log", "hermis"], "Did you mean 'hermes'"),
    ],
)
def test_a_refusal_names_the_mend_before_anything_changes(crew, monkeypatch, arguments, mend):
    monkeypatch.setenv("PATH", str(crew.work))
    ran = crew("agent", *arguments)
    assert (ran.code, mend in ran.err) == (2, True), ran.err
    assert not (crew.path / "agents").exists()


def test_an_install_says_when_there_is_no_model(crew, shop):
    crew.configure(model=None, models={})
    assert "nightcrew init" in crew("agent", "install", "opencode", "--skip-phase", "smoke_test").err


def test_skipped_phases_are_done_later(crew, shop):
    assert crew("agent", "install", "opencode", "--skip-phase", "register", "--skip-phase", "smoke_test").code == 0
    assert (standings(crew)["register"], crew.json("agent", "peers")) == ("skipped", [])
    assert crew("agent", "bootstrap").code == 0
    assert set(standings(crew).values()) == {"done"}


@pytest.mark.parametrize("switching", [False, True])
def test_a_killed_install_goes_on_where_it_stopped(crew, shop, switching):
    if switching:
        shop.install_hermes()
    (stall := shop.tools / "npm.stall").touch()
    process = crew.spawn("agent", "install", "opencode", "--switch")
    installer = eventually(stall.read_text)
    assert "Another" in crew("agent", "bootstrap").err
    process.kill()
    process.wait()
    assert works(crew, "hermes") if switching else "bootstrap" in crew("run", "Hello", "--agent", "opencode").err
    stall.unlink()
    actions = crew.json("agent", "bootstrap")["actions"]
    assert (actions.pop("toolchain"), set(actions.values())) == ("unchanged", {"done"})
    assert not is_running(installer)
    assert works(crew, "opencode")


def test_a_failed_upgrade_leaves_the_old_version_working(crew, shop):
    shop.install_hermes()
    shop.stage("0.20.0")
    shop.stage("0.21.0", BROKEN)
    for options, cause in [(["--to", "9.9"], "provision_venv failed"), ([], "No module named yaml")]:
        ran = crew("agent", "upgrade", "--offline", *options)
        assert (ran.code, cause in ran.err, "0.19.0 stays" in ran.err) == (1, True, True), ran.err
        assert works(crew, "hermes")
    assert crew("agent", "upgrade", "--to", "1 --pre").code == 2
    assert "from 0.19.0 to 0.20.0" in crew("agent", "upgrade", "--offline", "--to", "0.20.0").out
    assert crew.json("agent", "upgrade", "--offline", "--to", "0.20.0")["version"] == "0.20.0"
    assert crew.json("agent", "peers")[0]["metadata"]["hal0_state"]["hermes_version"] == "0.20.0"
    assert len(list(crew.path.glob("agents/programs/*"))) == 1


def test_a_switch_happens_only_once_the_new_agent_works(crew, shop):
    def everywhere():
        published = [card["metadata"]["agent_id"] for card in crew.json("agent", "peers")]
        return {*published, *(path.name for path in crew.path.glob("agents/bin/*"))}

    shop.install_hermes()
    old_token = (crew.path / "agents/hermes.token").read_text()
    assert "--switch" in crew("agent", "install", "opencode").err
    working = (shop.tools / "build").read_text()
    shop.tool("build", "exit 3")
    assert "status 3" in crew("agent", "install", "opencode", "--switch").err
    assert (everywhere(), works(crew, "hermes")) == ({"hermes"}, True)
    (shop.tools / "build").write_text(working)
    crew("cron", "add", "--name", "review", "--schedule", "@daily", "--prompt", "Review.", "--agent", "hermes")
    assert "job review needs hermes" in crew("agent", "install", "opencode", "--switch").err
    assert (everywhere(), works(crew, "opencode")) == ({"opencode"}, True)
    assert tokens.bearer_of(crew.home, old_token) is None
    assert (crew.path / "agents/hermes").exists()
    assert crew("agent", "uninstall", "hermes").code == 0
    assert ((crew.path / "agents/hermes").exists(), everywhere()) == (False, {"opencode"})


@pytest.mark.both_databases
def test_uninstall_takes_the_memory_and_the_card_unless_told_to_keep_them(crew, shop, monkeypatch):
    crew("agent", "install", "opencode")
    memory = Memory(crew.home, "private:opencode")
    memory.write("Tea.", None, "test")
    [card] = crew.json("agent", "peers")
    assert (card["tags"], card["metadata"]["namespace"]) == (["agent-identity", "opencode"], "private:opencode")
    assert crew("agent", "uninstall", "--keep-memory").code == 0
    assert crew("agent", "install", "opencode").code == 0
    assert (crew.json("agent", "peers"), memory.read()) == ([card], "Tea.\n")
    assert crew("agent", "uninstall").code == 0
    assert (crew.json("agent", "peers"), memory.history()) == ([], [])
    assert {path.name for path in files(crew) if path.is_file()} == {"state.json", "install.log"}

    for machine in ("one", "two"):
        monkeypatch.setenv("NIGHTCREW_MACHINE", machine)
        crew("agent", "install", "opencode")
    assert [card["metadata"]["host"] for card in crew.json("agent", "peers")] == ["one", "two"]


def test_its_service_is_a_user_unit_where_there_is_systemd(crew, shop, tmp_path):
    shop.tool("systemctl", 'echo "$@" >> "$0.log"')
    shop.install_hermes()
    [unit] = (tmp_path / "user/.config/systemd/user").iterdir()
    assert f'ExecStart="{crew.path}/agents/bin/hermes" "gateway" "run"' in unit.read_text()
    assert crew.json("agent", "restart")["unit"] == unit.name
    crew("agent", "uninstall")
    asked = [line.split()[1] for line in (shop.tools / "systemctl.log").read_text().splitlines()]
    assert asked == ["show-environment", "daemon-reload", "enable", "restart", "restart", "disable"]
    assert not unit.exists()


def test_else_the_daemon_keeps_its_service_up(crew, shop):
    def service(number):
        file = crew.path / "agents/hermes/services"
        return eventually(lambda: written(file).split()[number:])[0]

    shop.install_hermes()
    assert "daemon start" in crew("agent", "restart").err
    daemon = crew.daemon()
    first = service(0)
    assert crew.json("agent", "restart")["status"] == "restarted"
    second = service(1)
    daemon.kill()
    daemon.wait()
    crew.daemon()
    third = service(2)
    assert [is_running(pid) for pid in (first, second, third)] == [False, False, True]
    assert crew.json("agent", "status")["service"] == {"keeper": "daemon", "running": True}
    assert crew("agent", "uninstall").code == 0
    assert not is_running(third)


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        (["--agent", "hermes"], "`nightcrew agent install hermes`"),
        (["--agent", "hermez"], "Did you mean 'hermes'"),
        (["--agent", "hermes", "--backend", "sandbox"], "--backend local"),
        (["--agent", "hermes", "--tools", "read_file"], "--tools"),
    ],
)
def test_a_run_that_the_agent_cannot_do_is_refused(crew, options, mend):
    ran = crew("run", "Hello", *options)
    assert (ran.code, mend in ran.err) == (2, True), ran.err


def test_a_run_keeps_to_its_cost_and_its_time(crew, shop, model):
    crew("agent", "install", "opencode")
    assert crew.json("run", "Hello", "--agent", "opencode", "--max-cost", "0.0001")["reason"] == "budget"
    assert not model.requests
    model.says(Say("Late.", delay=600))
    assert crew.json("run", "Hello", "--agent", "opencode", "--timeout", "2s")["reason"] == "timeout"


def test_a_batch_can_use_the_agent(crew, shop, model):
    crew("agent", "install", "opencode")
    (crew.work / "items.txt").write_text("one\ntwo\n")
    ran = crew("batch", "run", "--prompt", "Spell {item}", "--input", "items.txt", "--agent", "opencode")
    assert ran.code == 0, ran.err
    assert sorted(asked.prompt.split("Spell ")[1][:3] for asked in model.requests) == ["one", "two"]


def test_a_call_that_a_crash_cut_off_is_audited_at_a_cancel(crew, shop, model):
    crew("agent", "install", "opencode", "--skip-phase", "smoke_test")
    model.says(Say("Late.", delay=600))
    process = crew.spawn("run", "Hello", "--agent", "opencode", env={"ASK_ABOUT": "make deploy"})
    eventually(lambda: model.requests)
    process.kill()
    process.wait()
    assert crew("runs", "cancel", crew.run_with("interrupted")["id"]).code == 0
    assert [(row["args"], row["outcome"]) for row in crew.json("audit", "list")] == [
        ({"command": "make deploy"}, "unknown")
    ]


def test_an_agent_that_cannot_load_its_session_is_not_sent_the_task_again(crew, shop, model):
    crew("agent", "install", "opencode")
    model.says(Say("Late.", delay=600))
    process = crew.spawn("run", "Hello", "--agent", "opencode")
    eventually(lambda: model.requests)
    assert "A run is using" in crew("agent", "uninstall").err
    process.kill()
    process.wait()
    run = crew.json("runs", "resume", crew.run_with("interrupted")["id"])
    assert (run["status"], len(model.requests)) == ("interrupted", 1)
