"""Who drives a batch that nobody watches."""

import asyncio
import logging
import time

from sqlalchemy import or_

from nightcrew.batch import operations, records
from nightcrew.batch.driver import Driver
from nightcrew.batch.records import Batch
from nightcrew.batch.tables import batches
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import owners

LOOK_EVERY = 0.25  # the bell rings for every run, and few rings are about a batch
FAULT_PAUSE = 5.0
log = logging.getLogger(__name__)


class Service:
    """The daemon's part."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._driving: dict[str, tuple[Driver, asyncio.Task[None]]] = {}
        self._draining, self._looked = False, 0.0

    async def serve(self) -> None:
        try:
            await self._home.bell.repeat(self._start_due)
        finally:
            for _, task in self._driving.values():
                task.cancel()
            await self.drain()

    async def drain(self) -> None:
        self._draining = True
        for driver, _ in self._driving.values():
            driver.worker.draining = True
        if self._driving:
            await asyncio.wait([task for _, task in self._driving.values()])

    def _start_due(self) -> float | None:
        home, now = self._home, time.time()
        if abs(now - self._looked) < LOOK_EVERY:
            return now + LOOK_EVERY
        self._looked = now
        operations.reap(home)
        # One that is still ours, but has no driver, met a database that failed.
        for batch in records.newest(home, or_(batches.c.wake_at <= now, batches.c.owner == owners.me(home))):
            if batch.id not in self._driving and not self._draining and operations.is_here(home, batch):
                driver = Driver(home, batch)
                self._driving[batch.id] = driver, asyncio.create_task(self._drive(driver))
        return None

    async def _drive(self, driver: Driver) -> None:
        try:
            batch = await driver.drive()
            log.info("Batch %s: %s. %s", batch.id, batch.status, batch.error or "")
        except Exception as error:
            log.error("Batch %s stopped: %s", driver.batch.id, error, exc_info=not isinstance(error, NightcrewError))
            await asyncio.sleep(FAULT_PAUSE)
        finally:
            del self._driving[driver.batch.id]


async def work_detached(home: Home, batch_id: str) -> Batch:
    """Stand in for a daemon until the batch needs no driver, or a real daemon is there to take it."""
    while (batch := records.get(home, batch_id)).wake_at and not owners.daemon_runs(home, batch.queue):
        if batch.wake_at <= time.time():
            await Driver(home, batch).drive()
        else:
            await asyncio.sleep(LOOK_EVERY)
    return batch
