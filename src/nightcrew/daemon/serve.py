"""The daemon: the dispatcher and each feature's service, in one event loop."""

import asyncio
import gc
import logging
import os
import signal
import time
from contextlib import ExitStack
from logging.handlers import RotatingFileHandler
from typing import IO

from nightcrew.errors import ConflictError, NightcrewError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.runs import owners
from nightcrew.runs.dispatch import Dispatcher, LocalDispatcher
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import AGENTS, toolbox
from nightcrew.runs.spec import BUILT_IN_AGENT, RunSpec
from nightcrew.runs.worker import Worker
from nightcrew.text import visible

LOG_BYTES, LOG_COPIES = 5_000_000, 3
RESTART_PAUSE = 5.0
log = logging.getLogger(__name__)


async def serve(home: Home) -> None:
    """Work until SIGTERM or SIGINT. The first lets calls in flight finish, and a second interrupts them."""
    with ExitStack() as held:
        if lock := _daemon_lock(home):
            held.enter_context(lock)
            held.enter_context(home.bell.answering())
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        owners.me(home)
        _warm_up(home)
        worker = Worker(home, background=True)
        dispatcher = _dispatcher(home)
        services = [asyncio.create_task(_keep_serving(feature, home)) for feature in home.features]
        dispatching = asyncio.create_task(dispatcher.serve(worker))
        log.info("The daemon has started, as process %s.", os.getpid())
        await signals.get()

        log.info("Stopping once the calls in flight have finished.")
        worker.draining = True
        dispatching.cancel()
        draining, impatience = asyncio.create_task(_drain(home, dispatcher)), asyncio.create_task(signals.get())
        await asyncio.wait([draining, impatience], return_when=asyncio.FIRST_COMPLETED)
        for tasks in ([draining, dispatching, impatience], services):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        log.info("The daemon has stopped.")


async def _drain(home: Home, dispatcher: Dispatcher) -> None:
    await asyncio.gather(dispatcher.drain(), *(feature.drain(home) for feature in home.features))


def _dispatcher(home: Home) -> Dispatcher:
    if not home.db.shared:
        return LocalDispatcher()
    from nightcrew.daemon.cluster import ClusterDispatcher

    return ClusterDispatcher()


def _daemon_lock(home: Home) -> IO[str] | None:
    """SQLite has one daemon. In a cluster a home may have more, and `daemon stop` reaches the first."""
    for _ in range(10):  # a command that asks whether a daemon runs holds the lock for an instant
        if lock := owners.try_lock(owners.daemon_lock(home)):
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            return lock
        time.sleep(0.02)
    if home.db.shared:
        return None
    raise ConflictError(f"A daemon already runs for {home.path}. See `nightcrew daemon status`.")


def _warm_up(home: Home) -> None:
    """Load now what the first due job would otherwise wait for."""
    AGENTS.load(BUILT_IN_AGENT)
    try:
        for tool in toolbox(home, RunSpec()).values():
            _ = tool.parameters
        catalog.client(home, catalog.default_name(home))
    except NightcrewError as error:
        log.warning("%s", error)
    gc.freeze()


async def _keep_serving(feature: Feature, home: Home) -> None:
    """A service that fails is started again, and takes no other with it."""
    while True:
        try:
            return await feature.serve(home)
        except Exception as error:
            log.error("%s: %s", type(feature).__name__, error, exc_info=not isinstance(error, NightcrewError))
            await asyncio.sleep(RESTART_PAUSE)


def keep_log(home: Home, *, echo: bool) -> None:
    """Log to a rotating file, and also to stderr if `echo`."""

    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return visible(home.env.mask(super().format(record)))

    (home.path / "logs").mkdir(exist_ok=True)
    file = RotatingFileHandler(
        home.path / "logs" / "daemon.log", maxBytes=LOG_BYTES, backupCount=LOG_COPIES, encoding="utf-8"
    )
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if echo else [file]
    for handler in handlers:
        handler.setFormatter(Masking("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=handlers, level=logging.WARNING, force=True)
    logging.getLogger("nightcrew").setLevel(logging.INFO)
