import shutil
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from nightcrew.agent.mcp.servers import settings_of, wanted
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.session import Session


class McpServers(Feature):
    executors = (BuiltIn,)

    async def prepare(self, session: Session) -> None:
        if servers := wanted(session.home, session.spec.tools):
            from nightcrew.agent.mcp.tools import join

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
