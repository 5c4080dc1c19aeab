"""nightcrew and its peers behind one face, each in a scratch home on the same scripted model."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx2

from benchmarks.harness import OURS, install_as_a_user_would
from tests.support.crew import Crew, eventually
from tests.support.model import KEY
from tests.support.peers import hermes_settings, installed
from tests.support.providers import Anthropic, settings_of

NANOBOT = ("nanobot-ai[api]==0.3.5",)
HERMES = "hermes-agent[anthropic]==0.19.0", "aiohttp"  # which its API server needs
CLAUDE = "claude-sonnet-5-5"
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
        installed(*HERMES), installed(*NANOBOT)
        install_as_a_user_would()
        unshare = ["unshare", "-n", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        again = [sys.executable, "-m", module, "--enclosed", *sys.argv[1:]]
        os.execvp("unshare", [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again])
    Crew.python = OURS


class AnthropicForAll(Anthropic):
    """The peers send their key in the older header, and plain text where nightcrew sends blocks."""

    def handle(self, request):
        request.headers.setdefault("authorization", f"Bearer {request.headers.get('x-api-key')}")
        return super().handle(request)

    def _as_chat(self, body):
        return body | {"tools": []}

    def _refusal(self, asked):
        return None


class Nightcrew:
    shell = "shell_exec"

    def __init__(self, crew, *options):
        self.crew, self.options = crew, options
        # The built-in persona, as a new user has it, so that each shell line is parsed and judged.
        (crew.path / "personas" / "default.toml").unlink(missing_ok=True)

    def use(self, model):
        if isinstance(model, Anthropic):
            self.crew.configure_model(**settings_of("anthropic", model))
        return self

    def one_shot(self, prompt):
        return self.crew.spawn("run", prompt, *self.options)

    def serve_http(self):
        """Its server, and a function that sends a prompt to it and waits for the answer."""
        daemon = self.crew.daemon()
        token = self.crew.json("dashboard", "--token")["token"]
        client = httpx2.Client(base_url=self.crew.home.url, headers={"Authorization": f"Bearer {token}"}, timeout=60)

        def ask(prompt):
            run = client.post("/api/runs", json={"prompt": prompt}).raise_for_status().json()
            return client.get(f"/api/runs/{run['id']}/events").text

        return daemon, ask

    def serve(self, due_times):
        for n, due in enumerate(due_times):
            at = datetime.fromtimestamp(due, UTC).isoformat()
            assert not self.crew(
                "cron", "add", "--name", f"job-{due}-{n}", "--schedule", at, "--prompt", f"Job {n}."
            ).code
        return self.crew.daemon()


class Peer:
    def __init__(self, folder, requirements, settings_file, settings):
        self.bin, self.home = installed(*requirements), folder / type(self).__name__
        (self.home / settings_file).parent.mkdir(parents=True)
        (self.home / settings_file).write_text(json.dumps(settings))

    def start(self, program, *arguments, errors=subprocess.PIPE, **variables):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
        env = {"HOME": str(self.home), "PATH": os.environ["PATH"]} | variables
        return subprocess.Popen([self.bin / program, *arguments], env=env, cwd=self.home, **pipes)

    def chat_completions(self, port):
        """A function that asks its server, once that is up. Each prompt is a new conversation."""
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
        client.headers["Authorization"] = f"Bearer {KEY}"

        def is_up():
            with suppress(httpx2.ConnectError):
                return client.get("/health")

        def ask(prompt):
            body = {"messages": [{"role": "user", "content": prompt}], "session_id": str(time.time_ns())}
            return client.post("/v1/chat/completions", json=body).text

        eventually(is_up)
        return ask


class Nanobot(Peer):
    shell = "exec"

    def __init__(self, folder, model):
        provider, name, path = ("anthropic", CLAUDE, "") if isinstance(model, Anthropic) else ("custom", "mock", "/v1")
        settings = {"agents": {"defaults": {"model": name, "provider": provider}}}
        settings["providers"] = {provider: {"apiKey": KEY, "apiBase": model.url + path}}
        super().__init__(folder, NANOBOT, ".nanobot/config.json", settings)

    def one_shot(self, prompt):
        return self.start("nanobot", "agent", "-s", f"cli:{time.time_ns()}", "-m", prompt)

    def serve_http(self):
        return self.start("nanobot", "serve", "--port", "8901", errors=subprocess.DEVNULL), self.chat_completions(8901)

    def serve(self, due_times):
        assert self.start("python", "-c", _ADD_NANOBOT_JOBS, json.dumps(due_times)).wait() == 0
        return self.start("nanobot", "gateway", errors=subprocess.DEVNULL)


class Hermes(Peer):
    shell = "terminal"

    def __init__(self, folder, model):
        settings = hermes_settings(model.url)
        if isinstance(model, Anthropic):
            settings["model"] |= {"default": CLAUDE, "base_url": model.url, "api_mode": "anthropic_messages"}
        super().__init__(folder, HERMES, ".hermes/config.yaml", settings)

    def one_shot(self, prompt):
        return self.start("hermes", "chat", "-Q", "-q", prompt)

    def serve(self, due_times, **variables):
        return self.start("hermes", "gateway", "run", errors=subprocess.DEVNULL, **variables)

    def serve_http(self):
        api = {"API_SERVER_ENABLED": "true", "API_SERVER_KEY": KEY, "API_SERVER_PORT": "8902"}
        return self.serve([], **api), self.chat_completions(8902)
