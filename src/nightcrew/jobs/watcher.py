"""The daemon's part in watching: when to look at each source, and what to do if it is down.

A look is no run, so a source with nothing new needs no worker.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Text, cast, select

from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import after_run, items, jobs, slots
from nightcrew.jobs.intake import Intake, SourceDownError
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.sources import Source
from nightcrew.jobs.tables import items as item_table
from nightcrew.jobs.tables import jobs as table
from nightcrew.runs import owners
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.spec import this_machine

REST = 0.1  # wake-ups can come by the thousand
FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0
RECORD_EVERY = 900.0  # while a source stays down
NOTHING_NEW = "The source has nothing new."
log = logging.getLogger(__name__)

_WANTED = select(table.c.id, cast(table.c.spec, Text).label("spec"), table.c.look_at).where(
    table.c.watch.is_not(None), (table.c.status == "active") | table.c.look_at.is_not(None)
)


class Watcher:
    """Keeps a task for each watching job, and starts the runs of items whose pause is over."""

    def __init__(self, home: Home) -> None:
        self._home, self._tended_at = home, 0.0
        self._tasks: dict[tuple[Any, ...], asyncio.Task[None]] = {}

    async def serve(self) -> None:
        try:
            await self._home.wakeup.repeat(self._tend)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _tend(self) -> float | None:
        if time.monotonic() - self._tended_at < REST:
            return time.time() + REST
        home, self._tended_at = self._home, time.monotonic()
        rows = home.db.rows(_WANTED)
        wanted = {(row["id"], row["spec"]) for row in rows} | {
            (row["id"], row["spec"], "due") for row in rows if row["look_at"]
        }
        for key in self._tasks.keys() - wanted:
            self._tasks.pop(key).cancel()
        for key in wanted:
            if key not in self._tasks or (len(key) > 2 and self._tasks[key].done()):
                self._tasks[key] = asyncio.create_task(_attend(home, key[0], due=len(key) > 2))
        offer_due(home)
        return None


def offer_due(home: Home) -> None:
    for job_id in home.db.values(select(item_table.c.job_id).where(items.due(time.time())).distinct()):
        with suppress(UsageError):  # its spec is broken, and each look tells of that
            if (job := jobs.get(home, job_id)) and items.has_room(home, job):
                items.offer(home, job)


async def _attend(home: Home, job_id: str, *, due: bool) -> None:
    while True:
        try:
            if not (job := jobs.get(home, job_id)) or not _is_ours(home, job):
                return
            await (look_at_due_time if due else _follow)(home, job)
            return
        except Exception as error:
            log.error("Watching for job %s: %s", job_id, error, exc_info=not isinstance(error, NightcrewError))
            await asyncio.sleep(FIRST_PAUSE)


def _is_ours(home: Home, job: Job) -> bool:
    if not home.db.shared:
        return True
    run, local = job.spec.run, False
    with suppress(UsageError):
        local = Intake(home, job.id, job.spec).source.local
    return run.machine == this_machine() if local and not run.label else run.queue in owners.queues_here(home)


async def look_at_due_time(home: Home, job: Job) -> None:
    """The timer has asked for this, in `look_at`. A slot that starts nothing leaves a row, as a gate's does."""
    due, failure = job.look_at or 0, None
    try:
        await Intake(home, job.id, job.spec).look_once()
    except (SourceDownError, UsageError) as error:
        failure = Failed("source", str(error))
    with home.db.write():
        if not (current := jobs.get(home, job.id)) or current.look_at is None:  # paused, or another daemon was first
            return
        job = jobs.change(home, current, look_at=None if current.look_at == due else current.look_at)
        home.db.after_commit(home.wakeup.notify_here)
        items.hasten(home, job)
        if failure:
            _note_down(home, job, f"job {job.id} {due}", failure)
        else:
            _note_up(home, job)
            if not items.next_in_line(home, job, items.due(time.time())):
                slots.skip(home, job, f"job {job.id} {due}", due, Outcome("skipped", "gate", NOTHING_NEW))
        items.offer(home, job)


async def _follow(home: Home, job: Job) -> None:
    """Look whenever the source may have more, until the job changes. One with a schedule only needs its first look."""
    changed, pause = asyncio.Event(), FIRST_PAUSE
    intake, listening = None, None
    try:
        while time.time() <= job.spec.ends_at:
            changed.clear()
            try:
                intake = intake or Intake(home, job.id, job.spec)
                if job.spec.schedule and (job.spec.backfill or intake.has_begun()):
                    return
                listening = listening or asyncio.create_task(_keep_listening(intake.source, changed))
                wait, pause, failure = await intake.look() or intake.source.every, FIRST_PAUSE, None
            except (SourceDownError, UsageError) as error:
                wait, pause, failure = pause, min(2 * pause, LONGEST_PAUSE), Failed("source", str(error))
            if job.spec.schedule and failure:
                return  # its due times will tell of it
            _after_look(home, job.id, failure)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(wait, job.spec.ends_at - time.time()))
        jobs.change(home, job, status="done")
    finally:
        if listening:
            listening.cancel()


def _after_look(home: Home, job_id: str, failure: Failed | None) -> None:
    if not (job := jobs.get(home, job_id)):
        return
    if failure:
        since = job.down_at or time.time()
        _note_down(home, job, f"job {job.id} down {since} {(time.time() - since) // RECORD_EVERY}", failure, since)
    else:
        _note_up(home, job)
    if items.next_in_line(home, job, items.due(time.time())):
        items.offer(home, job)


def _note_down(home: Home, job: Job, key: str, failure: Failed, since: float | None = None) -> None:
    with home.db.write():
        jobs.change(home, job, down_at=since or time.time())
        slots.skip(home, job, key, time.time(), failure)


def _note_up(home: Home, job: Job) -> None:
    if job.down_at:
        with home.db.write():
            after_run.source_is_back(home, jobs.change(home, job, down_at=None))


async def _keep_listening(source: Source, changed: asyncio.Event) -> None:
    """A lost connection is no failure of the job's. The look that follows finds out whether the source is down."""
    pause = 1.0
    while True:
        began = time.monotonic()
        try:
            await source.listen(changed.set)
        except Exception as error:
            log.info("Listening to %s stopped: %s", source.watch.address, error)
        pause = 1.0 if time.monotonic() - began > LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
        await asyncio.sleep(pause)
        changed.set()
