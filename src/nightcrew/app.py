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
    "nightcrew.backends.feature:Backends",
    "nightcrew.agents.feature:OutsideAgents",
    "nightcrew.schedule.feature:Scheduling",
    "nightcrew.batch.feature:Batches",
    "nightcrew.loop.tools:Work",
    "nightcrew.skills.feature:Skills",
    "nightcrew.memory.tools:Remembering",
    "nightcrew.subagents.feature:Subagents",
    "nightcrew.remote.feature:Remote",
    "nightcrew.serving.gateway_feature:Gateways",
    "nightcrew.bus.feature:Bus",
    "nightcrew.mcp.feature:McpServers",
    "nightcrew.runs.plugins:Plugins",
    "nightcrew.policy.feature:Policy",
    "nightcrew.budget.feature:Budgets",
    "nightcrew.delivery.feature:Delivery",
    "nightcrew.upkeep.feature:Upkeep",
    "nightcrew.transfer.feature:Imports",
    "nightcrew.board.feature:Board",
    "nightcrew.telegram.feature:Telegram",
    "nightcrew.web.feature:Web",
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
    """In here a wrong config.yaml is told of, and the home still opens."""
    token = _on_fault.set(tell)
    try:
        yield
    finally:
        _on_fault.reset(token)
