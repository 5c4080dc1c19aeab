"""Tools that are made from functions."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import create_model

from nightcrew.config.fields import Strict, parse
from nightcrew.documents import Content, File, images_of, text_of
from nightcrew.errors import NightcrewError
from nightcrew.runs.session import Call, Caller, Effect, Tool

NAME_LIMIT = 64  # of a tool, at the strictest provider


class ToolError(NightcrewError):
    """The call did not work. The model reads the message, and the run goes on."""


@dataclass(frozen=True)
class Parts:
    """A tool's result that may hold images, as `documents.read` gives them."""

    content: list[Content]

    def __str__(self) -> str:
        return text_of(self.content)

    @property
    def images(self) -> list[File]:
        return images_of(self.content)


@dataclass(frozen=True)
class FunctionTool:
    """A tool that is described by a function's name, docstring and annotations. It may also take a Call or a Caller."""

    function: Callable[..., Any]
    effect: Effect

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or self.name).split())

    @cached_property
    def _named(self) -> dict[str, inspect.Parameter]:
        every = inspect.signature(self.function).parameters
        return {name: one for name, one in every.items() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def _model(self) -> type[Strict]:
        hints = self._hints
        fields: dict[str, Any] = {
            name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self._named.items()
            if hints.get(name) not in (Call, Caller)
        }
        return create_model(self.name, __base__=Strict, **fields)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        schema = self._model.model_json_schema()
        del schema["title"], schema["additionalProperties"]
        return schema | {"properties": {name: _brief(field) for name, field in schema["properties"].items()}}

    def validate(self, args: dict[str, Any]) -> None:
        self.arguments(args)

    def run(self, call: Call) -> Any:
        return self.run_for(call.caller, call.args, call)

    def run_for(self, caller: Caller, args: dict[str, Any], call: Call | None = None) -> Any:
        arguments = self.arguments(args)
        arguments |= {
            name: call if self._hints[name] is Call else caller for name in self._named.keys() - arguments.keys()
        }
        if self.effect == "database" or inspect.iscoroutinefunction(self.function):
            return self.function(**arguments)
        return asyncio.to_thread(self.function, **arguments)

    def arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        return dict(parse(self._model, self.as_meant(args)))

    def as_meant(self, args: dict[str, Any]) -> dict[str, Any]:
        """Models send null or "" for an argument that they mean to leave out, and text for a list."""
        kinds = {name: field.get("type") for name, field in self.parameters["properties"].items()}
        return {
            name: _as_list(value) if kinds.get(name) == "array" else value
            for name, value in args.items()
            if value is not None and not (value == "" and kinds.get(name) in ("integer", "number", "boolean", "array"))
        }


def _as_list(value: Any) -> Any:
    """Text with a comma or a line break may be one entry or several, so it is left to be refused."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(value), list):
            return listed
    return value if "," in value or "\n" in value else [value]


def _brief(field: dict[str, Any]) -> dict[str, Any]:
    """Every request pays for a schema's bytes, so an optional argument is shown as its plain type."""
    kept = {key: value for key, value in field.items() if key != "title" and value is not None}
    match kept.get("anyOf"):
        case [plain, {"type": "null"}]:
            del kept["anyOf"]
            return dict(plain | kept)
    return kept


def tool(effect: Effect) -> Callable[[Callable[..., Any]], FunctionTool]:
    return lambda function: FunctionTool(function, effect)


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | Parts) else json.dumps(value, ensure_ascii=False, default=str)


def main_argument(tool: Tool, args: dict[str, Any]) -> str:
    return as_text(args.get(next(iter(tool.parameters.get("properties", {})), ""), ""))


def first_argument(args: object) -> str:
    """What stands for a call in a line of text, where its tool is not at hand."""
    return as_text(next(iter(args.values()), "") if isinstance(args, dict) else args)


def mcp_tool_name(server: str, tool: str = "") -> str:
    """Its name for the model and for rules. With no `tool`, the prefix that all of the server's tools have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}_{tool}")[:NAME_LIMIT]
