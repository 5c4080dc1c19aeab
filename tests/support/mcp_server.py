"""A real MCP server: on stdio, or with `http PORT_FILE` on a loopback port that wants a bearer token."""

import asyncio
import os
import socket
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

TOKEN = "mcp-token-0123456789"
# -P: this folder holds an http.py, which must not hide the standard one.
STDIO = {"command": sys.executable, "args": ["-P", __file__]}
server = MCPServer("test", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="about.me")
def about() -> dict:
    return {"pid": os.getpid(), "env": {name: len(value) for name, value in os.environ.items()}}


@server.tool()
def read() -> str:
    raise ToolError("No such page.")


@server.tool()
async def hang(mark: str) -> str:
    Path(mark).touch()
    await asyncio.sleep(600)


@server.tool()
def die() -> str:
    print("Out of luck", file=sys.stderr, flush=True)
    os._exit(1)


def serve_http(port_file):
    import uvicorn
    from starlette.responses import Response

    inner = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        refused = scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]
        await (Response(status_code=401) if refused else inner)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    Path(port_file).write_text(str(listener.getsockname()[1]))
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    serve_http(sys.argv[2]) if sys.argv[1:] else server.run()
