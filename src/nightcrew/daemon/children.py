"""The daemon's child processes. Each is started by the first caller of its socket, and exits when it has been idle."""

import asyncio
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
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from nightcrew.app import open_home
from nightcrew.daemon.logs import keep_log
from nightcrew.home import Home

CLEAN_UP_SECONDS = 5.0  # what a child gets once the daemon has gone
RESTART_PAUSE = 1.0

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
    """Run `module` whenever someone connects and it is not running. It finds its sockets with `Child.this`."""
    while True:
        await readable(listener)
        files = [listener.fileno(), *(lifeline.theirs.fileno() for lifeline in lifelines)]
        command = [sys.executable, "-P", "-m", module, str(home.path), str(os.getpid()), str(echo), *map(str, files)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=files, cwd="/", start_new_session=True)
        if code := await _exit_code(process):
            log.error("%s exited with status %s, and is started again when needed.", module, code)
            await asyncio.sleep(RESTART_PAUSE)


async def _exit_code(process: subprocess.Popen[bytes]) -> int:
    """asyncio's own subprocesses are killed when their loop closes, and a child must get its time to clean up."""
    loop = asyncio.get_running_loop()
    exited = asyncio.Event()

    def wait() -> None:
        process.wait()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(exited.set)

    threading.Thread(target=wait, daemon=True).start()
    await exited.wait()
    return process.returncode


@dataclass(frozen=True)
class Child:
    """What a child process is given."""

    path: Path
    daemon_pid: int
    echo: bool
    listener: socket.socket
    lifelines: list[socket.socket]  # the first ends with the daemon

    @classmethod
    def this(cls) -> "Child":
        path, pid, echo, *files = sys.argv[1:]
        listener, *lifelines = (socket.socket(fileno=int(file)) for file in files)
        for each in (listener, *lifelines):
            each.set_inheritable(False)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # or commands would inherit an ignored one
        return cls(Path(path), int(pid), echo == "True", listener, lifelines)

    def open_home(self) -> Home:
        home = open_home(self.path)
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
