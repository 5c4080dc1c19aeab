"""A batch as a runner's scope: which items are due, and keeping the output file up to date."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, bindparam, or_, select

from nightcrew.batch import operations, records, template
from nightcrew.batch.output import Output
from nightcrew.batch.records import Item, Status
from nightcrew.batch.tables import batches, items
from nightcrew.batch.throttle import Throttle
from nightcrew.errors import UsageError
from nightcrew.runs import lifecycle, owners
from nightcrew.runs import records as run_records
from nightcrew.runs.entries import Entry
from nightcrew.runs.faults import PASSING, shared_fault
from nightcrew.runs.origins import BatchItem
from nightcrew.runs.outcome import Failed
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

POLL = 0.2
WRITE_EVERY = 0.5
OUTAGE_PAUSE = 60.0
PRIORITY = -1  # for an item in the daemons' queue, so that scheduled jobs go first
T = TypeVar("T")
log = logging.getLogger(__name__)

_CANCELLED = select(batches.c.cancel).where(batches.c.id == bindparam("id"))
_WITH_THE_DAEMONS = select(runs.c.id).where(
    runs.c.id.in_(bindparam("ids", expanding=True)),
    ~runs.c.cancel,
    or_(
        runs.c.status == "running",
        runs.c.wake_at.is_not(None) & ((runs.c.status != "waiting") | runs.c.reason.is_not(None)),
    ),
)
_BEGIN = items.update().where(items.c.batch_id == bindparam("batch"), items.c.position == bindparam("at"))


async def _aside(work: Callable[[], T]) -> T:
    """Work that grows with the batch, off the loop that the runs need. A cancel waits for its end."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


