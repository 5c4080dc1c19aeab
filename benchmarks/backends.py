"""A warm command on each real backend, against the same command through its bare client.

The two take turns, so that a busy machine slows both alike; the figures are medians.
"""

import asyncio
import shlex
import statistics
import subprocess
import time

import pytest

from benchmarks.harness import QUICK, report, scratch
from nightcrew.backends import shell
from nightcrew.backends.base import Tenant, backend_class
from nightcrew.runs.spec import RunSpec
from tests.support.places import REAL, servers

ROUNDS = 10 if QUICK else 100
COMMAND = "echo hello"


def bare_client(kind, backend, started):
    """In the shell that nightcrew would use there: the test image has no bash."""
    match kind:
        case "local":
            return ["bash", "-c", COMMAND]
        case "sandbox":
            walls = "--unshare-all --die-with-parent --new-session --cap-drop ALL --ro-bind / / --proc /proc --dev /dev"
            return ["bwrap", *walls.split(), "bash", "-c", COMMAND]
        case "docker":
            return ["docker", "exec", backend.name, "sh", "-c", COMMAND]
        case "ssh":
            return ["ssh", "-S", "socket", "box", shlex.join(["bash", "-c", COMMAND])]
        case "singularity":
            return ["apptainer", "exec", "--userns", "--no-privs", "--containall", started.sif, "sh", "-c", COMMAND]


async def measure(kind, crew, started):
    spec = RunSpec(backend=kind, cwd=str(crew.work))
    backend = backend_class(spec)(Tenant(crew.home, spec, "benchmark"))
    ours, bare = [], []
    try:
        await shell.run(backend, COMMAND, tag="start")
        argv, folder = bare_client(kind, backend, started), getattr(backend, "folder", None)
        for _ in range(ROUNDS):
            began = time.perf_counter()
            done = await shell.run(backend, COMMAND, tag="warm")
            ours.append(time.perf_counter() - began)
            await asyncio.sleep(0.05)  # for our client to exit, which a call does not wait for
            began = time.perf_counter()
            output = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).stdout
            bare.append(time.perf_counter() - began)
            assert bytes(done.stdout) == output == b"hello\n"
            await asyncio.sleep(0.05)
    finally:
        await backend.close(final=True)
    return statistics.median(ours) * 1000, statistics.median(bare) * 1000


def main():
    rows = []
    with servers() as started, scratch() as (crew, _), pytest.MonkeyPatch.context() as monkeypatch:
        for kind in REAL:
            try:
                started.place(kind, crew, monkeypatch)
            except pytest.skip.Exception as reason:
                print(f"{kind} is left out. {reason}")
                continue
            ours, bare = asyncio.run(measure(kind, crew, started))
            figure = f"{ours:.1f} ms, against {bare:.1f} ms bare"
            rows.append(
                (f"A warm command on {kind}", figure, "1.3 times, or 5 ms more", ours <= max(1.3 * bare, bare + 5))
            )
    report(*rows)


if __name__ == "__main__":
    main()
