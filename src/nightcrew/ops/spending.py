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
}


def spend(home: Home, by: By, since: float) -> list[dict[str, Any]]:
    """The dearest first, or the days in order. A subagent counts with its parent's run, and no job is named None."""
    if by == "day":
        return _by_day(home, since)
    key, runs = _KEYS[by], func.count(ledger.c.root.distinct()).label("runs")
    query = select(key.label("name"), runs, *SUMS).outerjoin_from(ledger, jobs, jobs.c.id == ledger.c.job_id)
    rows = home.db.rows(query.where(ledger.c.at >= since).group_by(key).order_by(key))
    return sorted((_total(row["name"], [row], row["runs"]) for row in rows), key=lambda each: -each["known_cost_usd"])


def _by_day(home: Home, since: float) -> list[dict[str, Any]]:
    """Days are the home's, which a database does not know."""
    keys, zone = (ledger.c.at, ledger.c.root), home.zone
    days: dict[str, list[RowMapping]] = defaultdict(list)
    for row in home.db.rows(select(*keys, *SUMS).where(ledger.c.at >= since).group_by(*keys)):
        days[str(datetime.fromtimestamp(row["at"], zone).date())].append(row)
    return [_total(day, days[day], len({row["root"] for row in days[day]} - {None})) for day in sorted(days)]


def _total(name: str | None, rows: list[RowMapping], runs: int) -> dict[str, Any]:
    known = sum(int(row["cost"] or 0) for row in rows) / NANO
    cost = None if any(row["unpriced"] for row in rows) else known
    return {"name": name, "cost_usd": cost, "known_cost_usd": known, "runs": runs}
