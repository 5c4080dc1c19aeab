"""Emptying the outbox. A part is marked before it is sent, so a crash may leave it in doubt, but never doubled."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Update, bindparam, func, select

from nightcrew.delivery import outbox as box
from nightcrew.delivery.channels import Channel, Message, Part, RetryError, UnconfirmedError, open_channel
from nightcrew.delivery.channels.files import FileRefusedError, where_to_get, within_limit
from nightcrew.delivery.outbox import IN_LINE, TO_SEND, outbox
from nightcrew.delivery.routes import Route, parse_routes
from nightcrew.errors import NightcrewError, StoreError, UsageError
from nightcrew.home import Home
from nightcrew.runs import owners, records
from nightcrew.runs.blobs import Blob
from nightcrew.runs.feature import features
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.spec import this_machine
from nightcrew.store.group_commit import in_shared_commit

LONGEST_PAUSE = 300.0
LONGEST_ASKED_WAIT = 3600.0  # some services put a timestamp where the seconds belong
MOST_ATTEMPTS = 900  # three days, at the longest pause
EDIT_ATTEMPTS = 6  # few, since later messages wait behind it
log = logging.getLogger(__name__)


class Sender:
    """Sends to different targets side by side. It looks only at the head of each one's line, however long that is.

    A webhook's messages back off one by one. Any other target's wait for the oldest, and so keep their order.
    """

    def __init__(self, home: Home, *only: ColumnElement[bool]) -> None:
        self._home = home
        ready = (TO_SEND, func.coalesce(outbox.c.machine, this_machine()) == this_machine(), *only)
        later_targets = select(outbox.c.target).where(*ready, outbox.c.target > bindparam("after"))
        self._next_target = later_targets.order_by(outbox.c.target).limit(1)
        line = select(outbox).where(*ready, outbox.c.target == bindparam("target")).limit(1)
        self._oldest, self._soonest = line.order_by(*IN_LINE), line.order_by(outbox.c.next_at)
        self._asked_to_wait: dict[str, float] = {}  # until when, on the monotonic clock
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._stopping, self._last_sent = False, 0.0

    @asynccontextmanager
    async def sending(self, patience: Callable[[], float]) -> AsyncIterator[None]:
        """Send while the block runs. Unless it is interrupted, then `flush` what is left."""
        looking = asyncio.create_task(self._home.wakeup.repeat(self._start_due))
        try:
            yield
            looking.cancel()
            if seconds := patience():
                await self.flush(seconds)
        finally:
            looking.cancel()
            self._stopping = True
            await asyncio.wait([looking, *self._sending.values()])

    async def flush(self, patience: float = Scope.patience) -> None:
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
        later = []
        for target in self._targets():
            if target not in self._sending and (row := self._head(target)):
                if wait := self._wait_for(row):
                    later.append(time.time() + max(wait, 0.25))
                else:
                    self._sending[target] = asyncio.create_task(self._empty(target))
        return min(later, default=None)

    def _targets(self) -> Iterator[str]:
        target = ""
        while target := self._home.db.value(self._next_target, {"after": target}):
            yield target

    def _head(self, target: str) -> RowMapping | None:
        return self._home.db.row(self._soonest if target.startswith("webhook:") else self._oldest, {"target": target})

    def _wait_for(self, row: RowMapping) -> float:
        """Seconds until the head of a line is worth another look, or 0 if it can go now."""
        if row["owner"] not in (None, owners.me(self._home)) and owners.is_alive(self._home, row["owner"]):
            return 0.25
        asked = self._asked_to_wait.get(row["target"], 0) - time.monotonic()
        return max(float(row["next_at"]) - time.time(), asked, 0)

    async def _empty(self, target: str) -> None:
        commit = partial(in_shared_commit, self._home.db)
        try:
            async with _connection_to(Route.of(target)):
                while not self._stopping and (row := await commit(partial(self._claim, target))):
                    await commit(await self._attempt(row))
        except StoreError as error:
            log.error("%s", error)
            await asyncio.sleep(1)
        finally:
            del self._sending[target]
            self._home.wakeup.notify_here()

    def _claim(self, target: str) -> RowMapping | None:
        """The next part as it was: if it had an owner, that one died while sending it."""
        home, me = self._home, owners.me(self._home)
        if (row := self._head(target)) is None or self._wait_for(row):
            return None
        home.db.execute(_update_of(row).values(owner=me, attempts=row["attempts"] + (row["owner"] is None)))
        return row

    async def _attempt(self, row: RowMapping) -> Callable[[], object]:
        """Returns the write that records how it went."""
        if row["kind"] == box.EDIT:
            return await self._edit(row)
        try:
            channel = open_channel(self._home, Route.of(row["target"]))
            if row["message"] and not row["payload"] and (branches := getattr(channel, "branches", None)):
                return partial(self._fan_out, row, branches)
            if row["owner"] and row["payload"] and not channel.repeatable:
                raise UnconfirmedError("The process ended while it was sending this.")
            receipt = await _send(channel, row["payload"] or await self._split(row, channel), row)
        except StoreError:
            raise
        except UnconfirmedError as error:
            return partial(self._settle, row, status="unconfirmed", error=str(error))
        except RetryError as error:
            return partial(self._postpone, row, error)
        except Exception as error:
            return partial(self._fail, row, str(error) if isinstance(error, NightcrewError) else repr(error))
        self._last_sent = time.time()
        return partial(self._settle, row, status="sent", error=None, receipt=receipt and str(receipt))

    async def _edit(self, row: RowMapping) -> Callable[[], object]:
        """It follows its message in the same line. If it cannot be done, the message just stays as it was."""
        message = Message(**row["message"])
        parts = select(outbox.c.receipt).where(outbox.c.id == message.facts["edits"]).order_by(outbox.c.part)
        receipts = self._home.db.values(parts)
        try:
            channel = open_channel(self._home, Route.of(row["target"]))
            if edit := getattr(channel, "edit", None):
                filler = cycle(channel.split(replace(message, text="…")))
                for receipt, part in zip(receipts, chain(channel.split(message), filler), strict=False):
                    if receipt:
                        await edit(receipt, part)
        except Exception as error:
            if isinstance(error, RetryError | UnconfirmedError) and row["attempts"] + 1 < EDIT_ATTEMPTS:
                return partial(self._postpone, row, RetryError(str(error), getattr(error, "wait", None)))
            log.info("A message to %s could not be edited: %s", row["target"], self._home.env.mask(str(error)))
        return partial(self._home.db.execute, outbox.delete().where(outbox.c.id == row["id"]))

    def _fan_out(self, row: RowMapping, branches: Sequence[Route]) -> None:
        """A message to several recipients becomes a delivery to each, so that one's outage is not the others'."""
        self._update(row, owner=None)
        self._home.db.execute(outbox.delete().where(outbox.c.id == row["id"]))
        box.post(self._home, branches, Message.load(row["message"]), kind=row["kind"], run_id=row["run_id"])

    async def _split(self, row: RowMapping, channel: Channel) -> dict[str, Any]:
        first, *rest = channel.split(within_limit(Message.load(row["message"]), channel))
        shared = {
            key: row[key] for key in ("id", "run_id", "kind", "target", "machine", "status", "created_at", "next_at")
        }

        def store() -> None:
            self._update(row, payload=first)
            for number, payload in enumerate(rest, 1):
                self._home.db.execute(outbox.insert(), shared | {"part": number, "payload": payload})

        await in_shared_commit(self._home.db, store)
        return first

    def _postpone(self, row: RowMapping, error: RetryError) -> None:
        if (attempts := row["attempts"] + 1) >= (error.attempts or MOST_ATTEMPTS):
            return self._fail(row, f"Gave up after {attempts} attempts. {error}")
        pause = min(error.wait or min(2.0 ** min(row["attempts"], 16), LONGEST_PAUSE), LONGEST_ASKED_WAIT)
        if error.wait and row["target"].startswith("webhook:"):
            self._asked_to_wait[row["target"]] = time.monotonic() + pause
        self._settle(row, status="pending", error=str(error), next_at=time.time() + pause)

    def _fail(self, row: RowMapping, error: str) -> None:
        """The later parts fail with it, and the job's --on-failure or another route of the run is told."""
        home, error = self._home, self._home.env.mask(error)
        with home.db.write():
            self._settle(row, status="failed", error=error)
            rest = outbox.update().where(outbox.c.id == row["id"], outbox.c.status == "pending")
            home.db.execute(rest.values(status="failed", next_at=None, error="An earlier part failed."))
            if row["kind"] != "undelivered" and row["run_id"]:
                text = f"A message could not be delivered to {row['target']}: {error}\n"
                text += f"Mend the cause, then run `nightcrew deliveries retry {row['id']}`, or `dismiss` it."
                run = records.get(home, row["run_id"])
                title = f"Delivery failed: {run.job}" if run.job else "Delivery failed"
                text = f"Job {run.job}: {text}" if run.job else text
                notice = Message(
                    f"{row['id']} undelivered", title, text, time.time(), {"run_id": run.id, "job": run.job}
                )
                routes = self._on_failure(run, row) or self._other_routes(row)
                box.post(home, routes, notice, kind="undelivered", run_id=run.id)

    def _on_failure(self, run: Run, row: RowMapping) -> Sequence[Route]:
        with suppress(UsageError):  # a job whose stored spec is broken
            named = ",".join(feature.on_failure(self._home, run) or "" for feature in features(self._home))
            return [route for route in parse_routes(named) if str(route) != row["target"]]
        return []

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


async def _send(channel: Channel, part: Part, row: RowMapping) -> str | None:
    try:
        return await channel.send(part, again=row["attempts"] > 0)
    except FileRefusedError:
        text = where_to_get([Blob(**part["file"])], row["run_id"])
        return await channel.send(channel.split(Message(row["id"], "nightcrew", text, time.time()))[0], again=False)


def _connection_to(route: Route) -> AbstractAsyncContextManager[None]:
    if route.kind not in ("webhook", "notify"):
        return nullcontext()
    from nightcrew.delivery.channels.http import kept_alive

    return kept_alive()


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
