"""A scope tells a runner which runs are its own. `scopes.py` has the usual ones."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement

from nightcrew.home import Home
from nightcrew.runs.entries import Entry
from nightcrew.runs.records import Run


@dataclass
class Scope:
    """A subclass's own fields must be JSON, so that a command can hand it to one of the daemon's workers."""

    home: Home

    background = False  # nobody watches its runs, so they wait out outages and go on after a crash
    attended = False  # a person at a terminal is asked for approvals, so no notice is sent
    draining = False  # start nothing, and stop each run after its current step
    patience = 10.0  # at the end, how long to keep trying a message that cannot be sent

    def due(self, busy: Collection[str]) -> list[str]:
        """The ids of the runs to start now. The runner is working on those in `busy`."""
        raise NotImplementedError

    def next_look(self, busy: Collection[str]) -> float | None:
        """When to ask `due` again. With None, the runner ends once its runs have stopped."""
        return None

    def senders(self) -> ColumnElement[bool] | bool:
        """The runs whose messages the runner sends: a condition on `runs`, or all, or none."""
        return False

    def opened(self) -> AbstractAsyncContextManager[object]:
        """Held while the runner works."""
        return nullcontext()

    def before_claim(self, run_id: str) -> bool:
        """Called in the transaction that claims a due run. With False, the run is left alone."""
        return True

    def committed(self, entry: Entry) -> None:
        """Called for each new entry of its runs' journals."""

    def stopped(self, run_id: str, run: Run | None) -> None:
        """Called when the runner is done with a due run. `run` is None if it did not drive it to a stop."""

    def failed(self, run_id: str, error: Exception) -> None:
        """Called for a fault in nightcrew that a watched run could not record. Raising it ends the runner."""
        raise error

    def abandon(self) -> None:
        """Called in the command's own process after Ctrl-C, once the runner has ended."""

    def drain(self) -> None:
        self.draining = True
        self.home.wakeup.notify_here()

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:] if field.init}
