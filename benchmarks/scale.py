"""Whether 10,000 jobs and 100,000 past runs slow down `cron show`, `runs list` and the time from due to start."""

import statistics
import time
from datetime import datetime

from sqlalchemy import select

from benchmarks.harness import QUICK, report, scratch, seconds
from nightcrew.delivery.outbox import outbox
from nightcrew.jobs.tables import jobs
from nightcrew.runs.tables import events, runs
from tests.support.crew import eventually

JOBS, RUNS, SAMPLES = (1_000, 10_000, 3) if QUICK else (10_000, 100_000, 15)
REACH = 2


def fill(crew, job_count, run_count):
    """Copy one real job, and one real run with its journal and delivery. Half of the past is that one job's."""
    crew("cron", "add", "--name", "probe", "--schedule", "@yearly", "--prompt", "Report.")
    assert crew("cron", "run", "probe").code == 0
    db, now = crew.home.db, time.time()
    [job], [run], [sent], journal = (list(map(dict, db.rows(select(table)))) for table in (jobs, runs, outbox, events))
    with db.write():
        names = [f"job-{n}" for n in range(1, job_count)]
        db.execute(
            jobs.insert(), [job | {"id": name, "name": name, "spec": job["spec"] | {"name": name}} for name in names]
        )
        for start in range(1, run_count, 5000):
            past = []
            for n in range(start, min(start + 5000, run_count)):
                times = dict.fromkeys(("created_at", "due_at", "started_at", "finished_at"), now - 60 * n)
                owner = "probe" if n % 2 else names[n // 2 % len(names)]
                whose = {"job": owner, "job_id": job["id"] if n % 2 else owner}
                past.append(run | times | whose | {"id": f"{n:016x}", "root": f"{n:016x}"})
            db.execute(runs.insert(), past)
            db.execute(events.insert(), [event | {"run_id": row["id"]} for row in past for event in journal])
            deliveries = [
                sent | {"id": row["id"], "run_id": row["id"], "created_at": row["created_at"]} for row in past
            ]
            db.execute(outbox.insert(), deliveries)


def due_to_start(crew):
    daemon, began = crew.daemon(), time.time()
    crew("cron", "edit", "probe", "--schedule", "every 1s")
    time.sleep(SAMPLES + 1)  # asking meanwhile would disturb it

    def delays():
        found = crew.json("cron", "history", "probe", "--limit", SAMPLES * 2)
        times = [
            [datetime.fromisoformat(run[key]).timestamp() for key in ("due_at", "started_at")]
            for run in found
            if run["due_at"] and run["started_at"]
        ]
        fresh = [started - due for due, started in times if due > began]
        return fresh if len(fresh) >= SAMPLES else None

    found = eventually(delays)
    daemon.terminate()
    daemon.wait()
    return statistics.median(found)


def in_process(crew, words):
    began = time.perf_counter()
    assert crew(*words).code == 0
    return time.perf_counter() - began


def measure(job_count, run_count):
    """Medians. A process's start would hide a slow query, so each command is also timed without it."""
    with scratch() as (crew, _):
        fill(crew, job_count, run_count)
        figures = {}
        for words in (("cron", "show", "probe"), ("runs", "list", "--limit", "10")):
            name = " ".join(words[:2])
            figures[name] = statistics.median(seconds(lambda words=words: crew.spawn(*words)) for _ in range(SAMPLES))
            figures[f"{name}, without start-up"] = statistics.median(
                in_process(crew, words) for _ in range(SAMPLES * 3)
            )
        return figures | {"due to start": due_to_start(crew)}


if __name__ == "__main__":
    small, large = measure(10, 10), measure(JOBS, RUNS)
    report(
        *(
            (
                f"{name}: {JOBS:,} jobs, {RUNS:,} runs",
                f"{large[name] * 1000:.1f} ms, against {small[name] * 1000:.1f} ms with ten",
                f"within {REACH} times",
                large[name] <= REACH * small[name],
            )
            for name in small
        )
    )
