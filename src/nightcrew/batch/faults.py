"""Telling an item's own failure from a fault that will hit every item."""

from itertools import takewhile

from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.records import Run

PASSING = ("unreachable", "rate_limit")


def shared_fault(home: Home, run: Run) -> str | None:
    if run.reason == "backend" or (run.reason == "budget" and not _is_own_cap(run)):
        return run.reason
    if run.reason != "model_error":
        return None
    last_try = takewhile(lambda event: event.kind == "note", reversed(journal.read(home, run.id)[:-1]))
    fault = next((event.data.get("fault") for event in last_try), None)
    return fault if fault in ("setup", *PASSING) else None


def _is_own_cap(run: Run) -> bool:
    return any(cap in (run.error or "") for cap in ("--max-cost", "per_call_max_usd"))
