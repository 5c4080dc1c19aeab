"""A watching job's items, from waiting to seen. Each change shares a transaction with a run's start or end."""

import os
import random
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, exists, select

from nightcrew.home import Home
from nightcrew.jobs import jobs, slots
from nightcrew.jobs.commands import CUT_SHORT, GATE_TEXT
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.tables import item_blobs, items
from nightcrew.runs import journal, lifecycle
from nightcrew.runs.entries import ModelFault, ModelReply
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs
from nightcrew.text import one_line
from nightcrew.units import iso

TRIES = 3
MOST_ITEMS, MOST_FILES = 1000, 10  # of one run
FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600.0

OPEN = items.c.text.is_not(None)  # waiting or set aside
WAITING = OPEN & (items.c.status == "waiting")
_FREE = ~exists().where(runs.c.id == items.c.run_id, jobs.IS_OPEN_SLOT)


def due(now: float) -> ColumnElement[bool]:
    return items.c.wake_at.is_not(None) & (items.c.wake_at <= now) & _FREE


def hasten(home: Home, job: Job) -> None:
    """At a due time, and for `cron run`, no item waits any longer."""
    home.db.execute(items.update().where(*_waiting(job)).values(wake_at=time.time()))


def offer(home: Home, job: Job) -> None:
    """Start runs for the items that are due, as far as the job has room."""
    with home.db.write():
        while has_room(home, job) and take(home, job, lifecycle.id_for(key := os.urandom(16).hex())):
            now, spec = time.time(), job.run_spec(**job.gates)
            slots.submit(home, spec, key, wake_at=now + random.uniform(0, job.spec.jitter), due_at=now, **job.stamp)


def has_room(home: Home, job: Job) -> bool:
    """One run at a time, so that each sees the state of the one before. But one that waits for a person blocks none."""
    if job.status == "paused" or (not job.spec.schedule and time.time() > job.spec.ends_at):
        return False
    ahead = jobs.open_runs(home, job.id)
    in_turn = job.spec.overlap == "allow" or all(run.waits_for_person for run in ahead)
    return in_turn and len(ahead) < min(slots.MOST_HELD, job.slots_left)


def take(home: Home, job: Job, run_id: str) -> bool:
    """Give the run the next items, if there are any."""
    if not (chosen := next_in_line(home, job, due(time.time()))):
        return False
    home.db.execute(items.update().where(items.c.id.in_([item["id"] for item in chosen])).values(run_id=run_id))
    if earlier := {item["run_id"] for item in chosen} - {None}:  # to resume one of those would do the work twice
        tried = runs.c.id.in_(earlier) | runs.c.retry.in_(earlier)
        home.db.execute(runs.update().where(tried, runs.c.status == "failed").values(retry=run_id))
    return True


def next_in_line(home: Home, job: Job, ready: ColumnElement[bool]) -> list[RowMapping]:
    """Items that have failed do not go with others, and for its last try each goes alone."""
    line = select(items).where(items.c.job_id == job.id, ready).order_by(items.c.failures, items.c.id)
    if not (first := home.db.row(line.limit(1))):
        return []
    chosen, text, files = [first], len(first["text"]), len(first["files"])
    line = line.where(items.c.failures == first["failures"]).limit(20)
    while not job.spec.each and first["failures"] < TRIES - 1:
        if not (page := home.db.rows(line.where(items.c.id > chosen[-1]["id"]))):
            break
        for item in page:
            text, files = text + len(item["text"]) + 10, files + len(item["files"])
            if text > GATE_TEXT - 1000 or files > MOST_FILES or len(chosen) >= MOST_ITEMS:
                return chosen
            chosen.append(item)
    return chosen


def of_run(home: Home, job: Job, run_id: str) -> Sequence[RowMapping]:
    return home.db.rows(select(items).where(*_held(job, run_id)).order_by(items.c.id))


