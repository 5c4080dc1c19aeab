"""nightcrew and its peers behind one face, each in a scratch home on the same scripted model."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

from benchmarks.harness import OURS, install_as_a_user_would
from tests.support.crew import Crew
from tests.support.model import KEY
from tests.support.peers import HERMES, hermes_settings, installed

NANOBOT = "nanobot-ai==0.3.5"
_ADD_NANOBOT_JOBS = """
import json, sys
from pathlib import Path
from nanobot.cron.service import CronService
from nanobot.cron.types import CronSchedule
service = CronService(Path.home() / ".nanobot/workspace/cron/jobs.json")
for n, due in enumerate(json.loads(sys.argv[1])):
    origin = {"session_key": f"cli:{n}", "origin_channel": "cli", "origin_chat_id": str(n)}
    service.add_job(f"job-{n}", CronSchedule("at", at_ms=int(due * 1000)), f"Job {n}.", **origin)
"""


def enter_a_network_of_loopback_alone(module):
    """Some of the peers' downloads have no off switch. Installs them, and starts this program again."""
    if "--enclosed" not in sys.argv:
        installed(HERMES), installed(NANOBOT)
        install_as_a_user_would()
        unshare = ["unshare", "-n", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        again = [sys.executable, "-m", module, "--enclosed", *sys.argv[1:]]
        os.execvp("unshare", [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again])
    Crew.python = OURS


class Nightcrew:
    shell = "shell_exec"

    def __init__(self, crew, *options):
        self.crew, self.options = crew, options
        # The built-in persona, as a new user has it, so that each shell line is parsed and judged.
        (crew.path / "personas" / "default.toml").unlink(missing_ok=True)

    def one_shot(self, prompt):
        return self.crew.spawn("run", prompt, *self.options)

    def serve(self, due_times):
        for n, due in enumerate(due_times):
            at = datetime.fromtimestamp(due, UTC).isoformat()
            assert not self.crew(
                "cron", "add", "--name", f"job-{due}-{n}", "--schedule", at, "--prompt", f"Job {n}."
            ).code
        return self.crew.daemon()


class Peer:
    def __init__(self, folder, requirement, settings_file, settings):
        self.bin, self.home = installed(requirement), folder / type(self).__name__
        (self.home / settings_file).parent.mkdir(parents=True)
        (self.home / settings_file).write_text(json.dumps(settings))

    def start(self, program, *arguments, errors=subprocess.PIPE):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
        env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        return subprocess.Popen([self.bin / program, *arguments], env=env, cwd=self.home, **pipes)


class Nanobot(Peer):
    shell = "exec"

    def __init__(self, folder, url):
        settings = {"agents": {"defaults": {"model": "mock", "provider": "custom"}}}
        settings["providers"] = {"custom": {"apiKey": KEY, "apiBase": f"{url}/v1"}}
        super().__init__(folder, NANOBOT, ".nanobot/config.json", settings)

    def one_shot(self, prompt):
        return self.start("nanobot", "agent", "-s", f"cli:{time.time_ns()}", "-m", prompt)

    def serve(self, due_times):
        assert self.start("python", "-c", _ADD_NANOBOT_JOBS, json.dumps(due_times)).wait() == 0
        return self.start("nanobot", "gateway", errors=subprocess.DEVNULL)


class Hermes(Peer):
    shell = "terminal"

    def __init__(self, folder, url):
        super().__init__(folder, HERMES, ".hermes/config.yaml", hermes_settings(url))

    def one_shot(self, prompt):
        return self.start("hermes", "chat", "-Q", "-q", prompt)

    def serve(self, due_times):
        return self.start("hermes", "gateway", "run", errors=subprocess.DEVNULL)
