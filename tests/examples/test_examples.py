import subprocess
from pathlib import Path

from tests.support.crew import eventually
from tests.support.model import call

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(crew, name):
    (crew.path / "personas" / "default.toml").unlink()  # each must work with no approval from anyone
    assert [job["status"] for job in crew.json("cron", "import", EXAMPLES / f"{name}.yaml")] == ["active"]


def test_daily_briefing(crew, model):
    load(crew, "daily-briefing")
    (crew.work / "TODO.md").write_text("Renew the certificate")
    model.follows(call("read_file", path="TODO.md"), lambda asked: f"Today: {asked.results[0]}")
    for _ in range(2):
        assert crew("cron", "run", "daily-briefing").code == 0
    assert "Today:" in model.last.prompt
    assert (crew.work / "briefings.md").read_text().count("Renew the certificate") == 2


def test_memory_cleanup(crew, model):
    load(crew, "memory-cleanup")
    memory = crew.path / "memory" / "default" / "MEMORY.md"
    memory.parent.mkdir(parents=True)
    memory.write_text("Likes tea.\nDentist on 2020-01-05.\n")
    model.follows(call("memory_read"), call("memory_write", text="", replaces="Dentist on 2020-01-05."), "Dropped one.")
    assert crew("cron", "run", "memory-cleanup").code == 0
    assert memory.read_text() == "Likes tea.\n"


def test_repository_monitor_calls_the_model_only_for_new_commits(crew, model, tmp_path):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=T", "-c", "user.email=t@example.org", *words], check=True)

    origin = tmp_path / "origin"
    git("init", "-q", origin)
    git("-C", origin, "commit", "-q", "--allow-empty", "-m", "First light")
    git("clone", "-q", origin, crew.work)
    load(crew, "repository-monitor")
    crew("cron", "edit", "repository-monitor", "--schedule", "every 1s")
    crew.daemon()
    eventually(lambda: any(run["reason"] == "gate" for run in crew.json("runs", "list", "--status", "skipped")))
    assert ["First light" in asked.prompt for asked in model.requests] == [True]
    git("-C", origin, "commit", "-q", "--allow-empty", "-m", "Drop the users table")
    eventually(lambda: len(model.requests) == 2)
    assert "Drop the users table" in model.last.prompt
