"""A countdown's terms, and the text in which they are stored."""

import json
from functools import lru_cache
from typing import NamedTuple

VERSION = 3
TICK_UNITS = ("minute", "hour", "day")


class Deadline(NamedTuple):
    """What a store keeps of a countdown's timing."""

    terms: str
    due: int


class Extension(NamedTuple):
    unit: str
    steps: int
    calendar: str | None  # that it counts on or, for other units, on whose working date it ended


class Terms(NamedTuple):
    """What the caller asked for, and what later firings need to know."""

    # Version 1 is exactly these seven fields, with no mark of its version.
    zone: str
    unit: str | None = None  # None for at= and schedule=
    ticks: int = 0
    whole: bool = False
    repeat_ticks: int = 0
    repeat_seconds: int = 0
    offset: int = 0  # the zone's UTC offset at the due instant, by the rules of the time

    time: int | None = None  # seconds into the named date; a whole day's worth is the date's end
    day_of_month: int | None = None  # kept through the months that are too short for it
    since: int | None = None  # or the `at=` of a key that repeats
    schedule: str | None = None  # in canonical form
    calendar: str | None = None
    counted_from: int | None = None  # with `counted`, lets a calendar count this firing again
    counted: int | None = None
    extended: bool | None = None
    paused: int | None = None  # when
    left: int | None = None  # steps, while paused
    resumed: int | None = None  # when

    # Version 3 adds these.
    time_asked: int | None = None  # the `time` of the start, once an extension has changed that
    extended_from: Deadline | None = None  # with `extensions`, lets a calendar count this firing again
    extensions: tuple[Extension, ...] = ()


_DEFAULTS = Terms("")
_UNITS = (None, *TICK_UNITS, "week", "month", "year", "business_day", "working_hour")


def write_terms(terms: Terms) -> str:
    """Fields that have their usual value are left out."""
    fields = zip(Terms._fields, terms, _DEFAULTS, strict=True)
    return json.dumps({"version": VERSION} | {name: value for name, value, usual in fields if value != usual})


@lru_cache(maxsize=256)
def read_terms(text: str) -> Terms:
    try:
        fields = json.loads(text)
        if fields.pop("version", 1) in range(1, VERSION + 1) and fields.get("unit") in _UNITS:
            if "extensions" in fields:
                fields["extended_from"] = Deadline(*fields.get("extended_from"))
                fields["extensions"] = tuple(map(Extension._make, fields["extensions"]))
            return Terms(**fields)
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValueError(
        f"the stored terms {text!r:.200} are not in version 1 to {VERSION} of the format: "
        "upgrade haspassed if a later release wrote them, or else start the key again"
    )


def repeats(deadline: Deadline) -> bool:
    terms = read_terms(deadline.terms)
    return bool(terms.repeat_ticks or terms.repeat_seconds or terms.schedule)


def has_same_firings(one: Deadline, other: Deadline) -> bool:
    """Whether two starts asked for the same repeats, on dates that do not depend on when they were made."""

    def asked(deadline: Deadline) -> tuple[object, ...] | None:
        terms = read_terms(deadline.terms)
        if not repeats(deadline) or (terms.since is None and not terms.schedule):
            return None
        count = terms.unit, terms.ticks, terms.whole, terms.repeat_ticks, terms.repeat_seconds
        time = terms.time or 0 if terms.time_asked is None else terms.time_asked
        return terms.zone, count, time, terms.since, terms.schedule, terms.calendar

    return asked(one) == asked(other) is not None


def check_count(what: str, value: int, largest: int | None = None) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if value < 1 or (largest and value > largest):
        raise ValueError(f"{what} is {value}, and must be {f'1 to {largest}' if largest else '1 or more'}")
    return value
