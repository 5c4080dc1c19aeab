"""A server's tools as a run's tools."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry

from nightcrew.agent.mcp.connection import Connection
from nightcrew.agent.mcp.schemas import portable
from nightcrew.errors import NightcrewError
from nightcrew.runs.entries import Note
from nightcrew.runs.feature import toolbox
from nightcrew.runs.session import Call, Effect, Session
from nightcrew.runs.tools import Parts, ToolError, mcp_tool_name
from nightcrew.text import clip, one_line

DESCRIPTION_LIMIT = 2_000
INSTRUCTIONS_LIMIT = 8_000


@dataclass(frozen=True)
class McpTool:
    connection: Connection
    own_name: str
    name: str
    description: str
    parameters: dict[str, Any]
    own_schema: dict[str, Any]
    effect: Effect  # by the user's word alone: the server's own hints must not widen a run's rights

    def validate(self, args: dict[str, Any]) -> None:
        fault = None
        with suppress(Exception):  # a schema that cannot be followed leaves the check to the server
            # With an empty registry, a `$ref` to a URL is not fetched.
            validator = validators.validator_for(self.own_schema, Draft202012Validator)
            fault = exceptions.best_match(validator(self.own_schema, registry=Registry()).iter_errors(args))
        if fault:
            raise ToolError(f"{'.'.join(map(str, fault.path)) or 'The arguments'}: {one_line(fault.message, 300)}.")

    async def run(self, call: Call) -> Parts:
        return await self.connection.call(self.own_name, call.args)


async def join(session: Session, servers: list[str], stack: AsyncExitStack) -> None:
    """Start the servers side by side, and offer the tools of those that answer."""
    async with asyncio.TaskGroup() as group:
        starts = [group.create_task(_start(session, name, stack)) for name in servers]
    taken = set(toolbox(session.home, session.spec))
    for connection in filter(None, (start.result() for start in starts)):
        for tool in connection.tools:
            name = mcp_tool_name(connection.name, tool.name)
            try:
                if name in taken:
                    raise ToolError(f"{name} is taken")
                parameters = portable(tool.input_schema)
            except ToolError as error:
                session.journal.note(
                    f"The tool {tool.name} of the MCP server '{connection.name}' was left out: {error}."
                )
                continue
            taken.add(name)
            description = clip(tool.description or tool.name, DESCRIPTION_LIMIT)
            vouched = session.home.config.mcp_servers[connection.name].read_only
            reads = any(fnmatchcase(each, glob) for each in (tool.name, name) for glob in vouched)
            effect: Effect = "read" if reads else "write"
            session.offer(McpTool(connection, tool.name, name, description, parameters, tool.input_schema, effect))
        if advice := clip(connection.instructions or "", INSTRUCTIONS_LIMIT).strip():
            session.instructions.append(f"The MCP server '{connection.name}' says of its tools:\n{advice}")


async def _start(session: Session, name: str, stack: AsyncExitStack) -> Connection | None:
    try:
        return await stack.enter_async_context(Connection(session.home, name))
    except NightcrewError as error:
        session.journal.add(Note(str(error)))
        session.instructions.append(f"The MCP server '{name}' is down, so its tools are missing.")
        return None
