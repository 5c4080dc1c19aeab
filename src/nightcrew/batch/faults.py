"""Telling an item's own failure from a fault that will hit every item."""

from itertools import takewhile

from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.records import Run

PASSING = ("unreachable", "rate_limit")


def shared_fault(home: Home, run: Run) -> str | None:
    """A run's own --max-cost is none: its note names that cap, and not `budget`."""
    if run.reason == "backend":
        return run.reason
    if run.reason not in ("model_error", "budget"):
        return None
    last_try = takewhile(lambda event: event.kind == "note", reversed(journal.read(home, run.id)[:-1]))
    fault = next((event.data.get("fault") for event in last_try), None)
    return fault if fault in ("setup", "budget", *PASSING) else None
