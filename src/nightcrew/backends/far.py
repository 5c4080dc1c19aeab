"""What every backend but `local` shares. Each supplies only how to open its place, reach a shell there, and leave."""

import asyncio
import os
import posixpath
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from nightcrew.backends.base import OUTPUT_LIMIT, BackendError, Completed, SeveredError, Tenant
from nightcrew.backends.exchange import Exchange
from nightcrew.backends.process import Process, Receiver
from nightcrew.backends.shell import PATH
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

Found = Literal["as it was", "restarted", "new"]

PATIENCE = 60.0
START_PATIENCE = 1800.0  # a first start may download an image
_SETTLE_SECONDS = 10.0
_NEWS = {
    "restarted": "The {} sandbox had stopped and was started again. Its files are there; its processes have ended.",
    "new": "The {} sandbox was replaced by a new one. Its processes have ended, and its files are gone, "
    "but for those in mounted folders.",
}

_ENTER = f"""{PATH}; mkdir -p /tmp
mkdir -m 700 "$2" 2>/dev/null || {{ [ -O "$2" ] && [ ! -L "$2" ]; }} || {{ echo "Cannot own $2." >&2; exit 1; }}
mkdir -p "$path" && cd "$path" && pwd"""
# Killing a client leaves its command running. Children inherit the mark, so no record is needed that a crash loses.
MARKED = """marked() {
  if [ -r /proc/self/environ ]; then grep -ls "NIGHTCREW_MARK=$1" /proc/[0-9]*/environ | cut -d/ -f3
  else ps axeww | while read -r pid rest; do case $rest in *"NIGHTCREW_MARK=$1"*) echo "$pid"; esac; done; fi
}"""
# A group also holds children that cleared their environment. The one that this shell is in belongs to the host.
_KILL = f"""{MARKED}
group() {{ if read -r stat <"/proc/$1/stat"; then set -- ${{stat##*) }}; echo "$3"; else ps -o pgid= -p "$1"; fi; }}
{{ own=$(group $$); for round in 1 2 3 4 5; do
  pids=$(marked "$1"); [ "$pids" ] || break
  for pid in $pids; do
    for id in $(group "$pid"); do [ "$id" -gt 1 ] && [ "$id" -ne $own ] && kill -9 "-$id"; done; kill -9 "$pid"
  done
done; }} 2>/dev/null; [ -z "$2" ] || rm -rf "$2\""""


