"""A process that is talked to through its pipes."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import cast

from nightcrew.backends import ending
from nightcrew.backends.base import Output
from nightcrew.text import clip

LINE_LIMIT = 64_000_000
EXIT_PATIENCE = 5.0
# The guard's input ends only when this process does, however that happens. Until it reads a line it holds the child's
# input open, so the child cannot exit first and orphan its commands. Those have sessions of their own.
_GUARD = 'read _ && exec >&- && read _; kill -s STOP -- "-$1"; "$2" -P "$3" "$1" || kill -s KILL -- "-$1"'


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.stdin, self.stdout = cast(asyncio.StreamWriter, process.stdin), cast(asyncio.StreamReader, process.stdout)
        self._errors = Output()
        self.guard: Popen[bytes] | None = None
        self.listener = asyncio.create_task(self._listen(cast(asyncio.StreamReader, process.stderr)))

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(65536):
            self._errors.feed(data.replace(b"\0", b""))

    def close_input(self) -> None:
        self.stdin.close()
        if self.guard and self.guard.stdin:
            with suppress(BrokenPipeError):
                os.write(self.guard.stdin.fileno(), b"\n")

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
    """Raises OSError. Leaving the block kills the process and what it started, and so does the death of this one."""
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd, limit=LINE_LIMIT, start_new_session=True
    )
    child = Child(process)
    try:
        watch = ["/bin/sh", "-c", _GUARD, "guard", str(process.pid), sys.executable, ending.__file__]
        held = DEVNULL if child.stdin.is_closing() else child.stdin.get_extra_info("pipe")
        child.guard = Popen(watch, stdin=PIPE, stdout=held, stderr=DEVNULL, cwd="/", start_new_session=True)
        yield child
    finally:
        if child.guard:
            child.guard.kill()
            child.guard.communicate()
        child.listener.cancel()
        child.stdin.close()
        if process.returncode is None:
            ending.kill_sessions([process.pid])
            with suppress(TimeoutError):  # this also waits for the pipes, which a shared ssh connection keeps open
                await asyncio.wait_for(process.wait(), 1)


def last_words(stderr: str) -> str:
    """The end of what a process complained of, to close an error with."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    return f" It said: {clip(' '.join(lines[-3:]), 600)}" if lines else ""
