"""Lengths of time as text."""

import re
from datetime import timedelta

from .errors import RecurrenceError, quote
from .instants import DAY
from .text import clean

_SECONDS = {
    name: seconds
    for seconds, names in {
        7 * DAY: "w wk wks week weeks",
        DAY: "d day days",
        3600: "h hr hrs hour hours",
        60: "m min mins minute minutes",
        1: "s sec secs second seconds",
    }.items()
    for name in names.split()
}
_CLOCK = re.compile(r"(?:(\d{1,12})\.)?(\d{1,12}):(\d\d):(\d\d)")
_AMOUNT = re.compile(r"(\d{1,12}) ?([a-z]+)(?:,? (?=\d))?")
_FIX = 'write whole numbers as in "90m", "1d 30m 2s", "01:30:00" or "1.00:00:00"'


def parse_duration(text: str) -> timedelta:
    """A length of time in whole seconds. A day is 24 hours."""
    text = " ".join(clean(text, "duration").split())
    clock = _CLOCK.fullmatch(text)
    seconds = _clock_seconds(clock) if clock else _amount_seconds(text)
    if seconds // DAY > timedelta.max.days:
        raise RecurrenceError(f"duration {quote(text)} is too long; use at most {timedelta.max.days} days")
    return timedelta(seconds=seconds)


def format_duration(seconds: int) -> str:
    """The shortest spelling in days, hours, minutes and seconds, such as "1d 30m 2s"."""
    amounts = {"d": seconds // DAY, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    return " ".join(f"{amount}{unit}" for unit, amount in amounts.items() if amount)


def _clock_seconds(clock: re.Match[str]) -> int:
    days, hours, minutes, seconds = map(int, clock.groups("0"))
    if minutes > 59 or seconds > 59 or (clock[1] and hours > 23):
        raise RecurrenceError(
            f"duration {quote(clock[0])} is out of range: minutes and seconds go up to 59, and hours that "
            f"follow days to 23; {_FIX}"
        )
    return days * DAY + hours * 3600 + minutes * 60 + seconds


def _amount_seconds(text: str) -> int:
    if not text or _AMOUNT.sub("", text.lower()):
        raise RecurrenceError(f"duration {quote(text)} is not understood; {_FIX}")
    amounts: dict[int, int] = {}
    for amount, unit in _AMOUNT.findall(text.lower()):
        if unit not in _SECONDS:
            raise RecurrenceError(
                f"unit {quote(unit)} in duration {quote(text)} is not w, d, h, m or s (months and years have "
                f"no fixed length); {_FIX}"
            )
        if _SECONDS[unit] in amounts:
            raise RecurrenceError(f"duration {quote(text)} has the unit {quote(unit)} twice; give it once")
        amounts[_SECONDS[unit]] = int(amount)
    return sum(seconds * amount for seconds, amount in amounts.items())
