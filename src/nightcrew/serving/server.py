"""The MCP server, for any transport. Importing this takes a second."""

import inspect
import select
import sys
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from nightcrew.bus import mailboxes, reading
from nightcrew.errors import NightcrewError, UsageError, unknown
from nightcrew.home import Home
from nightcrew.policy import audit
from nightcrew.remote.faults import RefusedError
from nightcrew.runs import owners
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import FunctionTool, as_text
from nightcrew.serving.tools import GROUPS, Caller, Tools


def build_server(
    home: Home,
    groups: Iterable[str] = GROUPS,
    memory: str | None = None,
    *,
    name: str | None = None,
    persona: str | None = None,
    cwd: str = "/",
    stdio: bool = False,
) -> Server[Any]:
    """Serve these groups to the agent called `name`, which is also its mailbox. Its jobs get `persona` and `cwd`."""
    rights = RunSpec(creator=f"mcp:{mailboxes.own_name(home, name)}", memory=memory, persona=persona, cwd=cwd)
    tools: Tools = {}
    for group in groups:
        if group not in GROUPS:
            raise unknown("group of tools", group, GROUPS)
        tools |= GROUPS[group](Caller(home, name, stdio, rights))

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(name, tool) for name, tool in tools.items()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        def audited(outcome: str, detail: str | None = None) -> None:
            args, caller = params.arguments or {}, str(rights.creator)
            audit.record(home, params.name, args, outcome, run_id=None, client_id=caller, detail=detail)

        try:
            if (tool := tools.get(params.name)) is None:
                raise unknown("tool", params.name, tools)
            arguments = tool.arguments(params.arguments or {})
        except UsageError as error:
            audited("invalid", str(error))
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        try:
            result = tool.function(**arguments)
            result = await result if inspect.isawaitable(result) else result
        except NightcrewError as error:
            audited("failed", str(error))
            return _answer(home, error.as_json() if isinstance(error, RefusedError) else str(error), failed=True)
        audited("executed")
        return _answer(home, result)

    return Server("nightcrew", version=version("nightcrew"), on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(home: Home, server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
    # A client that takes its leave closes our input and waits. One that dies closes our output too.
    (output := select.poll()).register(sys.stdout, select.POLLERR)
    if not output.poll(100):
        reading.acknowledge(home, owners.me(home))


def _listed(name: str, tool: FunctionTool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.effect == "read")
    return types.Tool(name=name, description=tool.description, input_schema=tool.parameters, annotations=hints)


def _answer(home: Home, result: Any, *, failed: bool = False) -> types.CallToolResult:
    result = home.env.mask(result)
    structured: dict[str, Any] = {"structured_content": result} if isinstance(result, dict) else {}
    return types.CallToolResult(content=[types.TextContent(text=as_text(result))], is_error=failed, **structured)
