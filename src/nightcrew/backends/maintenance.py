"""Looking after backends outside a run: what is ready, a trial of each, and sweeping what runs left."""

import asyncio
import logging
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import select

from nightcrew.backends import routing, shell
from nightcrew.backends.base import Backend, BackendError, Tenant, backend_class
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.registry import PluginError
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

TRIAL_SECONDS = 600
_TRIAL = "trial"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standing:
    name: str
    status: Literal["ok", "failed", "unconfigured"]
    detail: str
    default: bool

    @property
    def ready(self) -> bool:
        return self.status == "ok"


async def standing(home: Home, name: str, *, trial: bool = False) -> Standing:
    """Whether a backend is ready. A `trial` also starts it, runs a command, writes and reads a file, and removes it."""
    kind, default = name.partition(":")[0], name == home.config.execution.backend
    with tempfile.TemporaryDirectory(prefix="nightcrew-") as folder:
        spec = RunSpec(backend=name, cwd=str(Path.cwd()), timeout=TRIAL_SECONDS)
        try:
            kind_of = backend_class(spec)
        except PluginError as error:
            return Standing(name, "failed", str(error), default)
        if kind_of.local_workdir(home, elsewhere := spec.but(workdir=folder)):
            spec = elsewhere
        try:
            backend = kind_of(Tenant(home, admit(home, spec), _TRIAL + os.urandom(6).hex()))
            try:
                detail = await (_try_out(backend) if trial else backend.check())
            finally:
                await backend.close(final=True)
        except (NightcrewError, BackendError) as error:
            unset = isinstance(error, UsageError) and kind not in routing.configured(home)
            return Standing(name, "unconfigured" if unset else "failed", home.env.mask(str(error)), default)
    return Standing(name, "ok", detail, default)


async def standings(home: Home, names: list[str]) -> list[Standing]:
    checks = [asyncio.create_task(standing(home, name)) for name in names]
    await asyncio.gather(*checks, return_exceptions=True)  # asyncio can hang if it ends while a process is starting
    return [check.result() for check in checks]


def admit(home: Home, spec: RunSpec) -> RunSpec:
    kind, colon, image = str(spec.backend).partition(":")
    backend = backend_class(spec)
    if colon and (kind != "docker" or not image):
        raise UsageError(f"Write the backend as '{kind}'. Only docker takes an image, as docker:IMAGE.")
    return backend.admit(home, spec)


async def sweep(home: Home, kind: str = "*") -> None:
    """Remove the sandboxes of runs that are over or gone. One that cannot be reached waits for the next sweep."""
    for folder in sorted((home.path / "places").glob(f"*.{kind}")):
        run_id, _, kind = folder.name.rpartition(".")
        try:
            if run_id.startswith(_TRIAL) and time.time() - folder.stat().st_mtime < TRIAL_SECONDS:
                continue
            if home.db.value(select(runs.c.status).where(runs.c.id == run_id)) not in OPEN:
                spec = RunSpec(backend=kind)
                await backend_class(spec)(Tenant(home, spec, run_id)).close(final=True)
        except (NightcrewError, OSError) as error:
            log.info("What run %s left on %s is still there: %s", run_id, kind, error)


async def _try_out(backend: Backend) -> str:
    began = time.monotonic()
    done = await shell.run(backend, 'echo "$NIGHTCREW_SCRATCH"; uname -sm', tag="trial")
    if done.exit_code != 0:
        raise NightcrewError(f"A command failed: {shell.report(done, shell.COMMAND_TIMEOUT)}")
    scratch, system = str(done.stdout).splitlines()[-2:]
    await shell.write(backend, f"{scratch}/trial", data := bytes(range(256)))
    if await shell.read(backend, f"{scratch}/trial") != data:
        raise NightcrewError("A file did not come back as it was written.")
    return f"Ran a command, and wrote and read a file, on {system} in {time.monotonic() - began:.1f}s."
