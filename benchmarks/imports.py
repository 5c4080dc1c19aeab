"""Whether a job that is due each second stays on time while 20,000 jobs are imported, and how the import scales."""

import json
import time

from sqlalchemy import select

from benchmarks.harness import QUICK, report, scratch, seconds
from nightcrew.runs.tables import runs
from nightcrew.transfer.native import as_yaml

JOBS = 2_000 if QUICK else 20_000


def measure(count, name, write):
    """How long the import takes, and the longest from a due time of the other job to its start."""
    with scratch() as (crew, _):
        entries = [{"name": f"job-{n}", "schedule": f"{n % 60} 3 29 2 *", "prompt": f"Do {n}."} for n in range(count)]
        (crew.work / name).write_text(write({"jobs": entries}))
        crew.daemon()
        crew("cron", "add", "--name", "probe", "--schedule", "every 1s", "--script", "true", "--overlap", "allow")
        crew.run_with("succeeded")
        began, took = time.time(), seconds(lambda: crew.spawn("cron", "import", name))
        time.sleep(2)
        slots = crew.home.db.rows(select(runs).where(runs.c.due_at.between(began, began + took)))
        return took, max((slot["started_at"] or float("inf")) - slot["due_at"] for slot in slots)


if __name__ == "__main__":
    rows = []
    for name, write in (("jobs.json", json.dumps), ("jobs.yaml", as_yaml)):
        (small, _), (large, late) = measure(JOBS // 10, name, write), measure(JOBS, name, write)
        took = f"{large:.1f} s, against {small:.1f} s for a tenth"
        rows += [
            (f"{name}: import of {JOBS:,} jobs", took, "within 12 times", large <= 12 * small),
            (f"{name}: latest start meanwhile", f"{late:.2f} s", "under 1 s", late < 1),
        ]
    report(*rows)
