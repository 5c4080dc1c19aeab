"""What was spent, and what is set aside for calls in flight."""

import time
from dataclasses import asdict, dataclass
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    String,
    Table,
    bindparam,
    case,
    event,
    func,
    or_,
    select,
)

from nightcrew.home import Home
from nightcrew.runs.entries import Usage
from nightcrew.runs.tables import runs
from nightcrew.store.schema import Money, Serial, Time, metadata
from nightcrew.units import NANO

# No foreign key leads to runs: the ledger outlives them.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Time, nullable=False),
    Column("persona", String, nullable=False),
    Column("run_id", String),
    Column("root", String, index=True),
    Column("job_id", String),  # of the root, so a job's cost takes in its subagents'
    Column("job", String),  # its name at the time
    Column("model", String, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cache_read_tokens", BigInteger, nullable=False),
    Column("cache_write_tokens", BigInteger, nullable=False),
    Column("cost", Money),  # null if the price is unknown; below 0 to take an estimate back
    Column("estimated", Boolean, nullable=False),
    Index("ledger_by_job", "job_id", "at", "cost"),  # with the cost, so that a job's sum reads no row
    Index("ledger_by_time", "at"),
)

# The ledger's sums, so that checking a cap does not grow slower with every call.
daily_spend = Table(
    "daily_spend",
    metadata,
    Column("day", String, primary_key=True),  # in the home's time zone
    Column("persona", String, primary_key=True),
    Column("cost", Money, nullable=False),
    Column("unpriced_calls", Integer, nullable=False),
)

reservations = Table(
    "reservations",
    metadata,
    Column("id", String, primary_key=True),
    Column("persona", String, nullable=False),
    Column("run_id", String),
    Column("root", String),
    Column("model", String, nullable=False),
    Column("cost", Money, nullable=False),  # 0 if the price is unknown
    Column("owner", String, nullable=False),
    Column("expires_at", Time, nullable=False),  # by when the call must have timed out
)

# The warnings that have been given.
budget_notices = Table("budget_notices", metadata, Column("id", String, primary_key=True))

_REFUSE = "'The ledger is append-only.'"
_GUARDS = {
    "sqlite": [
        f"CREATE TRIGGER ledger_no_{verb} BEFORE {verb} ON ledger BEGIN SELECT RAISE(ABORT, {_REFUSE}); END"
        for verb in ("update", "delete")
    ],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION ledger_refuse() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = {_REFUSE}; END $$",
        "CREATE TRIGGER ledger_no_change BEFORE UPDATE OR DELETE ON ledger EXECUTE FUNCTION ledger_refuse()",
    ],
}


@event.listens_for(ledger, "after_create")
def _make_append_only(table: Table, connection: Connection, **_: Any) -> None:
    for statement in _GUARDS[connection.dialect.name]:
        connection.exec_driver_sql(statement)


@dataclass(frozen=True)
class Payer:
    """Whose call it is. A call from outside any run has only a persona."""

    persona: str
    run_id: str | None = None
    root: str | None = None
    max_cost: float | None = None  # of the root and all below it


@dataclass(frozen=True)
class Spend:
    today: int
    month: int
    lifetime: int
    unpriced_calls: int


_days = daily_spend.c
_WHOSE = or_(bindparam("who", type_=String).is_(None), _days.persona == bindparam("who"))
_APPEND = ledger.insert().values(
    {name: select(runs.c[name]).where(runs.c.id == bindparam("of")).scalar_subquery() for name in ("job_id", "job")}
)
_OPEN_DAY = daily_spend.insert()
_ADD_TO_DAY = (
    daily_spend.update()
    .where(_days.day == bindparam("on"), _days.persona == bindparam("who"))
    .values(cost=_days.cost + bindparam("more"), unpriced_calls=_days.unpriced_calls + bindparam("unpriced"))
)
# A change of time zone can leave spend under tomorrow. Any later was booked by a clock that had jumped ahead.
_LATEST = bindparam("tomorrow", type_=String)
_SPEND = select(
    func.sum(case((_days.day.between(bindparam("day"), _LATEST), _days.cost))).label("today"),
    func.sum(case((_days.day.between(bindparam("first_of_month"), _LATEST), _days.cost))).label("month"),
    func.sum(_days.cost).label("lifetime"),
    func.sum(_days.unpriced_calls).label("unpriced_calls"),
).where(_WHOSE)
_BY_DAY = select(_days.day, func.sum(_days.cost).label("cost")).where(_WHOSE, _days.day >= bindparam("first"))
SUMS = func.sum(ledger.c.cost).label("cost"), (func.count() - func.count(ledger.c.cost)).label("unpriced")
_OF_TREE = select(func.sum(ledger.c.cost)).where(ledger.c.root == bindparam("root"))


def today(home: Home) -> date:
    return datetime.now(home.zone).date()


def append(home: Home, payer: Payer, model: str, usage: Usage, *, estimated: bool = False) -> None:
    whose = {"persona": payer.persona, "run_id": payer.run_id, "root": payer.root, "model": model}
    day, cost, unpriced = str(today(home)), usage.cost or 0, int(usage.cost is None)
    with home.db.write():
        home.db.execute(_APPEND, whose | asdict(usage) | {"at": time.time(), "estimated": estimated, "of": payer.root})
        if not home.db.execute(_ADD_TO_DAY, {"on": day, "who": payer.persona, "more": cost, "unpriced": unpriced}):
            home.db.execute(_OPEN_DAY, {"day": day, "persona": payer.persona, "cost": cost, "unpriced_calls": unpriced})


def spend(home: Home, persona: str | None) -> Spend:
    """With no persona, that of them all."""
    day = today(home)
    days = {"day": str(day), "first_of_month": str(day.replace(day=1)), "tomorrow": str(day + timedelta(days=1))}
    [sums] = home.db.rows(_SPEND, {"who": persona, **days})
    return Spend(**{name: int(total or 0) for name, total in sums.items()})


def spend_by_day(home: Home, persona: str | None, first: date) -> dict[str, int]:
    rows = home.db.rows(_BY_DAY.group_by(_days.day), {"who": persona, "first": str(first)})
    return {row["day"]: int(row["cost"]) for row in rows}


def spend_of_tree(home: Home, root: str | None) -> int:
    return int(home.db.value(_OF_TREE, {"root": root}) or 0)


def spend_of_jobs(home: Home, job_ids: list[str], since: float) -> dict[str, float | None]:
    """In USD, or None where a call's price is unknown. A job that has spent nothing is left out."""
    whose = ledger.c.job_id.in_(job_ids) if len(job_ids) < 1000 else ledger.c.job_id.is_not(None)
    rows = home.db.rows(select(ledger.c.job_id, *SUMS).where(whose, ledger.c.at >= since).group_by(ledger.c.job_id))
    return {row["job_id"]: None if row["unpriced"] else int(row["cost"]) / NANO for row in rows}


def estimates(home: Home, *conditions: ColumnElement[bool]) -> dict[str, float]:
    """For each persona, the USD that were charged as a worst case, for the calls that meet the conditions."""
    query = select(ledger.c.persona, func.sum(ledger.c.cost).label("cost")).where(ledger.c.estimated, *conditions)
    return {row["persona"]: int(row["cost"] or 0) / NANO for row in home.db.rows(query.group_by(ledger.c.persona))}
