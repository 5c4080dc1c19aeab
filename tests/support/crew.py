"""A home of a test's own, and the command line on it."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import psutil
import pytest

from nightcrew.app import open_home
from nightcrew.cli.main import invoke
from nightcrew.text import replace_file
from tests.support.model import KEY

TRUSTING_PERSONA = '[persona]\nid = "default"\n[persona.approval]\ndefault_policy = "auto-approve"\n'


def eventually(condition, patience=60):
    """The condition's first true value. The patience is for a busy machine: no test is about speed."""
    deadline, spent = time.monotonic() + patience, time.thread_time()
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        # A costly look is a rare one, or looking would take the core from what is looked for.
        time.sleep(min(0.03 + 10 * (time.thread_time() - spent), 0.3))
        spent = time.thread_time()
    return value


def written(path):
    """The file's text, or nothing while it is missing."""
    return path.read_text() if path.exists() else ""


def prelude(*files):
    """The environment in which each Python process first runs these files."""
    paths = [str(Path(__file__).with_name("prelude")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": ":".join(filter(None, paths)), "PRELUDE": ":".join(map(str, files))}


def for_its_tree(daemon, act):
    with suppress(psutil.NoSuchProcess):
        act(root := psutil.Process(daemon.pid))  # first, so that it starts no child which is passed over
        for child in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                act(child)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def absent(what):
    """Skip for want of a server. CI installs them all, so there it fails. If the machine refuses one, just skip."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed.")


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Crew:
    """Its default persona approves every call. Delete `personas/default.toml` for the built-in one."""

    python = sys.executable

    def __init__(self, folder: Path, model_url: str):
        self.path, self.work = folder / "home", folder / "work"
        self.work.mkdir(parents=True)
        self.path.mkdir(mode=0o700)
        replace_file(self.path / "personas" / "default.toml", TRUSTING_PERSONA)
        replace_file(self.path / ".env", f"WORK_KEY={KEY}\n")
        self.model = {"provider": "openai-compatible", "base_url": f"{model_url}/v1", "api_key": "${WORK_KEY}"}
        self.model |= {"name": "scripted", "price": {"input": 3.0, "output": 15.0}}
        self.config = {}
        self.configure(model="work", models={"work": self.model}, timezone="UTC", server={"port": 0})
        self._started = []

    def configure(self, **sections):
        self.config |= sections
        replace_file(self.path / "config.yaml", json.dumps(self.config, indent=1))

    def configure_model(self, **settings):
        self.configure(models=self.config["models"] | {"work": self.model | settings})

    @cached_property
    def home(self):
        return open_home(self.path)

    def __call__(self, *arguments, stdin=b""):
        """Run a command in this process, which spares it two seconds of imports."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, NIGHTCREW_HOME=str(self.path)),
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            code = invoke([str(argument) for argument in arguments])
        return Ran(code, out.getvalue(), err.getvalue())

    def json(self, *arguments, **options):
        return self(*arguments, "--json", **options).json

    def spawn(self, *arguments, program=("-m", "nightcrew"), **options):
        """Run a command as a real process."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        defaults |= {"cwd": self.work, "env": os.environ | {"NIGHTCREW_HOME": str(self.path)} | options.pop("env", {})}
        self._started.append(subprocess.Popen([self.python, *program, *map(str, arguments)], **defaults | options))
        return self._started[-1]

    def daemon(self, **options):
        """A real daemon, once it ticks."""
        process = self.spawn("daemon", "run", "--quiet", stdout=None, stderr=None, **options)
        eventually(lambda: process.poll() is not None or self.json("daemon", "status").get("ticking"))
        return process

    def doomed_daemon(self, side, point):
        """Run a daemon until it is killed at a commit. See `doomed.py`."""
        env = prelude(Path(__file__).with_name("doomed.py")) | {"DOOM": f"{side} {point}"}
        assert self.spawn("daemon", "run", "--quiet", env=env).wait(60) == -9

    def workers_of(self, daemon):
        """Its worker processes, which are forked from its child."""
        forked = (each for child in psutil.Process(daemon.pid).children() for each in child.children())
        return [each for each in forked if is_running(each.pid)]

    def run_with(self, status, job=None):
        """The newest run that has this status, once there is one."""
        found = eventually(
            lambda: [r for r in self.json("runs", "list", "--status", status) if job in (None, r["job"])]
        )
        return found[0]

    def close(self):
        """End what the test started, and the detached processes that those started for this home."""
        for process in self._started:
            family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.kill()
            for child in family:
                with suppress(psutil.Error):
                    child.kill()
            process.wait()
        for process in psutil.process_iter(["cmdline"]):
            if ["nightcrew", "--home", str(self.path)] == (process.info["cmdline"] or [])[2:5]:
                with suppress(psutil.Error):
                    process.kill()
