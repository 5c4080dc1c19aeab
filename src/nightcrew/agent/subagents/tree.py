"""A run's subagents, and theirs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import bindparam, func, select

from nightcrew.home import Home
from nightcrew.runs.origins import Parent
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.store.database import in_pages
from nightcrew.units import to_usd

_CHILDREN = select(runs).where(runs.c.parent == bindparam("id"), runs.c.root == bindparam("root"))
_SIZE = select(func.count()).where(runs.c.root == bindparam("root"), runs.c.id != runs.c.root)
_BRANCHES = (
    select(*runs.c["id", "parent", "status", "reason", "cost", "spec"])
    .where(runs.c.parent.in_(bindparam("parents", expanding=True)))
    .order_by(runs.c.created_at)
)


def depth_of(spec: RunSpec) -> int:
    return spec.origin.depth if isinstance(spec.origin, Parent) else 0


def size(home: Home, root: str) -> int:
    return int(home.db.value(_SIZE, {"root": root}))


def open_children(home: Home, run: Run) -> list[Run]:
    """Not those that a person has since continued, which are roots of their own."""
    return [Run.of(row) for row in home.db.rows(_CHILDREN, {"id": run.id, "root": run.root}) if row["status"] in OPEN]


def branches(home: Home, parents: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """The JSON of each parent's subagents, oldest first, with theirs inside."""
    rows = [row for ids in in_pages(parents) for row in home.db.rows(_BRANCHES, {"parents": ids})]
    below = branches(home, [row["id"] for row in rows]) if rows else {}
    found = defaultdict(list)
    for row in rows:
        child = {key: row[key] for key in ("id", "status", "reason")}
        child |= {key: row["spec"].get(key) for key in ("prompt", "backend", "model")}
        cost = to_usd(row["cost"])
        found[row["parent"]].append(child | {"cost_usd": cost} | with_subagents(cost, below.get(row["id"], [])))
    return found


def with_subagents(own_cost: float | None, children: list[dict[str, Any]]) -> dict[str, Any]:
    costs = [own_cost, *(child["total_cost_usd"] for child in children)]
    return {"total_cost_usd": None if None in costs else round(sum(filter(None, costs), 0.0), 9), "subagents": children}


def walk(children: list[dict[str, Any]], indent: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each subagent in a run's JSON, with the lines that lead to it in a drawing of the tree."""
    for child in children:
        last = child is children[-1]
        yield indent + ("└─" if last else "├─"), child
        yield from walk(child["subagents"], indent + ("   " if last else "│  "))
