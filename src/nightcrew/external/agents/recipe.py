"""What nightcrew must know about an outside agent to install it, configure it and understand its calls."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from nightcrew.errors import UsageError, unknown
from nightcrew.text import one_line, read_text, replace_file

if TYPE_CHECKING:
    from nightcrew.external.agents.packages import Package
    from nightcrew.models.request import ToolCall

NAMES = ("hermes", "opencode")
# An agent's settings name these variables, so that a run can give it another address and token than its shim does.
URL, TOKEN = "NIGHTCREW_GATEWAY", "NIGHTCREW_GATEWAY_TOKEN"


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    package: Package
    version: str  # what a first install gets: the release that the tests run
    settings_file: str  # below its HOME
    configure: Callable[[Path, int], None]  # takes that file, and the model's context window
    environment: Callable[[Path], dict[str, str]]  # takes its HOME
    service: tuple[str, ...] | None  # the arguments of its long-running service
    # The call that a report or a request for permission is about, given the model's open calls.
    asked_about: Callable[[dict[str, Any], Mapping[str, ToolCall]], ToolCall | None]
    tools: Mapping[str, tuple[str, str]]  # its name for a tool: ours, and its name for the main argument
    reading: tuple[str, ...]  # its other tools that change nothing

    def in_our_terms(self, call: ToolCall) -> tuple[str, dict[str, Any], bool]:
        """The name and the arguments that rules are written for, and whether the call changes anything."""
        args = dict(call.args) if isinstance(call.args, dict) else {}
        name, main = self.tools.get(call.name, (call.name, ""))
        ours = {"shell_exec": "command", **dict.fromkeys(("read_file", "write_file", "edit_file"), "path")}.get(name)
        if ours and main not in args:
            return call.name, args, call.name not in self.reading
        if main in args:
            args = {ours or main: args.pop(main)} | {key: value for key, value in args.items() if key != ours}
        if name == "shell_exec" and (folder := args.pop("workdir", None)):
            args["command"] = f"cd {shlex.quote(str(folder))} && {args['command']}"
        return name, args, name not in ("read_file", "web_fetch", "memory_read", *self.reading)


def recipe(name: str) -> Recipe:
    if name not in NAMES:
        raise unknown("agent", name, NAMES)
    return cast(Recipe, resolve_name(f"nightcrew.external.agents.{name}:RECIPE"))


def merge_settings(path: Path, ours: dict[str, Any], write: Callable[[Any], str]) -> None:
    """Put our keys in an agent's settings, and keep those that the user has added. JSON is read as YAML."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    def merged(old: Any, new: Any) -> Any:
        if isinstance(old, dict) and isinstance(new, dict):
            return old | {key: merged(old.get(key), value) for key, value in new.items()}
        if isinstance(old, list) and isinstance(new, list):
            return [*old, *(item for item in new if item not in old)]
        return new

    try:
        theirs = YAML(typ="safe").load(read_text(path)) if path.exists() else {}
    except YAMLError as error:
        raise UsageError(f"Cannot read {path}: {one_line(str(error), 300)}. Mend it, or delete it.") from None
    replace_file(path, write(merged(theirs, ours)))
