"""The one place that wires the parts together."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from nightcrew.home import Home

# In the order in which they admit a spec and prepare a session. They are imported when a run first needs them.
FEATURES = (
    "nightcrew.policy.feature:Personas",
    "nightcrew.models.catalog:Models",
    "nightcrew.workdirs.feature:Workdirs",  # before the backends, which start in the folder that it may make
    "nightcrew.backends.feature:Backends",
    "nightcrew.rehearsals.feature:Rehearsals",  # before anything that runs a command
    "nightcrew.external.agents.feature:OutsideAgents",
    "nightcrew.jobs.feature:Scheduling",
    "nightcrew.batch.feature:Batches",
    "nightcrew.agent.answer_schemas:AnswerSchemas",
    "nightcrew.agent.tools.work:Work",
    "nightcrew.agent.web.feature:WebTools",
    "nightcrew.agent.skills.feature:Skills",
    "nightcrew.agent.tools.memory:Remembering",
    "nightcrew.recall.feature:Recall",
    "nightcrew.agent.subagents.feature:Subagents",
    "nightcrew.external.ssh.feature:Delegation",
    "nightcrew.external.ssh.feature:RemoteRuns",
    "nightcrew.bus.feature:Bus",
    "nightcrew.agent.mcp.feature:McpServers",
    "nightcrew.agent.files:Files",
    "nightcrew.agent.tools.attach:Attachments",
    "nightcrew.runs.plugins:Plugins",
    "nightcrew.policy.feature:Policy",
    "nightcrew.budget.feature:Budgets",
    "nightcrew.delivery.feature:Delivery",
    "nightcrew.ops.feature:Maintenance",
    "nightcrew.jobs.importers.feature:Imports",
    "nightcrew.board.feature:Board",
    "nightcrew.chats.feature:Chats",
    "nightcrew.server.feature:Web",
)
_on_fault: ContextVar[Callable[[str], None] | None] = ContextVar("on_fault", default=None)


def home_path() -> Path:
    return Path(os.environ.get("NIGHTCREW_HOME") or "~/.nightcrew").expanduser().absolute()


def open_home(path: str | Path | None = None) -> Home:
    tell = _on_fault.get()
    home = Home(Path(path).expanduser().absolute() if path else home_path(), FEATURES, lenient=tell is not None)
    if tell and home.fault:
        tell(home.fault)
    return home


@contextmanager
def leniently(tell: Callable[[str], None]) -> Iterator[None]:
    """Inside this block, a home with a wrong config.yaml still opens, and `tell` gets the error."""
    token = _on_fault.set(tell)
    try:
        yield
    finally:
        _on_fault.reset(token)
