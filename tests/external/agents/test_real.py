"""The real agents, installed by nightcrew. They run in a network that has only the scripted model."""

import json
import shutil
import sys
from dataclasses import dataclass, replace

import psutil
import pytest

from tests.support.crew import absent, eventually, is_running, written
from tests.support.model import KEY, call, error
from tests.support.peers import Enclosure

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@dataclass
class Kind:
    name: str
    shell: str
    remember: str
    write: str
    path: str


KINDS = [
    Kind("hermes", "terminal", "mcp__nightcrew__memory_write", "write_file", "path"),
    Kind("opencode", "bash", "nightcrew_memory_write", "write", "filePath"),
]


class Trial:
    def __init__(self, crew, model, kind, enclosure):
        self.crew, self.model, self.kind = crew, model, kind
        folder = crew.path.parent
        self._python = enclosure.wrap(shutil.which("env"), folder / "enclosed", folder / "user")

    def start(self, *arguments):
        """A real nightcrew process in the enclosure."""
        argv = [self._python, f"PYTHONPATH={':'.join(sys.path)}", sys.executable, "-m", "nightcrew", *arguments]
        return self.crew.spawn(*argv, program=("-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"))

    def shell(self, command):
        return call(self.kind.shell, command=command, description="A step")

    def job(self, name, *options):
        added = self.crew(
            "cron",
            "add",
            "--schedule",
            "in 1s",
            "--prompt",
            "Do it.",
            "--name",
            name,
            "--agent",
            self.kind.name,
            *options,
        )
        assert added.code == 0, added.err

    def run_of(self, job, *statuses):
        def stopped():
            runs = [run for run in self.crew.json("runs", "list") if run["job"] == job]
            return runs and runs[0]["status"] in (statuses or ("succeeded", "failed", "cancelled")) and runs[0]

        return eventually(stopped, 180)

    def pid_in(self, name):
        file = self.crew.work / name
        return int(eventually(lambda: written(file).strip(), 180))

    def install(self):
        crew, name = self.crew, self.kind.name
        fetched = crew("agent", "install", name, "--skip-phase", "smoke_test", "--skip-phase", "enable")
        assert fetched.code == 0, fetched.err
        process = self.start("agent", "bootstrap")
        assert process.wait() == 0, process.stderr.read()
        assert crew.json("agent", "status")["phases"][-1]["status"] == "done"
        assert not self.model.requests

    def does_a_scheduled_job(self):
        crew, model = self.crew, self.model
        model.says(self.shell("env | tee seen; false"), call(self.kind.remember, text="Tea, no sugar."), "All done.")
        self.job("plain", "--output", "file:result.txt")
        run = self.run_of("plain")
        assert (run["status"], run["output"], run["tool_calls"]) == ("succeeded", "All done.", 2), run
        assert "HOME=" in model.last.results[0]
        assert '→ shell_exec {"command": "env | tee seen; false"' in crew("runs", "logs", run["id"]).out
        assert run["tool_errors"] == 1
        assert KEY not in (crew.work / "seen").read_text()
        assert crew.json("memory", "show", "--namespace", f"private:{self.kind.name}")["text"] == "Tea, no sugar.\n"
        tokens = sum(asked.size // 4 for asked in model.requests)
        assert run["usage"]["cost_usd"] == pytest.approx((tokens * 3 + len(model.requests) * 20 * 15) / 1e6)
        assert {(e["tool"], e["outcome"]) for e in crew.json("audit", "list")} >= {("shell_exec", "executed")}
        eventually((crew.work / "result.txt").exists)

    def has_one_call_denied_and_one_approved(self):
        crew, model = self.crew, self.model
        rules = (
            '[persona]\nid = "careful"\n[persona.approval]\ndefault_policy = "ask"\ndeny = ["shell_exec(mkdir *)"]\n'
        )
        (crew.path / "personas" / "careful.toml").write_text(rules)
        command = "rm -rf junk; echo once >> gated"  # which Hermes has a question of its own about
        write = call(self.kind.write, **{self.kind.path: str(crew.work / "note.txt")}, content="Allowed.")
        model.says(self.shell("mkdir forbidden"), write, self.shell(command), "Written.")
        self.job("gated", "--persona", "careful", "--allow", "write_file(./*)")
        assert self.run_of("gated", "waiting", "succeeded", "failed")["status"] == "waiting"
        assert "Denied by policy" in model.last.results[0]
        [entry] = crew.json("agent", "approvals", "list")
        assert (entry["tool"], entry["args"]["command"]) == ("shell_exec", command)
        assert not (crew.work / "gated").exists()
        assert crew("approvals", "approve", entry["id"]).code == 0
        run = self.run_of("gated", "succeeded", "failed", "interrupted")
        assert (run["status"], run["output"]) == ("succeeded", "Written."), run
        assert (crew.work / "gated").read_text() == "once\n"
        assert (crew.work / "note.txt").read_text() == "Allowed."
        assert run["tool_calls"] >= 2
        assert not (crew.work / "forbidden").exists()

    def is_stopped_by_a_hard_cap(self):
        crew, model = self.crew, self.model
        rules = '[persona]\nid = "poor"\n[persona.approval]\ndefault_policy = "auto-approve"\n'
        (crew.path / "personas" / "poor.toml").write_text(f"{rules}[persona.budget]\ndaily_usd = 0.3\n")

        def wordy(asked):
            limit = asked.get("max_tokens") or asked["max_completion_tokens"]
            return replace(self.shell(f"echo {asked.turn}"), usage={"completion_tokens": limit})

        model.says(wordy)
        self.job("costly", "--persona", "poor")
        run = self.run_of("costly")
        assert (run["status"], run["reason"]) == ("failed", "budget"), run
        assert 0.06 < run["usage"]["cost_usd"] <= 0.3

    def goes_on_after_a_crash_and_ends_at_a_cancel(self):
        crew = self.crew
        self.model.says(self.shell("echo $$ >> first; sleep 600"), self.shell("echo $$ > second; sleep 600"))
        self.job("doomed")
        first = self.pid_in("first")
        self.daemon.kill()
        self.daemon.wait()
        self.daemon = self.start("daemon", "run", "--quiet")
        second = self.pid_in("second")
        assert (crew.work / "first").read_text() == f"{first}\n"
        assert not is_running(first)
        [cut_off] = [row for row in crew.json("audit", "list") if ">> first" in str(row["args"])]
        assert cut_off["outcome"] == "unknown"
        assert "did not finish" in self.model.last.of("user")[-1]
        assert crew("runs", "cancel", self.run_of("doomed", "running")["id"]).code == 0
        assert self.run_of("doomed")["status"] == "cancelled"
        eventually(lambda: not is_running(second))

    def fails_with_its_model_and_no_daemon(self):
        self.model.says(error(401, "Incorrect API key provided."))
        process = self.start("run", "Hello", "--agent", self.kind.name, "--json")
        run = json.loads(process.communicate()[0])
        assert (process.returncode, run["reason"]) == (1, "model_error")
        assert "Incorrect API key" in run["error"]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_a_real_agent_from_install_to_uninstall(crew, model, kind, without_systemd):
    """One test, because an install takes half a minute."""
    if kind.name == "opencode" and not shutil.which("npm"):
        absent("npm")
    enclosure = Enclosure(model.url)
    trial = Trial(crew, model, kind, enclosure)
    try:
        trial.install()
        trial.daemon = trial.start("daemon", "run", "--quiet")
        trial.does_a_scheduled_job()
        trial.has_one_call_denied_and_one_approved()
        trial.is_stopped_by_a_hard_cap()
        trial.goes_on_after_a_crash_and_ends_at_a_cancel()
        if kind.name == "hermes":
            eventually(lambda: crew.json("agent", "status")["service"]["running"])
        assert crew("daemon", "stop").code == 0
        trial.fails_with_its_model_and_no_daemon()
    finally:
        enclosure.close()
    assert not [p for p in psutil.process_iter(["cmdline"]) if f"{crew.path}/agents" in str(p.info["cmdline"])]
    assert crew("agent", "uninstall").code == 0
    assert not list(crew.path.glob("agents/programs/*"))
