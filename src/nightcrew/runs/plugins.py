"""Tools from outside nightcrew."""

from collections.abc import Sequence

from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.feature import Feature
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import Tool

INSTALLED = Registry[Tool]("tool", {})
registered: dict[str, Tool] = {}  # by `nightcrew.tool`, for this process


class Plugins(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return [*map(INSTALLED.load, INSTALLED.names()), *registered.values()]
