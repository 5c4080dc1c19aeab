"""One worker's stretch of work on one run, and the Agent seam that does that work."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from nightcrew.home import Home
from nightcrew.registry import PluginError, Registry
from nightcrew.runs.journal import Event, Journal
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.spec import BUILT_IN_AGENT, REPORT_FAILURE, RunSpec
from nightcrew.runs.tools import Tool

if TYPE_CHECKING:
    from nightcrew.runs.worker import Worker

T = TypeVar("T")


class Agent(Protocol):
    async def __call__(self, session: Session, /) -> str:
        """Carry the run on from its journal, and return the answer. Raises an Outcome to fail or to park.

        It is cancelled when the run is, and at the run's time limit.
        """


AGENTS = Registry[Agent](
    "agent",
    {
        BUILT_IN_AGENT: "nightcrew.loop.agent:work",
        **dict.fromkeys(("hermes", "opencode"), "nightcrew.agents.running:work"),
    },
)


class Observer:
    """Whoever watches a worker's runs live. This one ignores everything."""

    def streams(self, run: Run) -> bool:
        return False

    def text(self, run: Run, delta: str) -> None:
        """A piece of a reply that is still arriving, if `streams`."""

    def event(self, run: Run, event: Event) -> None:
        """An event has been committed."""


def toolbox(home: Home, spec: RunSpec) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for feature in home.features:
        for tool in feature.tools(home, spec):
            if tools.setdefault(tool.name, tool) is not tool:  # rules go by name, so it would get the other's rights
                raise PluginError(f"A tool named '{tool.name}' exists already. Give yours another name.")
    return tools


class Session:
    def __init__(self, worker: Worker, run: Run) -> None:
        self.worker, self.home, self.run = worker, worker.home, run
        self.journal = Journal(self.home, run, partial(worker.observer.event, run))
        self.resumed = bool(self.journal.events)
        self.kept: dict[Hashable, Any] = {}
        self.remarks: list[str] = []  # what the model is told with the next result of a call
        # Set by a feature whose `verify` or `release` will take time, so that the answer is committed before them.
        self.slow_to_end = self.resumed or bool(run.spec.check)

        # Features may change these in `prepare`.
        self.spec = run.spec
        self.agent: Agent | None = None  # in place of the one that the spec names
        self.tools: dict[str, Tool] = {}
        self.instructions: list[str] = []  # paragraphs of the system prompt: the most stable first
        self.attachments: list[str] = []  # paragraphs that follow the first message

    @property
    def begun(self) -> bool:
        """Whether the first message is in the journal, after which `spec.prompt` and `attachments` are not read."""
        return any(event.kind == "user" for event in self.journal.events)

    def offer(self, *tools: Tool) -> None:
        wanted = ["*"] if self.spec.tools is None else self.spec.tools
        if set(wanted) - {"none"}:  # `none` also serves models that take no tools
            wanted = [*wanted, REPORT_FAILURE]
        self.tools |= {tool.name: tool for tool in tools if any(fnmatchcase(tool.name, name) for name in wanted)}

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What a feature holds for the length of the session, made at first use."""
        if key not in self.kept:
            self.kept[key] = make()
        return cast(T, self.kept[key])

    def delegated(self, prompt: str) -> RunSpec:
        """A spec for work that this run's agent creates. It has this run's rights and limits, and none of its task."""
        task: dict[str, Any] = {"output": "", "context": [], "skill": [], "check": None, "script": None, "quiet": False}
        rights = {name: note for name, note in self.spec.notes.items() if name == "persona"}
        return self.spec.but(prompt=prompt, creator=self.run.id, by_person=False, notes=rights, **task)

    def checkpoint(self) -> None:
        """Agents call this between steps, where a worker that is stopping can hand the run over."""
        if self.worker.draining:
            raise Outcome("queued")
