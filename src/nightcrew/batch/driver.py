"""Driving a batch: the same in a terminal, in the daemon and in a detached process."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, bindparam, or_, select

from nightcrew.batch import operations, records, template
from nightcrew.batch.faults import PASSING, shared_fault
from nightcrew.batch.output import Output
from nightcrew.batch.records import Batch, Item, Status
from nightcrew.batch.tables import batches, items
from nightcrew.batch.throttle import Throttle
from nightcrew.delivery.courier import Courier
from nightcrew.delivery.outbox import outbox
from nightcrew.errors import StoreError, UsageError
from nightcrew.home import Home
from nightcrew.runs import dispatch, lifecycle, owners
from nightcrew.runs import records as run_records
from nightcrew.runs.outcome import Failed
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.runs.worker import Worker
from nightcrew.store.sharing import in_shared_commit

POLL = 0.2
WRITE_EVERY = 0.5
OUTAGE_PAUSE = 60.0
PRIORITY = -1  # for an item that the daemon's queue takes over: it has expired, or its batch is stopped
T = TypeVar("T")
log = logging.getLogger(__name__)

_CANCELLED = select(batches.c.cancel).where(batches.c.id == bindparam("id"))
_BEGIN = items.update().where(items.c.batch_id == bindparam("batch"), items.c.position == bindparam("at"))


async def _aside(work: Callable[[], T]) -> T:
    """Work that grows with the batch, off the loop that the timer needs. A cancel waits for its end."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


