"""What runs that wait for approval cost a daemon: memory, and CPU while it idles."""

import time

from benchmarks.harness import QUICK, megabytes, report, scratch, share_of_a_core
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually
from tests.support.model import call

RUNS, WARM_UP, IDLE = (20, 10, 1) if QUICK else (1000, 100, 20)
AT_ONCE = 10  # more would measure what runs in flight leave in the allocator


def park(crew, count):
    for _ in range(count // AT_ONCE):
        wanted = len(approvals.pending(crew.home)) + AT_ONCE
        for _ in range(AT_ONCE):
            lifecycle.submit(crew.home, RunSpec(prompt="Tidy up.", cwd=str(crew.work)))
        eventually(lambda wanted=wanted: len(approvals.pending(crew.home)) == wanted)


def idle(daemon):
    """Its megabytes, and its share of a core in percent."""
    time.sleep(1)
    return megabytes(daemon), share_of_a_core(daemon, IDLE) * 100


def main():
    with scratch() as (crew, model):
        (crew.path / "personas" / "default.toml").unlink()
        model.says(call("shell_exec", command="touch marker"))
        daemon = crew.daemon()
        park(crew, WARM_UP)  # so that imports and caches are not counted
        memory, cpu = idle(daemon)
        park(crew, RUNS)
        memory_after, cpu_after = idle(daemon)
    added = memory_after - memory
    report(
        (f"memory added by {RUNS:,} parked runs", f"{added:.1f} MB", "under 5 MB", added < 5),
        ("idle CPU, before and after", f"{cpu:.2f}%, {cpu_after:.2f}%", "under 0.2 points more", cpu_after - cpu < 0.2),
    )


if __name__ == "__main__":
    main()
