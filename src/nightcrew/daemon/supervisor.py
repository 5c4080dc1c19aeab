"""Keeping as many workers running as the load calls for."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import psutil

from nightcrew.daemon.children import MAY_FORK, RESTART_PAUSE, Lifeline, start, start_on_demand
from nightcrew.errors import StoreError
from nightcrew.home import Home
from nightcrew.runs import handover, lifecycle
from nightcrew.runs.scopes import Everything, most_workers, workers_wanted

WORKERS = "nightcrew.daemon.workers"
REAP_EVERY = 2.0
COUNT_EVERY = 0.1  # wake-ups can come by the thousand

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, scope: type[Everything]) -> None:
        self._home, self._scope = home, scope
        self._path = handover.socket_path(home, os.getpid())
        self._workers: dict[int, socket.socket] = {}  # by number. A worker ends when its connection is closed
        self._watching: set[asyncio.Task[None]] = set()
        self._stopping = Lifeline()
        self._reaped_at = self._counted_at = 0.0
        self._connect: Callable[[], socket.socket] | None = None  # to a new worker, while it serves

    async def serve(self, alive: Lifeline, *, echo: bool) -> None:
        """Without forks a worker starts no faster than a typed command, so none is invited to hand over."""

        def start_afresh() -> socket.socket:
            ours, theirs = socket.socketpair()
            with theirs:
                start(self._home, WORKERS, theirs, alive, self._stopping, echo=echo)
            ours.setblocking(False)
            return ours

        self._connect = partial(handover.connect, self._path) if MAY_FORK else start_afresh
        looking = asyncio.create_task(self._home.wakeup.repeat(self._look))
        try:
            with _listen(self._path) if MAY_FORK else nullcontext() as listener:
                self._start(0)
                await (
                    start_on_demand(self._home, WORKERS, listener, alive, self._stopping, echo=echo)
                    if listener
                    else looking
                )
        finally:
            looking.cancel()
            self._connect = None
            self._path.unlink(missing_ok=True)

    async def drain(self) -> None:
        """After `serve`: have every worker stop its runs at their next step, and wait until all have exited."""
        await self._stopping.cut()

    def _look(self) -> float | None:
        home, now = self._home, time.monotonic()
        for connection in self._workers.values():
            with suppress(OSError):
                connection.send(b"!")
        if now - self._reaped_at > REAP_EVERY:
            lifecycle.reap(home)
            self._reaped_at = now
        if missing := set(range(most_workers(home))) - self._workers.keys():
            if now - self._counted_at < COUNT_EVERY:
                return time.time() + COUNT_EVERY
            self._counted_at = now
            for number in missing & set(range(workers_wanted(home))):
                self._start(number)
        return time.time() + home.config.daemon.dead_after / 4

    def _start(self, number: int) -> None:
        if number in self._workers or not self._connect:
            return
        connection = self._workers[number] = self._connect()
        connection.send(handover.request(self._scope(self._home, number)))
        self._watching.add(task := asyncio.create_task(self._watch(number, connection)))
        task.add_done_callback(self._watching.discard)

    async def _watch(self, number: int, connection: socket.socket) -> None:
        said = b""
        with connection, suppress(ConnectionError):
            while data := await asyncio.get_running_loop().sock_recv(connection, 65536):
                said += data
        if not said.endswith(handover.DONE) and self._connect:
            log.warning("A worker has died. Another takes its runs over.")
            with suppress(StoreError):
                lifecycle.reap(self._home)
            await asyncio.sleep(RESTART_PAUSE)
        del self._workers[number]
        self._home.wakeup.notify_here()


def _listen(path: Path) -> socket.socket:
    """In a folder that only the home's owner can enter."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.parent.chmod(0o700)
    for stale in path.parent.glob("[0-9]*"):
        if stale == path or not psutil.pid_exists(int(stale.name)):
            stale.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    handover.with_address(path, listener.bind)
    listener.listen(socket.SOMAXCONN)
    return listener
