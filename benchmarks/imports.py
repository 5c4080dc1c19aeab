"""Whether an import takes time in proportion to its size. `timer` measures what it does to other jobs."""

import json

from benchmarks.harness import QUICK, report, scratch, seconds
from nightcrew.jobs.importers.native import as_yaml

JOBS = 2_000 if QUICK else 20_000


def measure(count, name, write):
    with scratch() as (crew, _):
        entries = [{"name": f"job-{n}", "schedule": f"{n % 60} 3 * * *", "prompt": f"Do {n}."} for n in range(count)]
        (crew.work / name).write_text(write({"jobs": entries}))
        return seconds(lambda: crew.spawn("cron", "import", name))


if __name__ == "__main__":
    rows = []
    for name, write in (("jobs.json", json.dumps), ("jobs.yaml", as_yaml)):
        small, large = measure(JOBS // 10, name, write), measure(JOBS, name, write)
        took = f"{large:.1f} s, against {small:.1f} s for a tenth"
        rows.append((f"{name}: {JOBS:,} jobs", took, "within 12 times", large <= 12 * small))
    report(*rows)
