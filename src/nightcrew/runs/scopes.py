"""The usual scopes: a typed command's run, the runs of a detached process, and all that a daemon has due."""

import math
import os
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, bindparam, func, select

from nightcrew.home import Home
from nightcrew.runs import dispatch, lifecycle, owners, records
from nightcrew.runs.feature import features
from nightcrew.runs.records import Run
from nightcrew.runs.scope import Scope
from nightcrew.runs.spec import this_machine
from nightcrew.runs.tables import runs

POLL = 0.2
DETACHED_PATIENCE = 3600.0
RUNS_PER_WORKER = 16  # beyond this many, another worker is started if there is a core for it
UNCLAIMED = 4  # at most so many runs were started just now, and still look due
WARM_UP = 15.0  # a worker is started this long before it is needed

WAKEABLE = (runs.c.wake_at.is_not(None), runs.c.status != "running", runs.c.root == runs.c.id)
_DUE = (
    select(runs.c.id)
    .where(*WAKEABLE, runs.c.wake_at <= bindparam("now"))
    .order_by(runs.c.priority.desc(), runs.c.wake_at)
    .limit(bindparam("room"))
)
_NEXT = select(func.min(runs.c.wake_at)).where(*WAKEABLE, runs.c.wake_at > bindparam("now"))
_SOON = select(runs.c.queue, func.count().label("runs")).where(*WAKEABLE, runs.c.wake_at <= bindparam("until"))
_SOON = _SOON.group_by(runs.c.queue)
_IN_FLIGHT = select(func.count()).where(runs.c.owner.like(bindparam("machine")), runs.c.background)


@dataclass
class Foreground(Scope):
    """One run that someone is watching, until it ends or parks."""

    run_id: str
    attended: bool = False
    patience: float = Scope.patience
    _driven: bool = field(default=False, init=False)
    _in_line: bool = field(default=False, init=False)

    def due(self, busy: Collection[str]) -> list[str]:
        if busy:
            return []
        run = records.get(self.home, self.run_id)
        self._in_line = self._driven and run.waits_its_turn and (run.wake_at or 0) > time.time()
        return [run.id] if not self._driven or (run.waits_its_turn and not self._in_line) else []

    def next_look(self, busy: Collection[str]) -> float | None:
        return time.time() + POLL if self._in_line else None

    def senders(self) -> ColumnElement[bool]:
        return runs.c.id == self.run_id

    def stopped(self, run_id: str, run: Run | None) -> None:
        self._driven = True

    def abandon(self) -> None:
        """A run whose watcher has left must not start later, unseen."""
        with self.home.db.write():
            run = records.get(self.home, self.run_id)
            if run.waits_its_turn and not run.background:
                left = dict.fromkeys(("owner", "wake_at", "reason", "error"))
                lifecycle.change(self.home, run.id, status="interrupted", **left)


@dataclass
class Detached(Scope):
    """With no daemon: these runs and those that they wake, until each ends or waits for a person."""

    run_ids: list[str]
    _open: dict[str, float] = field(default_factory=dict, init=False)  # when each is due

    background = True

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._open = dict.fromkeys(self.run_ids, 0)
        with dispatch.adopting(self._adopt):
            yield
        self.patience = Scope.patience if owners.daemon_runs(self.home) else DETACHED_PATIENCE

    def _adopt(self, *run_ids: str) -> None:
        self.run_ids += run_ids
        self._open |= dict.fromkeys(run_ids, 0)
        self.home.wakeup.notify_here()

    def due(self, busy: Collection[str]) -> list[str]:
        found = records.newest(self.home, runs.c.id.in_(self._open.keys() - set(busy)))[::-1]
        self._open = dict.fromkeys(busy, 0.0) | {run.id: run.wake_at or 0 for run in found if self._is_ours(run)}
        due = [run_id for run_id, at in self._open.items() if run_id not in busy and at <= time.time()]
        return due[: max(self.home.config.daemon.concurrency - len(busy), 0)]

    def _is_ours(self, run: Run) -> bool:
        if run.wake_at is None or run.status == "running":
            return False
        return run.is_due or not (run.waits_for_person or owners.daemon_runs(self.home, run.queue))

    def next_look(self, busy: Collection[str]) -> float | None:
        later = (at for at in self._open.values() if at > time.time())
        return min(later, default=time.time() + POLL) if self._open else None

    def senders(self) -> ColumnElement[bool]:
        return runs.c.id.in_(bindparam("adopted", expanding=True, callable_=lambda: self.run_ids))


@dataclass
class Everything(Scope):
    """One of the daemon's workers: whatever is due, up to its share of `daemon.concurrency`, until it may rest."""

    number: int  # from 0
    _needed_at: float = field(default_factory=time.monotonic, init=False)

    background = True
    patience = 0.0

    def due(self, busy: Collection[str]) -> list[str]:
        if (room := share_of(self.home, self.number) - len(busy)) <= 0:
            return []
        found = self.home.db.values(_DUE, {"now": time.time(), "room": room + UNCLAIMED})
        return [run_id for run_id in found if run_id not in busy][:room]

    def next_look(self, busy: Collection[str]) -> float | None:
        """The first worker stays while it has any work. The others stay while the load calls for them."""
        if not busy and time.monotonic() - self._needed_at > self.home.config.daemon.rest_after:
            if workers_wanted(self.home) <= self.number:
                return None
            self.stay_awake()
        return next_wake(self.home) or math.inf

    def senders(self) -> bool:
        return True

    def stopped(self, run_id: str, run: Run | None) -> None:
        if self.number == 0:
            self.stay_awake()

    def stay_awake(self) -> None:
        self._needed_at = time.monotonic()


def next_wake(home: Home) -> float | None:
    wake_at: float | None = home.db.value(_NEXT, {"now": time.time()})
    return wake_at


def most_workers(home: Home) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, math.ceil(home.config.daemon.concurrency / RUNS_PER_WORKER))


def share_of(home: Home, number: int) -> int:
    """How many runs a worker may have in flight. The shares add up to `daemon.concurrency`."""
    most = most_workers(home)
    return len(range(number, home.config.daemon.concurrency, most)) if number < most else 0


def workers_wanted(home: Home) -> int:
    """For the work in flight on this machine, and the work that is about to come due."""
    until, here = time.time() + WARM_UP, owners.queues_here(home)
    load = sum(
        row["runs"] for row in home.db.rows(_SOON, {"until": until}) if not home.db.shared or row["queue"] in here
    )
    load += home.db.value(_IN_FLIGHT, {"machine": f"%@{this_machine()}"})
    load += sum(feature.backlog(home, until) for feature in features(home))
    most = most_workers(home)
    return min(most, math.ceil(load / min(RUNS_PER_WORKER, share_of(home, most - 1))))
