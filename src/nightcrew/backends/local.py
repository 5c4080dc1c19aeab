"""Commands on this machine, as this user."""

import asyncio
import posixpath
import shutil
from collections.abc import Sequence
from pathlib import Path

from nightcrew.backends.base import OUTPUT_LIMIT, BackendError, Completed, Tenant
from nightcrew.backends.ending import Leaders, kill_marked
from nightcrew.backends.process import Process
from nightcrew.backends.walls.enclosure import Enclosure, Launch
from nightcrew.backends.walls.plan import Walls
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

EVERY_COMMAND = "*"


class LocalBackend:
    def __init__(self, tenant: Tenant) -> None:
        home, spec = tenant.home, tenant.spec
        self._workdir = spec.local_path(spec.workdir)
        self._scratch = home.path / "scratch" / tenant.run_id
        self._leaders = Leaders(home.path / "scratch" / f"{tenant.run_id}.sessions")
        self._marks = {"NIGHTCREW_RUN": tenant.run_id}
        self._env = home.env.for_commands(home.config.execution.pass_env) | self._marks
        self._env |= {"NIGHTCREW_SCRATCH": str(self._scratch), "PWD": str(self._workdir)}
        self._lingering: list[Process] = []
        self.enclosure = Enclosure(tenant)
        self.walls: dict[str, Walls | None] = {}  # by tag. Those under EVERY_COMMAND go before all others

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        if not posixpath.isdir(workdir := spec.local_path(spec.workdir)):
            raise UsageError(f"The workdir {workdir} is not a folder. Create it, or give another --workdir.")
        return spec

    @classmethod
    def local_workdir(cls, home: Home, spec: RunSpec) -> Path | None:
        return spec.local_path(spec.workdir)

    async def check(self) -> str:
        return "This machine, as this user."

    async def execute(
        self, argv: Sequence[str], *, tag: str, timeout: float, stdin: bytes = b"", limit: int = OUTPUT_LIMIT
    ) -> Completed:
        if not (walls := self.walls.get(EVERY_COMMAND) or self.walls.get(tag)):
            if not tag.endswith(".status"):
                self.enclosure.trust()
            return await self._run(Launch([], {}), self._workdir, argv, tag, timeout, stdin, limit)
        async with self.enclosure.around(walls) as launch:
            done = await self._run(launch, walls.workdir, argv, tag, timeout, stdin, limit)
        if tag != "file" or done.exit_code:  # what a file holds is no refusal
            self.enclosure.explain(walls, done)
        return done

    async def _run(
        self, launch: Launch, cwd: Path, argv: Sequence[str], tag: str, timeout: float, stdin: bytes, limit: int
    ) -> Completed:
        env = self._env | launch.variables | {"NIGHTCREW_TAG": tag}
        try:
            process = await Process.start(
                [*launch.prefix, *argv], stdin=stdin, limit=limit, env=env, cwd=cwd, descriptors=launch.descriptors
            )
        except OSError as error:
            fault = NightcrewError if self._workdir.is_dir() else BackendError
            raise fault(f"Cannot start a command in {self._workdir}: {error.strerror}.") from None
        self._leaders.add(process.transport.get_pid(), tag)
        self._lingering = [process, *(other for other in self._lingering if not other.closed.is_set())]
        done = None
        try:
            done = await process.wait(timeout)
            return done
        finally:
            if done is None or done.exit_code is None:
                await self.kill(tag)

    async def kill(self, tag: str) -> None:
        await asyncio.to_thread(kill_marked, self._marks | {"NIGHTCREW_TAG": tag}, self._leaders.alive(tag))

    async def close(self, *, final: bool) -> None:
        for process in self._lingering:
            if final and not process.closed.is_set():
                process.kill()
            process.transport.close()
        if final:
            await asyncio.to_thread(kill_marked, self._marks, self._leaders.alive())
            self._leaders.path.unlink(missing_ok=True)
            shutil.rmtree(self._scratch, ignore_errors=True)
        self.enclosure.close()
