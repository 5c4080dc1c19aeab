"""A process that is talked to through its pipes."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import cast

from nightcrew.backends.base import Output
from nightcrew.text import clip

LINE_LIMIT = 64_000_000
EXIT_PATIENCE = 5.0


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.stdin, self.stdout = cast(asyncio.StreamWriter, process.stdin), cast(asyncio.StreamReader, process.stdout)
        self._errors = Output()
        self.listener = asyncio.create_task(self._listen(cast(asyncio.StreamReader, process.stderr)))

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(65536):
            self._errors.feed(data.replace(b"\0", b""))

    @property
    def stderr(self) -> str:
        return str(self._errors).strip()

    async def exit_code(self) -> int | None:
        """Once its output has ended. None if it lingers."""
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_PATIENCE):
                await self.process.wait()
                await asyncio.shield(self.listener)
        return self.process.returncode


@asynccontextmanager
async def started(argv: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> AsyncIterator[Child]:
    """Raises OSError. Leaving the block kills the process and its group, and so does the death of this one."""
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd, limit=LINE_LIMIT, start_new_session=True
    )
    child = Child(process)
    guard = None
    try:
        # Its input ends only when this process does, however that happens.
        watch = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{process.pid}"]
        guard = Popen(watch, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, start_new_session=True)
        yield child
    finally:
        if guard:
            guard.kill()
            guard.communicate()
        child.listener.cancel()
        child.stdin.close()
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # this also waits for the pipes, which a shared ssh connection keeps open
                await asyncio.wait_for(process.wait(), 1)


def last_words(stderr: str) -> str:
    """The end of what a process complained of, to close an error with."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    return f" It said: {clip(' '.join(lines[-3:]), 600)}" if lines else ""
