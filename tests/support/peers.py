"""Other people's agents, as released, for tests and benchmarks.

    with Hermes(folder, model.url) as hermes:
        subprocess.run([hermes.command, "chat", "-Q", "-q", "Hello"])

Some of their downloads have no off switch, so each process gets a scratch HOME and a network with loopback alone.
The scripted model is all that it can reach.
"""

import fcntl
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.crew import absent
from tests.support.model import KEY

HERMES = "hermes-agent[acp]==0.19.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "nightcrew-peers"

# Runs in the new network. A socket stays in the network that it was made in, whichever process holds it.
_ENTER = """
import os, socket, sys
door, port, *argv = sys.argv[1:]
with socket.create_server(("127.0.0.1", int(port))) as inside, socket.socket(socket.AF_UNIX) as outside:
    outside.connect(door)
    socket.send_fds(outside, [b"!"], [inside.fileno()])
os.execv(argv[0], argv)
"""


def install_afresh(folder, *arguments):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *arguments], check=True)


def installed(*requirements):
    """The `bin` folder of a virtualenv that holds these PyPI packages. It is made once, outside the checkout."""
    folder = CACHE / "".join(c if c.isalnum() or c == "." else "-" for c in " ".join(requirements))
    CACHE.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            install_afresh(folder, *requirements)
            (folder / "complete").touch()
    return folder / "bin"


class Enclosure:
    """Makes commands whose network holds one thing: the loopback server at `url`, under that same address."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        tools = [shutil.which(name, path="/usr/sbin:/usr/bin:/sbin:/bin") for name in ("unshare", "ip")]
        if not all(tools):
            absent("util-linux or iproute2")
        self._unshare = [tools[0], "-n", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        self._ip = tools[1]
        if subprocess.run([*self._unshare, "true"], capture_output=True).returncode:
            pytest.skip("This machine refuses a new network namespace.")
        self._folder = Path(tempfile.mkdtemp(prefix="door-"))  # a socket's path must be short
        self._sockets = [socket.create_server(str(self._folder / "door"), family=socket.AF_UNIX)]
        _in_background(self._admit)

    def wrap(self, program, command, home):
        """Write the script `command`, which runs `program` in here with `home` as its HOME, under its own pid."""
        inside = ["/bin/sh", "-c", f'{self._ip} link set lo up && exec "$@"', "sh", sys.executable, "-ISc", _ENTER]
        argv = [*self._unshare, *inside, self._folder / "door", self._port, program]
        command.parent.mkdir(parents=True, exist_ok=True)
        lines = ["#!/bin/sh", f"export HOME={shlex.quote(str(home))}", "unset PYTHONPATH"]
        command.write_text("\n".join([*lines, f'exec {shlex.join(map(str, argv))} "$@"\n']))
        command.chmod(0o755)
        return command

    def _admit(self):
        while True:
            with self._sockets[0].accept()[0] as caller:
                for descriptor in socket.recv_fds(caller, 1, 1)[1]:
                    self._sockets.append(socket.socket(fileno=descriptor))
                    _in_background(self._relay, self._sockets[-1])

    def _relay(self, listener):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += ends
            _in_background(_copy, *ends)
            _in_background(_copy, *reversed(ends))

    def close(self):
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        shutil.rmtree(self._folder)


def _copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    def until_closed():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()


def hermes_settings(model_url):
    model = {"provider": "custom", "default": "mock", "base_url": f"{model_url}/v1", "api_key": KEY}
    return {
        "model": model | {"context_length": 200000},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "lsp": {"enabled": False},
    }


class Hermes:
    """The real Hermes on a scripted model. `command` starts it; `settings` join its config.yaml."""

    def __init__(self, folder, model_url, **settings):
        program = installed(HERMES) / "hermes"
        self.home = Path(folder) / "hermes-home"
        (self.home / ".hermes").mkdir(parents=True, exist_ok=True)
        (self.home / ".hermes" / "config.yaml").write_text(json.dumps(hermes_settings(model_url) | settings, indent=1))
        self.enclosure = Enclosure(model_url)
        self.command = self.enclosure.wrap(program, Path(folder) / "hermes-bin" / "hermes", self.home)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.enclosure.close()
