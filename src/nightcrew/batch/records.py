"""Reading batches and their items."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, case, func, select

from nightcrew.batch.tables import PARTIAL, batches, items
from nightcrew.errors import NotFoundError
from nightcrew.home import Home
from nightcrew.runs.tables import runs
from nightcrew.units import iso, to_usd

PAGE = 200
PAGE_CHARACTERS = 2_000_000
Status = Literal["queued", "running", "waiting", "paused", "interrupted", "succeeded", "failed", "cancelled"]
Item = Mapping[Any, Any]  # a row of `batch_items`
BEGUN = (items.c.status.is_(None), items.c.run_id.is_not(None))
WITH_RUNS = items.outerjoin(runs, (runs.c.id == items.c.run_id) & items.c.status.is_(None))
# An item with no result is `running` or `waiting` if its run is, and else `pending`.
STANDING = func.coalesce(
    items.c.status, case((runs.c.status.in_(("running", "waiting")), runs.c.status), else_="pending")
)


@dataclass(frozen=True)
class Batch:
    """A row of `batches`, as it was when it was read."""

    id: str
    spec: dict[str, Any]
    queue: str
    source: str
    files: bool
    fields: list[str]
    total: int
    concurrency: int
    throttled: int | None
    output: str | None
    digest: str | None
    status: Status
    error: str | None
    created_at: float
    finished_at: float | None
    wake_at: float | None
    background: bool
    owner: str | None
    cancel: bool
    doubts: list[str]

    @property
    def schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = self.spec.get("answer_schema")
        return schema


@dataclass
class Tally:
    counts: Counter[str]
    cost: int | None

    @property
    def done(self) -> int:
        return sum(self.counts[status] for status in ("succeeded", "failed", "cancelled", "skipped"))

    def add(self, status: str, count: int, cost: int | None) -> None:
        self.counts[status] += count
        self.cost = None if self.cost is None or cost is None else self.cost + int(cost)


def newest(home: Home, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Batch]:
    query = select(batches).where(batches.c.status != PARTIAL, *conditions).order_by(batches.c.created_at.desc())
    return [Batch(**row) for row in home.db.rows(query.limit(limit))]


def get(home: Home, batch_id: str) -> Batch:
    if not (found := newest(home, batches.c.id == batch_id)):
        raise NotFoundError(f"There is no batch {batch_id}.")
    return found[0]


def find(home: Home, prefix: str | None) -> Batch:
    """The batch whose id starts so, or else the latest."""
    if prefix:
        return get(home, home.db.complete(batches.c.id, prefix, "batch"))
    if not (found := newest(home, limit=1)):
        raise NotFoundError("There is no batch yet. Start one with `nightcrew batch run`.")
    return found[0]


def each_item(home: Home, batch_id: str, *conditions: ColumnElement[bool], start: int = 0) -> Iterator[Item]:
    """In input order, and a page at a time, so that memory does not grow with the batch."""
    columns = (items, STANDING.label("standing"), runs.c.error.label("waits_for"))
    query = select(*columns).select_from(WITH_RUNS).where(items.c.batch_id == batch_id, *conditions)
    size = 4
    while page := home.db.rows(query.where(items.c.position >= start).order_by(items.c.position).limit(size)):
        yield from page
        start = page[-1]["position"] + 1
        largest = max(len(str(row["item"])) + len(row["output"] or "") for row in page)
        size = min(4 * size, PAGE, PAGE_CHARACTERS // (largest + 1) + 1)


def cost_of_tree(root: ColumnElement[str]) -> ColumnElement[Any]:
    """An item's run with its subagents. It is null if any price is unknown."""
    tree = runs.alias()
    known = case((func.count(tree.c.cost) == func.count(), func.sum(tree.c.cost)))
    return select(known).where(tree.c.root == root).scalar_subquery()


def tally(home: Home, batch_id: str) -> Tally:
    cost = items.c.earlier_cost + case((runs.c.id.is_(None), items.c.cost), else_=cost_of_tree(runs.c.id))
    each = select(STANDING.label("standing"), cost.label("cost")).select_from(WITH_RUNS)
    rows = each.where(items.c.batch_id == batch_id).subquery()
    sums = (func.count().label("items"), func.count(rows.c.cost).label("priced"), func.sum(rows.c.cost).label("cost"))
    found = Tally(Counter(), 0)
    for row in home.db.rows(select(rows.c.standing, *sums).group_by(rows.c.standing)):
        found.add(row["standing"], row["items"], row["cost"] if row["priced"] == row["items"] else None)
    return found


def unsettled(home: Home, batch_id: str) -> Counter[str]:
    """How the items that have begun stand. It is quick to read, and changes whenever the tally does."""
    query = select(STANDING).select_from(WITH_RUNS).where(items.c.batch_id == batch_id, *BEGUN)
    return Counter(home.db.values(query))


def describe(home: Home, batch: Batch) -> dict[str, Any]:
    counted = tally(home, batch.id)
    return {
        **{key: getattr(batch, key) for key in ("id", "status", "error", "output", "concurrency", "total")},
        **{key: counted.counts[key] for key in ("succeeded", "failed", "cancelled", "waiting", "running", "pending")},
        "input": batch.source,
        **({"doubts": batch.doubts} if batch.doubts else {}),
        "prompt": batch.spec["prompt"],
        "cost_usd": to_usd(counted.cost),
        **{key: iso(getattr(batch, key), home.zone) for key in ("created_at", "finished_at")},
    }
