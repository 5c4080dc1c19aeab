"""Tools from outside nightcrew."""

from collections.abc import Sequence

from nightcrew.home import Home
from nightcrew.registry import PluginError, Registry
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import Tool
from nightcrew.runs.spec import RunSpec

INSTALLED = Registry[Tool]("tool", {})
registered: dict[str, Tool] = {}  # by `nightcrew.tool`, for this process


def load(name: str) -> Tool:
    if not hasattr(loaded := INSTALLED.load(name), "effect"):
        raise PluginError(f"The plugin '{name}' is not a tool. Put `@nightcrew.tool` above its function.")
    return loaded


class Plugins(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return [*map(load, INSTALLED.names()), *registered.values()]
