"""A run cannot change its own policy."""

import os

from nightcrew.errors import UsageError


def enclosing_run() -> str:
    """The id of the run whose command started this process. Empty if a person did."""
    return os.environ.get("NIGHTCREW_RUN", "")


def refuse_inside_a_run(action: str) -> None:
    """Call before a change that only a person may make. `action` completes "A run cannot …"."""
    if run_id := enclosing_run():
        raise UsageError(f"Refused: a run cannot {action}, and this command comes from run {run_id}. Ask a person.")
