"""Cards, and what a person does with them."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, get_args

from pydantic import Field
from sqlalchemy import JSON, Column, ColumnElement, Integer, String, Table, Text, exists, select

from nightcrew.config.fields import InvalidError, Strict, parse
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle
from nightcrew.runs.origins import BoardCard
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.store.schema import Time, metadata
from nightcrew.units import iso, parse_duration, parse_time

Lane = Literal["triage", "todo", "scheduled", "ready", "running", "blocked", "review", "done", "archived"]
LANES: tuple[Lane, ...] = get_args(Lane)[:-1]
_WITH_A_RUN = ("running", "blocked", "review")

cards = Table(
    "cards",
    metadata,
    Column("id", String, primary_key=True),
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("lane", String, nullable=False, index=True),
    Column("priority", Integer, nullable=False),
    Column("at", Time),
    Column("depends_on", JSON, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("run_id", String),  # its latest run; the card outlives it
    Column("result", Text),  # that run's output or error
    Column("created_at", Time, nullable=False),
)
_RAN_WELL = ~exists().where(runs.c.id == cards.c.run_id, runs.c.status != "succeeded")
# To archive a card that has no result is to give it up, and what depends on it must not start.
UNFINISHED = (cards.c.lane != "done") & ~((cards.c.lane == "archived") & cards.c.result.is_not(None) & _RAN_WELL)


class Fields(Strict):
    """What a person may set, beside the run options."""

    title: str = Field(max_length=300)
    body: str = Field("", max_length=100_000)
    lane: Lane = "triage"
    priority: int = Field(0, ge=-1000, le=1000)
    at: str | None = None
    depends_on: list[str] = Field([], max_length=100)


@dataclass(frozen=True)
class Card:
    id: str
    title: str
    body: str
    lane: Lane
    priority: int
    at: float | None
    depends_on: list[str]
    spec: dict[str, Any]
    run_id: str | None
    result: str | None
    created_at: float
    run_is_open: bool = False
    run_failed: bool = False

    @property
    def run_spec(self) -> RunSpec:
        return parse(RunSpec, self.spec | {"prompt": f"{self.title}\n\n{self.body}".strip()}).but(
            origin=BoardCard(card=self.id)
        )


def add(home: Home, **options: Any) -> Card:
    """`options` are `Fields` and run options, side by side."""
    card = Card(os.urandom(4).hex(), "", "", "triage", 0, None, [], {}, None, None, time.time())
    with home.db.write():
        columns = _columns(home, card, {"title": options.get("title"), **options})
        home.db.execute(cards.insert(), {"id": card.id, "created_at": card.created_at, **columns})
        home.db.after_commit(home.wakeup.notify)
    return find(home, card.id)


def update(home: Home, prefix: str, /, **options: Any) -> Card:
    """Change a card, or move it with `lane`. Moving it away from its run cancels that run."""
    with home.db.write():
        card = find(home, prefix)
        if options.get("lane") == card.lane:
            del options["lane"]
        columns = _columns(home, card, options)
        if card.run_is_open and card.run_id and "lane" in options:
            columns["run_id"] = None
        ran_well = select(runs.c.id).where(runs.c.id == card.run_id, runs.c.status == "succeeded")
        if options.get("lane") == "archived" and card.lane not in ("review", "done") and not home.db.row(ran_well):
            columns["result"] = None  # an error, which would pass for a result once its run is pruned
        home.db.execute(cards.update().where(cards.c.id == card.id).values(columns))
        if card.run_id and "run_id" in columns:
            lifecycle.cancel(home, card.run_id)
        home.db.after_commit(home.wakeup.notify)
    return find(home, card.id)


def find(home: Home, prefix: str) -> Card:
    return where(home, cards.c.id == home.db.complete(cards.c.id, prefix, "card"))[0]


def where(home: Home, *conditions: ColumnElement[bool]) -> list[Card]:
    """By priority, then by age. While a card's run is open, the run says which lane the card is in."""
    query = select(cards, runs.c.status, runs.c.reason).outerjoin(runs, runs.c.id == cards.c.run_id).where(*conditions)
    found = []
    for row in map(dict, home.db.rows(query.order_by(cards.c.priority.desc(), cards.c.created_at))):
        status, reason = row.pop("status"), row.pop("reason")
        if is_open := status in OPEN and row["lane"] in _WITH_A_RUN:
            row["lane"] = "blocked" if (status, reason) == ("waiting", None) else "running"
            if row["lane"] == "blocked" and (asking := approvals.pending(home, row["run_id"])):
                row["result"] = f"Waiting for you: {asking[0].summary}"
        found.append(Card(**row, run_is_open=is_open, run_failed=status == "failed"))
    return found


