"""One run's walls: which kind this machine offers, how a command starts inside, and what it is told of a refusal."""

import asyncio
import os
import platform
import re
import shlex
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from nightcrew.backends.base import Completed, Tenant
from nightcrew.backends.walls import bubblewrap, hooks, hosts, landlock, private, seatbelt, seccomp
from nightcrew.backends.walls.network import Network
from nightcrew.backends.walls.plan import Plan, Surveyor, Walls
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs.entries import WallMet, every

Kind = Literal["bubblewrap", "landlock", "sandbox-exec"]
NO_WALL = "This machine offers no wall. Install bubblewrap, and see `nightcrew doctor`."
_CACHES = ("XDG_CACHE_HOME", "npm_config_cache", "GOMODCACHE", "GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR")
_PATH_IN_A_MESSAGE = re.compile(  # in quotes, it may hold spaces
    r"(?<=['\"\u2018])(?:\.\.?|~)?/[^'\"\u2019]+(?=['\"\u2019])|(?<![\w.])(?:\.\.?|~)?/[^\s:'\"\u2019`]+"
)
_NO_NETWORK = re.compile(r"(?i)network is unreachable|resolve host|name resolution|(socket|connect).*not permitted")
_LOCAL_PORT = re.compile(r"\b(localhost|127\.0\.0\.1)\W{1,4}(?:port\W)?(\d{2,5})\b")


def kind(home: Home) -> Kind | None:
    """The best wall that works here, of those that `execution.walls` permits."""
    wanted = home.config.execution.walls
    if sys.platform == "darwin":
        return "sandbox-exec" if wanted == "auto" and seatbelt.works() else None
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        return None
    if wanted in ("auto", "bubblewrap") and bubblewrap.works():
        return "bubblewrap"
    return "landlock" if wanted in ("auto", "landlock") and landlock.version() else None


def _kept_from(walls: Walls, said: str) -> list[str]:
    """The servers of this machine that a command's output names, and that to it looked as if they were down."""
    mentioned = {int(port): name for name, port in _LOCAL_PORT.findall(said)}
    if unnamed := mentioned.keys() - hosts.local_ports(walls.hosts):
        with suppress(psutil.Error):
            served = {one.laddr[1] for one in psutil.net_connections("tcp") if one.status == "LISTEN" and one.laddr}
            return [f"{mentioned[port]}:{port}" for port in sorted(unnamed & served)]
    return []


@dataclass(frozen=True)
class Launch:
    prefix: list[str]
    variables: dict[str, str]
    descriptors: Sequence[int] = ()


