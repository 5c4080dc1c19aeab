"""An MCP server whose tool answers with a picture."""

import sys

from mcp.server.mcpserver import Image, MCPServer

STDIO = {"command": sys.executable, "args": ["-P", __file__]}
server = MCPServer("camera", log_level="ERROR")


@server.tool()
def snap(path: str) -> Image:
    return Image(path=path)


if __name__ == "__main__":
    server.run()
