"""How long each page of the dashboard takes with 100,000 runs."""

import statistics
import time

import httpx2

from benchmarks.harness import QUICK, report, scratch
from nightcrew.budget.ledger import ledger
from nightcrew.delivery.outbox import outbox
from nightcrew.jobs import jobs
from nightcrew.policy import audit
from nightcrew.runs.tables import runs
from tests.server.scene import charge, furnish, past_run
from tests.support.model import call

RUNS, JOBS, DAYS = 5000 if QUICK else 100_000, 50, 30
REQUESTS = 3 if QUICK else 15


def fill(home):
    """Each run has a delivery, a charge and a row in the audit trail, and one in twenty failed."""
    furnish(home)
    now = time.time()
    made = [jobs.add(home, name=f"job-{n}", schedule=f"{n} 3 * * *", prompt="Look after things.") for n in range(JOBS)]
    past = [
        past_run(
            made[n % JOBS], now - n * DAYS * 86400 / RUNS, "All is well. " * 40, None if n % 20 else ("check", "No.")
        )
        for n in range(RUNS)
    ]
    home.db.execute(runs.insert(), past)
    home.db.execute(ledger.insert(), [*map(charge, past)])
    sent = [{"id": run["id"], "run_id": run["id"], "created_at": run["created_at"]} for run in past]
    home.db.execute(outbox.insert().values(kind="result", target="log", status="sent"), sent)
    with home.db.write():
        for run in past:
            audit.record(home, "shell_exec", {"command": "ls"}, "executed", run_id=run["id"], client_id="nightcrew")


def milliseconds(client, path):
    times = [client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(REQUESTS + 1)]
    return statistics.median(times[1:]) * 1000


def main():
    with scratch() as (crew, model):
        fill(crew.home)
        model.says(*(call("shell_exec", command=f"seq {n}") for n in range(30)), "All is **well**.")
        long_run = crew.json("run", "Count.")["id"]
        crew.daemon()
        paths = ["/", "/jobs", "/jobs/job-1", "/new-job", "/runs", "/runs?status=failed", f"/runs/{long_run}"]
        paths += ["/runs?job=morning-brief&status=succeeded", "/approvals", "/board", "/personas", "/memory", "/audit"]
        paths += [
            "/audit?outcome=denied",
            "/audit?q=nowhere",
            "/runs?q=well",
            "/runs?since=7d&until=2d",
            "/workers",
            "/metrics",
        ]
        with httpx2.Client(base_url=crew.json("dashboard")["url"].partition("/signin")[0], timeout=60) as client:
            client.get(crew.json("dashboard")["url"])
            taken = {path.replace(long_run, "ID (30 calls)"): milliseconds(client, path) for path in paths}
    report(*((f"{path}, {RUNS:,} runs", f"{ms:.0f} ms", "100 ms", ms < 100) for path, ms in taken.items()))


if __name__ == "__main__":
    main()
