"""A Docker engine of the tests' own, on a private socket, with one image and no way to a registry."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.crew import absent, eventually

IMAGE = "nightcrew-test-busybox"


def busybox_root(folder):
    """A root file system with a POSIX shell, and no bash."""
    busybox = shutil.which("busybox") or absent("busybox")
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (folder / name).mkdir(parents=True)
    (folder / "tmp").chmod(0o1777)
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (folder / "etc/group").write_text("root:x:0:\n")
    shutil.copy(busybox, folder / "bin/busybox")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("busybox")
    return folder


class Dockerd:
    def __call__(self, *arguments, check=True, **options):
        argv = ["docker", "--host", self.url, *arguments]
        return subprocess.run(argv, check=check, capture_output=True, **options).stdout.decode().strip()

    def containers(self):
        return self("ps", "--all", "--format={{.Names}}").split()

    def __enter__(self):
        dockerd = shutil.which("dockerd") or absent("dockerd")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="dockerd-"))
        self.url = f"unix://{folder}/docker.sock"
        self._closed_port = socket.socket()  # a pull goes to this proxy, which refuses it
        self._closed_port.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{self._closed_port.getsockname()[1]}"
        (folder / "config.json").write_text("{}")
        argv = [dockerd, "--data-root", folder / "data", "--exec-root", folder / "exec", "--pidfile", folder / "pid"]
        argv += ["-H", self.url, "--iptables=false", "--bridge=none", "--ip-forward=false", "--ip-masq=false"]
        env = {"PATH": os.environ["PATH"], "HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}
        with (folder / "log").open("w") as log:
            argv += ["--config-file", folder / "config.json"]
            self._process = subprocess.Popen(argv, stdout=log, stderr=log, env=env)
        try:
            eventually(lambda: self._process.poll() is not None or self("info", "-f{{.ServerVersion}}", check=False))
            root = subprocess.check_output(["tar", "-C", busybox_root(folder / "root"), "-c", "."])
            self("import", "-", IMAGE, input=root)
            self("run", "--rm", IMAGE, "true")
        except subprocess.CalledProcessError as error:
            reason = f"{error.stderr.decode()} {(folder / 'log').read_text()[-300:]}"
            self.__exit__()
            pytest.skip(f"This machine refuses Docker: {reason}")
        return self

    def __exit__(self, *_):
        if self._process.poll() is None and (left := self.containers()):
            self("rm", "--force", *left, check=False)
        self._process.terminate()
        self._process.wait()
        self._closed_port.close()
        for line in Path("/proc/mounts").read_text().splitlines():  # the engine leaves its network namespace mounted
            if (point := line.split()[1]).startswith(f"{self.folder}/"):
                subprocess.run(["umount", point], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)
