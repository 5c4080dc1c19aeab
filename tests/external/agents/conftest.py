import os
import sys
import zipfile
from pathlib import Path

import pytest

WORKING = Path(__file__).with_name("small_agent.py").read_text()
_NPM = """
for last; do [ "$before" = --prefix ] && prefix=$last; before=$last; done
if [ -e "$0.stall" ]; then echo $$ > "$0.stall"; exec sleep 600; fi
mkdir -p "$prefix/node_modules/opencode-ai" "$prefix/node_modules/opencode-any/bin"
echo "{\\"version\\": \\"${last#*@}\\"}" > "$prefix/node_modules/opencode-ai/package.json"
cp "$(dirname "$0")/build" "$prefix/node_modules/opencode-any/bin/opencode"
"""


class Shop:
    """Small packages under the agents' names: wheels for --offline, and an npm that fetches nothing."""

    def __init__(self, crew, tools):
        self.crew, self.tools, self.wheels = crew, tools, crew.path / "agents" / "wheels"
        self.tool("npm", _NPM)
        self.tool("build", WORKING, f"{sys.executable} -IS")

    def tool(self, name, text, interpreter="/bin/sh"):
        (self.tools / name).write_text(f"#!{interpreter}\n{text}\n")
        (self.tools / name).chmod(0o755)

    def stage(self, version="0.19.0", source=WORKING):
        self.wheels.mkdir(parents=True, exist_ok=True)
        info = f"hermes_agent-{version}.dist-info"
        with zipfile.ZipFile(self.wheels / f"hermes_agent-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("small_agent.py", source)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: hermes-agent\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\nhermes = small_agent:main\n")
            wheel.writestr(f"{info}/RECORD", "")

    def install_hermes(self):
        self.stage()
        ran = self.crew("agent", "install", "hermes", "--offline")
        assert ran.code == 0, ran.err


@pytest.fixture
def without_systemd(tmp_path, monkeypatch):
    """A folder at the head of PATH, whose `systemctl` finds no user session."""
    (tools := tmp_path / "tools").mkdir()
    (tools / "systemctl").write_text("#!/bin/sh\nexit 1\n")
    (tools / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    return tools


@pytest.fixture
def shop(crew, tmp_path, monkeypatch, without_systemd):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    return Shop(crew, without_systemd)
