"""The entries of `mcp_servers`, as far as they can be judged without starting one."""

import re

from nightcrew.config.settings import McpServer
from nightcrew.errors import UsageError, unknown
from nightcrew.home import Home
from nightcrew.runs.tools import mcp_tool_name


def settings_of(home: Home, name: str) -> McpServer:
    if (settings := home.config.mcp_servers.get(name)) is None:
        raise unknown("MCP server", name, home.config.mcp_servers)
    if bool(settings.command) == bool(settings.url):
        raise UsageError(f"config.yaml: mcp_servers.{name} needs either `command` or `url`.")
    if settings.type and (settings.type == "stdio") != bool(settings.command):
        needed = "command" if settings.type == "stdio" else "url"
        raise UsageError(f"config.yaml: mcp_servers.{name} has the type {settings.type}, which needs `{needed}`.")
    return settings


def wanted(home: Home, patterns: list[str] | None) -> list[str]:
    """The servers whose tools `--tools` could match. Never the peerbus adapter: a second one evicts the daemon's."""
    names = [name for name, entry in home.config.mcp_servers.items() if entry.enabled]
    names = [name for name in names if name != home.config.bus.mcp_server]
    return [name for name in names if patterns is None or any(_could_match(name, each) for each in patterns)]


def _could_match(server: str, pattern: str) -> bool:
    prefix, (fixed, *wild) = mcp_tool_name(server), re.split(r"[*?\[]", pattern)
    return fixed.startswith(prefix) or (bool(wild) and prefix.startswith(fixed))
