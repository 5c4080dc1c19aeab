import subprocess

import pytest


@pytest.fixture
def git(crew):
    """The crew's workdir as a repository with one commit, and git in it."""

    def run(*arguments, **options):
        return subprocess.check_output(["git", *arguments], cwd=crew.work, text=True, **options).strip()

    (crew.work / "a.txt").write_text("one\n")
    (crew.work / ".gitignore").write_text("build/\n*.log\n")
    run("init", "-q", "-b", "main")
    run("config", "user.name", "Test")
    run("config", "user.email", "test@example.com")
    run("add", ".")
    run("commit", "-qm", "First")
    return run
