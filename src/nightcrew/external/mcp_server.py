"""The MCP server, for any transport. Importing this takes a second."""

import inspect
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server

from nightcrew.errors import NightcrewError, UsageError, unknown
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.home import Home
from nightcrew.policy import audit
from nightcrew.runs.session import Caller
from nightcrew.runs.spec import BUILT_IN_AGENT, RunSpec
from nightcrew.runs.tools import FunctionTool, as_text


def build_server(
    home: Home,
    tools: Mapping[str, FunctionTool],
    *,
    memory: str | None = None,
    name: str | None = None,
    persona: str | None = None,
    cwd: str = "/",
) -> Server[Any]:
    """Serve these tools to the agent called `name`. Its jobs get `persona` and `cwd`."""
    rights = RunSpec(memory=memory, persona=persona, cwd=cwd)
    caller = Caller(home, f"mcp:{name or home.config.bus.name or BUILT_IN_AGENT}", rights)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(name, tool) for name, tool in tools.items()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        def audited(outcome: str, detail: str | None = None) -> None:
            audit.record(
                home, params.name, params.arguments or {}, outcome, run_id=None, client_id=caller.id, detail=detail
            )

        try:
            if (tool := tools.get(params.name)) is None:
                raise unknown("tool", params.name, tools)
            tool.validate(params.arguments or {})
        except UsageError as error:
            audited("invalid", str(error))
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        try:
            result = tool.run_for(caller, params.arguments or {})
            result = await result if inspect.isawaitable(result) else result
        except NightcrewError as error:
            audited("failed", str(error))
            return _answer(home, error.as_json() if isinstance(error, RefusedError) else str(error), failed=True)
        audited("executed")
        return _answer(home, result)

    return Server("nightcrew", version=version("nightcrew"), on_list_tools=list_tools, on_call_tool=call_tool)


def _listed(name: str, tool: FunctionTool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.effect == "read")
    return types.Tool(name=name, description=tool.description, input_schema=tool.parameters, annotations=hints)


def _answer(home: Home, result: Any, *, failed: bool = False) -> types.CallToolResult:
    result = home.env.mask(result)
    structured: dict[str, Any] = {"structured_content": result} if isinstance(result, dict) else {}
    return types.CallToolResult(content=[types.TextContent(text=as_text(result))], is_error=failed, **structured)