def pass_on(home: Home, job: Job, run_id: str, retry_id: str) -> None:
    home.db.execute(items.update().where(*_held(job, run_id)).values(run_id=retry_id))


def settle(home: Home, job: Job, run: Run) -> list[RowMapping]:
    """What the run's end means for its items. Returns them as they now are."""
    held, now = _held(job, run.id), time.time()
    if run.status == "succeeded":
        _mark_seen(home, *held)
        return []
    if not (found := of_run(home, job, run.id)):
        return []

    def after(failures: int) -> float | None:
        return None if job.spec.schedule else now + min(FIRST_PAUSE * 2 ** min(failures, 20), LONGEST_PAUSE)

    own, failures = items.update().where(*held, items.c.status == "waiting"), found[0]["failures"]
    if run.status == "skipped" or run.reason == "approval_expired" or (run.cancel and not run.started_at):
        home.db.execute(own.values(wake_at=after(4)))
    elif _is_their_failure(home, run):
        # A script that a crash cut short may have done its work.
        aside = {"status": "aside", "aside_at": now, "wake_at": None}
        fate = aside if failures + 1 >= TRIES or run.error == CUT_SHORT else {"wake_at": after(failures)}
        home.db.execute(own.values(failures=failures + 1, error=run.error or "It was cancelled.", **fate))
    else:  # the others would fare no better
        home.db.execute(items.update().where(*_waiting(job)).values(wake_at=after(job.failures)))
    return [item for item in of_run(home, job, run.id) if item["failures"] > failures]


def _is_their_failure(home: Home, run: Run) -> bool:
    if run.started_at is None or run.reason in ("budget", "backend", "gate", "source", "workdir"):
        return False
    if run.reason not in ("model_error", "timeout"):
        return True
    fault, reply = (journal.read_last(home, run.id, kind) for kind in (ModelFault, ModelReply))
    if isinstance(fault, ModelFault) and fault.seq > (reply.seq if reply else 0):
        return fault.fault in ("too_long", "refused")
    return run.reason == "timeout" or "context window" in (run.error or "")


def retry(home: Home, job: Job) -> int:
    """Give the items that were set aside three more tries, and return how many they are."""
    aside = items.update().where(items.c.job_id == job.id, OPEN, items.c.status == "aside")
    count = home.db.execute(aside.values(status="waiting", failures=0, aside_at=None, wake_at=time.time()))
    home.db.after_commit(home.wakeup.notify)
    return count


def dismiss(home: Home, job: Job) -> int:
    """Count the items that were set aside as seen, and return how many they are."""
    with home.db.write():
        return _mark_seen(home, items.c.job_id == job.id, OPEN, items.c.status == "aside")


def _mark_seen(home: Home, *which: ColumnElement[bool]) -> int:
    home.db.execute(item_blobs.delete().where(item_blobs.c.item.in_(select(items.c.id).where(*which))))
    emptied = dict.fromkeys(("text", "files", "error", "wake_at", "aside_at"))
    return home.db.execute(items.update().where(*which).values(status="seen", **emptied))


def describe(home: Home, *conditions: ColumnElement[bool], limit: int) -> list[dict[str, Any]]:
    """Those that are set aside, then those that wait."""
    query = select(items, jobs.jobs.c.name).join(jobs.jobs).where(OPEN, *conditions)
    return [
        {"job": row["name"], "title": title(row["text"]), "aside_at": iso(row["aside_at"], home.zone)}
        | {name: row[name] for name in ("status", "failures", "error", "run_id")}
        for row in home.db.rows(query.order_by(items.c.status, items.c.id).limit(limit))
    ]


def title(text: str) -> str:
    return one_line(text.partition("\n")[0], 1000)


def _held(job: Job, run_id: str) -> list[ColumnElement[bool]]:
    return [items.c.job_id == job.id, items.c.run_id == run_id, OPEN]


def _waiting(job: Job) -> list[ColumnElement[bool]]:
    return [items.c.job_id == job.id, WAITING]
