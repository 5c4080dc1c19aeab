"""What was spent, by job, persona, model or day. It comes from the ledger, which outlives the runs."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, RowMapping, func, select

from nightcrew.budget.ledger import SUMS, ledger
from nightcrew.home import Home
from nightcrew.jobs.tables import jobs
from nightcrew.units import NANO

By = Literal["job", "persona", "model", "day"]
_KEYS: dict[By, ColumnElement[Any]] = {
    "job": func.coalesce(jobs.c.name, ledger.c.job),
    "persona": ledger.c.persona,
    "model": ledger.c.model,
    "day": ledger.c.at,  # days are the home's, which a database does not know
}


def spend(home: Home, by: By, since: float) -> list[dict[str, Any]]:
    """The dearest first, or the days in order. A subagent counts with its parent's run, and no job is named None."""
    key = _KEYS[by]
    query = select(key.label("name"), ledger.c.root, *SUMS).outerjoin_from(ledger, jobs, jobs.c.id == ledger.c.job_id)
    groups: dict[str | None, list[RowMapping]] = defaultdict(list)
    zone = home.zone
    for row in home.db.rows(query.where(ledger.c.at >= since).group_by(key, ledger.c.root)):
        groups[str(datetime.fromtimestamp(row["name"], zone).date()) if by == "day" else row["name"]].append(row)
    found = [_total(name, rows) for name, rows in groups.items()]
    return sorted(found, key=lambda each: each["name"] if by == "day" else -each["known_cost_usd"])


def _total(name: str | None, rows: list[RowMapping]) -> dict[str, Any]:
    known = sum(int(row["cost"] or 0) for row in rows) / NANO
    cost = None if any(row["unpriced"] for row in rows) else known
    return {
        "name": name,
        "cost_usd": cost,
        "known_cost_usd": known,
        "runs": len({row["root"] for row in rows} - {None}),
    }
