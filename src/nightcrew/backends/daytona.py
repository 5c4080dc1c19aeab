"""A Daytona workspace: the one that the config names, or else one for the run."""

from __future__ import annotations

import asyncio
import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from nightcrew.backends.base import BackendError, Tenant
from nightcrew.backends.cloud import Cloud, chunks
from nightcrew.backends.exchange import BOOT
from nightcrew.backends.far import START_PATIENCE, Found
from nightcrew.backends.process import Receiver
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

if TYPE_CHECKING:
    from daytona import AsyncDaytona
    from daytona.v2 import AsyncProcessHandle, AsyncSandbox
    from daytona.v2.daytona import AsyncDaytona as Api

_URL_VARIABLE = "DAYTONA_V2_API_URL"
_MEND = "Check execution.daytona in config.yaml."
_STATE_PATIENCE = 300.0
_BREAKS = 5
# Runs may share a workspace. One that wakes it makes this folder, each signs in there, and the last out stops it.
_GUESTS = 'guests="$HOME/.nightcrew-guests"'
_SIGN_IN = f'{_GUESTS}; [ "$2" = started ] || mkdir -p "$guests"; [ ! -d "$guests" ] || : >"$guests/$1"'
_SIGN_OUT = f'{_GUESTS}; rm -f "$guests/$1"; ! rmdir "$guests" 2>/dev/null || echo last'


class DaytonaBackend(Cloud):
    kind = "daytona"

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._settings = self.home.config.execution.daytona
        self._client: AsyncDaytona | None = None
        self._sandbox: AsyncSandbox | None = None

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        cls.require_sdk()
        if not _key(home):
            raise UsageError("Daytona has no key. Put DAYTONA_API_KEY in .env, or set execution.daytona.api_key.")
        return spec

    async def check(self) -> str:
        with self.calling(_MEND):
            sandbox = await self._find()
        if not self._settings.workspace_id:
            return "The key is accepted. Each run gets a workspace of its own."
        return f"The workspace {self._settings.workspace_id}, which is {self._usable(sandbox).state}."

    async def _open(self) -> Found:
        self.start_under("~")
        with self.calling(_MEND):
            sandbox = await self._find()
            if sandbox is None and not self._settings.workspace_id:
                self._sandbox = await self._create()
                return "new"
            self._sandbox = self._usable(sandbox)
            state = await self._wake(self._sandbox)
            if self._settings.workspace_id:
                await self.script(_SIGN_IN, self.name, state)
            else:
                await self._sandbox.update_lifecycle_policy(timeout_seconds=self.lifetime, on_timeout="stop")
        return "restarted" if state == "stopped" else "as it was"

    async def _connect(self) -> Api:
        await self.import_sdk("daytona.v2.daytona")
        from daytona import AsyncDaytona, DaytonaConfig
        from daytona.v2 import SandboxEventsConfig

        config = DaytonaConfig(api_key=_key(self.home), events=SandboxEventsConfig(enabled=False))
        self._client = self._client or AsyncDaytona(config)
        with _api_url(self._settings.server_url or self.home.env.variables.get(_URL_VARIABLE)):
            return self._client.v2

    async def _find(self) -> AsyncSandbox | None:
        client = await self._connect()
        from daytona.v2 import NotFoundError

        named = self._settings.workspace_id
        if found := await client.find_by_name(named or self.name):
            return found[0]
        with suppress(NotFoundError):
            return await client.get(named) if named else None
        return None

    async def _create(self) -> AsyncSandbox:
        return await (await self._connect()).create(
            self._settings.image,
            name=self.name,
            labels={"nightcrew.run": self.tenant.run_id},
            persistent=True,  # so a run that is parked past its time limit keeps its files
            lifecycle_policy={"timeout_seconds": self.lifetime, "on_timeout": "stop"},
            idempotency_key=os.urandom(16).hex(),  # the default follows the name, and would replay a deleted one
            wait_seconds=round(START_PATIENCE),
        )

    def _usable(self, sandbox: AsyncSandbox | None) -> AsyncSandbox:
        name = self._settings.workspace_id
        if sandbox is None:
            raise BackendError(f"Daytona has no workspace {name}. Mend execution.daytona.workspace_id, or remove it.")
        if name and not self._settings.auto_start and sandbox.state != "started":
            raise BackendError(
                f"The workspace {name} is {sandbox.state}. Start it, or set execution.daytona.auto_start."
            )
        return sandbox

    async def _wake(self, sandbox: AsyncSandbox) -> str:
        """Returns the state that it was in."""
        async with asyncio.timeout(_STATE_PATIENCE):
            while str(sandbox.state).endswith("ing"):  # such as `stopping`, by a run that has just left
                await asyncio.sleep(1)
                await sandbox.refresh_data()
        state = str(sandbox.state)
        if state != "started":
            await (sandbox.resume if state == "paused" else sandbox.start)(timeout=_STATE_PATIENCE)
        return state

    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        assert self._sandbox
        with self.calling():
            process = await self._sandbox.process.start(argv=BOOT, stdin="open")
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_write(process, stdin))
                await _read(process, receive)

    async def _remove(self) -> None:
        with self.calling():
            if (sandbox := await self._find()) is None:
                return
            self._sandbox = sandbox
            if not self._settings.workspace_id:
                await sandbox.delete()
            elif sandbox.state == "started":
                await self.tidy()
                if await self.script(_SIGN_OUT, self.name):
                    await sandbox.stop()

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()


async def _write(process: AsyncProcessHandle, data: bytes) -> None:
    from daytona.v2 import ConflictError

    with suppress(ConflictError):  # it has ended already: a program need not read its input
        for chunk in chunks(data):
            await process.write_stdin(chunk)
        await process.close_stdin()


async def _read(process: AsyncProcessHandle, receive: Receiver) -> None:
    """A stream that breaks is taken up where it stopped, unless it keeps breaking there."""
    from daytona.v2 import errors

    cursor, breaks = None, 0
    while True:
        try:
            async for event in process.stream_logs(cursor=cursor, encoding="base64"):
                if event.type == "log" and event.frame.channel in ("stdout", "stderr"):
                    receive(1 if event.frame.channel == "stdout" else 2, base64.b64decode(event.frame.data))
                    cursor, breaks = event.cursor, 0
            return
        except errors.ConnectionError:
            if (breaks := breaks + 1) > _BREAKS:
                raise


def _key(home: Home) -> str | None:
    return home.config.execution.daytona.api_key or home.env.variables.get("DAYTONA_API_KEY")


@contextmanager
def _api_url(url: str | None) -> Iterator[None]:
    """The SDK takes its address from the environment alone, when `v2` is first read."""
    before = os.environ.get(_URL_VARIABLE)
    os.environ[_URL_VARIABLE] = url or before or ""
    try:
        yield
    finally:
        del os.environ[_URL_VARIABLE]
        os.environ.update({} if before is None else {_URL_VARIABLE: before})
