"""Reading runs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, bindparam, select

from nightcrew.errors import NotFoundError
from nightcrew.home import Home
from nightcrew.runs.origins import BatchItem, BoardCard
from nightcrew.runs.outcome import FINAL, Reason, Status
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

ENDING = ("status", "reason", "error", "output")
_BY_ID = select(runs).where(runs.c.id == bindparam("id"))


@dataclass(frozen=True)
class Run:
    """A row of `runs`, as it was when it was read."""

    id: str
    stored_spec: dict[str, Any]
    job_id: str | None
    job: str | None
    parent: str | None
    root: str
    status: Status
    reason: Reason | None
    error: str | None
    output: str | None
    result: dict[str, Any] | None
    reply_to: str | None
    retry: str | None
    recovered: bool
    created_at: float
    due_at: float | None
    started_at: float | None
    finished_at: float | None
    wake_at: float | None
    queue: str
    priority: int
    background: bool
    owner: str | None
    epoch: int
    cancel: bool
    elapsed: float
    elapsed_before: float
    tool_calls: int
    tool_errors: int
    input_tokens: int
    output_tokens: int
    cost: int | None

    @classmethod
    def of(cls, row: RowMapping) -> "Run":
        columns = dict(row)
        return cls(stored_spec=columns.pop("spec"), **columns)

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.model_validate(self.stored_spec)

    @property
    def finished(self) -> bool:
        return self.status in FINAL

    @property
    def is_due(self) -> bool:
        return self.wake_at is not None and self.wake_at <= time.time()

    @property
    def waits_for_person(self) -> bool:
        return self.status == "waiting" and self.reason is None

    @property
    def waits_its_turn(self) -> bool:
        return self.status == "queued" or (self.status, self.reason) == ("waiting", "workdir")

    @property
    def shown_status(self) -> str:
        return "recovered" if self.recovered and self.finished else self.status

    @property
    def time_used(self) -> float:
        """Of its time limit, which a resume after a failure and a reply each begin afresh."""
        return self.elapsed - self.elapsed_before

    @property
    def is_commissioned(self) -> bool:
        """It works for a job, a batch, a card or a parent, so its row keeps its result through later turns."""
        return bool(self.job or self.parent or isinstance(self.spec.origin, BatchItem | BoardCard))

    @property
    def is_chat(self) -> bool:
        return self.spec.chat and not self.is_commissioned


def get_or_none(home: Home, run_id: str) -> Run | None:
    row = home.db.row(_BY_ID, {"id": run_id})
    return Run.of(row) if row else None


def get(home: Home, run_id: str) -> Run:
    if (run := get_or_none(home, run_id)) is None:
        raise NotFoundError(f"There is no run {run_id}.")
    return run


def find(home: Home, prefix: str) -> Run:
    return get(home, home.db.complete(runs.c.id, prefix, "run"))


def newest(home: Home, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Run]:
    query = select(runs).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit)
    return [Run.of(row) for row in home.db.rows(query)]


def open_subagents(home: Home, root: str) -> Sequence[str]:
    return home.db.values(select(runs.c.id).where(runs.c.root == root, runs.c.id != root, runs.c.finished_at.is_(None)))
