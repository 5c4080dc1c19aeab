"""How late a job that is due each second starts, while something else is hard on the database."""

import json
import time
from contextlib import closing, contextmanager, suppress

import psutil

from benchmarks.harness import QUICK, report, scratch
from nightcrew.runs import records
from nightcrew.runs.tables import runs
from nightcrew.store.driver import sqlite3
from tests.support.crew import eventually

JOBS, MEGABYTES, HELD = (300, 4, 3) if QUICK else (20_000, 192, 30)
ITEM_BYTES = 4000


@contextmanager
def ticking(crew, late):
    """Adds to `late` how late each second's run started. A slot that never ran waited for the next that did."""
    crew.json("cron", "add", "--name", "tick", "--schedule", "* * * * * *", "--script", "true", "--overlap", "allow")
    crew.daemon()
    crew.run_with("succeeded", "tick")
    began = time.time()
    yield
    ended, started = time.time(), (runs.c.job == "tick", runs.c.started_at.is_not(None))
    eventually(lambda: records.newest(crew.home, *started, runs.c.due_at > ended + 1), patience=300)
    ran = records.newest(crew.home, *started)
    for second in range(int(began), int(ended) + 2):
        late.append(min(run.started_at for run in ran if run.due_at >= second) - second)


def peak_megabytes(process):
    watched, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, watched.memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0, process.stderr.read()
    return peak / 1e6


def importing(crew, late):
    entries = [{"name": f"job-{n}", "schedule": f"{n % 60} 3 29 2 *", "prompt": "Look around."} for n in range(JOBS)]
    (crew.work / "jobs.json").write_text(json.dumps({"version": 1, "jobs": entries}))
    with ticking(crew, late), (crew.work / "said").open("w") as said:
        peak_megabytes(crew.spawn("cron", "import", "jobs.json", stdout=said))
    return []


def adding_a_batch(crew, late):
    with (crew.work / "in.txt").open("w") as file:
        file.writelines(f"{n} ".ljust(ITEM_BYTES - 1, "x") + "\n" for n in range(MEGABYTES * 10**6 // ITEM_BYTES))
    command = ("batch", "run", "--input", "in.txt", "--prompt", "Sum up {item}", "--output", "out.jsonl", "--detach")
    with ticking(crew, late):
        peak = peak_megabytes(crew.spawn(*command))
    return [(f"Peak memory of adding a {MEGABYTES} MB batch", f"{peak:.0f} MB", "under 300 MB", peak < 300)]


def holding_a_read(crew, late):
    with ticking(crew, late), closing(sqlite3.connect(crew.path / "nightcrew.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM runs").fetchall()
        time.sleep(HELD)
    return []


def rows(what, disturb):
    late = []
    with scratch() as (crew, _):
        more = disturb(crew, late)
    worst = f"{max(late):.2f} s, of {len(late)} slots"
    return [(f"Latest start while {what}", worst, "under 1 s", max(late) < 1), *more]


if __name__ == "__main__":
    report(
        *rows(f"{JOBS:,} jobs are imported", importing),
        *rows(f"a {MEGABYTES} MB batch is added", adding_a_batch),
        *rows(f"a read is held open for {HELD} s", holding_a_read),
    )
