"""The API and the dashboard, in a process of their own: no request holds up the timer, and their memory comes back."""

import asyncio
import logging
import os
import socket
from concurrent.futures import Future

from nightcrew.daemon.children import Child, Lifeline, start_on_demand
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.policy import access
from nightcrew.server import address

BIND_PAUSE = 5.0

log = logging.getLogger("nightcrew.daemon")


async def listen(home: Home, alive: Lifeline, *, echo: bool) -> None:
    """The daemon's part: hold the port, and start the server when someone calls."""
    access.token(home)
    with await _bind_when_free(home) as listener, address.announced(home, listener):
        log.info("The API and the dashboard are at %s.", home.url)
        await start_on_demand(home, "nightcrew.daemon.web", listener, alive, echo=echo)


async def _bind_when_free(home: Home) -> socket.socket:
    told = ""
    while True:
        try:
            return address.bind(home)
        except NightcrewError as error:
            if told != str(error):
                log.error("%s Jobs still fire, and the daemon keeps trying.", told := str(error))
        await asyncio.sleep(BIND_PAUSE)


def _serve(child: Child) -> None:
    from nightcrew.server.app import serve

    stop: Future[None] = Future()
    child.end_with_daemon(lambda: stop.set_result(None))
    serve(child.open_home(), child.listener, stop)


if __name__ == "__main__":
    _serve(Child.this())
    os._exit(0)
