"""Every way to write a schedule, and when each is next due."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from nightcrew.errors import UsageError, suggest
from nightcrew.units import format_duration, format_time, parse_duration, parse_time, wall_time

ALIASES = {
    "@minutely": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FORMS = "'0 9 * * 1-5', '@daily', 'every 90m', 'in 2h', 'at 2027-03-01 14:00' or 'RRULE:FREQ=WEEKLY;BYDAY=MO'"
_CLOCK = (("h", 24), ("m", 60), ("s", 60))  # the first fields of cron, from the right
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# All of cron's fields, from the right: the values that each goes round, and their names.
_ROUNDS = ((range(7), _DAYS), (range(1, 13), _MONTHS), (range(1, 32), ()), (range(24), ()), *[(range(60), ())] * 2)
_RULE_STEPS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600}


@dataclass(frozen=True)
class Schedule:
    words: str
    _candidates: Callable[[float], Iterable[float]]

    def times(self, after: float) -> Iterator[float]:
        """Due times that only rise. Around a clock change the candidates may repeat or step back."""
        for candidate in self._candidates(after):
            if candidate > after:
                yield candidate
                after = candidate

    def next(self, after: float) -> float | None:
        return next(self.times(after), None)

    def upcoming(self, after: float, how_many: int) -> list[float]:
        return list(islice(self.times(after), how_many))

    def until(self, end: float) -> "Schedule":
        return Schedule(self.words, lambda after: takewhile(lambda moment: moment <= end, self.times(after)))


def parse_schedule(text: str, zone: ZoneInfo, anchor: float) -> Schedule:
    """`anchor` is when the schedule was set: `every`, `in` and a rule count from it."""
    text = " ".join(text.split())
    word, _, rest = text.partition(" ")
    match word.lower():
        case "every" if re.search(r"(?i)\b(at|on|(mon|tues|wednes|thurs|fri|satur|sun|week)days?|month|year)\b", rest):
            raise UsageError(f"'{text}' is no plain interval. Write it in cron: '0 9 * * MON' is Mondays at 09:00.")
        case "every":
            return _interval(rest if rest[:1].isdigit() else f"1 {rest}", anchor)
        case "in":
            return _once(anchor + parse_duration(rest), zone)
        case "at":
            return _once(parse_time(rest, zone), zone)
        case alias if alias.startswith("@"):
            if text.lower() not in ALIASES:
                raise UsageError(f"Unknown schedule '{text}'. {suggest(text, ALIASES)}")
            return _cron(ALIASES[alias], zone)
        case rule if rule.startswith("rrule:"):
            return _rule(text.upper().removeprefix("RRULE:").strip(" ;"), zone, anchor)
    if re.match(r"\d{4}-?\d\d-?\d\d", text):
        return _once(parse_time(text, zone), zone)
    if re.fullmatch(r"[\d.]+ ?[a-zA-Z]*", text):
        raise UsageError(
            f"The schedule '{text}' could mean once or again and again. Write 'in {text}' or 'every {text}'."
        )
    if len(text.split()) not in (5, 6):
        raise UsageError(f"'{text}' is not a schedule (cron has five fields, or six). Write it like {FORMS}.")
    return _cron(text.replace("?", "*"), zone)  # as Quartz and OpenClaw write "any day"


def parse_upcoming(text: str, zone: ZoneInfo, now: float) -> Schedule:
    """A schedule that is set now, and will fire."""
    schedule = parse_schedule(text, zone, now)
    for field, (unit, most) in zip(text.split()[-4::-1], _CLOCK, strict=False):
        if (step := re.fullmatch(r"\*/(\d+)", field)) and int(step[1]) > most:
            raise UsageError(f"In cron, '{field}' starts over every {most}{unit}. Write 'every {step[1]}{unit}'.")
    if schedule.next(now) is None:
        raise UsageError(f"The schedule '{text}' would never fire: it is in the past, or no date fits it.")
    return schedule


def _once(moment: float, zone: ZoneInfo) -> Schedule:
    return Schedule(f"Once, on {format_time(moment, zone)}", lambda after: [moment])


def _interval(text: str, anchor: float) -> Schedule:
    if (step := parse_duration(text)) < 1:
        raise UsageError(f"'every {text}' is too often. The shortest interval is 1s.")
    return Schedule(
        f"Every {format_duration(step)}",
        lambda after: (anchor + step * n for n in count(max(int((after - anchor) // step), 1))),
    )


def _unwrapped(part: str, values: range, names: tuple[str, ...]) -> str:
    """A range that goes round the end of its field, as SAT-SUN and 22-2 do, becomes a list."""
    numbers = {f"{n:0{width}}": n for n in values for width in (1, 2)} | dict(zip(names, values, strict=False))
    found = re.fullmatch(r"(\w+)-(\w+)(?:/([1-9]\d?))?", part.upper())
    if not found:
        return part
    first, last = (7 if end == "7" and names is _DAYS else numbers.get(end) for end in found.group(1, 2))
    if first is None or last is None or first <= last:
        return part
    return ",".join(map(str, [*range(first, values.stop), *range(values.start, last + 1)][:: int(found[3] or 1)]))


def _cron(written: str, zone: ZoneInfo) -> Schedule:
    fields = zip(reversed(written.split()), _ROUNDS, strict=False)
    text = " ".join([",".join(_unwrapped(part, *kind) for part in field.split(",")) for field, kind in fields][::-1])
    try:
        words = CronSim(text, datetime.now(zone)).explain()
    except CronSimError as error:
        field = str(error).removeprefix("Bad ").lower()
        ranges = {
            "hour": "0-23",
            "day-of-month": "1-31 or L, and the month must have that day, or it would never fire",
            "month": "1-12 or JAN-DEC",
            "day-of-week": "0-7 or SUN-SAT",
        }
        raise UsageError(
            f"The schedule '{written}' has a bad {field} field. It takes {ranges.get(field, '0-59')}."
        ) from None
    minute, hour = text.split()[-5:-3]
    if minute.startswith("*") or hour.startswith("*"):  # a rhythm, which follows real time through a clock change
        return Schedule(
            words, lambda after: (t.timestamp() for t in CronSim(text, datetime.fromtimestamp(after, zone)))
        )
    return Schedule(words, lambda after: (wall_time(t, zone) for t in CronSim(text, _on_the_wall(after, zone))))


def _rule(text: str, zone: ZoneInfo, anchor: float) -> Schedule:
    from dateutil.rrule import rrulestr

    try:
        parts = dict(part.split("=") for part in text.split(";"))
        until = parts.pop("UNTIL", "")
        end = parse_time(f"{until}T235959" if until.isdigit() else until, zone) if until else float("inf")
        start, step = _rule_start(parts, _on_the_wall(anchor, zone))
        rule = ";".join(f"{name}={value}" for name, value in parts.items())
        # dateutil searches up to the year 9999. The calendar repeats every 400 years, so start near that.
        fires = next(iter(rrulestr(rule, dtstart=start.replace(year=start.year + 7600))), None)
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"The rule '{text}' cannot be read ({error}). Write it like RRULE:FREQ=WEEKLY;BYDAY=MO;BYHOUR=9."
        ) from None

    def candidates(after: float) -> Iterator[float]:
        # A frequent rule is restarted near `after`, as walking from its anchor would take ever longer.
        skipped = max((_on_the_wall(after, zone) - start) // step - 1, 0) * step if step else timedelta()
        times = (wall_time(time, zone) for time in rrulestr(rule, dtstart=start + skipped)) if fires else ()
        return takewhile(lambda time: time <= end, times)

    return Schedule(f"By the rule {text}", candidates)


def _rule_start(parts: dict[str, str], anchor: datetime) -> tuple[datetime, timedelta | None]:
    """A rule takes what it does not name from its start, but whoever names an hour means the top of it."""
    interval, unit = int(parts.get("INTERVAL", 1)), _RULE_STEPS.get(parts["FREQ"])
    if interval < 1 or (unit and "BYSETPOS" in parts):
        raise ValueError("INTERVAL must be 1 or more, and BYSETPOS needs a FREQ of DAILY or longer")
    if "BYHOUR" in parts and unit in (None, 3600):
        parts.setdefault("BYMINUTE", "0")
    if {"BYHOUR", "BYMINUTE"} & parts.keys() and unit != 1:
        parts.setdefault("BYSECOND", "0")
    start = anchor.replace(microsecond=0)
    if "COUNT" in parts:  # an occurrence at the very start is already past, and would use one up
        start += timedelta(seconds=1)
    return start, timedelta(seconds=unit * interval) if unit and "COUNT" not in parts else None


def _on_the_wall(moment: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)
