"""The queue between the machines of a cluster: Procrastinate, with a queue for each label and each machine.

A Procrastinate job only says "look at this run", and is made from `runs` whenever a due run has none. So one that is
lost is made again, and one that is doubled finds the run claimed.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from procrastinate import App, PsycopgConnector
from procrastinate.jobs import Status
from sqlalchemy import bindparam, column, exists, select, table, text

from nightcrew.errors import StoreError
from nightcrew.home import Home
from nightcrew.runs import heartbeat, owners
from nightcrew.runs.records import Run
from nightcrew.runs.scopes import WAKEABLE, Everything, next_wake, share_of
from nightcrew.runs.tables import runs
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.store.postgres import AsyncConnection
from nightcrew.text import one_line
from nightcrew.wakeup import CLUSTER_CHANNEL

RETRY_PAUSE = 1.0
LONGEST_QUEUE = 40  # bytes. Procrastinate makes a channel's name from it, and PostgreSQL refuses one past 63

log = logging.getLogger(__name__)

_jobs = table("procrastinate_jobs", column("queueing_lock"), column("status"))
_UNANNOUNCED = (
    select(runs.c.id, runs.c.queue, runs.c.priority)
    .where(*WAKEABLE, runs.c.wake_at <= bindparam("now"))
    .where(~exists().where(_jobs.c.queueing_lock == runs.c.id, text("procrastinate_jobs.status = 'todo'")))
    .order_by(runs.c.wake_at)
    .limit(50)  # each is a round trip while no one else can write
)


async def join(home: Home) -> None:
    """The daemon's part: say which queues this machine takes, and hear the other machines' wake-ups."""

    async def listen() -> None:
        async with await AsyncConnection.connect(str(home.config.database_url), autocommit=True) as connection:
            await connection.execute(f"LISTEN {CLUSTER_CHANNEL}")
            home.wakeup.notify_here()
            async for _ in connection.notifies():
                home.wakeup.notify_here()

    heartbeat.take(home, owners.me(home), owners.queues_here(home))
    try:
        await _through_outages(listen)
    finally:
        with suppress(StoreError):
            heartbeat.take(home, owners.me(home), [])


@dataclass
class ClusterQueue(Everything):
    """A worker whose due runs are those that Procrastinate gives it."""

    _fetched: dict[str, asyncio.Event] = field(default_factory=dict, init=False)  # each is set when its run stops
    _tasks: list[asyncio.Task[None]] = field(default_factory=list, init=False)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        announcer = self._app()  # never opened: it only writes jobs, through our own transaction
        with self.home.db.write() as connection:
            if not connection.scalar(text("SELECT to_regclass('procrastinate_jobs')")):
                _driver(connection).execute(announcer.schema_manager.get_schema())
        announcing = self.home.wakeup.repeat(lambda: _announce_due(self.home, announcer))
        self._tasks = [asyncio.create_task(announcing), asyncio.create_task(_through_outages(self._fetch))]
        try:
            yield
        finally:
            self._stop_fetching()
            await asyncio.wait(self._tasks)

    def due(self, busy: Collection[str]) -> list[str]:
        return [run_id for run_id in self._fetched if run_id not in busy]

    def stopped(self, run_id: str, run: Run | None) -> None:
        super().stopped(run_id, run)
        self._fetched.pop(run_id).set()

    def drain(self) -> None:
        super().drain()
        self._stop_fetching()

    def _stop_fetching(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()

    def _app(self) -> App:
        url = str(self.home.config.database_url)
        app = App(connector=PsycopgConnector(conninfo=url, connection_class=AsyncConnection, min_size=1, max_size=4))

        @app.task(name="drive")
        async def drive(run_id: str) -> None:
            stopped = self._fetched.setdefault(run_id, asyncio.Event())
            self.home.wakeup.notify_here()
            await stopped.wait()

        return app

    async def _fetch(self) -> None:
        app, dead_after = self._app(), self.home.config.daemon.dead_after
        async with app.open_async():
            sweeping = asyncio.create_task(_through_outages(lambda: _delete_stalled_jobs(app, dead_after)))
            try:
                await app.run_worker_async(
                    queues=[_short(queue) for queue in owners.queues_here(self.home)],
                    concurrency=max(share_of(self.home, self.number), 1),
                    update_heartbeat_interval=dead_after / 5,
                    stalled_worker_timeout=dead_after,
                    fetch_job_polling_interval=2,
                    delete_jobs="always",
                    shutdown_graceful_timeout=0,
                    install_signal_handlers=False,
                )
            finally:
                sweeping.cancel()


def _short(queue: str) -> str:
    name = queue.encode()
    return queue if len(name) <= LONGEST_QUEUE else hashlib.sha256(name).hexdigest()[:LONGEST_QUEUE]


async def _announce_due(home: Home, app: App) -> float | None:
    def announce() -> None:
        with home.db.write() as connection:
            for run_id, queue, priority in connection.execute(_UNANNOUNCED, {"now": time.time()}).all():
                job = app.configure_task(
                    "drive",
                    queue=_short(queue),
                    priority=priority,
                    queueing_lock=run_id,
                    connection=_driver(connection),
                )
                job.defer(run_id=run_id)

    if not home.db.row(_UNANNOUNCED, {"now": time.time()}):
        return next_wake(home)
    await in_shared_commit(home.db, announce)
    return time.time()


async def _delete_stalled_jobs(app: App, dead_after: float) -> None:
    while True:
        for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=dead_after):
            await app.job_manager.finish_job(job, Status.FAILED, delete_job=True)  # its run gets a new one
        await asyncio.sleep(min(dead_after / 4, 5))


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
