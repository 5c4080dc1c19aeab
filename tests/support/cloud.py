"""What the stand-ins for Modal and Daytona share: a server thread, and sandboxes that really execute commands."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from nightcrew.backends.ending import kill_marked
from tests.support.crew import absent


def require_bubblewrap():
    bwrap = shutil.which("bwrap") or absent("bubblewrap")
    tried = subprocess.run([bwrap, "--unshare-all", "--dev-bind", "/", "/", "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"This machine refuses bubblewrap: {tried.stderr}")


class Execution:
    def __init__(self, process):
        self.process, self.frames, self.open = process, [], {1, 2}
        self._changed = asyncio.Event()
        self._readers = [asyncio.create_task(self._read(*pair)) for pair in ((1, process.stdout), (2, process.stderr))]

    async def _read(self, fd, stream):
        while data := await stream.read(1 << 18):
            self.frames.append((fd, data))
            self._changed.set()
        self.open.remove(fd)
        self._changed.set()

    async def follow(self, *fds):
        at = 0
        while True:
            for fd, data in self.frames[at:]:
                at += 1
                if fd in fds:
                    yield fd, data
            if at == len(self.frames):
                if not self.open & set(fds):
                    return
                self._changed.clear()
                await self._changed.wait()

    async def write(self, data, eof):
        with suppress(ConnectionError):
            self.process.stdin.write(data)
            await self.process.stdin.drain()
        if eof:
            self.process.stdin.close()


class Machine:
    """It has this machine's programs, read-only, and a /tmp and a home of its own."""

    def __init__(self, id, name, request):
        self.id, self.name, self.request, self.state = id, name, request, "running"
        self.disk = Path(tempfile.mkdtemp(prefix="cloud-"))
        self.home = self.disk / "home"
        self.home.mkdir()
        self._mark = {"STAND_IN": os.urandom(8).hex()}

    async def execute(self, argv):
        walls = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", self.disk, "/tmp", "--chdir", "/", "--new-session"]
        env = {"PATH": "/usr/bin:/bin", "HOME": "/tmp/home"} | self._mark
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec("bwrap", *walls, *argv, env=env, start_new_session=True, **pipes)
        return Execution(process)

    def stop(self, state="stopped"):
        self.state = state
        kill_marked(self._mark)

    def delete(self):
        self.stop("deleted")
        shutil.rmtree(self.disk, ignore_errors=True)


class StandIn:
    """Subclasses supply `async serve(socket)`, which returns a coroutine function that stops it."""

    def __init__(self):
        self.machines, self.executions = {}, {}

    def add(self, id, name, request=None):
        self.machines[id] = Machine(id, name, request)
        return self.machines[id]

    @property
    def live(self):
        return [machine for machine in self.machines.values() if machine.state != "deleted"]

    def __enter__(self):
        require_bubblewrap()
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._stop = asyncio.run_coroutine_threadsafe(self.serve(listener), self._loop).result()
        return self

    def __exit__(self, *_):
        for machine in self.live:
            machine.delete()
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
