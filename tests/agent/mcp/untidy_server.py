"""An MCP server with the schemas and results that real ones have."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

BY = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "name")]
SCHEMAS = {
    "either": {"anyOf": BY},
    "list": {"properties": {"rows": {"type": "array"}, "pair": {"type": "array", "items": [{"type": "string"}]}}},
    "broken": {"properties": {"x": {"type": "text"}}},
    **{f"filler_{n}": {} for n in range(130)},
}


async def list_tools(context, params):
    tools = [types.Tool(name=name, input_schema={"type": "object"} | schema) for name, schema in SCHEMAS.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(text="Found one.")], structured_content={"row": 7})


async def main():
    server = Server("untidy", instructions="Look before you list.", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
