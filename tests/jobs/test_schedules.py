from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.jobs.schedules import parse_schedule

CHANGES = {
    "Europe/Berlin": ("2027-03-28", "2027-10-31"),
    "America/New_York": ("2027-03-14", "2027-11-07"),
    "America/Santiago": ("2027-04-04", "2027-09-05"),
    "Australia/Lord_Howe": ("2027-04-04", "2027-10-03"),
    "Asia/Kathmandu": ("2027-01-01",),
}
NEAR_A_CHANGE = st.sampled_from([(zone, day) for zone, days in CHANGES.items() for day in days])


@pytest.mark.parametrize(
    ("schedule", "times"),
    [
        ("0 9 * * 1-5", ["01-15T09:00:00", "01-18T09:00:00"]),
        ("0 9 * jan SUN", ["01-17T09:00:00", "01-24T09:00:00"]),
        ("0 9 * * 7", ["01-17T09:00:00", "01-24T09:00:00"]),
        ("0 0 L * *", ["01-31T00:00:00", "02-28T00:00:00"]),
        ("0 0 * * 1#2", ["02-08T00:00:00", "03-08T00:00:00"]),
        ("*/20 * * * * *", ["01-15T08:00:20", "01-15T08:00:40"]),
        ("@daily", ["01-16T00:00:00", "01-17T00:00:00"]),
        ("every 90m", ["01-15T09:30:00", "01-15T11:00:00"]),
        ("in 2h", ["01-15T10:00:00"]),
        ("at 2027-03-01 14:00", ["03-01T14:00:00"]),
        ("2027-03-01T14:00+01:00", ["03-01T13:00:00"]),
        ("RRULE:FREQ=WEEKLY;BYDAY=MO;BYHOUR=9", ["01-18T09:00:00", "01-25T09:00:00"]),
    ],
)
def test_each_form(crew, schedule, times):
    found = crew.json("cron", "next", schedule, "--after", "2027-01-15 08:00", "--count", 2)
    assert found == [f"2027-{time}+00:00" for time in times]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("30m", "'every 30m'"),
        ("at 2001-01-01", "past"),
        ("0 0 30 2 *", "never"),
        ("0 25 * * *", "0-23"),
        ("every day at 9am", "in cron"),
    ],
)
def test_a_bad_schedule_is_refused(crew, schedule, cause):
    ran = crew("cron", "add", "--name", "j", "--prompt", "Go", "--schedule", schedule)
    assert (ran.code, cause in ran.err) == (2, True)


@pytest.mark.parametrize(
    "times",
    [
        ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"],
        ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"],
    ],
)
def test_half_past_two_fires_once_when_the_clocks_change(crew, times):
    options = ("--tz", "Europe/Berlin", "--after", times[0][:10], "--count", 2)
    assert crew.json("cron", "next", "30 2 * * *", *options) == times


@given(NEAR_A_CHANGE, st.integers(0, 86400), st.sampled_from([0, 1, 2, 3, 12, 23]), st.integers(0, 59), st.booleans())
def test_a_daily_job_fires_once_a_day(change, lead, hour, minute, as_rule):
    zone = ZoneInfo(change[0])
    now = datetime.fromisoformat(change[1]).replace(tzinfo=zone).timestamp() - 2 * 86400 - lead
    text = f"RRULE:FREQ=DAILY;BYHOUR={hour};BYMINUTE={minute}" if as_rule else f"{minute} {hour} * * *"
    schedule, days = parse_schedule(text, zone, now), []
    for _ in range(6):
        now = schedule.next(now)
        days.append(datetime.fromtimestamp(now, zone).toordinal())
    assert days == list(range(days[0], days[0] + 6))


@given(
    NEAR_A_CHANGE,
    st.integers(-7200, 14400),
    st.sampled_from(["*/15 * * * *", "30 * * * *", "0,30 1-3 * * *", "every 25m", "RRULE:FREQ=MINUTELY;INTERVAL=20"]),
)
def test_due_times_only_rise(change, offset, text):
    zone = ZoneInfo(change[0])
    times = [datetime.fromisoformat(change[1]).replace(tzinfo=zone).timestamp() + offset]
    schedule = parse_schedule(text, zone, times[0])
    for _ in range(12):
        times.append(schedule.next(times[-1]))
    assert times == sorted(set(times))
    assert times[1:] == schedule.upcoming(times[0], 12)
