"""The daemon. It keeps time, listens and starts workers. It drives no run, so nothing that a run does can stall it."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from nightcrew.daemon import web
from nightcrew.daemon.children import CLEAN_UP_SECONDS, Lifeline
from nightcrew.daemon.supervisor import Supervisor
from nightcrew.errors import ConflictError, NightcrewError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.feature import features
from nightcrew.runs.scopes import Everything

RESTART_PAUSE = 5.0

log = logging.getLogger(__name__)


async def serve(home: Home, *, echo: bool) -> None:
    """Work until SIGTERM or SIGINT. The first lets calls in flight finish, and a second interrupts them."""
    _ = home.db  # an upgrade of the database refuses to start while the daemon's lock is held
    with ExitStack() as held:
        if lock := _daemon_lock(home):
            held.enter_context(lock)
            held.enter_context(home.wakeup.receiving())
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        owners.me(home)

        alive = Lifeline()
        supervisor, joining = _supervisor(home)
        supervising = [_keep_up(partial(supervisor.serve, alive, echo=echo)), *map(_keep_up, joining)]
        services = [_keep_up(partial(feature.serve, home)) for feature in features(home)]
        services.append(_keep_up(partial(web.listen, home, alive, echo=echo)))
        log.info("The daemon has started, as process %s.", os.getpid())

        await signals.get()
        log.info("Stopping once the calls in flight have finished.")
        await _cancel(supervising)
        either = [asyncio.create_task(supervisor.drain()), asyncio.create_task(signals.get())]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        await _cancel([*either, *services])
        with suppress(TimeoutError):
            await asyncio.wait_for(alive.cut(), CLEAN_UP_SECONDS + 1)
        log.info("The daemon has stopped.")


def _supervisor(home: Home) -> tuple[Supervisor, list[Callable[[], Awaitable[None]]]]:
    """With what a daemon must do besides, to be part of a cluster."""
    if not home.db.shared:
        return Supervisor(home, Everything), []
    from nightcrew.daemon import cluster

    return Supervisor(home, cluster.ClusterQueue), [partial(cluster.join, home)]


def _daemon_lock(home: Home) -> IO[str] | None:
    """SQLite has one daemon. In a cluster a home may have more, and `daemon stop` reaches the first."""
    if (lock := owners.take_daemon_lock(home)) or home.db.shared:
        return lock
    raise ConflictError(f"A daemon already runs for {home.path}. See `nightcrew daemon status`.")


def _keep_up(service: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    """A service that fails is started again, and takes no other with it."""

    async def serve() -> None:
        while True:
            try:
                return await service()
            except Exception as error:
                log.error("%s", error, exc_info=not isinstance(error, NightcrewError))
                await asyncio.sleep(RESTART_PAUSE)

    return asyncio.create_task(serve())


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
