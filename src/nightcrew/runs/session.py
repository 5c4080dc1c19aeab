"""One runner's stretch of work on one run, and the seams that do the work: Agent and Tool."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any, Literal, Protocol, TypeVar, cast

from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.blobs import Part
from nightcrew.runs.entries import UserMessage
from nightcrew.runs.executors import BuiltIn, Executor, OutsideAgent, RemoteHost, Script
from nightcrew.runs.journal import Journal
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.spec import ALWAYS_OFFERED, BUILT_IN_AGENT, RunSpec

T = TypeVar("T")

# What a call does to the world decides whether it runs beside others, and what becomes of it after a crash.
Effect = Literal[
    "read",  # changes nothing: runs in parallel, and is repeated
    "resumable",  # finds its earlier work by the call's key: runs in parallel, and is repeated
    "database",  # writes only our database, in the transaction of its result: happens exactly once
    "write",  # anything else: runs alone, and is never repeated
]


class Agent(Protocol):
    async def __call__(self, session: "Session", /) -> str:
        """Carry the run on from its journal, and return the answer. Raises an Outcome to fail or to park.

        It is cancelled when the run is, and at the run's time limit.
        """


class Tool(Protocol):
    """`validate` and `run` may raise anything: an Outcome stops the run, and any other error is shown to the model."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def effect(self) -> Effect: ...

    @property
    def parameters(self) -> dict[str, Any]:
        """A JSON Schema. Its first property is the main argument, which rules match and summaries show."""

    def validate(self, args: dict[str, Any]) -> None: ...

    def run(self, call: "Call") -> Any:
        """The result, as text or JSON; or, unless the effect is `database`, an awaitable of it."""


AGENTS = Registry[Agent](
    "agent",
    {
        BUILT_IN_AGENT: "nightcrew.agent.loop:work",
        **dict.fromkeys(("hermes", "opencode"), "nightcrew.external.agents.running:work"),
    },
)


def agent_for(executor: Executor) -> Agent:
    match executor:
        case BuiltIn():
            return AGENTS.load(BUILT_IN_AGENT)
        case OutsideAgent(name):
            return AGENTS.load(name)
        case Script():
            return cast(Agent, resolve_name("nightcrew.jobs.commands:run_script"))
        case RemoteHost():
            return cast(Agent, resolve_name("nightcrew.external.ssh.agent:work"))


class Session:
    def __init__(self, scope: Scope, run: Run, drive_subagent: Callable[[str], Awaitable[Run]]) -> None:
        self.scope, self.home, self.run, self.drive_subagent = scope, scope.home, run, drive_subagent
        self.journal = Journal(self.home, run, scope.committed)
        self.resumed = bool(self.journal.entries)
        # When a person replies to a script's run, a model answers.
        self.executor = (run.spec.but(script=None) if run.spec.script and self.begun else run.spec).executor
        self.kept: dict[Hashable, Any] = {}
        self.remarks: list[str] = []  # what the model is told with the next result of a call
        # Set by a feature whose `verify` or `release` will take time, so that the answer is committed before them.
        self.slow_to_end = self.resumed or bool(run.spec.check)
        # Features may change these in `prepare`.
        self.spec = run.spec
        self.tools: dict[str, Tool] = {}
        self.instructions: list[str] = []  # paragraphs of the system prompt: the most stable first
        self.attachments: list[Part] = []  # what follows the first message
        self.around_calls: list[Callable[[Call], AbstractAsyncContextManager[object]]] = []

    @property
    def begun(self) -> bool:
        """Whether the first message is in the journal, after which `spec.prompt` and `attachments` are not read."""
        return any(isinstance(entry, UserMessage) for entry in self.journal.entries)

    @property
    def takes_tools(self) -> bool:
        """`--tools none` also serves models that take no tools, so it leaves not one."""
        return self.spec.tools is None or bool(set(self.spec.tools) - {"none"})

    def offer(self, *tools: Tool) -> None:
        wanted = ["*"] if self.spec.tools is None else self.spec.tools
        if self.takes_tools:
            wanted = [*wanted, *ALWAYS_OFFERED]
        self.tools |= {tool.name: tool for tool in tools if any(fnmatchcase(tool.name, name) for name in wanted)}

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What a feature holds for the length of the session, made at first use."""
        if key not in self.kept:
            self.kept[key] = make()
        return cast(T, self.kept[key])

    @asynccontextmanager
    async def around(self, *calls: "Call") -> AsyncIterator[None]:
        """Agents hold this from before a call's intent until after its result. Entering it may raise an Outcome."""
        async with AsyncExitStack() as stack:
            for call in calls:
                for hook in self.around_calls:
                    await stack.enter_async_context(hook(call))
            yield

    def checkpoint(self) -> None:
        """Agents call this between steps, where a runner that is stopping can put the run back in the queue."""
        if self.scope.draining:
            raise Outcome("queued")


@dataclass(frozen=True)
class Caller:
    """Who calls a tool that needs no session: a run's agent, or an outside agent over MCP."""

    home: Home
    id: str  # a run's, or `mcp:NAME`
    spec: RunSpec  # its rights
    key: str | None = None  # of the call, in a run

    @property
    def in_a_run(self) -> bool:
        return self.key is not None

    def delegated(self, prompt: str) -> RunSpec:
        """A spec for work that it creates, with its rights and limits, and nothing of its own task."""
        task: dict[str, Any] = {"output": "", "context": [], "skill": [], "check": None, "script": None, "quiet": False}
        task |= {"answer_schema": None, "origin": None, "chat": False, "mailbox": None, "files": []}
        return self.spec.but(prompt=prompt, creator=self.id, **task)


@dataclass(frozen=True)
class Call:
    session: Session
    key: str  # unique within the run, and the same after a resume
    name: str
    args: dict[str, Any]

    @property
    def caller(self) -> Caller:
        return Caller(self.session.home, self.session.run.id, self.session.spec, self.key)
