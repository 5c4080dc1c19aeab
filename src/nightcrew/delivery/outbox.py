"""Messages that are to be sent, a row for each part. They are written in the transaction that gives rise to them."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Integer,
    RowMapping,
    String,
    Table,
    Text,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)

from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route
from nightcrew.errors import ConflictError, NotFoundError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.spec import this_machine
from nightcrew.runs.tables import partial_index, run_key
from nightcrew.store.schema import Time, metadata
from nightcrew.units import iso

Status = Literal["pending", "sent", "unconfirmed", "failed", "dismissed", "suppressed"]
_WORST_FIRST: tuple[Status, ...] = ("failed", "pending", "unconfirmed", "dismissed", "suppressed", "sent")
OWED: tuple[Status, ...] = ("pending", "failed", "unconfirmed")
ROWS_A_STEP = 200
EDIT = "edit"  # the kind of a row that changes a message which was sent. It is deleted once done
log = logging.getLogger("nightcrew.results")

outbox = Table(
    "outbox",
    metadata,
    Column("id", String, primary_key=True),  # of one message on one route, so it is queued only once
    Column("part", Integer, primary_key=True, default=0),
    run_key(nullable=True),
    Column("kind", String, nullable=False),  # "result", or what other notice it is
    Column("target", String, nullable=False),
    Column("machine", String),  # in a cluster, the one whose file this is
    Column("message", JSON(none_as_null=True)),  # whole, on part 0
    Column("payload", JSON(none_as_null=True)),  # this part, once the channel has split the message
    Column("status", String, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("receipt", String),
    Column("created_at", Time, nullable=False, index=True),
    Column("next_at", Time),  # set while it is pending
    Column("owner", String),  # set while it is being sent
    partial_index("outbox_in_line", "target", "created_at", "id", "part", where="next_at IS NOT NULL"),
    partial_index("outbox_by_due_time", "target", "next_at", where="next_at IS NOT NULL"),
    partial_index("outbox_undelivered", "created_at", "id", where=f"status IN {OWED}"),
    partial_index("outbox_by_receipt", "receipt", where="receipt IS NOT NULL"),
)
_INSERT = outbox.insert()
UNDELIVERED = outbox.c.status.in_([literal_column(repr(status)) for status in OWED])  # spelt out, for its index
TO_SEND = outbox.c.next_at.is_not(None)
IN_LINE = (outbox.c.created_at, outbox.c.id, outbox.c.part)
_FIRST_IN_LINE = (
    select(outbox.c.next_at).where(TO_SEND, outbox.c.target == bindparam("target")).order_by(*IN_LINE).limit(1)
)
_EXISTS = select(outbox.c.id).where(outbox.c.id == bindparam("id")).limit(1)


def post(
    home: Home, routes: Iterable[Route], message: Message, *, kind: str, run_id: str | None, suppressed: bool = False
) -> list[str]:
    """Queue a message on each route, unless one with its id is there already. Returns the deliveries' ids."""
    content, ids = home.env.mask(asdict(message)), []
    with home.db.write():
        for route in routes:
            ids.append(id_for(f"{message.id} {route}"))
            if home.db.row(_EXISTS, {"id": ids[-1]}):
                continue
            row: dict[str, Any] = {"id": ids[-1], "run_id": run_id, "kind": kind, "target": str(route)}
            if suppressed:
                row |= {"status": "suppressed"}
            elif route.kind == "log":  # the run's own record is the log
                row |= {"status": "sent", "attempts": 1, "message": None if kind == "result" else content}
                log.info("%s: %s", message.title, content["text"])
            else:
                row |= {"status": "pending", "message": content, "next_at": _turn(home, route)}
                row["machine"] = this_machine() if route.kind == "file" and home.db.shared else None
                home.db.after_commit(home.wakeup.notify)
            home.db.execute(_INSERT, row | {"created_at": time.time()})
    return ids


def amend(home: Home, run_id: str, message_id: str, rewrite: Callable[[str], str]) -> None:
    """Give a run's message another text and no buttons, in every chat where it is or will be shown."""
    chats = (outbox.c.run_id == run_id, outbox.c.part == 0, outbox.c.target.startswith("notify:"))
    for row in home.db.rows(select(outbox).where(*chats, outbox.c.message["id"].as_string() == message_id)):
        message = row["message"] | {"text": home.env.mask(rewrite(row["message"]["text"])), "buttons": []}
        if row["attempts"] == 0:
            home.db.execute(outbox.update().where(outbox.c.id == row["id"]).values(message=message))
        else:
            edit = Message(f"{row['id']} edit", message["title"], message["text"], time.time(), {"edits": row["id"]})
            post(home, [Route.of(row["target"])], edit, kind=EDIT, run_id=run_id)


