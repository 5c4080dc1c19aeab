import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import nightcrew
from nightcrew.runs import owners, records
from tests.support.crew import Crew, eventually, written
from tests.support.model import ScriptedModel
from tests.support.sshd import Sshd


@pytest.fixture(scope="module")
def sshd():
    with Sshd() as server:
        yield server


class Box:
    """The host `box`: a real sshd, and a workspace root behind it."""

    def __init__(self, crew, sshd, folder):
        self.crew, self.sshd, self.folder, self.root = crew, sshd, folder, folder / "root"
        self.root.mkdir(parents=True)
        self.settings = {"ssh_host": "box", "ssh_binary": str(sshd.ssh), "workspace_root": str(self.root)}
        self.configure()

    def configure(self, **settings):
        self.settings |= settings
        self.crew.configure(remote={"hosts": {"box": self.settings}})

    def install(self, agent, *argv, **variables):
        script = self.folder / agent
        exports = "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items())
        script.write_text(f'#!/bin/sh\n{exports}exec {shlex.join(map(str, argv))} "$@"\n')
        script.chmod(0o755)
        self.configure(**{f"{agent}_binary": str(script)})

    def run(self, prompt="Do it.", *options):
        """A whole job, driven in this process, as `remote result` shows it."""
        ran = self.crew("run", prompt, "--host", "box", *options, "--json")
        assert "id" in ran.json, ran.err
        return self.result(ran.json["id"])

    def result(self, job_id, *options):
        return self.crew.json("remote", "result", job_id, *options)

    def delegate(self, goal="Do it.", *options):
        return self.crew.json("remote", "delegate", goal, *options)

    def written(self, name):
        """The text of a file in the root, once a command has put it there."""
        return eventually(lambda: written(self.root / name).strip())

    def kill_controller(self, job_id):
        owner = eventually(lambda: records.get(self.crew.home, job_id).owner)
        os.kill(int(owner.partition("-")[0]), 9)
        eventually(lambda: not owners.is_alive(self.crew.home, owner))


@pytest.fixture
def box(crew, sshd, tmp_path):
    return Box(crew, sshd, tmp_path.resolve() / "box")


@pytest.fixture
def far(box):
    """A second nightcrew on the box, with a home and a model of its own."""
    with ScriptedModel() as model:
        made = Crew(box.folder, model.url)
        made.says, made.asked = model.follows, model.requests
        source = Path(nightcrew.__file__).parents[1]
        box.install("nightcrew", sys.executable, "-m", "nightcrew", NIGHTCREW_HOME=made.path, PYTHONPATH=source)
        yield made
        made.close()


@pytest.fixture
def newer(box, request):
    """The stand-in for a newer Hermes on the box. Calling it lists its starts."""
    log = box.folder / "starts"
    log.touch()
    program = Path(__file__).with_name("newer_hermes.py")
    box.install("hermes", sys.executable, "-IS", program, MODE=getattr(request, "param", "stream-json"), LOG=log)
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]
