import asyncio
from types import SimpleNamespace

import pytest
import tomlkit

from nightcrew.policy import personas
from nightcrew.policy.decision import Rights, judge
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.spec import RunSpec


@pytest.fixture
def persona(crew):
    """Replace the default persona's rules; with none, go back to the built-in one."""

    def write(**approval):
        path = crew.path / "personas" / "default.toml"
        path.write_text(tomlkit.dumps({"persona": {"id": "default", "approval": approval}}))
        if not approval:
            path.unlink()

    return write


@pytest.fixture
def verdict(crew):
    def decide(subject, tool="shell_exec", allow=()):
        session = SimpleNamespace(home=crew.home, spec=RunSpec(cwd=str(crew.work), backend="local"), tools={})
        session.run, session.executor, session.keep = SimpleNamespace(id="0"), BuiltIn(), lambda _, make: make()
        rights = Rights(personas.load(crew.home, "default"), allow)
        args = {"command" if tool == "shell_exec" else "path": subject}
        return asyncio.run(judge(session, rights, tool, args, changes=True)).action.name.lower()

    return decide
