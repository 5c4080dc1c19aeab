"""This machine's programs under bubblewrap: only the workdir to write, no home, and only named hosts."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nightcrew.backends.base import OUTPUT_LIMIT, BackendError, Completed, Tenant
from nightcrew.backends.far import Found, installed, said
from nightcrew.backends.resident import PIPES, SPARE, Resident
from nightcrew.backends.walls import bubblewrap
from nightcrew.backends.walls.enclosure import Enclosure
from nightcrew.backends.walls.plan import Walls, is_contained
from nightcrew.backends.walls.private import within

_ISOLATION = ("--unshare-all", "--new-session", "--as-pid-1", "--cap-drop", "ALL")
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The rest of /etc may hold keys and passwords.
_SETTINGS = """alternatives ca-certificates fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types
nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs pki/tls/cert.pem protocols resolv.conf services ssl/cert.pem
ssl/certs ssl/openssl.cnf"""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class SandboxBackend(Resident):
    kind = "sandbox"

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._walls, self._enclosure = Walls.of(self.spec), Enclosure(tenant)
        self._entrance: list[str] = []

    async def execute(
        self, argv: Sequence[str], *, tag: str, timeout: float, stdin: bytes = b"", limit: int = OUTPUT_LIMIT
    ) -> Completed:
        try:
            done = await super().execute(argv, tag=tag, timeout=timeout, stdin=stdin, limit=limit)
        finally:
            self._enclosure.inspect()
        if tag != "file" and is_contained(self.spec):
            self._enclosure.explain(self._walls, done)
        return done

    async def _open(self) -> Found:
        settings = self.home.config.execution.sandbox
        hosts = (*settings.hosts, *self._walls.hosts)
        if hosts and not settings.network and not self._entrance:
            network = await self._enclosure.network(hosts, apart=True)
            self._entrance, self.variables = network.entrance, self.variables | network.variables
            if self._listens():  # the proxy of an earlier worker has ended with it
                await self._stop()
                await super()._open()
                return "restarted"
        return await super()._open()

    async def _disconnect(self) -> None:
        self._enclosure.close()
        self._entrance = []

    async def check(self) -> str:
        done = await self.client(_bwrap(), *_ISOLATION, *_system(), "true")
        if done.exit_code != 0:
            raise BackendError(f"bubblewrap does not work: {said(done)} Allow unprivileged user namespaces.")
        return f"bubblewrap, {'with' if self.home.config.execution.sandbox.network else 'without'} the network."

    def launcher(self) -> tuple[list[str], dict[str, str]]:
        settings = self.home.config.execution.sandbox
        binds = {self.spec.local_path(path).resolve(): "--ro-bind" for path in settings.read_only}
        binds |= {self.spec.local_path(path).resolve(): "--bind" for path in settings.writable}
        binds |= {
            path: "--ro-bind" for path in self._walls.read if path.exists() and not within(path, [self._walls.workdir])
        }
        binds |= {path: "--bind" for path in self._walls.write if path.exists()}
        named = [str(path) for path in binds]
        workdir = self.mount(named, "execution.sandbox.writable", SPARE) or self.local_workdir(self.home, self.spec)
        if workdir:
            binds.setdefault(workdir, "--bind")

        network = ["--share-net"] if settings.network or self._entrance else []
        argv = [*self._entrance, _bwrap(), *_ISOLATION, *network, *_system()]
        argv += ["--bind", str(self.tmp), "/tmp"]
        mounts = [(path, [option, str(path), str(path)]) for path, option in binds.items()]
        # Showing a folder above them does not show the state folder, nor does /usr show a home that lies in it.
        programs = [Path(path) for path in _PROGRAMS]
        for private, above in ((self.home.path, [*binds, *programs]), (Path.home(), programs)):
            if (private := private.resolve()) not in binds and any(map(private.is_relative_to, above)):
                mounts.append((private, ["--tmpfs", str(private)]))
        argv += [word for _, words in sorted(mounts) for word in words]
        if workdir and is_contained(self.spec):
            plan = self._enclosure.surveyor.plan(replace(self._walls, search=tuple(binds)))
            argv += bubblewrap.words(mount for mount in bubblewrap.shields(plan) if within(mount[2], binds))
            self._enclosure.watch(plan)
        argv += ["--ro-bind", str(self.pipes), PIPES, "--remount-ro", "/"]
        # Commands can read the environment of process 1, so bubblewrap gets no more than they do.
        return argv, {"PATH": f"{os.environ.get('PATH', _PATH)}:{_PATH}", "HOME": "/tmp", "LANG": "C.UTF-8"}


def _bwrap() -> str:
    return installed("bwrap", "Install the package bubblewrap. It needs Linux; elsewhere, use `--backend docker`.")


def _system() -> list[str]:
    paths = (*_PROGRAMS, *(f"/etc/{name}" for name in _SETTINGS.split()))
    return [*(word for path in paths for word in ("--ro-bind-try", path, path)), "--proc", "/proc", "--dev", "/dev"]
