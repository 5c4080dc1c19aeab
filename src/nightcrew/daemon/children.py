"""The daemon's child processes. Each is started by the first caller of its socket, and exits when it has been idle."""

import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from nightcrew.app import FEATURES
from nightcrew.config.load import Texts
from nightcrew.daemon.logs import keep_log
from nightcrew.home import Home

CLEAN_UP_SECONDS = 5.0  # what a child gets once the daemon has gone
RESTART_PAUSE = 1.0
# macOS's own libraries, such as those that find proxies and certificates, crash in a fork that does not exec.
MAY_FORK = sys.platform != "darwin"

log = logging.getLogger(__name__)


class Lifeline:
    """A socket pair. The children share one end, and so learn when the daemon cuts the other, or dies."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()

    async def cut(self) -> None:
        """Returns once every process that held the other end has exited."""
        self.theirs.close()
        with suppress(OSError):
            self._ours.shutdown(socket.SHUT_WR)
        await readable(self._ours)


async def readable(source: socket.socket) -> None:
    ready, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


async def start_on_demand(home: Home, module: str, listener: socket.socket, *lifelines: Lifeline, echo: bool) -> None:
    """Run `module` whenever someone connects and it is not running."""
    while True:
        await readable(listener)
        if code := await start(home, module, listener, *lifelines, echo=echo):
            log.error("%s exited with status %s, and is started again when needed.", module, code)
            await asyncio.sleep(RESTART_PAUSE)


def start(home: Home, module: str, given: socket.socket, *lifelines: Lifeline, echo: bool) -> asyncio.Future[int]:
    """Start `module`, which finds what it is given with `Child.this`. Returns its exit code to come.

    asyncio's own subprocesses are killed when their loop closes, and a child must get its time to clean up.
    """
    files, settings = [given.fileno(), *(lifeline.theirs.fileno() for lifeline in lifelines)], json.dumps(home.texts)
    command = [sys.executable, "-P", "-m", module, str(home.path), str(os.getpid()), str(echo), *map(str, files)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=files, cwd="/", start_new_session=True)
    loop = asyncio.get_running_loop()
    code = loop.create_future()

    def tell() -> None:
        if not code.done():
            code.set_result(process.returncode)

    def wait() -> None:
        process.communicate(settings.encode())
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(tell)

    threading.Thread(target=wait, daemon=True).start()
    return code


@dataclass(frozen=True)
class Child:
    """What a child process is given."""

    path: Path
    daemon_pid: int
    echo: bool
    listener: socket.socket  # for a worker that was not forked, its one connection
    lifelines: list[socket.socket]  # the first ends with the daemon
    settings: Texts = field(repr=False)  # the daemon's, which stay in force while the files are broken or gone

    @classmethod
    def this(cls) -> "Child":
        path, pid, echo, *files = sys.argv[1:]
        listener, *lifelines = (socket.socket(fileno=int(file)) for file in files)
        for each in (listener, *lifelines):
            each.set_inheritable(False)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # or commands would inherit an ignored one
        return cls(Path(path), int(pid), echo == "True", listener, lifelines, Texts(*json.load(sys.stdin)))

    def open_home(self) -> Home:
        home = Home(self.path, FEATURES, earlier=self.settings)
        keep_log(home, echo=self.echo)
        return home

    def end_with_daemon(self, clean_up: Callable[[], object]) -> None:
        """From a thread, so that it works however busy or stuck this process is."""

        def watch() -> NoReturn:
            with suppress(OSError):
                self.lifelines[0].recv(1)
            with suppress(RuntimeError):  # its event loop has closed
                clean_up()
            time.sleep(CLEAN_UP_SECONDS)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
