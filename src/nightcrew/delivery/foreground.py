"""Driving a run with no daemon."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from contextvars import copy_context

from sqlalchemy import bindparam

from nightcrew.delivery.courier import FOREGROUND_PATIENCE, Courier
from nightcrew.delivery.outbox import outbox
from nightcrew.home import Home
from nightcrew.runs import dispatch, lifecycle, owners
from nightcrew.runs.records import Run, get
from nightcrew.runs.worker import Worker

DETACHED_PATIENCE = 3600.0
POLL = 0.2
LOOKS_A_SECOND = 50  # at all the runs that wait, together


async def drive_and_deliver(worker: Worker, run_id: str, patience: float = FOREGROUND_PATIENCE) -> Run:
    """Drive a run through the messages that wait for it, then try its deliveries."""
    run = await worker.drive(run_id)
    while (run := get(worker.home, run.id)).status == "queued" and not worker.draining:
        await (_pause(worker, run) if run.wake_at and run.wake_at > time.time() else worker.drive(run.id))
    await Courier(worker.home, outbox.c.run_id == run.id).flush(patience)
    return run


async def _pause(worker: Worker, run: Run) -> None:
    """While a run stands in line. One whose watcher leaves must not start later, unseen."""
    try:
        await asyncio.sleep(POLL)
    except asyncio.CancelledError:
        with worker.home.db.write():
            if not run.background and get(worker.home, run.id).status == "queued":
                lifecycle.change(worker.home, run.id, status="interrupted", wake_at=None)
        raise


async def work_detached(home: Home, *run_ids: str) -> None:
    """Stand in for a daemon until each run ends, waits for a person, or a real daemon is there to take it."""
    stand_in = _StandIn(home)
    stand_in.take(*run_ids)
    # One courier for them all, so that a chat gets its messages in order, and an outage of it holds up no run.
    theirs = outbox.c.run_id.in_(bindparam("taken", expanding=True, callable_=lambda: list(stand_in.taken)))
    sending = asyncio.create_task(Courier(home, theirs).serve())
    try:
        await stand_in.finish()
    finally:
        sending.cancel()
        await asyncio.wait([sending])
    await Courier(home, theirs).flush(FOREGROUND_PATIENCE if owners.daemon_runs(home) else DETACHED_PATIENCE)


class _StandIn:
    """Drives the runs that it is given and those that they wake, as many at once as a daemon would."""

    def __init__(self, home: Home) -> None:
        self.taken: set[str] = set()
        self._home, self._worker = home, Worker(home, background=True)
        self._slots = asyncio.Semaphore(home.config.daemon.concurrency)
        self._open: dict[str, asyncio.Event] = {}  # set when the run is woken again
        self._unawaited: deque[asyncio.Task[None]] = deque()
        self._context = copy_context()  # a run must not inherit that of the run which woke it
        self._context.run(dispatch.standing_in.set, self.take)

    def take(self, *run_ids: str) -> None:
        self.taken.update(run_ids)
        for run_id in run_ids:
            if run_id not in self._open:
                self._open[run_id] = asyncio.Event()
                self._unawaited.append(asyncio.create_task(self._see_through(run_id), context=self._context.copy()))
            self._open[run_id].set()

    async def finish(self) -> None:
        while self._unawaited:
            await self._unawaited.popleft()

    async def _see_through(self, run_id: str) -> None:
        try:
            run = await self._drive(run_id)
            while run.status == "queued" or self._wakes_here(run):
                if (wait := (run.wake_at or 0) - time.time()) <= 0:
                    run = await self._drive(run_id)
                elif run.waits_for_person:
                    return
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(wait, max(POLL, len(self._open) / LOOKS_A_SECOND))):
                            await self._open[run_id].wait()
                    self._open[run_id].clear()
                    run = get(self._home, run_id)
        finally:
            del self._open[run_id]

    def _wakes_here(self, run: Run) -> bool:
        return run.status == "waiting" and bool(run.wake_at) and not owners.daemon_runs(self._home, run.queue)

    async def _drive(self, run_id: str) -> Run:
        async with self._slots:
            await self._worker.drive(run_id)
        return get(self._home, run_id)
