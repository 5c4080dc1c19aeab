"""A Modal sandbox for a run."""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import AsyncIterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nightcrew.backends.base import Tenant
from nightcrew.backends.cloud import Cloud, chunks
from nightcrew.backends.exchange import BOOT
from nightcrew.backends.far import Found
from nightcrew.backends.process import Receiver
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

if TYPE_CHECKING:
    import modal

APP = "nightcrew"
LONGEST_LIFE = 86_400
_MEND = "Check execution.modal in config.yaml."


class ModalBackend(Cloud):
    kind = "modal"

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._settings = self.home.config.execution.modal
        self._held = AsyncExitStack()
        self._sandbox: modal.Sandbox | None = None

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        cls.require_sdk()
        if not _token(home) and not Path(os.environ.get("MODAL_CONFIG_PATH") or "~/.modal.toml").expanduser().exists():
            raise UsageError(
                "Modal has no token. Run `modal token new`, or set execution.modal.token_id and token_secret."
            )
        if (home.config.execution.modal.timeout or 0) > LONGEST_LIFE:
            raise UsageError("config.yaml: execution.modal.timeout: A Modal sandbox lives for 24h at most.")
        return spec

    async def check(self) -> str:
        with self.calling(_MEND):
            await (await self._connect()).hello.aio()  # type: ignore[no-untyped-call]
        return f"The token is accepted. GPU: {self._settings.gpu or 'none'}."

    async def _open(self) -> Found:
        self.start_under("~")
        with self.calling(_MEND):
            client = await self._connect()
            found = await self._find(client)
            self._sandbox = found or await self._create(client)
            self._held.push_async_callback(self._sandbox.detach.aio)
        return "as it was" if found else "new"

    async def _connect(self) -> modal.Client:
        await self.import_sdk("modal")
        import modal

        if token := _token(self.home):
            client = await modal.Client.from_credentials.aio(*token)
            await self._held.enter_async_context(client)
            return client
        return await modal.Client.from_env.aio()  # the SDK shares this one within the process

    async def _find(self, client: modal.Client) -> modal.Sandbox | None:
        import modal

        with suppress(modal.exception.NotFoundError):
            return await modal.Sandbox.from_name.aio(APP, self.name, client=client)
        return None

    async def _create(self, client: modal.Client) -> modal.Sandbox:
        import modal

        settings = self._settings
        image = (
            modal.Image.from_registry(settings.image).entrypoint([]) if settings.image else modal.Image.debian_slim()
        )
        life = min(math.ceil(settings.timeout or self.lifetime), LONGEST_LIFE)
        return await modal.Sandbox.create.aio(
            "sleep",
            str(life),
            app=await modal.App.lookup.aio(APP, create_if_missing=True, client=client),
            name=self.name,
            tags={"nightcrew.run": self.tenant.run_id},
            image=image.pip_install(*settings.packages),
            gpu=settings.gpu,
            timeout=life,
            client=client,
        )

    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        import modal

        async def read(fd: int, stream: AsyncIterable[bytes]) -> None:
            async for data in stream:
                receive(fd, data)

        assert self._sandbox
        with self.calling():
            process = await self._sandbox.exec.aio(*BOOT, text=False)
            async with asyncio.TaskGroup() as readers:
                readers.create_task(read(1, process.stdout))
                readers.create_task(read(2, process.stderr))
                with suppress(modal.exception.ConflictError):  # it has ended already: it need not read its input
                    *first, last = chunks(stdin)
                    for chunk in first:
                        process.stdin.write(chunk)
                        await process.stdin.drain.aio()
                    process.stdin.write(last)
                    process.stdin.write_eof()
                    await process.stdin.drain.aio()

    async def _remove(self) -> None:
        with self.calling():
            if sandbox := await self._find(await self._connect()):
                await sandbox.terminate.aio()

    async def _disconnect(self) -> None:
        with suppress(Exception):
            await self._held.aclose()


def _token(home: Home) -> tuple[str, str] | None:
    settings, variables = home.config.execution.modal, home.env.variables
    name = settings.token_id or variables.get("MODAL_TOKEN_ID")
    secret = settings.token_secret or variables.get("MODAL_TOKEN_SECRET")
    return (name, secret) if name and secret else None
