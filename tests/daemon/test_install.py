import os
import plistlib
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.crew import absent


@pytest.fixture(autouse=True)
def told(tmp_path, monkeypatch):
    """A scratch HOME, whose ~/bin holds service managers that only note what they are told."""
    tools, record = tmp_path / "my 100% $bin", tmp_path / "told"
    tools.mkdir()
    for name in ("systemctl", "launchctl"):
        (tools / name).write_text(f'#!/bin/sh\necho "$*" >> {record}\necho No bus. >&2\nexit ${{REFUSE:-0}}\n')
        (tools / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setattr("nightcrew.system.LINGERING", tmp_path / "linger")
    monkeypatch.setattr("sys.platform", "linux")
    return record


def test_install_records_path_starts_the_unit_and_warns_of_logout(crew, told):
    ran = crew("daemon", "install", "--json")
    unit = Path(ran.json["path"])
    lines = dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line)
    assert f"PATH={os.environ['PATH']}" in shlex.split(lines["Environment"].replace("%%", "%"))
    assert shlex.split(lines["ExecStart"])[3:] == ["--home", str(crew.path), "daemon", "run", "--quiet"]
    assert told.read_text() == f"--user daemon-reload\n--user enable {unit.name}\n--user restart {unit.name}\n"
    assert (lines["OOMPolicy"], "enable-linger" in ran.err) == ("continue", True)

    assert crew.json("daemon", "uninstall")["removed"]
    assert not unit.exists()
    assert told.read_text().endswith(f"--user disable --now {unit.name}\n")
    assert crew("daemon", "uninstall").out == "No service was installed.\n"


def test_systemd_accepts_the_unit(crew, told):
    if not shutil.which("systemd-analyze"):
        absent("systemd-analyze")
    unit = crew.json("daemon", "install", "--no-start")["path"]
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0
    assert "nightcrew" not in verdict.stderr
    assert not told.exists()


def test_a_refusal_and_a_key_that_the_service_will_lack_are_told(crew, monkeypatch):
    monkeypatch.setenv("REFUSE", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-only-in-this-shell")
    ran = crew("daemon", "install", "--json")
    assert not ran.json["started"]
    assert "No bus" in ran.err
    assert "will not see OPENAI_API_KEY." in ran.err
    assert "sk-only" not in Path(ran.json["path"]).read_text()


def test_a_launchd_agent_takes_the_place_of_one_that_is_slow_to_unload(crew, told, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    loaded = f'[ "$(grep -c ^print {told})" -lt 2 ]'
    answers = f"case $1 in print) {loaded};; bootstrap) ! {loaded};; esac"
    Path(shutil.which("launchctl")).write_text(f'#!/bin/sh\necho "$*" >> {told}\n{answers}\n')
    ran = crew("daemon", "install", "--json")
    assert ran.json["started"]
    agent = plistlib.loads(Path(ran.json["path"]).read_bytes())
    assert agent["EnvironmentVariables"]["PATH"] == os.environ["PATH"]
    assert told.read_text().endswith(f"bootstrap gui/{os.getuid()} {ran.json['path']}\n")
    assert "log out" in ran.err
