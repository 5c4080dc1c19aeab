"""A child process on this machine, with bounded output."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from nightcrew.backends.base import Completed, Output

# After the exit, how long to wait for the pipes to close. A child that was left behind keeps them open.
_DRAIN_SECONDS = 0.05

Receiver = Callable[[int, bytes], None]  # takes 1 for stdout or 2 for stderr, and what came


class Process(asyncio.SubprocessProtocol):
    """asyncio's own Process waits for the pipes to close; this one tells the exit apart from that."""

    transport: asyncio.SubprocessTransport

    def __init__(self, limit: int, receive: Receiver | None = None) -> None:
        self._receive = receive
        self._outputs = {1: Output(limit), 2: Output(limit)}
        self._exited, self.closed = asyncio.Event(), asyncio.Event()

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        *,
        stdin: bytes,
        limit: int,
        env: Mapping[str, str],
        cwd: Path | None = None,
        receive: Receiver | None = None,
        descriptors: Sequence[int] = (),
    ) -> "Process":
        """With `receive`, the output goes there and is not kept. Raises OSError."""
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: cls(limit, receive),
            *argv,
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            env=env,
            cwd=cwd,
            start_new_session=True,
            pass_fds=descriptors,
        )
        process.transport = transport
        if stdin:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.close()
        return process

    async def wait(self, timeout: float) -> Completed:
        """A time-out or a cancel kills its process group."""
        exit_code = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._exited.wait()
                exit_code = self.transport.get_returncode() or 0
        finally:
            if exit_code is None:
                self.kill()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self.closed.wait()
        return Completed(128 - exit_code if exit_code and exit_code < 0 else exit_code, *self._outputs.values())

    async def end(self) -> None:
        """Kill it if it still runs, and let go of its pipes."""
        if not self._exited.is_set():
            self.kill()
            await self._exited.wait()
        self.transport.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.transport.get_pid(), signal.SIGKILL)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._receive:
            self._receive(fd, data)
        else:
            self._outputs[fd].feed(data)

    def process_exited(self) -> None:
        self._exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        if hasattr(self, "transport"):
            self.transport.close()
