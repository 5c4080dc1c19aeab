"""Sandboxes that have no engine to enter them by. A shell stays inside, and starts what we ask for through FIFOs.

So a run's commands share their processes, /tmp and loopback, and only the first pays for the sandbox's start.
"""

import asyncio
import os
import shlex
import subprocess
import threading
from abc import abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path

from nightcrew.backends.base import BackendError, Tenant
from nightcrew.backends.container import KEEP, Container
from nightcrew.backends.ending import kill_marked
from nightcrew.backends.exchange import BOOT
from nightcrew.backends.far import MARKED, START_PATIENCE, Found
from nightcrew.backends.process import Receiver

PIPES = "/.nightcrew"  # mounted read-only, so that nothing inside can swap a FIFO for a link
SPARE = "/tmp/workspace"
_SERVE = f"""cd /; setsid=$(command -v setsid)
{{ while read -r id <&3; do
  (trap - INT QUIT; exec $setsid {shlex.join(BOOT)}) >"{PIPES}/$id.1" 2>"{PIPES}/$id.2" <"{PIPES}/$id.0" 3<&- &
done; }} 3<>{PIPES}/requests &
{KEEP}"""


class Resident(Container):
    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self.pipes, self.tmp = self.folder / "pipes", self.folder / "tmp"
        self.mark = {"NIGHTCREW_SANDBOX": f"{self.name}-{self.kind}"}
        self._requests = self.pipes / "requests"

    @abstractmethod
    def launcher(self) -> tuple[list[str], dict[str, str]]:
        """The argv that makes a program process 1 of the sandbox, with `mark`, `pipes` and `tmp`; and its environment.

        Raises BackendError.
        """

    async def _open(self) -> Found:
        argv, env = self.launcher()
        if self._listens():
            with suppress(BackendError):
                await self.renew()
                return "as it was"
        # A parked run's sandbox is stopped only if nothing runs in it, and then has no FIFO.
        found: Found = "restarted" if self._requests.exists() else "as it was" if self.pipes.exists() else "new"
        await self._stop()
        self.pipes.mkdir(exist_ok=True)
        self.tmp.mkdir(exist_ok=True)
        os.mkfifo(self._requests, 0o600)
        await self._launch([*argv, "sh", "-c", _SERVE, "sh", str(self.lifetime)], env | self.mark)
        return found

    async def _launch(self, argv: list[str], env: dict[str, str]) -> None:
        # Not one of asyncio's children, which end with their loop: this one waits for the next worker.
        with (self.folder / "log").open("w+", errors="replace") as log:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd="/", start_new_session=True
            )
            threading.Thread(target=process.wait, daemon=True).start()
            with suppress(TimeoutError):
                async with asyncio.timeout(START_PATIENCE):
                    while process.returncode is None:
                        if self._listens():
                            return
                        await asyncio.sleep(0.005)
            await self._stop()
            log.seek(0)
            raise BackendError(
                f"{Path(argv[0]).name} cannot start the sandbox: {' '.join(log.read().split())[-600:]} "
                f"Check execution.{self.kind} in config.yaml, and that this machine allows user namespaces."
            )

    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        loop, name, closed = asyncio.get_running_loop(), os.urandom(8).hex(), asyncio.Event()
        paths = [self.pipes / f"{name}.{fd}" for fd in range(3)]
        reading = {1, 2}

        def read(fd: int, descriptor: int) -> None:
            with suppress(BlockingIOError):
                if data := os.read(descriptor, 1 << 16):
                    return receive(fd, data)
                loop.remove_reader(descriptor)
                reading.remove(fd)
                if not reading:
                    closed.set()

        with ExitStack() as held:
            try:
                for path in paths:
                    held.callback(path.unlink, missing_ok=True)
                paths[0].write_bytes(stdin)
                for fd in (1, 2):
                    os.mkfifo(paths[fd])
                    held.callback(os.close, descriptor := os.open(paths[fd], os.O_RDONLY | os.O_NONBLOCK))
                    loop.add_reader(descriptor, read, fd, descriptor)
                    held.callback(loop.remove_reader, descriptor)
                held.callback(os.close, requests := os.open(self._requests, os.O_WRONLY | os.O_NONBLOCK))
                loop.add_reader(requests, closed.set)  # a FIFO's writing end is "readable" once its reader is gone
                held.callback(loop.remove_reader, requests)
                os.write(requests, f"{name}\n".encode())
            except OSError as error:
                raise BackendError(f"The sandbox cannot be reached: {error.strerror}.") from None
            await closed.wait()

    async def _pause(self) -> None:
        if self._listens() and not await self.script(f'{MARKED}\nmarked "$1"', f"{self.name}/"):
            await self._stop()

    async def _remove(self) -> None:
        await self._stop()

    async def _stop(self) -> None:
        await asyncio.to_thread(kill_marked, self.mark)
        self._requests.unlink(missing_ok=True)

    def _listens(self) -> bool:
        try:
            os.close(os.open(self._requests, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True