class Far(ABC):
    kind: ClassVar[str]

    def __init__(self, tenant: Tenant) -> None:
        self.tenant, self.home, self.spec = tenant, tenant.home, tenant.spec
        self.name, self.folder = tenant.name, tenant.folder(self.kind)
        self.scratch = f"/tmp/{self.name}"
        self.directory = "."  # `_open` sets it; it may be relative, or start with ~
        self.client_env = self.home.env.for_commands()
        passed = self.home.config.execution.pass_env
        self.variables = {name: self.home.env.variables[name] for name in passed if name in self.home.env.variables}
        self._opening: asyncio.Task[None] | None = None
        self._carriers: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def check(self) -> str: ...

    @abstractmethod
    async def _open(self) -> Found:
        """Find the run's place or make it. Raises BackendError, and has then made nothing."""

    @abstractmethod
    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        """Run `exchange.BOOT` there, until its output closes or this is cancelled. May raise BackendError."""

    @abstractmethod
    async def _remove(self) -> None:
        """End and remove what the run has there, if anything, though `_open` was not called. Raises BackendError."""

    async def _pause(self) -> None:  # noqa: B027
        """The run is parked."""

    async def _disconnect(self) -> None:  # noqa: B027
        """Let go of connections. Must not raise."""

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        return spec

    @classmethod
    def local_workdir(cls, home: Home, spec: RunSpec) -> Path | None:
        return None

    @property
    def lifetime(self) -> int:
        """In seconds: how long a sandbox lasts that nobody comes back to."""
        return round(self.spec.timeout + 2 * PATIENCE)

    def start_under(self, folder: str) -> None:
        """On another machine, `--workdir` and ~ are that machine's, and the folder that was current here is nothing."""
        workdir = self.spec.workdir or "."
        self.directory = workdir if workdir.startswith("~") else posixpath.join(folder, workdir)

    async def ready(self) -> None:
        """Raises BackendError."""
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.create_task(self._enter())
        # A start that was cut short could finish after the clean-up, so `close` waits for it.
        await asyncio.shield(self._opening)

    async def execute(
        self, argv: Sequence[str], *, tag: str, timeout: float, stdin: bytes = b"", limit: int = OUTPUT_LIMIT
    ) -> Completed:
        await self.ready()
        opening, exchange = self._opening, Exchange(limit)
        marks = {"RUN": self.tenant.run_id, "TAG": tag, "SCRATCH": self.scratch, "MARK": f"{self.name}/{tag}/"}
        variables = self.variables | {f"NIGHTCREW_{name}": value for name, value in marks.items()}
        carrier = self._send(exchange, exchange.request(argv, self.directory, variables) + stdin)
        try:
            if not await _within(timeout, exchange.over):
                await self._abort(exchange, carrier, tag, for_output=_SETTLE_SECONDS)
                return replace(exchange.result(), exit_code=None)
        except asyncio.CancelledError:
            with suppress(BackendError):
                await self._abort(exchange, carrier, tag)
            raise
        if exchange.exit_code is not None:
            return exchange.result()
        if self._opening is opening:
            self._opening = None
        cut = f"The command was cut off on {self.kind}, and may have taken effect in part: {exchange.complaint()}"
        try:
            await self.kill(tag)
        except BackendError as error:
            raise BackendError(f"{cut}\n{error}") from None
        raise SeveredError(cut)

    async def kill(self, tag: str) -> None:
        await self.ready()
        await self.script(_KILL, f"{self.name}/{tag}/")

    async def close(self, *, final: bool) -> None:
        try:
            if self._opening:
                await asyncio.wait([self._opening], timeout=_SETTLE_SECONDS)
                await _cancel(self._opening)
            if self.folder.exists() or self.tenant.has_used(self.kind, this_turn=True):
                await (self._remove() if final else self._pause())
        except BackendError as error:
            raise NightcrewError(str(error)) from None
        finally:
            self._opening = None
            await _cancel(*self._carriers)
            await self._disconnect()
        if final and self.folder.exists():
            await asyncio.to_thread(_delete, self.folder)

    async def script(self, script: str, *arguments: str) -> str:
        """The output of a script of our own. Raises BackendError."""
        exchange = Exchange(OUTPUT_LIMIT)
        carrier = self._send(exchange, exchange.request(["sh", "-c", script, "sh", *arguments], ".", {}))
        if not await _within(PATIENCE, exchange.over):
            await _cancel(carrier)
        if exchange.exit_code != 0:
            raise BackendError(f"Cannot work on {self.kind}: {exchange.complaint()}")
        return str(exchange.result().stdout)

    async def tidy(self) -> None:
        """End the run's processes and delete its scratch folder, in a place that outlasts the run."""
        await self.script(_KILL, f"{self.name}/", self.scratch)

    async def client(self, *argv: str, timeout: float = PATIENCE, cwd: Path | None = None) -> Completed:
        """Run a program on this machine."""
        process = await self._start(argv, b"", None, cwd)
        try:
            return await process.wait(timeout)
        finally:
            await process.end()

    async def carry_by(self, argv: Sequence[str], stdin: bytes, receive: Receiver, cwd: Path | None = None) -> None:
        process = await self._start(argv, stdin, receive, cwd)
        try:
            await process.closed.wait()
        finally:
            await process.end()

    async def _start(self, argv: Sequence[str], stdin: bytes, receive: Receiver | None, cwd: Path | None) -> Process:
        try:
            env = self.client_env
            return await Process.start(argv, stdin=stdin, limit=OUTPUT_LIMIT, env=env, cwd=cwd, receive=receive)
        except OSError as error:
            raise BackendError(f"Cannot start {argv[0]}: {error.strerror}.") from None

    async def _enter(self) -> None:
        recorded = self.folder.exists()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            found = await self._open()
        except BackendError:
            if not recorded:
                await self._disconnect()
                _delete(self.folder)
            raise
        if found in _NEWS and self.tenant.has_used(self.kind):
            self.tenant.tell(_NEWS[found].format(self.kind))
        self.tenant.note_use(self.kind)
        self.directory = (await self.script(_ENTER, self.directory, self.scratch)).removesuffix("\n")

    def _send(self, exchange: Exchange, stdin: bytes) -> asyncio.Task[None]:
        """The task goes on reading for as long as children of the program hold its output open."""

        async def carry() -> None:
            try:
                await self._carry(stdin, exchange.receive)
            except BackendError as error:
                exchange.fault = str(error)
            finally:
                exchange.hang_up()

        carrier = asyncio.create_task(carry())
        self._carriers.add(carrier)
        carrier.add_done_callback(self._carriers.discard)
        return carrier

    async def _abort(self, exchange: Exchange, carrier: asyncio.Task[None], tag: str, for_output: float = 0) -> None:
        await _within(_SETTLE_SECONDS, exchange.begun)  # or the kill might get there before the program
        try:
            await self.kill(tag)
            await _within(for_output, exchange.over)  # its last words may still be on their way
        finally:
            await _cancel(carrier)


def installed(program: str, mend: str) -> str:
    if not (path := shutil.which(program)):
        raise BackendError(f"{program} is not installed, or not on PATH. {mend}")
    return path


def said(done: Completed) -> str:
    """A client's complaint, on one line."""
    return " ".join(str(done.stderr).split())[-600:] or "It gave no answer."


def check_names(variables: Mapping[str, str], key: str) -> None:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"config.yaml: {key}: '{name}' is no variable name. Use letters, digits and _.")


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _cancel(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _delete(folder: Path) -> None:
    for parent, names, _ in os.walk(folder):  # commands may leave folders that are read-only
        for child in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
