"""How one part tells the others to look at the database again.

A wake-up carries no data and may be lost, because every listener also looks by itself every few seconds.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from nightcrew.errors import NightcrewError

# Waits are capped because the wall clock can jump, and a timer stands still while a laptop sleeps.
LONGEST_WAIT = 5.0
CLUSTER_CHANNEL = "nightcrew_wakeup"

log = logging.getLogger(__name__)


class Wakeup:
    """Reaches this process directly, and the daemon through a named pipe. The daemon passes it on to its workers."""

    def __init__(self, pipe: Path) -> None:
        self._pipe = pipe
        self._listeners: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._receiving = False
        self.notify_cluster: Callable[[], None] = lambda: None

    def notify(self) -> None:
        self.notify_here()
        with suppress(NightcrewError):
            self.notify_cluster()
        if not self._receiving:
            with suppress(OSError), os.fdopen(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"!")

    def notify_here(self) -> None:
        for woken, loop in list(self._listeners.items()):
            loop.call_soon_threadsafe(woken.set)

    @contextmanager
    def receiving(self) -> Iterator[None]:
        """Hear other processes. Only the daemon does."""
        self._pipe.unlink(missing_ok=True)
        os.mkfifo(self._pipe, 0o600)
        pipe = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)

        def heard() -> None:
            os.read(pipe, 65536)
            self.notify_here()

        asyncio.get_running_loop().add_reader(pipe, heard)
        self._receiving = True
        try:
            yield
        finally:
            self._receiving = False
            asyncio.get_running_loop().remove_reader(pipe)
            os.close(pipe)

    @contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """An event that each wake-up sets."""
        woken = asyncio.Event()
        self._listeners[woken] = asyncio.get_running_loop()
        try:
            yield woken
        finally:
            del self._listeners[woken]

    async def repeat(self, chore: Callable[[], Awaitable[float | None] | float | None]) -> NoReturn:
        """Do a chore now, at each wake-up, and at the time that it returns. An error is logged, and it goes on."""
        with self.listening() as woken:
            while True:
                try:
                    done = chore()
                    again = await done if isinstance(done, Awaitable) else done
                except Exception as error:
                    log.error("%s", error, exc_info=not isinstance(error, NightcrewError))
                    again = time.time() + 1
                await sleep_until(again, woken)


async def sleep_until(moment: float | None, woken: asyncio.Event) -> None:
    """Or until the event is set, which this clears."""
    with suppress(TimeoutError):
        async with asyncio.timeout(min((moment or float("inf")) - time.time(), LONGEST_WAIT)):
            await woken.wait()
    woken.clear()
