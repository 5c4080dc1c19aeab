"""Walls of Landlock, which needs no install and no privilege. It lists what is allowed, and has no exceptions."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from nightcrew.backends.walls import seccomp
from nightcrew.backends.walls.plan import Plan
from nightcrew.backends.walls.private import within

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
SCOPES = 6  # the version that keeps signals in


@cache
def version() -> int:
    return max(int(ctypes.CDLL(None).syscall(444, None, 0, 1)), 0)


def shortfall(plan: Plan) -> str | None:
    if not plan.walls.read_only and version() < SCOPES:
        return "This kernel's Landlock cannot stop signals. Install bubblewrap."
    if inside := next((path for path in (*plan.hidden, plan.state) if within(path, plan.writable)), None):
        return f"Landlock cannot hide {inside} in a folder that is written. Install bubblewrap, or use --allow-read."
    return None


def command(plan: Plan, scratch: Path, ports: Sequence[int]) -> list[str]:
    readable = [*_all_but([*plan.hidden, Path("/dev")], Path("/")), *map(str, plan.walls.read)]
    rules = [f"r{path}" for path in readable] + [f"w{path}" for path in (*plan.writable, scratch, *_DEVICES)]
    rules += [f"p{port}" for port in ports]
    launcher = Path(__file__).with_name("landlock_launcher.py")
    return [sys.executable, "-SI", str(launcher), seccomp.program("tcp" if ports else "none").hex(), *rules, "--"]


def _all_but(hidden: list[Path], folder: Path) -> Iterator[str]:
    ways: dict[str, list[Path]] = {}
    for path in hidden:
        ways.setdefault(path.parts[len(folder.parts)], []).append(path)
    with suppress(OSError):
        yield from (entry.path for entry in os.scandir(folder) if entry.name not in ways and not entry.is_symlink())
    for name, below in ways.items():
        if folder / name not in below:
            yield from _all_but(below, folder / name)