class Enclosure:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self.surveyor = Surveyor(tenant.home.path)
        # Apart from that of commands outside the walls, which would follow a link that was left in it.
        self.scratch = tenant.home.path.resolve() / "scratch" / tenant.run_id / "walled"
        self._networks: dict[tuple[str, ...], Network] = {}
        self._opening = asyncio.Lock()
        self._watched: tuple[list[Path], list[Path], hooks.Snapshot] | None = None

    def shortfall(self, walls: Walls) -> str | None:
        """Why these walls cannot stand here, if they cannot."""
        if not (wall := kind(self._tenant.home)):
            return NO_WALL
        if not walls.read_only and private.within(Path.home().resolve(), [walls.workdir]):
            return f"The workdir {walls.workdir} holds your whole home. Give another --workdir."
        return landlock.shortfall(self.surveyor.plan(walls)) if wall == "landlock" else None

    @asynccontextmanager
    async def around(self, walls: Walls) -> AsyncIterator[Launch]:
        """For the length of one command. Raises NightcrewError if the walls cannot stand."""
        wall, plan = kind(self._tenant.home), await asyncio.to_thread(self.surveyor.plan, walls)
        if why := NO_WALL if not wall else landlock.shortfall(plan) if wall == "landlock" else None:
            raise NightcrewError(f"Nothing was run. {why}")
        (tmp := self.scratch / "tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
        variables = {"NIGHTCREW_SCRATCH": str(self.scratch), "TMPDIR": str(tmp)}
        network = Network((), self.refused)
        if not walls.read_only:
            variables |= {name: str(tmp / name.lower()) for name in _CACHES}
            if (wall == "bubblewrap" and not walls.online) or walls.hosts:
                network = await self.network(walls.hosts, apart=wall == "bubblewrap")
        with ExitStack() as held:
            self.watch(plan, mounts=wall == "bubblewrap")
            held.callback(self.inspect)
            descriptors = []
            if wall == "bubblewrap":
                reading, writing = os.pipe()
                held.callback(os.close, reading)
                os.write(writing, seccomp.program("none" if walls.read_only else "internet"))
                os.close(writing)
                prefix, descriptors = bubblewrap.command(plan, self.scratch, reading), [reading]
            else:
                prefix = (landlock if wall == "landlock" else seatbelt).command(plan, self.scratch, network.ports)
            yield Launch([*network.entrance, *prefix], variables | network.variables, descriptors)

    async def network(self, named: tuple[str, ...], *, apart: bool) -> Network:
        async with self._opening:
            if named not in self._networks:
                network = Network(named, self.refused)
                await network.open(apart=apart)
                self._networks[named] = network
        return self._networks[named]

    def watch(self, plan: Plan, *, mounts: bool = True) -> None:
        """What `mounts` guard is left alone: if that changes, the user has changed it."""
        if plan.writable and not self._watched:
            self._watched = plan.writable, bubblewrap.guarded(plan) if mounts else [], hooks.snapshot(plan.writable)

    def inspect(self) -> None:
        """Set aside the git hooks and settings that have appeared since `watch`."""
        if self._watched:
            folders, spared, before = self._watched
            now = {path: file for path, file in hooks.snapshot(folders).items() if not private.within(path, spared)}
            for path in hooks.set_aside(before, now):
                self._met(f"{path} was set aside: commands may not change git's hooks or config.", None)

    def trust(self) -> None:
        """Something is about to run outside the walls, and what it does to git's settings stands."""
        self.inspect()
        self._watched = None

    def refused(self, host: str) -> None:
        self._met(f"The walls let no command reach {host}.", f"--allow-host {host}")

    def explain(self, walls: Walls, done: Completed) -> None:
        """The kernel tells only the command, so its output is all that there is to go by."""
        said = f"{done.stderr}\n{done.stdout}"
        if (bubblewrap.STUB / "private").read_text().strip() in said:
            self._met("The walls hid a private file. Read it by name, which asks.", "--allow-read PATH")
        if _NO_NETWORK.search(said) and done.exit_code:
            self._met("Inside the walls only named hosts are reached, through $HTTPS_PROXY.", "--allow-host HOST")
        if (done.exit_code or "refused" in said.lower()) and not walls.online:
            for address in _kept_from(walls, said):
                self.refused(address)
        for line in re.findall(r"(?im)^.*(?:read-only file system|permission denied|resource busy).*$", said)[:3]:
            named = _PATH_IN_A_MESSAGE.findall(line)
            path = (walls.workdir / os.path.expanduser(named[-1])).resolve() if named else None  # noqa: PTH111
            if re.search(r"\.git/(hooks|config)", line):
                self._met("The walls keep git's hooks and config as they are.", None)
            elif path and (private.by_name(str(path)) or path in private.stores(self._tenant.home.path)):
                self._met(f"The walls hide {path}, which is private.", shlex.join(["--allow-read", str(path)]))
            elif path and not walls.read_only and not private.within(path, [walls.workdir, *walls.write]):
                text = f"The walls let commands write only the workdir and $TMPDIR, not {path}."
                too_wide = private.within(Path.home().resolve(), [path.parent])
                self._met(text, shlex.join(["--allow-write", str(path if too_wide else path.parent)]))

    def _met(self, text: str, option: str | None) -> None:
        if session := self._tenant.session:
            if text not in session.remarks:
                session.remarks.append(text)
            entry = WallMet(f"{text} `{option}` opens that wall." if option else text, option)
            if all(met.text != entry.text for met in every(WallMet, session.journal.turn())):
                session.journal.add(entry)

    def close(self) -> None:
        self.inspect()
        while self._networks:
            self._networks.popitem()[1].close()
