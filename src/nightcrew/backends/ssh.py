"""Another machine, through the system's ssh client and the user's own ssh config."""

import asyncio
import random
import re
import shlex
from contextlib import suppress

from nightcrew.backends.base import BackendError, Tenant
from nightcrew.backends.exchange import BOOT
from nightcrew.backends.far import Far, Found, installed, said
from nightcrew.backends.process import Receiver
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "ClearAllForwardings=yes")
# A socket's path must be short, so the client starts in the run's folder. It lingers only if its worker is killed.
_SOCKET = "socket"
_SHARED = ("ControlMaster=auto", f"ControlPath={_SOCKET}", "ControlPersist=300")
_CROWDED = re.compile("kex_exchange_identification")  # sshd drops logins when more than ten are under way
_ATTEMPTS = 5
_MENDS = {
    "Host key verification failed": "Connect once with `ssh {}` to check and accept its key.",
    "Permission denied": "Set execution.ssh.username and key_path, or load the key into an agent.",
}


class SshBackend(Far):
    kind = "ssh"

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._settings = self.home.config.execution.ssh

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        if not home.config.execution.ssh.host:
            raise UsageError("ssh has no host. Set execution.ssh.host in config.yaml.")
        return spec

    async def check(self) -> str:
        await self._log_in(shared=False)
        return f"The host {self._settings.host}."

    async def _open(self) -> Found:
        await self._log_in(shared=self._settings.multiplexing)
        self.start_under(self._settings.working_dir or "~")
        return "as it was"

    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        argv = [*self._ssh(shared=self._settings.multiplexing), shlex.join(BOOT)]
        await self.carry_by(argv, stdin, receive, self.folder)

    async def _remove(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        await self.tidy()

    async def _disconnect(self) -> None:
        if (self.folder / _SOCKET).exists():
            with suppress(BackendError):
                await self.client(*self._ssh("-O", "exit", shared=True), cwd=self.folder)

    async def _log_in(self, *, shared: bool) -> None:
        installed("ssh", "Install OpenSSH's client.")
        if (key := self._settings.key_path) and not self.spec.local_path(key).is_file():
            raise BackendError(f"The key {key} does not exist. Mend execution.ssh.key_path.")
        for attempt in range(1, _ATTEMPTS + 1):
            done = await self.client(*self._ssh(shared=shared), "true", cwd=self.folder if shared else None)
            if done.exit_code == 0:
                return
            if attempt == _ATTEMPTS or not _CROWDED.search(said(done)):
                break
            await asyncio.sleep(random.uniform(0, attempt))
        mend = next((mend for sign, mend in _MENDS.items() if sign in said(done)), "Check that `ssh {}` works.")
        raise BackendError(f"Cannot log in to {self._settings.host}: {said(done)} {mend.format(self._settings.host)}")

    def _ssh(self, *more: str, shared: bool) -> list[str]:
        settings = self._settings
        key = settings.key_path and self.spec.local_path(settings.key_path)
        given = {"-p": settings.port, "-l": settings.username, "-i": key}
        options = (*_OPTIONS, "RemoteCommand=none", *(_SHARED if shared else ["ControlPath=none"]))
        argv = ["ssh", "-T", *(word for option in options for word in ("-o", option)), *more]
        argv += [word for flag, value in given.items() if value for word in (flag, str(value))]
        return [*argv, "--", str(settings.host)]