def unfinished(home: Home, card: Card) -> list[str]:
    """The cards that this one still waits for."""
    waiting = select(cards.c.id).where(cards.c.id.in_(card.depends_on), UNFINISHED)
    return list(home.db.values(waiting)) if card.depends_on else []


def describe(home: Home, card: Card) -> dict[str, Any]:
    own = {
        key: getattr(card, key) for key in ("id", "title", "body", "lane", "priority", "depends_on", "run_id", "result")
    }
    times = {"at": iso(card.at, home.zone), "created_at": iso(card.created_at, home.zone)}
    return own | times | {"status": card.lane, "waits_for": unfinished(home, card)}


def lanes(home: Home, names: Sequence[str] = LANES) -> dict[str, list[dict[str, Any]]]:
    shown = where(home) if "archived" in names else where(home, cards.c.lane != "archived")
    return {lane: [describe(home, card) for card in shown if card.lane == lane] for lane in names}


def _columns(home: Home, card: Card, options: dict[str, Any]) -> dict[str, Any]:
    kept = {key: getattr(card, key) for key in Fields.model_fields if key != "at"}
    fields = parse(Fields, kept | {key: value for key, value in options.items() if key in Fields.model_fields})
    if not fields.title.strip():
        raise UsageError("A card needs a title. Say what is to be done.")
    run_options = {key: value for key, value in options.items() if key not in Fields.model_fields}
    spec = parse(RunSpec, card.spec | run_options | {"prompt": fields.title})
    if run_options:
        lifecycle.admit(home, spec)
    at = _moment(home, fields.at) if "at" in options else card.at
    columns = home.env.mask(fields.model_dump()) | {
        "at": at,
        "depends_on": _dependencies(home, card, fields.depends_on),
    }
    if options.keys() & {"lane", "at"} or not card.title:
        columns["lane"] = _lane(card, options.get("lane"), at)
        if columns["lane"] == "ready":
            columns["at"] = None  # or a second try would wait for it again
    else:
        del columns["lane"]
    return columns | {"spec": spec.model_dump(mode="json", exclude_defaults=True, exclude={"prompt"})}


def _lane(card: Card, wanted: Lane | None, at: float | None) -> Lane:
    """Where a card goes when it is moved to `wanted`, or when only its time changes."""
    if wanted is None:
        if at and not card.run_is_open and card.lane != "archived":
            return "scheduled"
        return "todo" if card.lane == "scheduled" else card.lane
    if wanted == "scheduled" and at is None:
        raise InvalidError(("at",), "A card needs a time to wait in scheduled. Give it one.")
    if wanted not in ("ready", "running"):  # only its run puts a card in running
        return wanted
    hurried = card.lane == "scheduled" and at == card.at
    return "scheduled" if at and at > time.time() and not hurried else "ready"


def _moment(home: Home, text: str | None) -> float | None:
    if not text:
        return None
    if text.startswith("in "):
        return time.time() + parse_duration(text[3:])
    if (moment := parse_time(text, home.zone)) < time.time() - 60:
        raise InvalidError(("at",), f"'{text}' is in the past. To start the card now, move it to ready.")
    return moment


def _dependencies(home: Home, card: Card, prefixes: list[str]) -> list[str]:
    ids = sorted({home.db.complete(cards.c.id, prefix, "card") for prefix in prefixes})
    if ids != card.depends_on:
        graph = {row["id"]: row["depends_on"] for row in home.db.rows(select(cards.c.id, cards.c.depends_on))}
        try:
            TopologicalSorter(graph | {card.id: ids}).prepare()
        except CycleError as error:
            raise UsageError(f"These cards would wait for each other: {' → '.join(error.args[1])}.") from None
    return ids
