"""How one part tells the others to look at the database again.

A ring carries no news and may be lost: every listener also looks by itself each few seconds.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from nightcrew.errors import NightcrewError

# Waits are capped because the wall clock can jump, and a timer stands still while a laptop sleeps.
LONGEST_WAIT = 5.0
CLUSTER_CHANNEL = "nightcrew_bell"
log = logging.getLogger(__name__)


class Bell:
    """Reaches this process directly, and the daemon through a named pipe (a socket's path would have to be short)."""

    def __init__(self, pipe: Path) -> None:
        self._pipe = pipe
        self._listeners: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._answering = False
        self.ring_afar: Callable[[], None] = lambda: None  # in a cluster, reaches the daemons of other machines

    def ring(self) -> None:
        self.ring_here()
        with suppress(NightcrewError):
            self.ring_afar()
        if not self._answering:
            with suppress(OSError), os.fdopen(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"!")

    def ring_here(self) -> None:
        for rung, loop in list(self._listeners.items()):
            loop.call_soon_threadsafe(rung.set)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Hear other processes. Only the daemon does."""
        self._pipe.unlink(missing_ok=True)
        os.mkfifo(self._pipe, 0o600)
        pipe = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)

        def heard() -> None:
            os.read(pipe, 65536)
            self.ring_here()

        asyncio.get_running_loop().add_reader(pipe, heard)
        self._answering = True
        try:
            yield
        finally:
            self._answering = False
            asyncio.get_running_loop().remove_reader(pipe)
            os.close(pipe)

    async def repeat(self, chore: Callable[[], float | None]) -> NoReturn:
        """Do a chore now, at each ring, and at the time that it returns. A fault in it is logged, and it goes on."""
        rung = asyncio.Event()
        self._listeners[rung] = asyncio.get_running_loop()
        try:
            while True:
                rung.clear()
                try:
                    again = chore()
                except Exception as error:
                    log.error("%s", error, exc_info=not isinstance(error, NightcrewError))
                    again = time.time() + 1
                with suppress(TimeoutError):
                    async with asyncio.timeout(min((again or float("inf")) - time.time(), LONGEST_WAIT)):
                        await rung.wait()
        finally:
            del self._listeners[rung]
