"""How the parts above this layer take part in a run. `app.FEATURES` lists them, in the order they are called."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal

from nightcrew.home import Home
from nightcrew.registry import PluginError
from nightcrew.runs.executors import BuiltIn, Executor, OutsideAgent, RemoteHost, Script
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import RunSpec

ON_THIS_MACHINE = (BuiltIn, Script, OutsideAgent)


@dataclass(frozen=True)
class Finding:
    """A line of `nightcrew doctor`."""

    subject: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Feature:
    """Every command that submits or shows a run imports every feature, so keep heavy imports inside the methods."""

    # `admit`, `prepare`, `verify` and `release` are called only for runs with one of these.
    executors: tuple[type[Executor], ...] = (*ON_THIS_MACHINE, RemoteHost)
    in_rehearsals = False  # whether `finished` and `turn_ended` are called for one, which must leave no trace

    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        """Its tools that such a run can use. `--tools` narrows them afterwards."""
        return ()

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        """Check and complete a spec before it is stored. Raises UsageError, and writes nothing."""
        return spec

    async def prepare(self, session: Session) -> None:
        """Before the agent works, and again after each resume. May change the session, or raise an Outcome."""

    async def verify(self, session: Session, output: str) -> None:
        """After the agent has answered. Raises Failed if the answer does not stand."""

    async def release(self, session: Session, final: bool) -> None:
        """However the work stopped, and even if `prepare` never ran. Unless `final`, the run will go on later."""

    def finished(self, home: Home, run: Run) -> None:
        """Inside the transaction that gives a run its result, which the answer to a reply is not. Must not raise."""

    def turn_ended(self, home: Home, run: Run) -> None:
        """Inside the transaction that ends any turn, with that turn's status and output. Must not raise."""

    def on_failure(self, home: Home, run: Run) -> str | None:
        """The routes, with absolute paths, that whoever ordered this run has named for bad news."""
        return None

    def takes_over(self, home: Home, run: Run) -> bool:
        """A parked run is ready to continue. True if this feature will get it a runner, in place of the queue."""
        return False

    def has_unstored(self, root: str) -> bool:
        """Whether this process holds something of a run that the database refused, and that another would lack."""
        return False

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        """Add to the JSON of these runs, which are keyed by id."""

    def beside(self, scope: Scope) -> AbstractAsyncContextManager[object]:
        """Its work in a runner's process, for as long as that runner works."""
        return nullcontext()

    def backlog(self, home: Home, until: float) -> int:
        """How much work it will have for the daemon's workers by then, counted in runs."""
        return 0

    async def serve(self, home: Home) -> None:
        """Its work in the daemon, which cancels this to stop. It stays light: it may submit runs, and drives none."""

    def examine(self, home: Home) -> Iterable[Finding]:
        """Its part of `doctor`, which spends nothing and sends nothing. May raise NightcrewError as a last finding."""
        return ()


def features(home: Home, executor: Executor | None = None) -> list[Feature]:
    """All of them, or those that take part in a run with this executor."""
    return [each for each in _made(home.feature_names) if executor is None or isinstance(executor, each.executors)]


@cache
def _made(names: tuple[str, ...]) -> list[Feature]:
    return [resolve_name(name)() for name in names]


def toolbox(home: Home, spec: RunSpec) -> dict[str, Tool]:
    """A run on another machine has that machine's tools, and none from here."""
    tools: dict[str, Tool] = {}
    for feature in [] if isinstance(spec.executor, RemoteHost) else features(home):
        for tool in feature.tools(home, spec):
            if tools.setdefault(tool.name, tool) is not tool:  # rules go by name, so it would get the other's rights
                raise PluginError(f"A tool named '{tool.name}' exists already. Give yours another name.")
    return tools
