"""Telling an item's own failure from a fault that will hit every item."""

from itertools import takewhile

from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.entries import ModelFault, Note
from nightcrew.runs.records import Run

PASSING = ("unreachable", "rate_limit")


def shared_fault(home: Home, run: Run) -> str | None:
    """A run's own --max-cost is none: its entry names that cap, and not `budget`."""
    if run.reason == "backend":
        return run.reason
    if run.reason not in ("model_error", "budget"):
        return None
    last_try = takewhile(lambda entry: isinstance(entry, Note), reversed(journal.read(home, run.id)[:-1]))
    fault = next((entry.fault for entry in last_try if isinstance(entry, ModelFault)), None)
    return fault if fault in ("setup", "budget", *PASSING) else None
