"""Times and durations, held everywhere as whole microseconds (since 1970, UTC)."""

import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Beyond any real time, with room to add and subtract windows in 64 bits.
NEVER = 2**61

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(text: str) -> int:
    match = re.fullmatch(r"(\d{1,6})\s*([wdhms])", text.strip()) if isinstance(text, str) else None
    if not match:
        raise ValueError(f"{text!r} is not a duration; write a whole number and a unit, like '90s', '15m', '24h', '7d'")
    return int(match[1]) * _UNITS[match[2]]


def format_duration(micros: int) -> str:
    unit = next((unit for unit in "dhm" if micros and micros % _UNITS[unit] == 0), "s")
    return f"{micros // _UNITS[unit]}{unit}"


def parse_time(text: str, zone: str = "UTC") -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO 8601 time, like 2027-01-02 or 2027-01-02T09:00:00Z") from None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))) - _EPOCH) // timedelta.resolution


def format_time(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=int(micros))).isoformat().replace("+00:00", "Z")


def format_day(day: int) -> str:
    return (_EPOCH + timedelta(days=int(day))).date().isoformat()


def parse_day(text: str) -> int:
    return (date.fromisoformat(text) - _EPOCH.date()).days


def days_between(start: int, end: int) -> range:
    """The UTC days that the half-open range touches."""
    return range(start // DAY, (end - 1) // DAY + 1)
