"""How a stretch of work on a run ends."""

from dataclasses import dataclass
from typing import Literal, get_args

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled", "interrupted", "skipped"]
Reason = Literal[
    "model_error",
    "timeout",
    "max_iterations",
    "loop",
    "budget",
    "check",
    "script",
    "agent",
    "backend",
    "approval_expired",
    "missed",
    "overlap",
    "gate",
    "workdir",
    "source",
]
STATUSES: tuple[Status, ...] = get_args(Status)
FINAL: tuple[Status, ...] = ("succeeded", "failed", "cancelled", "skipped")
OPEN: tuple[Status, ...] = ("queued", "running", "waiting", "interrupted")


@dataclass(eq=False)
class Outcome(Exception):
    """An agent, a tool or a feature raises one to stop the run there."""

    status: Status
    reason: Reason | None = None
    error: str | None = None
    output: str | None = None
    wake_at: float | None = None


class Failed(Outcome):
    def __init__(self, reason: Reason, error: str, output: str | None = None) -> None:
        super().__init__("failed", reason, error, output)


class Parked(Outcome):
    """Wait on disk until `until`, or until something wakes the run. With no reason, it waits for a person."""

    def __init__(self, why: str, until: float | None, reason: Reason | None = None) -> None:
        super().__init__("waiting", reason, why, wake_at=until)


class LostError(Exception):
    """Another worker has claimed the run. This one may write nothing more."""
