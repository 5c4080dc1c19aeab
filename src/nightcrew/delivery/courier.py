"""Emptying the outbox. A part is marked before it is sent, so a crash may leave it in doubt, but never doubled."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Update, and_, exists, func, select

from nightcrew.delivery import outbox as box
from nightcrew.delivery.channels import Channel, Message, RetryError, UnconfirmedError, open_channel
from nightcrew.delivery.outbox import outbox
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, StoreError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.spec import this_machine

LONGEST_PAUSE = 300.0
LONGEST_ASKED_WAIT = 3600.0  # some services put a timestamp where the seconds belong
MOST_ATTEMPTS = 900  # three days, at the longest pause
FOREGROUND_PATIENCE = 10.0
log = logging.getLogger(__name__)

_earlier = outbox.alias()
_IS_NEXT_PART = and_(
    outbox.c.next_at.is_not(None),
    ~exists().where(_earlier.c.id == outbox.c.id, _earlier.c.part < outbox.c.part, _earlier.c.status == "pending"),
)


class Courier:
    """Sends to each target in order, and to different targets side by side."""

    def __init__(self, home: Home, *only: ColumnElement[bool]) -> None:
        self._home = home
        self._ready = (_IS_NEXT_PART, func.coalesce(outbox.c.machine, this_machine()) == this_machine(), *only)
        self._targets = (
            select(outbox.c.target, outbox.c.owner, func.min(outbox.c.next_at).label("at"))
            .where(*self._ready)
            .group_by(outbox.c.target, outbox.c.owner)
        )
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._stopping, self._last_sent = False, 0.0

    async def serve(self) -> None:
        try:
            await self._home.bell.repeat(self._start_due)
        finally:
            self._stopping = True
            await asyncio.gather(*self._sending.values())

    async def flush(self, patience: float = FOREGROUND_PATIENCE) -> None:
        """Send until nothing is pending, or nothing could be sent for `patience` seconds."""
        self._last_sent = time.time()
        while (again := self._start_due()) is not None or self._sending:
            if self._sending:
                await asyncio.wait(self._sending.values(), timeout=0.25, return_when=asyncio.FIRST_COMPLETED)
            elif again is not None and max(again, time.time()) < self._last_sent + patience:
                await asyncio.sleep(min(again - time.time(), 1))
            else:
                return

    def _start_due(self) -> float | None:
        now, later = time.time(), []
        rows = [row for row in self._home.db.rows(self._targets) if row["target"] not in self._sending]
        busy = {
            r["target"]
            for r in rows
            if r["owner"] not in (None, owners.me(self._home)) and owners.is_alive(self._home, r["owner"])
        }
        for target, at in ((row["target"], row["at"]) for row in rows):
            if target in busy or at > now:
                later.append(max(at, now + 0.25))
            elif target not in self._sending:
                self._sending[target] = asyncio.create_task(self._empty(target))
        return min(later, default=None)

    async def _empty(self, target: str) -> None:
        try:
            while not self._stopping and (row := self._claim(target)):
                await self._attempt(row)
                await asyncio.sleep(0)  # a local channel never waits, and must not starve the timer
        except StoreError as error:
            log.error("%s", error)
            await asyncio.sleep(1)
        finally:
            del self._sending[target]
            self._home.bell.ring_here()

    def _claim(self, target: str) -> RowMapping | None:
        """The next part as it was: if it had an owner, that one died while sending it."""
        home, me = self._home, owners.me(self._home)
        due = select(outbox).where(*self._ready, outbox.c.target == target, outbox.c.next_at <= time.time())
        with home.db.write():
            row = home.db.row(due.order_by(outbox.c.created_at, outbox.c.part).limit(1))
            if row is None or (row["owner"] not in (None, me) and owners.is_alive(home, row["owner"])):
                return None
            home.db.execute(_update_of(row).values(owner=me, attempts=row["attempts"] + (row["owner"] is None)))
        return row

    async def _attempt(self, row: RowMapping) -> None:
        try:
            channel = open_channel(self._home, Route.of(row["target"]))
            if row["owner"] and row["payload"] and not channel.repeatable:
                raise UnconfirmedError("The process ended while it was sending this.")
            receipt = await channel.send(row["payload"] or self._split(row, channel), again=row["attempts"] > 0)
        except StoreError:
            raise
        except UnconfirmedError as error:
            self._settle(row, status="unconfirmed", error=str(error))
        except RetryError as error:
            self._postpone(row, error)
        except Exception as error:
            self._fail(row, str(error) if isinstance(error, NightcrewError) else repr(error))
        else:
            self._settle(row, status="sent", error=None, receipt=receipt and str(receipt))
            self._last_sent = time.time()

    def _split(self, row: RowMapping, channel: Channel) -> dict[str, Any]:
        first, *rest = channel.split(Message(**row["message"]))
        shared = {
            key: row[key] for key in ("id", "run_id", "kind", "target", "machine", "status", "created_at", "next_at")
        }
        with self._home.db.write():
            self._update(row, payload=first)
            for number, payload in enumerate(rest, 1):
                self._home.db.execute(outbox.insert(), shared | {"part": number, "payload": payload})
        return first

    def _postpone(self, row: RowMapping, error: RetryError) -> None:
        if row["attempts"] >= MOST_ATTEMPTS:
            return self._fail(row, f"Gave up after {MOST_ATTEMPTS} attempts. {error}")
        backoff = min(2.0 ** min(row["attempts"], 16), LONGEST_PAUSE)
        again = time.time() + min(error.wait or backoff, LONGEST_ASKED_WAIT)
        with self._home.db.write():
            self._settle(row, status="pending", error=str(error), next_at=again)
            # All that goes there waits too: if the service asks for that, or if a person reads it in order.
            if error.wait or row["target"].startswith("notify:"):
                waiting = outbox.update().where(outbox.c.target == row["target"], outbox.c.next_at < again)
                self._home.db.execute(waiting.values(next_at=again))

    def _fail(self, row: RowMapping, error: str) -> None:
        """The later parts fail with it, and the run's other routes are told."""
        home, error = self._home, self._home.env.mask(error)
        with home.db.write():
            self._settle(row, status="failed", error=error)
            rest = outbox.update().where(outbox.c.id == row["id"], outbox.c.status == "pending")
            home.db.execute(rest.values(status="failed", next_at=None, error="An earlier part failed."))
            if row["kind"] != "undelivered" and row["run_id"]:
                text = f"A message could not be delivered to {row['target']}: {error}\n"
                text += f"Mend the cause, then run `nightcrew deliveries retry {row['id']}`."
                notice = Message(
                    f"{row['id']} undelivered", "Delivery failed", text, time.time(), {"run_id": row["run_id"]}
                )
                box.post(home, self._other_routes(row), notice, kind="undelivered", run_id=row["run_id"])

    def _other_routes(self, row: RowMapping) -> Sequence[Route]:
        working = select(outbox.c.target).where(outbox.c.run_id == row["run_id"], outbox.c.status != "failed")
        routes = [Route.of(target) for target in self._home.db.values(working.distinct()) if target != row["target"]]
        for kind in ("notify", "webhook", "file"):  # the first that a person is likely to see
            if found := [route for route in routes if route.kind == kind]:
                return found[:1]
        return [Route("log")]

    def _settle(self, row: RowMapping, **columns: Any) -> None:
        if columns["status"] != "sent":
            columns["error"] = self._home.env.mask(columns["error"])
            log.info("Delivery %s to %s is %s: %s", row["id"], row["target"], columns["status"], columns["error"])
        self._update(row, **{"owner": None, "next_at": None} | columns)

    def _update(self, row: RowMapping, **columns: Any) -> None:
        if not self._home.db.execute(_update_of(row).where(outbox.c.owner == owners.me(self._home)).values(columns)):
            raise StoreError(f"Delivery {row['id']} has moved to another worker.")


def _update_of(row: RowMapping) -> Update:
    return outbox.update().where(outbox.c.id == row["id"], outbox.c.part == row["part"])


async def try_once(home: Home, route: Route, message: Message) -> str | None:
    """Send past the outbox, with no retry. Returns what went wrong, if anything."""
    try:
        channel = open_channel(home, route)
        for part in channel.split(message):
            await channel.send(part, again=False)
    except NightcrewError as error:
        return home.env.mask(str(error))
    return None
