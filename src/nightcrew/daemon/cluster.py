"""The dispatcher of a cluster: Procrastinate, with a queue for each label and each machine.

A Procrastinate job only says "look at this run", and is made from `runs` whenever a due run has none. So one that is
lost is made again, and one that is doubled finds the run claimed.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from procrastinate import App, PsycopgConnector
from procrastinate.jobs import Status
from sqlalchemy import bindparam, column, exists, select, table, text

from nightcrew.bell import CLUSTER_CHANNEL
from nightcrew.errors import StoreError
from nightcrew.home import Home
from nightcrew.runs import heartbeat, lifecycle, owners
from nightcrew.runs.dispatch import WAKEABLE, drive_unattended, next_wake
from nightcrew.runs.tables import runs
from nightcrew.runs.worker import Worker
from nightcrew.store.postgres import AsyncConnection
from nightcrew.text import one_line

RETRY_PAUSE = 1.0
log = logging.getLogger(__name__)

_jobs = table("procrastinate_jobs", column("queueing_lock"), column("status"))
_UNANNOUNCED = (
    select(runs.c.id, runs.c.queue, runs.c.priority)
    .where(*WAKEABLE, runs.c.wake_at <= bindparam("now"))
    .where(~exists().where(_jobs.c.queueing_lock == runs.c.id, text("procrastinate_jobs.status = 'todo'")))
    .order_by(runs.c.wake_at)
    .limit(500)
)


class ClusterDispatcher:
    def __init__(self) -> None:
        self._driving: set[asyncio.Task[None]] = set()

    async def serve(self, worker: Worker) -> None:
        home, url = worker.home, str(worker.home.config.database_url)
        # The first app is never opened: it only writes jobs, through our own transaction.
        announcer = self._app(worker, url)
        with home.db.write() as connection:
            if not connection.scalar(text("SELECT to_regclass('procrastinate_jobs')")):
                _driver(connection).execute(announcer.schema_manager.get_schema())
        heartbeat.take(home, owners.me(home), owners.queues_here(home))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(home.bell.repeat(lambda: _announce_due(home, announcer)))
                tasks.create_task(_through_outages(lambda: _hear_the_bell(home, url)))
                tasks.create_task(_through_outages(lambda: _work(home, self._app(worker, url))))
        finally:
            with suppress(StoreError):
                heartbeat.take(home, owners.me(home), [])

    async def drain(self) -> None:
        await asyncio.gather(*self._driving)

    def _app(self, worker: Worker, url: str) -> App:
        app = App(connector=PsycopgConnector(conninfo=url, connection_class=AsyncConnection, min_size=1, max_size=4))

        @app.task(name="drive")
        async def drive(run_id: str) -> None:
            task = asyncio.create_task(drive_unattended(worker, run_id))
            self._driving.add(task)
            task.add_done_callback(self._driving.discard)
            await asyncio.shield(task)  # the run goes on though Procrastinate's worker has to start again

        return app


def _announce_due(home: Home, app: App) -> float | None:
    now = time.time()
    if home.db.row(_UNANNOUNCED, {"now": now}):
        with home.db.write() as connection:
            for run_id, queue, priority in connection.execute(_UNANNOUNCED, {"now": now}).all():
                job = app.configure_task(
                    "drive", queue=queue, priority=priority, queueing_lock=run_id, connection=_driver(connection)
                )
                job.defer(run_id=run_id)
    return next_wake(home, now)


async def _work(home: Home, app: App) -> None:
    settings = home.config.daemon
    async with app.open_async():
        burying = asyncio.create_task(_through_outages(lambda: _bury_the_dead(home, app)))
        try:
            await app.run_worker_async(
                queues=owners.queues_here(home),
                concurrency=settings.concurrency,
                update_heartbeat_interval=settings.dead_after / 5,
                stalled_worker_timeout=settings.dead_after,
                fetch_job_polling_interval=2,
                delete_jobs="always",
                shutdown_graceful_timeout=0,
                install_signal_handlers=False,
            )
        finally:
            burying.cancel()


async def _bury_the_dead(home: Home, app: App) -> None:
    dead_after = home.config.daemon.dead_after
    while True:
        lifecycle.reap(home)
        for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=dead_after):
            await app.job_manager.finish_job(job, Status.FAILED, delete_job=True)  # its run gets a new one
        await asyncio.sleep(min(dead_after / 4, 5))


async def _hear_the_bell(home: Home, url: str) -> None:
    async with await AsyncConnection.connect(url, autocommit=True) as connection:
        await connection.execute(f"LISTEN {CLUSTER_CHANNEL}")
        home.bell.ring_here()
        async for _ in connection.notifies():
            home.bell.ring_here()


async def _through_outages(work: Callable[[], Awaitable[None]]) -> None:
    task = asyncio.current_task()
    while task and not task.cancelling():  # a library's clean-up can turn our cancel into its own error
        try:
            await work()
        except Exception as error:
            log.warning("The cluster's queue will be tried again: %s", one_line(str(error.__cause__ or error), 200))
        await asyncio.sleep(RETRY_PAUSE)


def _driver(connection: Any) -> Any:
    return connection.connection.driver_connection
