"""A runtime for AI agents that work while nobody watches. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING, Any

from nightcrew.errors import NightcrewError

if TYPE_CHECKING:
    from nightcrew.api import BatchResult, Result, add_job, run, run_async, run_batch, run_batch_async, tool

__all__ = [
    "BatchResult",
    "NightcrewError",
    "Result",
    "add_job",
    "run",
    "run_async",
    "run_batch",
    "run_batch_async",
    "tool",
]


def __getattr__(name: str) -> Any:
    """The API loads on first use, because every command imports this file."""
    if name not in __all__:
        raise AttributeError(f"module 'nightcrew' has no attribute '{name}'")
    from nightcrew import api

    return getattr(api, name)
