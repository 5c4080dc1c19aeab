"""The morning page, as JSON. The dashboard's Overview shows its `attention`."""

import time
from typing import Any

from sqlalchemy import ColumnElement, case, func, or_, select

from nightcrew.board import cards
from nightcrew.budget import meter
from nightcrew.budget.ledger import SUMS, ledger
from nightcrew.delivery import outbox
from nightcrew.home import Home
from nightcrew.jobs import items, rerouting
from nightcrew.jobs.jobs import describe, where
from nightcrew.jobs.tables import items as source_items
from nightcrew.jobs.tables import jobs
from nightcrew.ops import spending
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle, owners, records, views
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.tables import runs
from nightcrew.store.room import last_full
from nightcrew.units import NANO, iso

LISTED = 100
_TOP = runs.c.root == runs.c.id  # a subagent's work and faults are its parent's to tell
_FAILED = (runs.c.status == "failed") & ~runs.c.recovered
_SHOWN_STATUS = case((runs.c.recovered, "recovered"), else_=runs.c.status).label("shown")


def report(home: Home, since: float, own_run: str = "") -> dict[str, Any]:
    """What ended after `since`, and all that is still open. A list of runs or deliveries holds the newest LISTED."""
    needs = attention(home, since)
    meter.charge_abandoned(home)
    full_at = last_full(home.path) or 0
    recent = or_(runs.c.finished_at >= since, runs.c.finished_at.is_(None)) & (runs.c.id != own_run)
    by_job = _by_job(home, recent)
    counts: dict[str, int] = {}
    costs = {each["name"]: each for each in spending.spend(home, "job", since)}
    for job in by_job:
        job |= {key: costs.get(job["job"], {}).get(key, 0.0) for key in ("cost_usd", "known_cost_usd")}
        counts |= {status: counts.get(status, 0) + count for status, count in job["counts"].items()}
    return {
        "since": iso(since, home.zone),
        "until": iso(time.time(), home.zone),
        "daemon_running": owners.daemon_runs(home),
        "disk_full_at": iso(full_at, home.zone) if full_at and full_at >= since else None,
        "active_jobs": home.db.value(select(func.count()).where(jobs.c.status == "active")),
        "counts": counts,
        "jobs": by_job,
        "failed": _described(home, recent, _FAILED),
        **needs,
        **_cost(home, since),
    }


def attention(home: Home, since: float) -> dict[str, Any]:
    """All that needs a person, however old, and what went wrong after `since`."""
    lifecycle.reap(home)
    asks = (runs.c.status == "waiting") & runs.c.reason.is_(None)
    failing = where(home, jobs.c.failures > 0, jobs.c.status == "active")[:LISTED]
    blocked = [card for card in cards.where(home, cards.cards.c.lane == "blocked") if card.run_failed]
    return {
        "problems": _problems(home, since),
        "failing": describe(home, failing) if failing else [],
        "set_aside": items.describe(home, source_items.c.status == "aside", limit=LISTED),
        "undelivered": rerouting.with_jobs(home, outbox.deliveries(home, outbox.UNDELIVERED, limit=LISTED)),
        "approvals": [approvals.describe(home, approval) for approval in approvals.pending(home)],
        "waiting": _described(home, asks),
        "stalled": _described(home, runs.c.status.in_(set(OPEN) - {"queued", "running"}), ~asks),
        "blocked": [cards.describe(home, card) for card in blocked[:LISTED]],
        "review": [cards.describe(home, card) for card in cards.where(home, cards.cards.c.lane == "review")[:LISTED]],
    }


def tally(home: Home, since: float) -> dict[str, int]:
    """Of the runs that began after `since`, how many succeeded and failed, and how many are running now."""

    def count(*conditions: ColumnElement[bool]) -> int:
        return int(home.db.value(select(func.count()).where(*conditions)))

    recent, failed = runs.c.created_at >= since, runs.c.status == "failed"
    return {
        "succeeded": count(runs.c.status == "succeeded", recent),
        "failed": count(_FAILED, recent),
        "recovered": count(failed, runs.c.recovered, recent),
        "running": count(runs.c.status == "running"),
    }


def _described(home: Home, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    return views.describe(home, records.newest(home, _TOP, *conditions, limit=LISTED))


def _by_job(home: Home, recent: ColumnElement[bool]) -> list[dict[str, Any]]:
    """Runs that belong to no job come last, under None."""
    keys = runs.c.job_id, runs.c.job, _SHOWN_STATUS
    query = select(*keys, func.count().label("runs")).where(_TOP, recent).group_by(*keys)
    counts: dict[tuple[str | None, str | None], dict[str, int]] = {}
    for row in home.db.rows(query.order_by(runs.c.job.nulls_last(), _SHOWN_STATUS.desc())):
        counts.setdefault((row["job_id"], row["job"]), {})[row["shown"]] = row["runs"]
    return [{"job": job, "job_id": job_id, "counts": found} for (job_id, job), found in counts.items()]


def _problems(home: Home, since: float) -> list[dict[str, Any]]:
    """Each job's failures and lost slots by reason, so that a job which fails every minute hides no other."""
    keys = runs.c.job_id, runs.c.job, runs.c.status, runs.c.reason
    alike = (*keys, func.coalesce(runs.c.job, runs.c.error))  # runs of no job are alike only if their errors are
    lost = _FAILED | ((runs.c.status == "skipped") & (runs.c.reason != "gate"))
    ranked = (
        select(*keys, runs.c.error, runs.c.id.label("run_id"), runs.c.finished_at.label("last_at"))
        .add_columns(func.count().over(partition_by=alike).label("count"))
        .add_columns(func.row_number().over(partition_by=alike, order_by=runs.c.finished_at.desc()).label("rank"))
        .where(_TOP, runs.c.status.in_(("failed", "skipped")), runs.c.finished_at >= since, lost)
        .subquery()
    )
    latest = select(*(each for each in ranked.c if each.name != "rank")).where(ranked.c.rank == 1)
    made_good = select(jobs.c.id).where(jobs.c.id == ranked.c.job_id, jobs.c.succeeded_at > ranked.c.last_at).exists()
    found = home.db.rows(latest.add_columns(made_good.label("made_good")).order_by(ranked.c.last_at.desc()))
    return [dict(row) | {"last_at": iso(row["last_at"], home.zone)} for row in found]


def _cost(home: Home, since: float) -> dict[str, Any]:
    [total] = home.db.rows(select(*SUMS).where(ledger.c.at >= since))
    known = int(total["cost"] or 0) / NANO
    return {"cost_usd": None if total["unpriced"] else known, "known_cost_usd": known}