@dataclass
class BatchItems(Scope):
    """Until the batch ends, pauses or waits for a person. An item becomes a run only when there is room for it."""

    batch_id: str
    sends: bool = True  # false where another runner of this process sends all messages

    def __post_init__(self) -> None:
        self._batch = batch = records.get(self.home, self.batch_id)
        self._spec = RunSpec.model_validate(batch.spec)
        self._spreads = operations.spreads(self.home, self._spec, batch.background, batch.files)
        self._throttle, self._shown_limit = Throttle(batch.concurrency), batch.concurrency
        self._output = Output(self.home, batch, batch.output) if batch.output else None
        self._pause: dict[str, Any] | None = None
        self._is_open = False
        self._unbegun: Iterator[Item] = iter(())
        self._again: deque[Item] = deque()  # these go first
        self._taken: dict[str, Item] = {}  # by run id. Each counts against the concurrency
        self._alone: set[str] = set()  # those that were started when only one was allowed
        self._held: dict[str, float] = {}  # those that another runner has, or that wait for a time: when to look again
        self._parked: set[int] = set()  # the positions of the items that were left waiting for a person
        self._parked_seen_at = 0.0

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if not operations.claim(self.home, self.batch_id):
            yield
            return
        writing = None
        try:
            self._is_open = await _aside(self._prepare)
            self._unbegun = records.each_item(self.home, self.batch_id, items.c.status.is_(None))
            writing = asyncio.create_task(self._keep_writing())
            yield
        finally:
            if writing:
                writing.cancel()
                await asyncio.wait([writing])
            await _aside(self._release)

    def due(self, busy: Collection[str]) -> list[str]:
        now = time.time()
        due = self._held_and_due(now)
        if self._parked and abs(now - self._parked_seen_at) > WRITE_EVERY:
            self._parked_seen_at = now
            self._take_back(
                row for row in self._stragglers(runs.c.status == "queued") if row["position"] in self._parked
            )
        while self._may_start and len(self._taken) < self._throttle.limit and (row := self._next_item()):
            due.append(run_id := row["run_id"] or lifecycle.id_for(self._key(row)))
            self._taken[run_id] = row
            self._alone |= {run_id} if self._throttle.limit == 1 else set()
        if self._shown_limit != (limit := self._throttle.limit):
            self._shown_limit = limit
            operations.change(self.home, self.batch_id, throttled=limit if limit < self._batch.concurrency else None)
        return due

    def _held_and_due(self, now: float) -> list[str]:
        if self._spreads:
            away = set(self.home.db.values(_WITH_THE_DAEMONS, {"ids": list(self._held)}))
            self._held = {run_id: now + POLL if run_id in away else now for run_id in self._held}
        due = [run_id for run_id, at in self._held.items() if at <= now]
        self._held = {run_id: at for run_id, at in self._held.items() if at > now}
        if due and not self._spreads:
            lifecycle.reap(self.home)
        return due

    def next_look(self, busy: Collection[str]) -> float | None:
        if not self._taken:
            return None
        return min(self._held.values(), default=time.time() + WRITE_EVERY if self._parked else math.inf)

    def senders(self) -> ColumnElement[bool] | bool:
        return self.sends and runs.c.spec["origin"]["batch"].as_string() == self.batch_id

    def before_claim(self, run_id: str) -> bool:
        home, row = self.home, self._taken[run_id]
        run = run_records.get_or_none(home, run_id) if row["run_id"] else None
        if cancelled := home.db.value(_CANCELLED, {"id": self.batch_id}):
            self._unbegun = iter(())
        if not run:
            return not cancelled and not self._submit(row).finished and not self._spreads
        if run.finished and not cancelled and shared_fault(home, run):
            run = lifecycle.resume(home, run.id, background=self._spreads)
        ready = not run.finished and (run.cancel or run.is_due or (run.wake_at is None and run.status != "waiting"))
        if ready and self._spreads and not run.cancel:
            if run.status != "running":
                lifecycle.change(home, run.id, status="queued", wake_at=time.time())
            return False
        return ready

    def committed(self, entry: Entry) -> None:
        self._throttle.observe(entry)

    def failed(self, run_id: str, error: Exception) -> None:
        position = self._taken.pop(run_id)["position"]
        log.error("Item %s of batch %s met a fault in nightcrew.", position, self.batch_id, exc_info=error)
        operations.fail_item(self.home, self.batch_id, position, f"Internal error: {error!r}")

    def stopped(self, run_id: str, run: Run | None) -> None:
        alone, row = run_id in self._alone, self._taken.pop(run_id, None)
        self._alone.discard(run_id)
        if not row or not (run := run or run_records.get_or_none(self.home, run_id)):
            return
        row = {**row, "run_id": run_id}
        if run.finished:
            if (fault := shared_fault(self.home, run)) == "rate_limit" and not alone:
                self._throttle.back_off()
                self._again.append(row)
            elif fault:
                self._stop(run.error, passing=fault in PASSING)
        elif run.waits_for_person and not run.is_due:
            self._parked.add(row["position"])
        elif not self.draining:
            self._taken[run_id], self._held[run_id] = row, time.time() + POLL
        elif run.status == "queued":  # stopped between two steps: it is for this batch's next runner
            lifecycle.change(self.home, run.id, wake_at=None)

    def abandon(self) -> None:
        unstarted = (batches.c.id == self.batch_id, batches.c.owner == owners.me(self.home))
        self.home.db.execute(batches.update().where(*unstarted).values(status="interrupted", owner=None))

    @property
    def _may_start(self) -> bool:
        return self._is_open and (self._pause is None or self._batch.cancel)

    def _next_item(self) -> Item | None:
        if not self._again and (row := next(self._unbegun, None)):
            return row
        if not self._again and not self._taken:
            self._take_back(self._stragglers())
        return self._again.popleft() if self._again else None

    def _take_back(self, rows: Iterable[Item]) -> None:
        for row in rows:
            self._parked.discard(row["position"])
            self._again.append(row)

    def _key(self, row: Item) -> str:
        return f"batch {self.batch_id} {row['position']} {row['attempt']}"

    def _submit(self, row: Item) -> Run:
        home, batch, index, key = self.home, self._batch, row["position"], self._key(row)
        home.db.execute(_BEGIN, {"batch": batch.id, "at": index, "run_id": lifecycle.id_for(key)})
        spec = self._spec.but(
            origin=BatchItem(batch=batch.id, index=index),
            own_words=self._spec.prompt,
            prompt=template.fill(self._spec.prompt, row["item"], index, batch.total),
            context=[*self._spec.context, *([row["item"]] if batch.files else [])],
        )
        try:
            return lifecycle.submit(home, spec, key, background=self._spreads, priority=PRIORITY)
        except UsageError as error:  # as when its file has gone
            return lifecycle.record(home, spec, key, Failed("agent", str(error)))

    def _prepare(self) -> bool:
        lifecycle.reap(self.home)
        self._disown()
        self._write(Output.rewrite)
        try:
            operations.require_a_model(self.home, lifecycle.admit(self.home, self._spec))
        except UsageError as error:
            self._stop(str(error))
        return self._pause is None or self._batch.cancel

    def _disown(self) -> None:
        """Give up the runs that this process still holds, as after a database fault."""
        begun = select(items.c.run_id).where(items.c.batch_id == self.batch_id, *records.BEGUN)
        held = (runs.c.owner == owners.me(self.home)) & ~runs.c.background & runs.c.root.in_(begun)
        lifecycle.interrupt(self.home, held)

    def _stragglers(self, *conditions: ColumnElement[bool]) -> list[Item]:
        """Items that were passed while they waited for a person, and have been answered or cancelled since."""
        due = or_(runs.c.status != "waiting", runs.c.wake_at <= time.time(), runs.c.cancel)
        begun = (items.c.batch_id == self.batch_id, *records.BEGUN)
        query = select(items).select_from(records.WITH_RUNS).where(*begun, due, *conditions)
        if self.home.db.value(_CANCELLED, {"id": self.batch_id}):
            query = query.where(runs.c.status != "failed")
        return list(self.home.db.rows(query.limit(records.PAGE)))

    def _stop(self, error: str | None, *, passing: bool = False) -> None:
        """Start no more items. A batch that nobody watches tries again by itself after an outage."""
        wake_at = time.time() + OUTAGE_PAUSE if passing and self._batch.background else None
        self._pause = self._pause or {"error": self.home.env.mask(error), "wake_at": wake_at}

    async def _keep_writing(self) -> None:
        while self._output:
            await asyncio.sleep(WRITE_EVERY)
            await _aside(lambda: self._write(Output.catch_up))

    def _write(self, step: Callable[[Output], None]) -> None:
        try:
            if self._output:
                step(self._output)
        except UsageError as error:
            self._output, self._pause = None, None
            self._stop(str(error))

    def _release(self) -> None:
        if records.get(self.home, self.batch_id).owner != owners.me(self.home):
            return  # in a cluster, a runner that was silent for long has been replaced
        self._disown()
        while not self._close():
            pass

    def _close(self) -> bool:
        """Write the file's end, and then the status. False if a result came between the two."""

        def standing() -> object:
            return records.unsettled(self.home, self.batch_id), records.get(self.home, self.batch_id).cancel

        before = standing()
        self._write(Output.catch_up)
        self._write(Output.finish)
        status = self._status()
        columns: dict[str, Any] = {"status": status, "owner": None, "throttled": None}
        if status == "paused":
            columns |= self._pause or {}
        elif status == "interrupted" and self._batch.background:
            columns["wake_at"] = time.time()
        elif status in ("succeeded", "failed", "cancelled"):
            columns["finished_at"] = time.time()
        if self._output:
            columns["digest"] = self._output.digest()
        with self.home.db.write():
            if unchanged := standing() == before:
                operations.change(self.home, self.batch_id, **columns)
        if unchanged:
            log.info("Batch %s: %s. %s", self.batch_id, status, columns.get("error") or "")
        return unchanged

    def _status(self) -> Status:
        counts = records.tally(self.home, self.batch_id).counts
        if records.get(self.home, self.batch_id).cancel:
            return "cancelled"
        if self._pause:
            return "paused"
        if counts["pending"]:
            return "interrupted"
        if counts["waiting"] or counts["running"]:
            return "waiting"
        return "succeeded" if counts["succeeded"] == self._batch.total else "failed"
