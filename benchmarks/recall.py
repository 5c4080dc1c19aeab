"""How long a search of 100,000 runs takes. `--postgres` measures it on PostgreSQL."""

import random
import statistics
import sys
import time
from contextlib import ExitStack
from itertools import accumulate

from sqlalchemy import text

from benchmarks.harness import QUICK, report, scratch
from nightcrew.recall.index import position, run_words
from nightcrew.recall.search import describe, search
from nightcrew.runs.tables import events, runs
from nightcrew.store import words
from tests.support.postgres import Postgres

RUNS, JOBS, DAYS, STEP = 5000 if QUICK else 100_000, 50, 90, 1000
PROMPT = "Look at the servers, and report what has changed."
random.seed(1)
VOCABULARY = ["".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=random.randint(3, 9))) for _ in range(30_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def add(home, numbers):
    """Each result has 80 words, as frequent as those of real text. One run in twenty failed, and one is in Chinese."""
    made, ends, indexed = [], [], []
    for n in numbers:
        output = " ".join(random.choices(VOCABULARY, cum_weights=ZIPF, k=80))
        output += " 北京的服务器已经恢复" * (n % 20 == 1) + " pelican" * (n == 7)
        at, run_id = time.time() - (RUNS - n) * DAYS * 86400 / RUNS, f"{random.getrandbits(64):016x}"
        facts = {"status": "succeeded" if n % 20 else "failed", "job": f"job-{n % JOBS}"}
        made.append({"id": run_id, "root": run_id, "output": output, "created_at": at, "finished_at": at, **facts})
        ending = {"status": facts["status"], "reason": None, "error": None, "output": output}
        ends.append({"run_id": run_id, "at": at, "data": ending})
        stored = words.as_stored(words.of_texts([output, PROMPT]), memory="default", **facts)
        indexed.append({"id": position(at), "run_id": run_id, "words": stored})
    with home.db.write():
        home.db.execute(runs.insert().values(spec={"prompt": PROMPT}, queue="any", background=True), made)
        home.db.execute(events.insert().values(seq=1, kind="end"), ends)
        home.db.execute(run_words.insert().values(seq=0), indexed)


def milliseconds(home, query, filters):
    times = []
    for _ in range(8):
        began = time.perf_counter()
        describe(home, search(home, query, **filters))
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def main():
    searches = {
        "a word of every run": ("servers", {}),
        "a word of one run": ("pelican", {}),
        "a word of no run": ("osprey", {}),
        "three common words": (" ".join(VOCABULARY[5:8]), {}),
        "a word of every run, and one of one": ("servers pelican", {"memory": "default"}),
        "Chinese": ("服务器", {}),
        "one job's failures": ("servers", {"job": "job-10", "status": "failed"}),
        "a filter that no run passes": ("servers", {"job": "job-1", "status": "failed"}),
        "the oldest week": ("servers", {"until": time.time() - (DAYS - 7) * 86400}),
    }
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if "--postgres" in sys.argv else None
        crew, _ = stack.enter_context(scratch())
        crew.configure(database_url=url)
        for start in range(0, RUNS, STEP):
            add(crew.home, range(start, start + STEP))
        if url:
            crew.home.db.signal(text("VACUUM ANALYZE"))  # as autovacuum would have, over those days
        taken = {what: milliseconds(crew.home, *asked) for what, asked in searches.items()}
    report(*((f"{what}, {RUNS:,} runs", f"{ms:.0f} ms", "100 ms", ms < 100) for what, ms in taken.items()))


if __name__ == "__main__":
    main()