def on_channel(route: ColumnElement[str], name: str) -> ColumnElement[bool]:
    """Whether a column's route is on this channel."""
    return (route == f"notify:{name}") | route.startswith(f"notify:{name}:", autoescape=True)


def _turn(home: Home, route: Route) -> float:
    """In a chat, a message does not overtake those that are waiting out an outage."""
    behind = home.db.value(_FIRST_IN_LINE, {"target": str(route)}) if route.kind == "notify" else None
    return max(time.time(), float(behind or 0))


def has_due(home: Home, until: float) -> bool:
    """Whether this machine has something to send by then."""
    here = func.coalesce(outbox.c.machine, this_machine()) == this_machine()
    return bool(home.db.row(select(outbox.c.id).where(TO_SEND, here, outbox.c.next_at <= until).limit(1)))


def deliveries(home: Home, *conditions: ColumnElement[bool], limit: int | None = None) -> list[dict[str, Any]]:
    """The JSON of each delivery that has a part which meets the conditions, newest first."""
    conditions = (*conditions, outbox.c.kind != EDIT)
    matching = select(outbox.c.id).where(*conditions).group_by(outbox.c.created_at, outbox.c.id)
    chosen = (
        matching.order_by(outbox.c.created_at.desc()).limit(limit) if limit else select(outbox.c.id).where(*conditions)
    )
    columns = [column for column in outbox.c if column.name not in ("message", "payload")]
    query = (
        select(*columns).where(outbox.c.id.in_(chosen)).order_by(outbox.c.created_at.desc(), outbox.c.id, outbox.c.part)
    )
    return [_summary(home, list(parts)) for _, parts in groupby(home.db.rows(query), lambda row: row["id"])]


def _summary(home: Home, parts: Sequence[RowMapping]) -> dict[str, Any]:
    worst = min(parts, key=lambda part: _WORST_FIRST.index(part["status"]))
    return {
        **{key: worst[key] for key in ("id", "run_id", "kind", "status", "error")},
        "target": home.env.mask(worst["target"]),
        "attempts": max(part["attempts"] for part in parts),
        "created_at": iso(worst["created_at"], home.zone),
        "next_attempt_at": iso(worst["next_at"], home.zone),
        "parts": [{key: part[key] for key in ("part", "status", "attempts", "error")} for part in parts],
    }


def retry(home: Home, prefix: str | None = None) -> list[str]:
    """Queue again the unsent parts of one delivery or run, or of all. What may have arrived goes only by name."""
    if prefix is None:
        return _retry_all(home)
    unsent = outbox.c.status.in_((*OWED, "dismissed"))
    if not (ids := _set(home, "pending", _named(home, prefix), unsent)):
        raise ConflictError(f"Nothing of {prefix} is left to send.")
    return ids


def _retry_all(home: Home) -> list[str]:
    key, sure = (outbox.c.created_at, outbox.c.id), outbox.c.status != "unconfirmed"
    page = select(*key).where(UNDELIVERED, sure).order_by(*key).limit(ROWS_A_STEP)
    ids, found = [], home.db.rows(page)
    while found:
        chosen = outbox.c.id.in_([row["id"] for row in found])
        ids += _set(home, "pending", chosen, outbox.c.status.in_(("pending", "failed")))
        found = home.db.rows(page.where(tuple_(*key) > tuple_(*found[-1].values())))
    return ids


def dismiss(home: Home, prefix: str) -> list[str]:
    """Give up the parts of a delivery or a run that have not arrived. `retention` may then prune them."""
    with home.db.write():
        which = (_named(home, prefix), outbox.c.status.in_(OWED))
        senders = home.db.values(select(outbox.c.owner).where(*which, outbox.c.owner.is_not(None)))
        if any(owners.is_alive(home, owner) for owner in senders):
            raise ConflictError(f"{prefix} is being sent just now. Try again in a moment.")
        if not (ids := _set(home, "dismissed", *which)):
            raise ConflictError(f"Nothing of {prefix} is left to dismiss.")
    return ids


def _named(home: Home, prefix: str) -> ColumnElement[bool]:
    try:
        return outbox.c.run_id == home.db.complete(outbox.c.run_id, prefix, "run")
    except NotFoundError:
        return outbox.c.id == home.db.complete(outbox.c.id, prefix, "delivery")


def _set(home: Home, status: Status, *which: ColumnElement[bool]) -> list[str]:
    change = outbox.update().where(*which).values(status=status, next_at=time.time() if status == "pending" else None)
    with home.db.write():
        home.db.after_commit(home.wakeup.notify)
        return sorted(set(home.db.values(change.returning(outbox.c.id))))
