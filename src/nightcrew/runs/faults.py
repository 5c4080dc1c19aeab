"""Telling an item's own failure from a fault that will hit every item."""

from itertools import takewhile

from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.entries import ModelFault, Note
from nightcrew.runs.records import Run

PASSING = ("unreachable", "rate_limit")


def shared_fault(home: Home, run: Run) -> str | None:
    """The kind of fault that ended the run, if other runs will meet it too. Its own --max-cost is not one."""
    if run.reason == "backend":
        return run.reason
    if run.reason not in ("model_error", "budget"):
        return None
    last_try = takewhile(lambda entry: isinstance(entry, Note), reversed(journal.read(home, run.id)[:-1]))
    fault = next((entry.fault for entry in last_try if isinstance(entry, ModelFault)), None)
    return fault if fault in ("setup", "budget", *PASSING) else None
