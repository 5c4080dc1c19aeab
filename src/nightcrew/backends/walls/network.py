"""The one way out of the walls: a proxy that reaches only named hosts."""

import asyncio
import base64
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import unquote, urlsplit

from nightcrew.backends.base import BackendError
from nightcrew.backends.walls import hosts

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
# It runs in a new network namespace, and hands that back with listening sockets. Those keep it alive.
_LISTEN = """import os, socket, sys
listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:]]
spaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
socket.send_fds(socket.socket(fileno=0), [b"."], spaces + [one.fileno() for one in listeners])"""


class Network:
    def __init__(self, named: Sequence[str], refused: Callable[[str], None]) -> None:
        self._named, self._refused = named, refused
        self._held = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self.entrance: list[str] = []  # the start of a command that runs in this network
        self.ports: list[int] = []  # the proxy's, and the named ones of this machine
        self.variables: dict[str, str] = {}

    async def open(self, *, apart: bool) -> None:
        """If `apart`, commands get a loopback of their own, on which the proxy and the named local ports appear."""
        local = hosts.local_ports(self._named)
        forwarded = [port for port in local if port >= 1024 or os.getuid() == 0] if apart else []
        if apart:
            *listeners, proxy = await asyncio.to_thread(self._namespace, [*forwarded, 0])
        else:
            listeners, proxy = [], socket.create_server(("127.0.0.1", 0))
        self.ports = [proxy.getsockname()[1], *local]
        for port, listener in zip([*forwarded, None], [*listeners, proxy], strict=True):
            self._held.callback((await asyncio.start_server(partial(self._accept, port), sock=listener)).close)
        by_proxy = not apart or any(hosts.is_named(name, 0, self._named) for name in hosts.LOOPBACK)
        variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{self.ports[0]}")
        variables["no_proxy"] = "" if by_proxy else "localhost,127.0.0.1,::1"
        self.variables = variables | {name.upper(): value for name, value in variables.items()}

    def close(self) -> None:
        self._held.close()
        for task in self._tasks:
            task.cancel()

    def _namespace(self, ports: list[int]) -> list[socket.socket]:
        ours, theirs = socket.socketpair()
        argv = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", sys.executable, "-SIc", _LISTEN, *map(str, ports)]
        with ours, theirs:
            if (done := subprocess.run(argv, stdin=theirs.fileno(), capture_output=True, text=True)).returncode:
                raise BackendError(f"The walls' network cannot be made: {done.stderr.strip()[-300:]}")
            user, net, *listeners = socket.recv_fds(ours, 1, len(ports) + 2)[1]
        for descriptor in (user, net):
            self._held.callback(os.close, descriptor)
        held = f"/proc/{os.getpid()}/fd"
        as_user = [f"--user={held}/{user}", "--preserve-credentials"] if os.getuid() else []
        self.entrance = [shutil.which("nsenter") or "nsenter", *as_user, f"--net={held}/{net}"]
        return [socket.socket(fileno=descriptor) for descriptor in listeners]

    def _accept(self, port: int | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(port, reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, port: int | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with ExitStack() as held, suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            held.callback(writer.close)
            if far := await (asyncio.open_connection("127.0.0.1", port) if port else self._connect(reader, writer)):
                held.callback(far[1].close)
                await asyncio.gather(_pump(reader, far[1]), _pump(far[0], writer))

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams | None:
        from urllib.request import getproxies, proxy_bypass

        first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split(" ")
        tunnel = method == "CONNECT"
        url = urlsplit(f"https://{target}" if tunnel else target)
        host, port = url.hostname or "", url.port or (443 if tunnel else 80)
        if not hosts.is_named(host, port, self._named):
            self._refused(host if port in (80, 443) else f"{host}:{port}")
            writer.write(_answer("403 Forbidden", f"nightcrew's walls do not let commands reach {host}."))
            return None
        headers = [line for line in headers if not line.lower().startswith(("proxy-", "connection:", "host:"))]
        headers += [f"Host: {url.netloc.rpartition('@')[2]}", *([] if tunnel else ["Connection: close"])]
        onward = None if host in hosts.LOOPBACK or proxy_bypass(host) else getproxies().get(url.scheme)
        try:
            if onward:  # the machine's own proxy
                proxy = urlsplit(onward if "://" in onward else f"http://{onward}")
                if proxy.username:
                    login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode())
                    headers.append(f"Proxy-Authorization: Basic {login.decode()}")
                far = await asyncio.open_connection(proxy.hostname, proxy.port or 80)
            else:
                far = await asyncio.open_connection(await self._address(host, port), port)
                target = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
        except OSError as error:
            writer.write(_answer("502 Bad Gateway", f"Cannot reach {host}: {error}"))
            return None
        if tunnel and not onward:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far[1].write("\r\n".join([f"{method} {target} {version}", *headers, "", ""]).encode("latin-1"))
        return far

    async def _address(self, host: str, port: int) -> str:
        """A name that only a wildcard covers may be anyone's, so it must not lead into this machine or its network."""
        if hosts.is_named(host, port, (name for name in self._named if "*" not in name)):
            return host
        address = str((await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM))[0][4][0])
        if not ipaddress.ip_address(address).is_global:
            self._refused(host)
            raise OSError("It has a private address, so it must be named in full.")
        return address


def _answer(status: str, text: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{text}\n".encode()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
