"""The Dispatcher seam: who gets a queued run to a worker. It only wakes one, and the worker then claims the row."""

import asyncio
import logging
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import bindparam, func, select

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import journal, lifecycle, owners
from nightcrew.runs.journal import Event
from nightcrew.runs.records import Run, get
from nightcrew.runs.tables import runs
from nightcrew.runs.worker import Worker

REAP_EVERY = 2.0
FOLLOW_POLL = 0.1
# A process that stands in for a daemon takes what its runs wake, or a chain that fans out would start one for each.
standing_in: ContextVar[Callable[..., None]] = ContextVar("standing_in")
log = logging.getLogger(__name__)

WAKEABLE = (runs.c.wake_at.is_not(None), runs.c.status != "running", runs.c.root == runs.c.id)
_DUE = (
    select(runs.c.id)
    .where(*WAKEABLE, runs.c.wake_at <= bindparam("now"))
    .order_by(runs.c.priority.desc(), runs.c.wake_at)
    .limit(bindparam("room"))
)
_NEXT = select(func.min(runs.c.wake_at)).where(*WAKEABLE, runs.c.wake_at > bindparam("now"))


class Dispatcher(Protocol):
    async def serve(self, worker: Worker) -> None:
        """Drive due runs, and those of dead owners, until cancelled. Outlives a database that fails for a while."""

    async def drain(self) -> None:
        """After `serve`, wait for the runs in flight. Cancelling this interrupts them."""


class LocalDispatcher:
    """A small loop over `runs`, for the one daemon of a home."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._reaped = 0.0

    async def serve(self, worker: Worker) -> None:
        await worker.home.bell.repeat(lambda: self._start_due(worker))

    async def drain(self) -> None:
        await asyncio.gather(*self._tasks.values())

    def _start_due(self, worker: Worker) -> float | None:
        home, now = worker.home, time.time()
        if abs(now - self._reaped) > REAP_EVERY:
            lifecycle.reap(home)
            self._reaped = now
        if (room := home.config.daemon.concurrency - len(self._tasks)) <= 0:
            return None
        for run_id in home.db.values(_DUE, {"now": now, "room": room}):
            if run_id not in self._tasks:
                self._tasks[run_id] = asyncio.create_task(self._drive(worker, run_id))
        return next_wake(home, now)

    async def _drive(self, worker: Worker, run_id: str) -> None:
        try:
            await drive_unattended(worker, run_id)
        finally:
            del self._tasks[run_id]
            worker.home.bell.ring_here()


def next_wake(home: Home, now: float) -> float | None:
    wake_at: float | None = home.db.value(_NEXT, {"now": now})
    return wake_at


async def drive_unattended(worker: Worker, run_id: str) -> None:
    """If the database fails under a run, put the run back in the queue once the database works again."""
    try:
        await worker.drive(run_id)
    except Exception as error:
        log.error("Run %s stopped: %s", run_id, error, exc_info=not isinstance(error, NightcrewError))
        mine = (runs.c.root == run_id) & (runs.c.owner == owners.me(worker.home))
        while not worker.draining:
            await asyncio.sleep(REAP_EVERY)
            try:
                return lifecycle.interrupt(worker.home, mine)
            except NightcrewError:
                continue


def spawn(home: Home, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a nightcrew command that outlives this process and its terminal."""
    (home.path / "logs").mkdir(exist_ok=True)
    with (home.path / "logs" / "stderr.log").open("ab") as errors:
        return subprocess.Popen(
            [sys.executable, "-m", "nightcrew", "--home", str(home.path), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd="/",
            start_new_session=True,
        )


@dataclass(frozen=True)
class Detached:
    """Equal for one command, so that a transaction which wakes a thousand runs starts one process."""

    home: Home
    command: tuple[str, ...]

    def __call__(self, *arguments: str) -> None:
        spawn(self.home, *self.command, *dict.fromkeys(arguments))


@contextmanager
def together(home: Home) -> Iterator[None]:
    """One process takes all the runs that are handed over in here, however many transactions that takes."""
    take, woken = standing_in.get(Detached(home, ("runs", "work"))), list[str]()
    token = standing_in.set(lambda *run_ids: woken.extend(run_ids))
    try:
        yield
    finally:
        standing_in.reset(token)
        home.db.after_commit(lambda: woken and take(*woken))  # in a caller's transaction, they are still to come


def hand_over(home: Home, run: Run) -> None:
    """See that a run which is due gets a worker: the daemon, or else a process that ends with the run."""
    if any(feature.takes_over(home, run) for feature in home.features):
        return
    runs_here = not home.db.shared or run.queue in owners.queues_here(home)
    if not run.finished and run.status != "running" and not owners.daemon_runs(home, run.queue) and runs_here:
        home.db.after_commit(standing_in.get(Detached(home, ("runs", "work"))), run.root)


async def follow(home: Home, run_id: str, after: int = 0, *, through_outages: bool = True) -> AsyncIterator[Event]:
    """A run's events as they are committed, until it is over or needs a person to go on."""
    while True:
        lifecycle.reap(home)
        run = get(home, run_id)
        for event in journal.read(home, run_id, after):
            after = event.seq
            yield event
        if run.finished or _stands_still(home, run) or (run.status == "waiting" and not through_outages):
            return
        await asyncio.sleep(FOLLOW_POLL)


def _stands_still(home: Home, run: Run) -> bool:
    due = run.wake_at is not None and run.wake_at <= time.time()
    if run.status == "interrupted":
        return not (due and (run.cancel or owners.daemon_runs(home, run.queue)))
    return run.waits_for_person and not due
