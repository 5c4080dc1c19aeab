"""This machine's programs under bubblewrap: only the workdir is writable, and there is no home and no network."""

import os
from pathlib import Path

from nightcrew.backends.base import BackendError
from nightcrew.backends.far import installed, said
from nightcrew.backends.resident import PIPES, SPARE, Resident

_ISOLATION = ("--unshare-all", "--new-session", "--as-pid-1", "--cap-drop", "ALL")
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The rest of /etc may hold keys and passwords.
_SETTINGS = """alternatives ca-certificates fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types
nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs pki/tls/cert.pem protocols resolv.conf services ssl/cert.pem
ssl/certs ssl/openssl.cnf"""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class SandboxBackend(Resident):
    kind = "sandbox"

    async def check(self) -> str:
        done = await self.client(_bwrap(), *_ISOLATION, *_system(), "true")
        if done.exit_code != 0:
            raise BackendError(f"bubblewrap does not work: {said(done)} Allow unprivileged user namespaces.")
        return f"bubblewrap, {'with' if self.home.config.execution.sandbox.network else 'without'} the network."

    def launcher(self) -> tuple[list[str], dict[str, str]]:
        settings = self.home.config.execution.sandbox
        binds = {self.spec.local_path(path).resolve(): "--ro-bind" for path in settings.read_only}
        binds |= {self.spec.local_path(path).resolve(): "--bind" for path in settings.writable}
        named = [str(path) for path in binds]
        if workdir := self.mount(named, "execution.sandbox.writable", SPARE) or self.local_workdir(
            self.home, self.spec
        ):
            binds.setdefault(workdir, "--bind")

        argv = [_bwrap(), *_ISOLATION, *(["--share-net"] if settings.network else []), *_system()]
        argv += ["--bind", str(self.tmp), "/tmp"]
        mounts = [(path, [option, str(path), str(path)]) for path, option in binds.items()]
        # Showing a folder above them does not show the state folder, nor does /usr show a home that lies in it.
        programs = [Path(path) for path in _PROGRAMS]
        for private, above in ((self.home.path, [*binds, *programs]), (Path.home(), programs)):
            if (private := private.resolve()) not in binds and any(map(private.is_relative_to, above)):
                mounts.append((private, ["--tmpfs", str(private)]))
        argv += [word for _, words in sorted(mounts) for word in words]
        argv += ["--ro-bind", str(self.pipes), PIPES, "--remount-ro", "/"]
        # Commands can read the environment of process 1, so bubblewrap gets no more than they do.
        return argv, {"PATH": f"{os.environ.get('PATH', _PATH)}:{_PATH}", "HOME": "/tmp", "LANG": "C.UTF-8"}


def _bwrap() -> str:
    return installed("bwrap", "Install the package bubblewrap. It needs Linux; elsewhere, use `--backend docker`.")


def _system() -> list[str]:
    paths = (*_PROGRAMS, *(f"/etc/{name}" for name in _SETTINGS.split()))
    return [*(word for path in paths for word in ("--ro-bind-try", path, path)), "--proc", "/proc", "--dev", "/dev"]
