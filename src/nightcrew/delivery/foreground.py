"""Driving a run with no daemon."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from nightcrew.delivery.courier import FOREGROUND_PATIENCE, Courier
from nightcrew.delivery.outbox import outbox
from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners
from nightcrew.runs.records import Run, get
from nightcrew.runs.worker import Worker

DETACHED_PATIENCE = 3600.0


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
        await asyncio.sleep(0.2)
    except asyncio.CancelledError:
        with worker.home.db.write():
            if not run.background and get(worker.home, run.id).status == "queued":
                lifecycle.change(worker.home, run.id, status="interrupted", wake_at=None)
        raise


async def work_detached(home: Home, *run_ids: str) -> None:
    """Stand in for a daemon until each run ends, waits for a person, or a real daemon is there to take it."""
    worker, slots = Worker(home, background=True), asyncio.Semaphore(home.config.daemon.concurrency)

    async def drive(run_id: str) -> Run:
        async with slots:
            return await drive_and_deliver(worker, run_id)

    await asyncio.gather(*(_see_through(home, run_id, drive) for run_id in run_ids))


async def _see_through(home: Home, run_id: str, drive: Callable[[str], Awaitable[Run]]) -> None:
    run = await drive(run_id)
    while run.status == "waiting" and (wake_at := run.wake_at) and not owners.daemon_runs(home, run.queue):
        if wake_at <= time.time():
            run = await drive(run_id)
        elif run.waits_for_person:
            return
        else:
            await asyncio.sleep(min(wake_at - time.time(), 0.5))
            run = get(home, run_id)
    if not owners.daemon_runs(home):
        await Courier(home, outbox.c.run_id == run.id).flush(DETACHED_PATIENCE)
