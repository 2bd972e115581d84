"""A countdown's terms, and the text in which they are stored."""

import json
from functools import lru_cache
from typing import Literal, NamedTuple

VERSION = 3
TICK_UNITS = ("minute", "hour", "day")
Roll = Literal["previous", "next", "skip"]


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
    number: int = 1  # of this firing
    previous: int | None = None  # when the firing before it was due
    passed: int = 0  # the steps that its repeats have added so far
    times: int | None = None  # the number of the last firing
    until: int | None = None  # no later firing is made
    roll: Roll | None = None  # of a schedule on a calendar
    occurrence: int | None = None  # of such a schedule, which a roll may have moved to `due`


_DEFAULTS = Terms("")
_UNITS = (None, *TICK_UNITS, "week", "month", "year", "business_day", "working_hour", "working_minute")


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


def calendars_of(terms: str | None) -> list[str]:
    """The names of the calendars that have a say in a firing, its own first. Unreadable terms have none."""
    if not terms or ('"calendar"' not in terms and '"extensions"' not in terms):
        return []
    try:
        read = read_terms(terms)
    except ValueError:
        return []
    return [name for name in (read.calendar, *(each.calendar for each in read.extensions)) if name]


def has_same_firings(live: Deadline, new: Deadline) -> bool:
    """Whether two starts asked for the same repeats, on dates that do not depend on when they were made."""

    def asked(terms: Terms) -> tuple[object, ...]:
        count = terms.unit, terms.ticks, terms.whole, terms.repeat_ticks, terms.repeat_seconds
        time = terms.time or 0 if terms.time_asked is None else terms.time_asked
        rules = terms.schedule, terms.calendar, terms.roll, terms.times, terms.until
        return terms.zone, count, time, terms.since, rules

    old, terms = read_terms(live.terms), read_terms(new.terms)
    if not repeats(new) or (terms.since is None and not terms.schedule):
        return False
    if old.since is None and old.unit is None and terms.since and terms.repeat_seconds:
        # Terms before version 3 lack their `at=`, so it is enough that their firings are among the new ones.
        is_among = terms.since <= live.due and not (live.due - terms.since) % terms.repeat_seconds
        old = old._replace(since=terms.since) if is_among else old
    return asked(old) == asked(terms)


def check_whole(what: str, value: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    return value


def check_count(what: str, value: int, largest: int | None = None) -> int:
    if check_whole(what, value) < 1 or (largest and value > largest):
        raise ValueError(f"{what} is {value}, and must be {f'1 to {largest}' if largest else '1 or more'}")
    return value
