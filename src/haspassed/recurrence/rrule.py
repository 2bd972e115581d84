"""The text of an RRULE (RFC 5545, section 3.3.10)."""

import re
from dataclasses import dataclass
from datetime import timedelta

from .errors import RecurrenceError, quote
from .ical_times import Stamp, parse_stamp

FREQUENCIES = ("SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY")
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# Where a part may count from the end, 0 is not a value.
_LIMITS = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "BYDAY", *_LIMITS, "WKST")
_LARGEST = 999_999_999_999


@dataclass(frozen=True)
class Rule:
    frequency: str
    interval: int
    count: int | None
    until: Stamp | None
    by: dict[str, list[int]]  # the numeric BY parts that were given, each ascending
    weekdays: list[tuple[int, int]]  # BYDAY as (weekday from Monday, which one or 0 for all)
    week_start: int

    def __str__(self) -> str:
        """One text for all the ways of writing these parts."""
        has_weeks = "BYWEEKNO" in self.by or (
            self.frequency == "WEEKLY" and (self.interval > 1 or "BYSETPOS" in self.by)
        )
        parts = {
            "FREQ": self.frequency,
            "INTERVAL": self.interval > 1 and self.interval,
            "COUNT": self.count,
            "UNTIL": self.until,
            "BYDAY": ",".join(f"{nth or ''}{WEEKDAYS[weekday]}" for weekday, nth in self.weekdays),
            **{name: ",".join(map(str, values)) for name, values in self.by.items()},
            "WKST": has_weeks and self.week_start and WEEKDAYS[self.week_start],
        }
        return ";".join(f"{name}={parts[name]}" for name in _PARTS if parts.get(name))


def parse_rule(text: str, zone: str) -> Rule:
    """`text` is in upper case. An UNTIL with no Z is in `zone`."""
    parts = _split(text)
    frequency = FREQUENCIES[_choice("FREQ", parts["FREQ"], FREQUENCIES)]
    by = {
        name: sorted({_number(name, word, *limits) for word in parts[name].split(",")})
        for name, limits in _LIMITS.items()
        if name in parts
    }
    days = parts["BYDAY"].split(",") if "BYDAY" in parts else []
    return Rule(
        frequency=frequency,
        interval=_number("INTERVAL", parts.get("INTERVAL", "1"), 1, _LARGEST),
        count=_number("COUNT", parts["COUNT"], 1, _LARGEST) if "COUNT" in parts else None,
        until=_until(parts["UNTIL"], zone) if "UNTIL" in parts else None,
        by=by,
        weekdays=sorted({_weekday(word, frequency, "BYMONTH" in by) for word in days}),
        week_start=_choice("WKST", parts.get("WKST", "MO"), WEEKDAYS),
    )


def _split(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise RecurrenceError(f"RRULE part {quote(name)} is not in RFC 5545; use {', '.join(_PARTS)}")
        if name in parts:
            raise RecurrenceError(f"RRULE {quote(text)} has {name} twice; give it once")
        parts[name] = value
    if "FREQ" not in parts:
        raise RecurrenceError(f"RRULE {quote(text)} has no FREQ; add one, such as FREQ=DAILY")
    if "COUNT" in parts and "UNTIL" in parts:
        raise RecurrenceError(f"RRULE {quote(text)} has both COUNT and UNTIL; RFC 5545 allows only one")
    return parts


def _choice(name: str, word: str, choices: tuple[str, ...]) -> int:
    if word not in choices:
        raise RecurrenceError(f"{name} {quote(word)} is unknown; use one of {', '.join(choices)}")
    return choices.index(word)


def _number(name: str, word: str, low: int, high: int) -> int:
    if re.fullmatch(r"[+-]?\d{1,12}", word) and low <= int(word) <= high and (int(word) or low == 0):
        return int(word)
    allowed = f"from 1 to {high}, or from -1 to {low}" if low < 0 else f"from {low} to {high}"
    raise RecurrenceError(f"{name} {quote(word)} is not allowed; use a whole number {allowed}")


def _weekday(word: str, frequency: str, by_month: bool) -> tuple[int, int]:
    name = word.lstrip("+-0123456789")
    weekday, nth = _choice("BYDAY", name, WEEKDAYS), word.removesuffix(name)
    if not nth:
        return weekday, 0
    if frequency not in ("MONTHLY", "YEARLY"):
        raise RecurrenceError(
            f"BYDAY {quote(word)} has a number, which needs FREQ=MONTHLY or FREQ=YEARLY; "
            f"change FREQ, or write {name}"
        )
    most = 5 if frequency == "MONTHLY" or by_month else 53
    return weekday, _number("BYDAY number", nth, -most, most)


def _until(text: str, zone: str) -> Stamp:
    until = parse_stamp("UNTIL", text, zone)
    # UNTIL is inclusive, so a date takes in its whole day.
    return until if "T" in text else Stamp(zone, until.time + timedelta(days=1, seconds=-1))
