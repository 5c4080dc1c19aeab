"""Reading runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, bindparam, select

from nightcrew.errors import NotFoundError
from nightcrew.home import Home
from nightcrew.runs.outcome import FINAL, Reason, Status
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.units import NANO, iso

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
    def waits_for_person(self) -> bool:
        return self.status == "waiting" and self.reason is None


def get(home: Home, run_id: str) -> Run:
    row = home.db.row(_BY_ID, {"id": run_id})
    if row is None:
        raise NotFoundError(f"There is no run {run_id}.")
    return Run.of(row)


def find(home: Home, prefix: str) -> Run:
    return get(home, home.db.complete(runs.c.id, prefix, "run"))


def newest(home: Home, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Run]:
    query = select(runs).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit)
    return [Run.of(row) for row in home.db.rows(query)]


def describe(home: Home, found: Sequence[Run]) -> list[dict[str, Any]]:
    """The JSON of each run, with what the features know about it."""
    zone = home.zone
    described = {
        run.id: {
            **{key: getattr(run, key) for key in ("id", "status", "reason", "error", "output", "parent")},
            "job": run.job,
            "job_id": run.job_id,
            **{key: run.stored_spec.get(key) for key in ("prompt", "persona", "backend")},
            **{key: iso(getattr(run, key), zone) for key in ("created_at", "due_at", "started_at", "finished_at")},
            "tool_calls": run.tool_calls,
            "tool_errors": run.tool_errors,
            "usage": {
                "input_tokens": run.input_tokens,
                "output_tokens": run.output_tokens,
                "cost_usd": None if run.cost is None else run.cost / NANO,
            },
        }
        for run in found
    }
    for feature in home.features:
        feature.describe(home, described)
    return list(described.values())
