"""What walls add to a command. Contained and plain commands take turns; the figures are medians."""

import asyncio
import statistics
import subprocess
import time

from benchmarks.harness import QUICK, report, scratch
from nightcrew.backends import shell
from nightcrew.backends.base import Tenant
from nightcrew.backends.local import LocalBackend
from nightcrew.backends.walls import enclosure
from nightcrew.backends.walls.plan import Walls
from nightcrew.runs.spec import RunSpec

ROUNDS = 10 if QUICK else 100


async def measure(crew):
    backend = LocalBackend(Tenant(crew.home, RunSpec(cwd=str(crew.work)), "benchmark"))
    backend.walls = {"plain": None, "read-only": Walls(crew.work, read_only=True), "building": Walls(crew.work)}
    times = {tag: [] for tag in backend.walls}
    try:
        for _ in range(ROUNDS):
            for tag, taken in times.items():
                began = time.perf_counter()
                done = await shell.run(backend, "echo hello", tag=tag)
                taken.append((time.perf_counter() - began) * 1000)
                assert bytes(done.stdout) == b"hello\n"
    finally:
        await backend.close(final=True)
    plain = statistics.median(times.pop("plain"))
    return {tag: statistics.median(taken) - plain for tag, taken in times.items()}


def main():
    rows = []
    with scratch() as (crew, _):
        subprocess.run(["git", "init", "-q", crew.work], check=True)
        for wall in ("bubblewrap", "landlock"):
            crew.configure(execution={"walls": wall})
            added = asyncio.run(measure(crew)) if enclosure.kind(crew.home) else {}
            rows += [
                (f"{wall} adds to a {tag} command", f"{ms:.1f} ms", "10 ms", ms <= 10) for tag, ms in added.items()
            ]
    report(*rows)


if __name__ == "__main__":
    main()
