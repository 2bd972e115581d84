"""Day names, times of day and opening hours, as people type them."""

import datetime
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from haspassed.names import as_list, suggest

from .dates import DAY

# Seconds from the midnight before it opens. One that closes on the next date ends above DAY.
Span = tuple[int, int]

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_NOON = DAY // 2
_LIST = re.compile(r"[,;&/]|\band\b")
_RANGE = re.compile(r"[-\u2010-\u2015\u2212]|\bto\b")
_TIME = re.compile(r"(\d\d?)(?:[:.h]?([0-5]\d)(?::([0-5]\d))?|h)? ?(?:([ap])\.?(?:m\.?)?)?")
_TWELVE_HOUR = re.compile(r"([1-9]|1[0-2])([:.]\d\d)?")  # could be before noon or after


def read_weekdays(names: str | Iterable[str]) -> set[int]:
    """The days in "Sat, Sun", "mon-fri" or a list of such texts. Monday is 0."""
    days: set[int] = set()
    for item in _items(names, "days are given by name, as in ['sat', 'sun']"):
        for part in re.sub(r" ?- ?", "-", _RANGE.sub("-", item)).split():
            first, dash, last = part.partition("-")
            start, end = _weekday(first), _weekday(last if dash else first)
            days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return days


def read_spans(hours: str | Iterable[str] | None) -> tuple[Span, ...]:
    """The spans in "09:00-12:00, 1pm to 5pm" or a list of such texts, by opening time."""
    items = _items(hours or (), "hours are text, as in '09:00-17:00'")
    spans = {item: _span(item) for item in items if item != "closed"}
    for (_, earlier), (text, span) in pairwise(spans.items()):
        if span < earlier and all(_TWELVE_HOUR.fullmatch(end.strip()) for end in _RANGE.split(text)):
            raise ValueError(
                f"hours {text!r} can be read in two ways: write them as '13:00-17:00' or '1pm-5pm'"
            )
    return tuple(sorted(spans[item] for item in items if item != "closed"))


def read_time(time: str | datetime.time) -> int:
    """Seconds since midnight."""
    if isinstance(time, str):
        return _seconds(time)
    if not isinstance(time, datetime.time):
        raise TypeError(f"time={time!r} must be a datetime.time, or text such as '09:00'")
    if time.tzinfo or time.microsecond:
        raise ValueError(f"time={time!r} must be whole seconds with no tzinfo: give the zone with zone=")
    return time.hour * 3600 + time.minute * 60 + time.second


def format_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}" + (f":{seconds % 60:02}" if seconds % 60 else "")


def _items(texts: str | Iterable[str], rule: str) -> list[str]:
    items: list[str] = []
    for text in as_list(texts):
        if not isinstance(text, str):
            raise TypeError(f"{text!r} is not a str: {rule}")
        items += (" ".join(item.split()) for item in _LIST.split(text.lower()))
    return [item for item in items if item]


def _weekday(word: str) -> int:
    stem = word.removesuffix(".")
    for number, name in enumerate(WEEKDAYS):
        if (len(stem) > 1 and f"{name}s".startswith(stem)) or stem == f"{name[:3]}s":
            return number
    raise ValueError(f"{word[:40]!r} is not a day of the week: {suggest(stem[:40], WEEKDAYS)}")


@lru_cache(maxsize=2048)
def _seconds(text: str) -> int:
    typed = " ".join(text.lower().split())
    if match := _TIME.fullmatch({"noon": "12:00", "midnight": "00:00"}.get(typed, typed)):
        hour, minute, second = (int(digits or 0) for digits in match.groups()[:3])
        seconds = hour * 3600 + minute * 60 + second
        if not match[4] and seconds <= DAY:
            return seconds
        if match[4] and 1 <= hour <= 12:
            return seconds % _NOON + _NOON * (match[4] == "p")
    raise ValueError(f"{text[:40]!r} is not a time from 00:00 to 24:00: write it as in '09:00' or '5:30pm'")


def _span(text: str) -> Span:
    ends = [end.strip() for end in _RANGE.split(text)]
    if len(ends) != 2:
        raise ValueError(f"hours {text[:40]!r} need one opening and one closing time, as in '09:00-17:00'")
    opens, closes = map(_seconds, ends)
    if opens in (closes, DAY):
        raise ValueError(f"hours {text!r} are never open: for the whole day, write '00:00-24:00'")
    closes += DAY * (closes < opens)
    # Read on the 24-hour clock, "9-5" and "1-5pm" would each be 12 hours longer than was meant.
    if closes - opens > _NOON and (
        (_TWELVE_HOUR.fullmatch(ends[1]) and closes > DAY)
        or (_TWELVE_HOUR.fullmatch(ends[0]) and "p" in ends[1])
    ):
        raise ValueError(f"hours {text!r} can be read in two ways: write them as '09:00-17:00' or '9am-5pm'")
    return opens, closes
