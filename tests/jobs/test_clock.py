import time

import pytest

from nightcrew.delivery.outbox import outbox
from nightcrew.jobs.clock import DOUBT, Clock

YEAR = 365 * 86400
SCRIPT = ("--script", "echo hi")


def passes(night, clock, seconds):
    night.clock.shift(seconds)
    while (clock.tick() or float("inf")) <= time.time():
        pass
    night.work()


@pytest.mark.both_databases
def test_jobs_go_on_after_a_minute_in_next_year(night, crew):
    night.add(*SCRIPT, name="every", schedule="every 1h")
    night.add(*SCRIPT, name="once", schedule="in 50m")
    night.add(*SCRIPT, "--until", "2027-02-01", name="until", schedule="@hourly")
    night.add(*SCRIPT, "--missed", "all", name="all", schedule="every 1h")
    clock = Clock(crew.home)
    for seconds in (0, YEAR, 60, -YEAR):
        passes(night, clock, seconds)
    assert night.outcomes("once") == night.outcomes("all") == []
    passes(night, clock, 3600)
    done = {name: night.outcomes(name).count("succeeded") for name in ("every", "once", "until", "all")}
    assert done == {"every": 2, "once": 1, "until": 2, "all": 1}


def test_a_leap_that_lasts_is_believed(night, crew):
    night.add(*SCRIPT, schedule="in 50m")
    clock = Clock(crew.home)
    for seconds in (0, YEAR, DOUBT + 1):
        passes(night, clock, seconds)
    assert night.outcomes() == ["succeeded"]


def test_a_new_daemon_mends_what_a_wrong_clock_left(night, crew):
    night.add(*SCRIPT, "--output", "file:out", schedule="every 1h")
    night.add(*SCRIPT, name="ran", schedule="in 50m")
    night.add(*SCRIPT, "--missed", "skip", name="missed", schedule="in 50m")
    night.add(*SCRIPT, "--until", "2027-02-01", name="until", schedule="every 1h")
    night.tick(YEAR)
    night.clock.shift(-YEAR)
    passes(night, Clock(crew.home), 0)
    assert night.outcomes().count("succeeded") == 1
    crew.home.db.execute(
        outbox.update().where(outbox.c.target != "log").values(status="pending", next_at=time.time() + YEAR)
    )
    clock = Clock(crew.home)
    passes(night, clock, 0)
    assert {delivery["status"] for delivery in crew.json("deliveries", "list")} == {"sent"}
    passes(night, clock, 3001)
    passes(night, clock, 600)
    done = {name: night.outcomes(name).count("succeeded") for name in ("j", "ran", "missed", "until")}
    assert done == {"j": 2, "ran": 1, "missed": 1, "until": 1}
