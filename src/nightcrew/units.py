"""Durations, times, zones and money, as people write and read them.

Inside the program a time is seconds since the epoch, and money is a whole number of nanodollars.
"""

import re
import time
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, available_timezones

from nightcrew.errors import UsageError, suggest

NANO = 10**9
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = r"(\d+(?:\.\d+)?)\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
_LONGEST = 100 * 365 * 86400


def parse_duration(value: str | float) -> float:
    """Seconds, from `90`, `90s`, `5m`, `1h30m` or `2 days`."""
    text = re.sub(r"^([\d.]+)$", r"\1s", str(value).strip().lower())
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise UsageError(f"'{value}' is not a duration. Write it like 90, 90s, 5m, 2h or 1d.")
    seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_TERM, text))
    if seconds > _LONGEST:
        raise UsageError(f"'{value}' is longer than the limit of 100 years.")
    return seconds


def format_duration(seconds: float) -> str:
    """The exact duration, in a form that `parse_duration` reads."""
    terms = []
    for unit in "dhms":
        count, seconds = (round(seconds, 3), 0) if unit == "s" else divmod(seconds, _SECONDS[unit])
        if count:
            terms.append(f"{count:g}{unit}")
    return "".join(terms) or "0s"


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = available_timezones()
        by_city = [zone for zone in zones if zone.lower().endswith("/" + name.lower().replace(" ", "_"))]
        hint = suggest(min(by_city, default=name), zones)
        # The nearest spelling of PST or UTC+2 is another time, and the first few zones are no help.
        if re.fullmatch(r"[A-Z]{2,4}|.*[+-][\d:]+", name) or not hint.endswith("?"):
            hint = "Name a place, such as America/Los_Angeles or Europe/Berlin."
        raise UsageError(f"Unknown time zone '{name}'. {hint}") from None


def machine_zone() -> str:
    from tzlocal import get_localzone_name

    return get_localzone_name() or "UTC"


def wall_time(naive: datetime, zone: tzinfo) -> float:
    """When the zone's clocks first show `naive`; for a time that they skip, when they have jumped past it."""
    moment = naive.replace(tzinfo=zone, fold=0).timestamp()
    while datetime.fromtimestamp(moment, zone).replace(tzinfo=None) > naive:
        earlier = moment - (moment % 60 or 60)
        if datetime.fromtimestamp(earlier, zone).replace(tzinfo=None) < naive:
            break
        moment = earlier
    return moment


def parse_time(text: str, zone: tzinfo) -> float:
    """An ISO 8601 time. Without an offset it is read in `zone`."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        seconds = moment.timestamp() if moment.tzinfo else wall_time(moment, zone)
        return datetime.fromtimestamp(seconds, zone).timestamp()  # one that cannot be shown must not be stored
    except (ValueError, OverflowError):
        raise UsageError(f"'{text}' is not a time. Write it like 2027-03-01 14:00 or 2027-03-01T14:00+01:00.") from None


def iso(moment: float | None, zone: tzinfo = UTC) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, zone).isoformat()


def format_time(moment: float | None, zone: tzinfo) -> str:
    if moment is None:
        return "-"
    local = datetime.fromtimestamp(moment, zone)
    return local.strftime("%a %Y-%m-%d %H:%M:%S %Z" if local.second else "%a %Y-%m-%d %H:%M %Z")


def to_nano(usd: float | Decimal) -> int:
    return round(Decimal(str(usd)) * NANO)


def to_usd(nano: int | None) -> float | None:
    """None is a price that is unknown."""
    return None if nano is None else nano / NANO


def format_usd(usd: float | None) -> str:
    return format_cost(None if usd is None else to_nano(usd))


def format_cost(nano: int | None) -> str:
    if nano is None:
        return "cost unknown"
    return f"${nano / NANO:.2f}" if nano == 0 or nano >= NANO else f"${nano / NANO:.4f}"


def parse_since(text: str, zone: tzinfo) -> float:
    """A time, or a duration that counts back from now."""
    return parse_time(text, zone) if "-" in text[1:] else time.time() - parse_duration(text)
