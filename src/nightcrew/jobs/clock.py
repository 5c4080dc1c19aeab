"""Keeping the timer going when the machine's clock jumps.

Only what is still to come is moved, and no record of the past: it may be the new time that is wrong.
"""

import logging
import time

from sqlalchemy import func, select

from nightcrew.delivery.outbox import outbox
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs, timer
from nightcrew.jobs.tables import jobs as table
from nightcrew.runs.tables import runs
from nightcrew.store.database import in_pages
from nightcrew.store.schema import metadata
from nightcrew.units import format_duration

SET_BACK = 60.0  # less than this is soon made up
LEAP = 7 * 86400.0  # less than this may be a laptop's sleep
DOUBT = 300.0  # how long the clock must stand by a leap
STEP = 200
log = logging.getLogger(__name__)


class Clock:
    """The daemon's timer, with a memory of what time it last was."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._last: float | None = None
        self._doubted_until = 0.0
        self._spared: set[str] = set()

    def tick(self) -> float | None:
        home, now = self._home, time.time()
        last = self._last or max(now, home.db.value(select(func.max(runs.c.created_at))) or now)
        if now < last - SET_BACK:
            log.warning("The clock went back by %s. Due times are worked out afresh.", format_duration(last - now))
            rewind(home, now)
            self._doubted_until = 0.0
        elif now > last + LEAP:
            log.warning(
                "The clock leapt ahead by %s. No job ends until the new time has held.", format_duration(now - last)
            )
            self._doubted_until, self._spared = now + DOUBT, set()
        self._last = now
        return timer.tick(home, spared=self._spared if now < self._doubted_until else None)


def rewind(home: Home, now: float) -> None:
    """Bring back what was put off by a later time than `now`. A run or a message that is early just waits again."""
    waits = [each.c.wake_at for each in metadata.tables.values() if "wake_at" in each.c]
    for column in (*waits, outbox.c.next_at):
        home.db.execute(column.table.update().where(column > now).values({column: now}))
    written_off = select(runs.c.job_id).where(runs.c.created_at > now, runs.c.reason == "missed")
    put_off = (table.c.next_at > now) | ((table.c.status == "done") & table.c.id.in_(written_off))
    for step in in_pages(home.db.values(select(table.c.id).where(put_off)), STEP):
        with home.db.write():
            for job in jobs.where(home, table.c.id.in_(step), put_off):
                try:
                    standing = job.standing(now)
                except (UsageError, ValueError, OverflowError):  # the timer tells of it
                    continue
                if standing["next_at"] and standing["next_at"] != job.next_at:
                    jobs.change(home, job, **standing)
    home.wakeup.notify()
