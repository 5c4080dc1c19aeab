"""Where a typed command's work is hosted: in a worker of the daemon if there is one, and else in the command itself.

The worker takes on the command's folder, umask and environment, which are sent over a socket that only the home's
owner can reach, and are never stored. It stops when the command hangs up. `daemon/workers.py` is the other end.
"""

import asyncio
import json
import os
import site
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners, plugins
from nightcrew.runs.follow import POLL
from nightcrew.runs.scope import Scope

GREETING_PATIENCE = 15.0  # a worker that is not there by then is not waited for
LONGEST_ADDRESS = 100  # bytes in a Unix socket's path
DONE = b"done"


async def host(scope: Scope, watch: Callable[[], object] = lambda: None) -> None:
    """Have a runner work through the scope, and call `watch` often meanwhile. Cancelling this interrupts the runs."""
    work = asyncio.create_task(_host(scope))
    try:
        while not work.done():
            watch()
            await asyncio.wait([work], timeout=POLL)
        work.result()
    finally:
        if work.cancel():
            await asyncio.wait([work])
            scope.abandon()
        watch()


async def _host(scope: Scope) -> None:
    if await _hand_over(scope):
        return
    from nightcrew.runs.runner import Runner

    await Runner(scope).run()


async def _hand_over(scope: Scope) -> bool:
    """False if the work is still to be done: no worker can take it, or the one that took it has ended first."""
    home = scope.home
    # A program's own tools are not in the worker, and what a run's command starts must end with that run.
    if plugins.registered or owners.enclosing_run() or (pid := owners.daemon_pid(home)) is None:
        return False
    try:
        reader, writer = await asyncio.open_unix_connection(sock=connect(socket_path(home, pid)))
    except OSError:
        return False
    try:
        with suppress(OSError, TimeoutError):
            if await asyncio.wait_for(reader.readline(), GREETING_PATIENCE) == greeting():
                writer.write(request(scope, caller=_this_process()))
                if await _answer(reader, writer) == DONE:
                    return True
    finally:
        writer.close()
    lifecycle.reap(home)
    return False


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
    """What the worker said, once it has exited."""
    try:
        return await reader.read()
    except asyncio.CancelledError:
        with suppress(OSError):
            writer.write_eof()
            await reader.read()
        raise


def _this_process() -> dict[str, Any]:
    os.umask(umask := os.umask(0o077))
    return {"cwd": str(Path.cwd()), "umask": umask, "environment": dict(os.environ)}


def request(scope: Scope, caller: dict[str, Any] | None = None) -> bytes:
    kind = f"{type(scope).__module__}:{type(scope).__name__}"
    return json.dumps({"scope": kind, "arguments": scope.arguments(), "caller": caller}).encode() + b"\n"


def greeting() -> bytes:
    """Equal in two processes with the same code and rights. Installing a package or joining a group changes it."""
    folders = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    installed = [folder.stat().st_mtime_ns for folder in folders if folder.exists()]
    code = [sys.prefix, sys.version, __file__, os.environ.get("PYTHONPATH"), installed]
    return json.dumps([code, sorted({os.getegid(), *os.getgroups()})]).encode() + b"\n"


def socket_path(home: Home, daemon_pid: int) -> Path:
    return home.path / "sockets" / str(daemon_pid)


def connect(path: Path) -> socket.socket:
    """Raises OSError."""
    if path.parent.stat().st_uid != os.getuid():  # root could connect, and would give its environment away
        raise PermissionError
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with_address(path, connection.connect)
    except OSError:
        connection.close()
        raise
    return connection


def with_address(path: Path, use: Callable[[str], None]) -> None:
    """A socket's address must be short, so a long one is reached through a temporary link."""
    if len(bytes(path)) <= LONGEST_ADDRESS:
        return use(str(path))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "to").symlink_to(path.parent)
        use(f"{folder}/to/{path.name}")
