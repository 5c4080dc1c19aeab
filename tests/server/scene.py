"""A home that has been in use for a while, for pictures and measurements."""

import random
from datetime import timedelta

from nightcrew.board import cards
from nightcrew.budget import accounts, ledger
from nightcrew.jobs import jobs
from nightcrew.memory.store import Memory
from nightcrew.runs.tables import runs

JOBS = {
    "morning-brief": ("0 7 * * *", 86400, "Three things need your attention today."),
    "inbox-triage": ("0 */2 * * *", 7200, "Filed 14 messages, and drafted 2 replies."),
    "uptime-watch": ("0 * * * *", 3600, "All 12 endpoints answer."),
    "dependency-audit": ("30 2 * * *", 86400, "No new advisories."),
    "backup-check": ("15 */6 * * *", 21600, "The latest backup restores cleanly."),
}
FAILURES = {
    ("uptime-watch", 9): ("timeout", "The run passed its time limit of 5m."),
    ("uptime-watch", 10): ("timeout", "The run passed its time limit of 5m."),
    ("backup-check", 1): ("check", "The check exited 1: the newest snapshot is 31 hours old."),
}


def past_run(job, at, output, failure=None):
    run_id, (reason, error) = f"{random.getrandbits(64):016x}", failure or (None, None)
    row = {"id": run_id, "root": run_id, **job.stamp, "spec": {"prompt": "Look after things."}, "queue": "any"}
    row |= {"status": "failed" if failure else "succeeded", "reason": reason, "error": error, "background": True}
    row |= {"output": None if failure else output, "cost": random.randrange(10**7, 9 * 10**7)}
    return row | {"created_at": at, "started_at": at, "finished_at": at + 20}


def charge(run):
    tokens = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), 0)
    row = {key: run[key] for key in ("root", "job_id", "job", "cost")} | {"run_id": run["id"], "at": run["created_at"]}
    return row | tokens | {"persona": "default", "model": "main", "estimated": False}


def furnish(home):
    random.seed(4)
    for name, (schedule, period, output) in JOBS.items():
        prompt = "Look at what changed since {last_run}, and tell me in five lines."
        job = jobs.add(home, name=name, schedule=schedule, prompt=prompt, webhook=name == "uptime-watch")
        past = [past_run(job, job.next_at - n * period, output, FAILURES.get((name, n))) for n in range(1, 30)]
        home.db.execute(runs.insert(), past)
        home.db.execute(ledger.ledger.insert(), [*map(charge, past)])
        succeeded_at = max(run["finished_at"] for run in past if run["status"] == "succeeded")
        jobs.change(home, job, succeeded_at=succeeded_at, failures=int(past[0]["status"] == "failed"))
    jobs.add(home, name="weekly-digest", schedule="0 17 * * FRI", prompt="Sum up the week.", paused=True)
    days = [str(ledger.today(home) - timedelta(back)) for back in range(30)]
    spend = [{"day": day, "persona": "default", "cost": random.randrange(12 * 10**8, 39 * 10**8)} for day in days]
    home.db.execute(ledger.daily_spend.insert().values(unpriced_calls=0), spend)
    accounts.change(home, None, {"daily_usd": 5, "monthly_usd": 120})
    accounts.change(home, "autonomous", {"daily_usd": 2})
    for line in ("- Deploys happen on Tuesdays.", "- The staging database is called `pelican`.", "- Keep it short."):
        Memory(home).write(line, None, "person")
    Memory(home).write("Thursdays", "Tuesdays", "morning-brief")
    first = cards.add(home, title="Compare three log shippers", lane="todo", priority=2)
    cards.add(home, title="Write up the choice for the team", lane="ready", depends_on=[first.id])
    cards.add(home, title="Find out why the docs build got slow")
    cards.add(home, title="Renew the TLS certificates", at="in 3d")
    cards.add(home, title="Clean up stale branches", lane="done")
