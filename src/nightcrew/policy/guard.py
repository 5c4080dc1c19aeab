"""A run cannot change its own policy."""

from nightcrew.errors import UsageError
from nightcrew.runs.owners import enclosing_run


def refuse_inside_a_run(action: str) -> None:
    """Call before a change that only a person may make. `action` completes "A run cannot …"."""
    if run_id := enclosing_run():
        raise UsageError(f"Refused: a run cannot {action}, and this command comes from run {run_id}. Ask a person.")
