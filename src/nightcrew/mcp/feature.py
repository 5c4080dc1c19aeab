import shutil
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.mcp.servers import settings_of, wanted
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.session import Session
from nightcrew.runs.spec import BUILT_IN_AGENT


class McpServers(Feature):
    async def prepare(self, session: Session) -> None:
        spec = session.spec
        uses_our_tools = session.agent is None and spec.agent == BUILT_IN_AGENT and not spec.script
        if uses_our_tools and (servers := wanted(session.home, spec.tools)):
            from nightcrew.mcp.tools import join

            session.slow_to_end = True
            await join(session, servers, session.keep(McpServers, AsyncExitStack))

    async def release(self, session: Session, final: bool) -> None:
        if stack := session.kept.pop(McpServers, None):
            await stack.aclose()

    def examine(self, home: Home) -> Iterator[Finding]:
        for name in [name for name, entry in home.config.mcp_servers.items() if entry.enabled]:
            try:
                settings = settings_of(home, name)
                _ = settings.args, settings.env, settings.headers  # reading one names a variable that is not set
                program = settings.command and str(Path(settings.command).expanduser())
                if program and not shutil.which(program, path=settings.env.get("PATH")):
                    mend = "Put its arguments under `args`" if " " in program else "Install it, or give its whole path"
                    raise UsageError(f"There is no program '{settings.command}'. {mend}.")
                yield Finding("mcp", "ok", f"{name} (not started)")
            except UsageError as error:
                yield Finding("mcp", "failed", f"{name}: {error}")
