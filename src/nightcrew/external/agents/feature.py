from collections.abc import Iterator

from nightcrew.errors import UsageError, unknown
from nightcrew.external.agents import state
from nightcrew.external.agents.recipe import NAMES
from nightcrew.external.model_proxy import tokens
from nightcrew.home import Home
from nightcrew.runs.executors import OutsideAgent
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.session import AGENTS, Session
from nightcrew.runs.spec import RunSpec, this_machine

TABLES = (tokens.tokens,)  # `Home.define_tables` finds a table only through a feature that imports it


class OutsideAgents(Feature):
    executors = (OutsideAgent,)

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if spec.agent not in AGENTS.names():
            raise unknown("agent", spec.agent, AGENTS.names())
        if spec.agent in NAMES:
            if spec.backend != "local":
                cause = f"{spec.agent} runs its commands itself, on this machine, and not on the backend {spec.backend}"
                raise UsageError(f"{cause}. Give --backend local, or leave --agent out.")
            if spec.tools is not None:
                raise UsageError(f"{spec.agent} brings its own tools. Leave --tools out, and narrow a persona instead.")
            if spec.machine == this_machine() and not spec.label:
                state.usable(home, spec.agent)
        return spec

    async def prepare(self, session: Session) -> None:
        if session.spec.agent in NAMES:
            session.tools = {}  # so that later features do not explain tools that it does not have

    async def release(self, session: Session, final: bool) -> None:
        """A run that is cancelled after a crash never reaches its agent again."""
        if final and session.spec.agent in NAMES:
            from nightcrew.external.agents.replay import ReplayingPermits

            ReplayingPermits(session).close()

    async def serve(self, home: Home) -> None:
        from nightcrew.external.agents import service

        await service.keep_up(home)

    def examine(self, home: Home) -> Iterator[Finding]:
        if state.load(home).current:
            from nightcrew.external.agents import operations

            found = operations.status(home)
            agent = f"{found['name']} {found['version']}"
            if found["status"] != "ok":
                yield Finding("agent", "failed", f"{agent}: {found['status']}. Run `nightcrew agent bootstrap`.")
            elif found["service"] and not found["service"]["running"]:
                yield Finding("agent", "warning", f"The service of {agent} is down. Run `nightcrew agent restart`.")
            else:
                yield Finding("agent", "ok", agent)
