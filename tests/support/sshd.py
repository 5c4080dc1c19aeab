"""A real sshd on loopback, and an `ssh` on PATH that knows only that server. The user's own ~/.ssh is never read.

    with Sshd() as sshd:
        sshd.on_path(monkeypatch)  # now `ssh box` logs in, with `sshd.home` as its home

`stranger` is the same server with no known host key, and `nowhere` a port that refuses. Any other name fails
before a look-up or a connection is made.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.crew import absent, eventually

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Sshd:
    host = "box"

    def __init__(self, path=SYSTEM_PATH, **variables):
        """`path` and `variables` are the environment of commands there."""
        self._server, self._client = (shutil.which(name, path=f"/usr/sbin:{SYSTEM_PATH}") for name in ("sshd", "ssh"))
        if not (self._server and self._client):
            absent("OpenSSH")
        self.folder = Path(tempfile.mkdtemp(prefix="sshd-"))
        self.home, self.key, self.ssh = self.folder / "home", self.folder / "key", self.folder / "bin" / "ssh"
        self.config, self.log, self.user = self.folder / "config", self.folder / "log", getpass.getuser()
        self._closed_port = socket.socket()  # bound, so nobody else takes it, and never listening
        self._closed_port.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.home.mkdir()
        for name in ("key", "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        self._configure_server({"HOME": self.home, "PATH": path} | variables)
        self._configure_client()

    def _configure_server(self, variables):
        (self.folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.key}.pub
            PidFile none
            StrictModes no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            PermitUserRC no
            # A login starts in the account's real home, whatever HOME says.
            ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"
            SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())}
        """)

    def _configure_client(self):
        (self.folder / "known_hosts").write_text(f"known {(self.folder / 'host_key.pub').read_text()}")
        self.config.write_text(f"""
            Host box 127.0.0.1
                HostKeyAlias known
            Host box stranger
                Port {self.port}
                IdentityFile {self.key}
            Host nowhere
                Port {self._closed_port.getsockname()[1]}
            Host box stranger nowhere
                HostName 127.0.0.1
            Host 127.0.0.1
                Port {self.port}
            Host * !box !stranger !nowhere !127.0.0.1
                ProxyCommand false
            Host *
                IdentityFile {self.folder}/no_key
                IdentitiesOnly yes
                IdentityAgent none
                UserKnownHostsFile {self.folder}/known_hosts
                GlobalKnownHostsFile /dev/null
                KexAlgorithms curve25519-sha256
        """)
        self.ssh.parent.mkdir()
        self.ssh.write_text(f'#!/bin/sh\nexec {shlex.join([self._client, "-F", str(self.config)])} "$@"\n')
        self.ssh.chmod(0o755)

    def on_path(self, monkeypatch):
        monkeypatch.setenv("PATH", f"{self.ssh.parent}{os.pathsep}{os.environ['PATH']}")

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    @property
    def connections(self):
        return psutil.Process(self._process.pid).children()

    def start(self):
        with suppress(PermissionError):  # only root's sshd needs it
            Path("/run/sshd").mkdir(exist_ok=True)
        self.log.write_text("")
        self._process = subprocess.Popen([self._server, "-D", "-f", self.folder / "sshd_config", "-E", self.log])
        eventually(lambda: self._process.poll() is not None or "Server listening" in self.log.read_text())
        assert self._process.poll() is None, self.log.read_text()
        return self

    def drop_connections(self):
        """As a network fault does: the commands there live on."""
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.name().startswith("sshd"):
                    process.kill()

    def stop(self):
        """It can be started again, on the same port."""
        if self._process.poll() is None:
            self.drop_connections()
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._closed_port.close()
        shutil.rmtree(self.folder, ignore_errors=True)
