"""Hosts as users name them: `example.com`, `*.example.com` or `127.0.0.1:5432`. With no port, any port is meant."""

import re
from collections.abc import Iterable

LOOPBACK = ("localhost", "127.0.0.1")


def split(entry: str) -> tuple[str, int | None]:
    host, port = re.split(r":(?=\d+$)", entry) if re.search(r":\d+$", entry) else (entry, "")
    return host.strip("[]").lower(), int(port) if port else None


def is_named(host: str, port: int, named: Iterable[str]) -> bool:
    return any(
        (host.endswith(name[1:]) if name.startswith("*.") else host == name) and its_port in (None, port)
        for name, its_port in map(split, named)
    )


def local_ports(named: Iterable[str]) -> list[int]:
    return sorted({port for host, port in map(split, named) if port and host in LOOPBACK})
