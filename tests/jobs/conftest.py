import asyncio
import time
from datetime import datetime

import pytest
import time_machine
from sqlalchemy import select

from nightcrew.delivery.sender import Sender
from nightcrew.jobs import jobs, timer, watcher
from nightcrew.locks import try_lock
from nightcrew.runs import owners
from nightcrew.runs.tables import runs
from tests.support.running import driving


class Night:
    """The daemon's steps, taken one at a time, under a clock that the test moves."""

    def __init__(self, crew, clock):
        self.crew, self.clock = crew, clock

    def add(self, *options, name="j", schedule="* * * * *"):
        task = () if {"--script", "--prompt"} & set(options) else ("--prompt", "Go")
        timed = ("--schedule", schedule) if schedule else ()
        ran = self.crew("cron", "add", "--name", name, *timed, *task, *options, "--json")
        assert ran.code == 0, ran.err
        return ran.json

    def tick(self, seconds=60):
        self.clock.shift(seconds)
        while (timer.tick(self.crew.home) or float("inf")) <= time.time():  # on a busy machine one tick is cut short
            pass

    def work(self):
        async def until_idle(home):
            for job in jobs.where(home, jobs.jobs.c.look_at.is_not(None)):
                await watcher.look_at_due_time(home, job)
            watcher.offer_due(home)
            while due := home.db.values(select(runs.c.id).where(runs.c.wake_at <= time.time())):
                await driving(home, due[0])
            await Sender(home).flush(0)

        asyncio.run(until_idle(self.crew.home))

    def passes(self, seconds=60, times=1):
        for _ in range(times):
            self.tick(seconds)
            self.work()

    def runs(self, name="j"):
        return self.crew.json("cron", "history", name, "--limit", 1000)[::-1]

    def outcomes(self, name="j"):
        return [run["reason"] or run["status"] for run in self.runs(name)]


@pytest.fixture
def night(crew):
    """It starts at 10:59:01 UTC, and holds the daemon's lock so that no run is handed to another process."""
    start = datetime.fromisoformat("2027-01-15T10:59:01+00:00").timestamp()
    with time_machine.travel(start) as clock, try_lock(owners.daemon_lock(crew.home)):
        yield Night(crew, clock)
