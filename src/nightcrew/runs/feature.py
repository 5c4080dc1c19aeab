"""How the parts above this layer take part in a run. `app.FEATURES` lists them, in the order they are called."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from nightcrew.home import Home
    from nightcrew.runs.records import Run
    from nightcrew.runs.session import Session
    from nightcrew.runs.spec import RunSpec
    from nightcrew.runs.tools import Tool


@dataclass(frozen=True)
class Finding:
    """A line of `nightcrew doctor`."""

    subject: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Feature:
    """Every command that submits or shows a run imports every feature, so keep heavy imports inside the methods."""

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
        """A run that stood still is due. True if this feature has seen to its worker, in place of the queue."""
        return False

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        """Add to the JSON of these runs, which are keyed by id."""

    async def serve(self, home: Home) -> None:
        """Its work in the daemon, which cancels this to stop."""

    async def drain(self, home: Home) -> None:
        """The daemon is about to stop: start no more paid work, and wait for what is in flight. May be cancelled."""

    def examine(self, home: Home) -> Iterable[Finding]:
        """Its part of `doctor`, which spends nothing and sends nothing. May raise NightcrewError as a last finding."""
        return ()
