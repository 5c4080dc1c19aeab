"""Hosting the batches that nobody watches: in a worker of the daemon, or else in a detached process."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import or_

from nightcrew.batch import operations, records
from nightcrew.batch.scope import BatchItems
from nightcrew.batch.tables import batches
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import dispatch, owners
from nightcrew.runs.runner import Runner
from nightcrew.runs.scopes import Everything

LOOK_EVERY = 0.25  # every run sends a wake-up, and few are about a batch
FAULT_PAUSE = 5.0

log = logging.getLogger(__name__)


@asynccontextmanager
async def in_worker(worker: Everything) -> AsyncIterator[None]:
    """Each batch gets a runner of its own, so that it takes no slot from scheduled jobs."""
    home, looked_at = worker.home, 0.0
    hosted: dict[str, tuple[BatchItems, asyncio.Task[None]]] = {}

    async def host(scope: BatchItems) -> None:
        try:
            await Runner(scope).run()
        except Exception as error:
            log.error("Batch %s stopped: %s", scope.batch_id, error, exc_info=not isinstance(error, NightcrewError))
            await asyncio.sleep(FAULT_PAUSE)
        finally:
            del hosted[scope.batch_id]

    def look() -> float | None:
        nonlocal looked_at
        for scope, _ in hosted.values():
            worker.stay_awake()
            if worker.draining and not scope.draining:
                scope.drain()
        if worker.draining or abs((now := time.time()) - looked_at) < LOOK_EVERY:
            return time.time() + LOOK_EVERY
        looked_at = now
        operations.reap(home)
        # One that is still ours, but has no runner, met a database that failed.
        for batch in records.newest(home, or_(batches.c.wake_at <= now, batches.c.owner == owners.me(home))):
            if batch.id not in hosted and operations.is_here(home, batch):
                scope = BatchItems(home, batch.id, sends=False)
                hosted[batch.id] = scope, asyncio.create_task(host(scope))
                worker.stay_awake()
        return None

    looking = asyncio.create_task(home.wakeup.repeat(look))
    try:
        yield
        while hosted:
            await asyncio.wait([task for _, task in hosted.values()])
    finally:
        tasks = [looking, *(task for _, task in hosted.values())]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def work_detached(home: Home, batch_id: str) -> None:
    """Until the batch needs no runner, or a daemon is there to take it."""
    while (batch := records.get(home, batch_id)).wake_at and dispatch.needs_a_process(home, batch.queue):
        if batch.wake_at <= time.time():
            await Runner(BatchItems(home, batch_id)).run()
        else:
            await asyncio.sleep(LOOK_EVERY)
