"""Errors that a user can act on. Each message says what is wrong, where, and how to mend it."""

from collections.abc import Iterable
from difflib import get_close_matches


class NightcrewError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(NightcrewError):
    """Bad usage, config or input."""

    exit_code = 2


class NotFoundError(UsageError):
    """A name or id matches nothing."""


class ConflictError(UsageError):
    """The thing exists already, or is in a state that does not allow this."""


class StoreError(NightcrewError):
    """The database cannot be read or written. What was committed stands."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest right value, or else the first few."""
    known = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(wrong.lower(), known, n=1):
        return f"Did you mean '{known[nearest[0]]}'?"
    if not known:
        return "There are none yet."
    return f"Choose from: {', '.join(sorted(known.values())[:20])}{', …' if len(known) > 20 else ''}."


def unknown(kind: str, wrong: str, choices: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"Unknown {kind} '{wrong}'. {suggest(wrong, choices)}")
