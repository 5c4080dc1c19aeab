import asyncio
import logging
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.feature import Feature, Finding
from nightcrew.serving import access
from nightcrew.web import address

BIND_PAUSE = 5.0
log = logging.getLogger(__name__)


class Web(Feature):
    async def serve(self, home: Home) -> None:
        access.token(home)
        with await _bind_when_free(home) as listener, address.announced(home, listener):
            log.info("The API and the dashboard are at %s.", home.url)
            await _first_caller(listener)
            # On a thread and a loop of its own, so that no request holds up the timer.
            stop: Future[None] = Future()
            thread = ThreadPoolExecutor(1, "web")
            serving = asyncio.get_running_loop().run_in_executor(thread, _serve, home, listener, stop)
            thread.shutdown(wait=False)
            try:
                await asyncio.wait([serving])
            finally:
                stop.set_result(None)
                await serving

    def examine(self, home: Home) -> Iterator[Finding]:
        if address.is_served(home):
            yield Finding("server", "ok", f"The API and the dashboard are at {home.url}.")
        elif obstacle := address.obstacle(home):
            yield Finding("server", "failed" if owners.daemon_is_here(home) else "warning", obstacle)
        if not address.is_loopback(home.config.server.host):
            yield Finding("server", "warning", "server.host is open to other machines, and its HTTP is not encrypted.")


async def _bind_when_free(home: Home) -> socket.socket:
    told = ""
    while True:
        try:
            return address.bind(home)
        except NightcrewError as error:
            if told != str(error):
                log.error("%s Jobs still fire, and the daemon keeps trying.", told := str(error))
        await asyncio.sleep(BIND_PAUSE)


async def _first_caller(listener: socket.socket) -> None:
    """A daemon that nobody calls never loads the web framework."""
    called, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(listener, called.set)
    try:
        await called.wait()
    finally:
        loop.remove_reader(listener)


def _serve(home: Home, listener: socket.socket, stop: Future[None]) -> None:
    from nightcrew.web.server import serve

    serve(home, listener, stop)
