"""The process that workers are forked from. It loads the model layer once, so that a worker starts in milliseconds.

Each connection to its socket gets a worker, which runs a Runner on the scope that it is sent: the daemon's own, or a
typed command's (`runs/handover.py`). This process has no thread and no database connection, so it is safe to fork.
Where no fork is safe, the daemon starts this module once for each worker.
"""

import asyncio
import gc
import json
import logging
import os
import select
import socket
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NoReturn

import anyio

from nightcrew import lazy_imports
from nightcrew.daemon.children import MAY_FORK, Child
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import personas
from nightcrew.runs import handover, owners, plugins
from nightcrew.runs.feature import features
from nightcrew.runs.runner import Runner
from nightcrew.runs.scope import Scope
from nightcrew.runs.session import AGENTS
from nightcrew.runs.spec import BUILT_IN_AGENT, RunSpec

log = logging.getLogger("nightcrew.daemon")


def serve(child: Child) -> None:
    """Until the daemon stops, or nobody has asked for a worker for `daemon.rest_after` and none is left."""
    greeting, home = handover.greeting(), child.open_home()
    asyncio.run(_load_ahead(home))
    gc.freeze()  # the collector would otherwise write to, and so copy, every page that the workers share
    workers: set[int] = set()
    asked_at = time.monotonic()
    while workers or time.monotonic() - asked_at < home.config.daemon.rest_after:
        ready, _, _ = select.select([child.listener, *child.lifelines], [], [], 1)
        if set(ready) & set(child.lifelines):
            return
        child = replace(child, settings=home.texts)
        if ready:
            asked_at = time.monotonic()
            with suppress(BlockingIOError, ConnectionError), child.listener.accept()[0] as connection:
                workers.add(os.fork() or _be_a_worker(child, connection, greeting))
        workers = {pid for pid in workers if not os.waitpid(pid, os.WNOHANG)[0]}


async def _load_ahead(home: Home) -> None:
    """Plugins are left to each worker, since they may start threads or read the environment as they load."""
    AGENTS.load(BUILT_IN_AGENT)
    resolve_name("nightcrew.delivery.sender")
    await anyio.sleep(0)  # which loads its backend
    plugins.INSTALLED.names()  # only the search for them
    try:
        personas.of(home, RunSpec())
        for feature in features(home):
            for tool in () if isinstance(feature, plugins.Plugins) else feature.tools(home, RunSpec()):
                _ = tool.parameters
        catalog.client(home, catalog.default_name(home))
    except NightcrewError as error:
        log.warning("%s", error)


def _be_a_worker(child: Child, connection: socket.socket, greeting: bytes) -> NoReturn:
    try:
        gc.set_threshold(10_000)
        gc.enable()
        if connection is not child.listener:
            child.listener.close()
        connection.setblocking(True)
        connection.sendall(greeting)
        if line := connection.makefile("rb").readline():
            request = json.loads(line)
            if request["caller"]:
                _become(**request["caller"])
            home = child.open_home()
            owners.work_for(home, child.daemon_pid)
            scope = resolve_name(request["scope"])(home, **request["arguments"])
            asyncio.run(_work(child, connection, scope))
    except (ConnectionError, asyncio.CancelledError):
        pass
    except BaseException as error:
        log.error("A worker stopped: %s", error, exc_info=not isinstance(error, NightcrewError))
    finally:
        os._exit(0)


def _become(cwd: str, umask: int, environment: dict[str, Any]) -> None:
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    tempfile.tempdir = None


async def _work(child: Child, connection: socket.socket, scope: Scope) -> None:
    loop, stopping = asyncio.get_running_loop(), child.lifelines[1]
    work = asyncio.create_task(Runner(scope).run())

    def interrupt() -> None:
        if not work.cancelling():
            work.cancel()

    def drain() -> None:
        loop.remove_reader(stopping)
        scope.drain()

    def heard() -> None:
        """Any byte is a wake-up. The end means that whoever asked for this worker has gone."""
        with suppress(ConnectionError):
            if connection.recv(65536):
                return scope.home.wakeup.notify_here()
        loop.remove_reader(connection)
        interrupt()

    loop.add_reader(connection, heard)
    loop.add_reader(stopping, drain)
    child.end_with_daemon(lambda: loop.call_soon_threadsafe(interrupt))
    if scope.background:
        with suppress(NightcrewError):  # so that the first job does not wait for its connection pool to be made
            catalog.client(scope.home, catalog.default_name(scope.home))
    await work
    if not scope.draining:
        connection.sendall(handover.DONE)


if __name__ == "__main__":
    gc.disable()
    lazy_imports.install()
    this = Child.this()
    serve(this) if MAY_FORK else _be_a_worker(this, this.listener, b"")
    os._exit(0)
