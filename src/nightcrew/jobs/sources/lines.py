"""`lines:COMMAND`: each line that the user's command prints, on the job's backend."""

import os
from collections.abc import AsyncIterator

from nightcrew.backends import shell
from nightcrew.backends.base import BackendError, Tenant, backend_class
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.jobs.commands import GATE_BYTES, account
from nightcrew.jobs.sources import Item, Look, Source, Watch
from nightcrew.runs import lifecycle


class Lines(Source):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        if watch.spec.host:
            raise UsageError("The command of lines: runs on a backend. Use `--backend ssh`, not --host.")

    async def items(self, look: Look) -> AsyncIterator[Item]:
        home = self.watch.home
        spec = lifecycle.admit(home, self.watch.spec)
        backend = self.backend or backend_class(spec)(Tenant(home, spec, os.urandom(8).hex()))
        try:
            try:
                done = await shell.run(backend, self.watch.address, tag="lines", limit=GATE_BYTES)
            finally:
                if not self.backend:
                    await backend.close(final=True)
        except BackendError as error:
            raise NightcrewError(str(error)) from None
        if done.exit_code != 0:
            raise NightcrewError(f"It {account(done, shell.COMMAND_TIMEOUT)}")
        if done.stdout.cut:
            raise NightcrewError(f"It printed more than the limit of {GATE_BYTES:,} bytes.")
        for line in filter(None, map(str.strip, str(done.stdout).removeprefix("\ufeff").split("\n"))):
            yield Item(line, line)
