"""Where the daemon listens."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.locks import is_locked
from nightcrew.text import replace_file


def bind(home: Home) -> socket.socket:
    host, port = home.config.server.host, home.config.server.port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise NightcrewError(
            f"The API and the dashboard cannot listen on port {port} of {host}: {cause}. "
            "Free the port, or set another server.port or server.host in config.yaml."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ack
    return listener


def obstacle(home: Home) -> str | None:
    """What would keep a daemon from listening."""
    try:
        bind(home).close()
    except NightcrewError as error:
        return str(error)
    return None


@contextmanager
def announced(home: Home, listener: socket.socket) -> Iterator[None]:
    """Tell other processes the real address. The lock says that it is not a dead daemon's."""
    path = home.path / "server.url"
    replace_file(path, f"{home.config.server.local_url(listener.getsockname()[1])}\n")
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def is_served(home: Home) -> bool:
    return is_locked(home.path / "server.url")


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((number := _as_number(host)) and number.is_loopback)


def is_ours(home: Home, host_header: str) -> bool:
    """A stranger's name may have been pointed at this machine, to have a browser treat us as the stranger's site."""
    server = home.config.server
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    named = name in (server.host.lower(), urlsplit(server.public_url or "//localhost").hostname)
    return named or is_loopback(name) or (bool(_as_number(name)) and not is_loopback(server.host))


def _as_number(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
