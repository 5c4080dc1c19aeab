"""Reading runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, bindparam, select

from nightcrew.errors import NotFoundError
from nightcrew.home import Home
from nightcrew.runs.outcome import FINAL, Reason, Status
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import events, runs
from nightcrew.units import NANO, iso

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
    def waits_for_person(self) -> bool:
        return self.status == "waiting" and self.reason is None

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
        return bool(self.job or self.parent or {"batch", "card"} & self.stored_spec.get("notes", {}).keys())

    @property
    def is_chat(self) -> bool:
        return "chat" in self.stored_spec.get("notes", {}) and not self.is_commissioned


def last_turn(home: Home, run: Run) -> Run:
    """The run as whoever wrote to it last sees it: with that turn's ending in place of its result."""
    if not (run.result and run.finished):
        return run
    ends = select(events.c.data).where(events.c.run_id == run.id, events.c.kind == "end")
    end = home.db.value(ends.order_by(events.c.seq.desc()).limit(1))
    return replace(run, recovered=False, **{key: end[key] for key in ENDING})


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
            "reply": run.result and _ending(last_turn(home, run)),
            "retry": run.retry,
            "recovered": run.recovered,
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


def _ending(run: Run) -> dict[str, Any]:
    return {key: getattr(run, key) for key in ENDING} | ({} if run.finished else {"output": None})
