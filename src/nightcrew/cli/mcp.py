"""`mcp`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.bus import mailboxes
from nightcrew.cli.bus import As
from nightcrew.policy import personas


def mcp(
    tools: Annotated[str, typer.Option(metavar="LIST", help="The groups to serve.")] = "cron,memory,remote,bus",
    name: As = None,
    memory: Annotated[str | None, typer.Option(metavar="NAMESPACE", help="Whose MEMORY.md the agent has.")] = None,
    persona: Annotated[str | None, typer.Option(metavar="ID", help="The persona of the jobs that it creates.")] = None,
) -> None:
    """Serve the cron, memory, remote and bus tools to another agent, over MCP on stdin and stdout."""
    from nightcrew.external.mcp_server import build_server
    from nightcrew.server.mcp_tools import serve_stdio, served_tools

    home, groups = open_home(), tools.replace(",", " ").split()
    if persona:
        memory = memory or personas.examine(home, persona)[0].memory.namespace
    served, name = served_tools(groups, name, stdio=True), name and mailboxes.own_name(home, name)
    server = build_server(home, served, memory=memory, name=name, persona=persona, cwd=str(Path.cwd()))
    if name and "bus" in groups:
        mailboxes.open_mailbox(home, name)
    asyncio.run(serve_stdio(home, server))
