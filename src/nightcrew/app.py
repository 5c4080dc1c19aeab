"""The one place that wires the parts together."""

import os
from pathlib import Path

from nightcrew.home import Home

# In the order in which they admit a spec and prepare a session. They are imported when a run first needs them.
FEATURES = (
    "nightcrew.models.catalog:Models",
    "nightcrew.backends.feature:Backends",
    "nightcrew.schedule.timer:Scheduling",
    "nightcrew.loop.tools:Work",
    "nightcrew.memory.tools:Remembering",
    "nightcrew.runs.plugins:Plugins",
    "nightcrew.delivery.feature:Delivery",
)


def home_path() -> Path:
    return Path(os.environ.get("NIGHTCREW_HOME") or "~/.nightcrew").expanduser().absolute()


def open_home(path: str | Path | None = None) -> Home:
    return Home(Path(path).expanduser().absolute() if path else home_path(), FEATURES)