class Driver:
    """Its worker is its own, so it takes no slot from scheduled jobs, and no dispatcher takes its runs."""

    def __init__(self, home: Home, batch: Batch) -> None:
        self.home, self.batch = home, batch
        self.throttle = Throttle(batch.concurrency)
        self.worker = Worker(home, background=False, observer=self.throttle)
        self._spec = RunSpec.model_validate(batch.spec)
        self._output = Output(home, batch, batch.output) if batch.output else None
        its_runs = select(items.c.run_id).where(items.c.batch_id == batch.id)
        self._courier = Courier(home, outbox.c.run_id.in_(its_runs))  # one for all items, so that notices keep order
        self._flying: set[asyncio.Task[bool]] = set()
        self._landed = asyncio.Event()
        self._again: deque[Item] = deque()
        self._parked: set[int] = set()  # the positions of the items that it left waiting for a person
        self._pause: dict[str, Any] | None = None

    async def drive(self) -> Batch:
        """Work until the batch ends, pauses or waits for a person. Returns at once if another driver has it."""
        if self._claim():
            try:
                if await _aside(self._prepare):
                    await self._work()
            finally:
                await _aside(self._release)
            await self._send_notices()
        return records.get(self.home, self.batch.id)

    def _claim(self) -> bool:
        me = owners.me(self.home)
        free = or_(batches.c.owner == me, batches.c.owner.is_(None) & batches.c.wake_at.is_not(None))
        claim = batches.update().where(batches.c.id == self.batch.id, free)
        return bool(self.home.db.execute(claim.values(status="running", error=None, wake_at=None, owner=me)))

    def _prepare(self) -> bool:
        lifecycle.reap(self.home)
        self._disown()
        self._write(Output.rewrite)
        try:
            operations.require_a_model(self.home, lifecycle.admit(self.home, self._spec))
        except UsageError as error:
            self._stop(str(error))
        return self._pause is None or self.batch.cancel

    def _disown(self) -> None:
        """Give up the runs that this process still holds, as after a database fault, or Ctrl-C just after a claim."""
        begun = select(items.c.run_id).where(items.c.batch_id == self.batch.id, *records.BEGUN)
        held = (runs.c.owner == owners.me(self.home)) & ~runs.c.background & runs.c.root.in_(begun)
        lifecycle.interrupt(self.home, held)

    async def _work(self) -> None:
        chores = [asyncio.create_task(chore) for chore in (self._keep_writing(), self._keep_taking_back())]
        try:
            await self._pass(records.each_item(self.home, self.batch.id, items.c.status.is_(None)))
            while not self._stopping and (stragglers := self._stragglers()):
                self._parked -= {row["position"] for row in stragglers}
                await self._pass(iter(stragglers))
        finally:
            for task in (*chores, *self._flying):
                task.cancel()
            await asyncio.gather(*chores, *self._flying, return_exceptions=True)

    async def _pass(self, rows: Iterator[Item]) -> None:
        """Keep the room full until these items are through."""
        while True:
            self._landed.clear()
            for task in [task for task in self._flying if task.done()]:
                self._flying.remove(task)
                if not task.result():
                    rows = iter(())
            has_room = not self._stopping and len(self._flying) < self.throttle.limit
            if has_room and (row := self._again.popleft() if self._again else next(rows, None)):
                self._flying.add(task := asyncio.create_task(self._take_up(row)))
                task.add_done_callback(lambda _: self._landed.set())
                await asyncio.sleep(0)  # one start at a time, so that the daemon's other work gets its turn
            elif self._flying:
                await self._landed.wait()
            else:
                return

    @property
    def _stopping(self) -> bool:
        return self.worker.draining or (self._pause is not None and not self.batch.cancel)

    def _stragglers(self, *conditions: ColumnElement[bool]) -> list[Item]:
        """Items that were passed while they waited for a person, and have been answered or cancelled since."""
        due = or_(runs.c.status != "waiting", runs.c.wake_at <= time.time(), runs.c.cancel)
        begun = (items.c.batch_id == self.batch.id, *records.BEGUN)
        query = select(items).select_from(records.WITH_RUNS).where(*begun, due, *conditions)
        if self.home.db.value(_CANCELLED, {"id": self.batch.id}):
            query = query.where(runs.c.status != "failed")
        return list(self.home.db.rows(query.limit(records.PAGE)))

    def _submit(self, row: Item) -> Run | None:
        """The item's run, ready to be driven; or None if the batch is cancelled and the item needs no cleaning up."""
        home, batch, index = self.home, self.batch, row["position"]
        key = f"batch {batch.id} {index} {row['attempt']}"
        with home.db.write():
            begun = run_records.newest(home, runs.c.id == row["run_id"]) if row["run_id"] else []
            if home.db.value(_CANCELLED, {"id": batch.id}):
                return begun[0] if begun else None
            if begun:
                held = shared_fault(home, begun[0]) if begun[0].finished else None
                return lifecycle.resume(home, begun[0].id, background=False) if held else begun[0]
            home.db.execute(_BEGIN, {"batch": batch.id, "at": index, "run_id": lifecycle.id_for(key)})
            spec = self._spec.noting("batch", self._spec.notes["batch"] | {"id": batch.id, "index": index}).but(
                prompt=template.fill(self._spec.prompt, row["item"], index, batch.total),
                context=[*self._spec.context, *([row["item"]] if batch.files else [])],
            )
            try:
                return lifecycle.submit(home, spec, key, background=False, priority=PRIORITY)
            except UsageError as error:  # as when its file has gone
                return lifecycle.record(home, spec, key, Failed("agent", str(error)))

    async def _take_up(self, row: Item) -> bool:
        """False if the item was left alone, since the batch is cancelled."""

        def submit_and_claim() -> tuple[Run | None, Run | None]:
            run = self._submit(row)
            return run, self.worker.claim(run.id) if run and not row["run_id"] else None

        alone = self.throttle.limit == 1
        try:
            run, claimed = await in_shared_commit(self.home.db, submit_and_claim)
            if run:
                await self._see_through(row, await self.worker.drive_claimed(claimed) if claimed else run, alone=alone)
        except StoreError:
            raise
        except Exception as error:
            log.exception("Item %s of batch %s met a fault in nightcrew.", row["position"], self.batch.id)
            operations.fail_item(self.home, self.batch.id, row["position"], f"Internal error: {error!r}")
            return True
        return run is not None

    async def _see_through(self, row: Item, run: Run, *, alone: bool) -> None:
        while not (run.finished or self.worker.draining):
            due = run.cancel or (run.wake_at <= time.time() if run.wake_at else run.status != "waiting")
            if due and run.status != "running":
                run = await self.worker.drive(run.id)
            elif run.waits_for_person:
                await self._send_notices()
                return self._parked.add(row["position"])
            else:  # another worker has it, or it waits for a time
                await asyncio.sleep(POLL)
                lifecycle.reap(self.home)
                run = run_records.get(self.home, run.id)
        if run.status == "queued":  # stopped between two steps: it is for this batch's next driver
            lifecycle.change(self.home, run.id, wake_at=None)
        elif (fault := shared_fault(self.home, run)) == "rate_limit" and not alone:
            self.throttle.back_off()
            self._again.append({**row, "run_id": run.id})
        elif fault:
            self._stop(run.error, passing=fault in PASSING)
        if run.finished and (again := run_records.get(self.home, run.id)).status == "queued" and not again.wake_at:
            # A reply came during its turn. That conversation is no part of the batch, so it goes to the queue.
            queued = lifecycle.change(self.home, run.id, background=True, owner=None, wake_at=time.time())
            dispatch.hand_over(self.home, queued)

    async def _send_notices(self) -> None:
        """Those about approvals and budgets, if there is no daemon to do it."""
        if not owners.daemon_runs(self.home):
            await self._courier.flush()

    def _stop(self, error: str | None, *, passing: bool = False) -> None:
        """Start no more items. A batch that nobody watches tries again by itself after an outage."""
        wake_at = time.time() + OUTAGE_PAUSE if passing and self.batch.background else None
        self._pause = self._pause or {"error": self.home.env.mask(error), "wake_at": wake_at}

    async def _keep_writing(self) -> None:
        while self._output:
            await asyncio.sleep(WRITE_EVERY)
            await _aside(lambda: self._write(Output.catch_up))

    async def _keep_taking_back(self) -> None:
        """An item that has its answer goes before those that have not begun."""
        while True:
            await asyncio.sleep(WRITE_EVERY)
            for row in self._stragglers(runs.c.status == "queued") if self._parked else ():
                if row["position"] in self._parked:
                    self._parked.remove(row["position"])
                    self._again.append(row)
                    self._landed.set()

    def _write(self, step: Callable[[Output], None]) -> None:
        try:
            if self._output:
                step(self._output)
        except UsageError as error:
            self._output, self._pause = None, None
            self._stop(str(error))

    def _release(self) -> None:
        if records.get(self.home, self.batch.id).owner != owners.me(self.home):
            return  # in a cluster, a driver that was silent for long has been replaced
        self._disown()
        while not self._close():
            pass

    def _close(self) -> bool:
        """Write the file's end, and then the status. False if a result came between the two."""

        def standing() -> object:
            return records.unsettled(self.home, self.batch.id), records.get(self.home, self.batch.id).cancel

        before = standing()
        self._write(Output.catch_up)
        self._write(Output.finish)
        status = self._status()
        columns: dict[str, Any] = {"status": status, "owner": None}
        if status == "paused":
            columns |= self._pause or {}
        elif status == "interrupted" and self.batch.background:
            columns["wake_at"] = time.time()
        elif status in ("succeeded", "failed", "cancelled"):
            columns["finished_at"] = time.time()
        if self._output:
            columns["digest"] = self._output.digest()
        with self.home.db.write():
            if unchanged := standing() == before:
                operations.change(self.home, self.batch.id, **columns)
        return unchanged

    def _status(self) -> Status:
        counts = records.tally(self.home, self.batch.id).counts
        if records.get(self.home, self.batch.id).cancel:
            return "cancelled"
        if self._pause:
            return "paused"
        if counts["pending"]:
            return "interrupted"
        if counts["waiting"] or counts["running"]:
            return "waiting"
        return "succeeded" if counts["succeeded"] == self.batch.total else "failed"
