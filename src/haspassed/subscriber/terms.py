"""When a countdown is due, and why. Pure."""

import json
import math
import secrets
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from haspassed.events.series import unit_series
from haspassed.recurrence import LAST_INSTANT, find_zone, format_duration, format_instant, parse_instant
from haspassed.stores.records import Entry
from haspassed.subscriber.handlers import check_count

_UNIT_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}


class Terms(NamedTuple):
    """What the caller asked for. Stored as JSON, so a change of fields takes a new schema version."""

    zone: str
    unit: str | None = None  # None for at=
    ticks: int = 0
    whole: bool = False
    repeat_ticks: int = 0
    repeat_seconds: int = 0
    offset: int = 0  # the zone's UTC offset at the due instant, by the rules of the time

    @staticmethod
    @lru_cache(maxsize=256)
    def read(text: str | None) -> "Terms":
        return Terms(**json.loads(text or ""))

    def describe(self) -> str:
        first = "at a given instant"
        if self.unit:
            whole = "whole " if self.whole else ""
            first = f"after {self.ticks} {whole}{self.unit}-has-passed in {self.zone}"
        if self.repeat_seconds:
            return f"{first}, then every {format_duration(self.repeat_seconds)}"
        return f"{first}, then after every {self.repeat_ticks}" if self.repeat_ticks else first


def agree(
    now: datetime,
    zone: str,
    delays: dict[str, int | None],
    at: datetime | str | None,
    *,
    whole: bool,
    repeat: int | timedelta | None,
) -> tuple[Terms, int]:
    """The terms of a new countdown, and its due instant."""
    given = {unit: ticks for unit, ticks in delays.items() if ticks is not None}
    if len(given) + (at is not None) != 1:
        raise TypeError("give exactly one of minutes=, hours=, days= and at=")
    if at is not None:
        if whole:
            raise TypeError("whole= counts ticks, so it does not go with at=")
        return _repeating(Terms(zone), repeat), math.ceil(parse_instant(at).timestamp())
    [(unit, ticks)] = given.items()
    series, since = unit_series(unit, zone), math.floor(now.timestamp())
    partial = whole and series.instants.at_or_before(since) != now.timestamp()
    due = series.nth_after(since, check_count(f"{unit}s", ticks) + partial)
    return _repeating(Terms(zone, unit, ticks, whole), repeat), due


def _repeating(terms: Terms, repeat: int | timedelta | None) -> Terms:
    if repeat is None:
        return terms
    if not isinstance(repeat, timedelta):
        if terms.unit is None:
            raise TypeError("with at=, repeat= must be a timedelta: there is no unit to count")
        return terms._replace(repeat_ticks=check_count("repeat", repeat))
    if repeat < timedelta(seconds=1) or repeat.microseconds:
        raise ValueError(f"repeat={repeat!r} must be a whole number of seconds, 1 or more")
    seconds = int(repeat.total_seconds())
    if terms.unit and seconds % _UNIT_SECONDS[terms.unit] == 0:
        return terms._replace(repeat_ticks=seconds // _UNIT_SECONDS[terms.unit])  # so days stay on midnight
    return terms._replace(repeat_seconds=seconds)


def new_token() -> int:
    return secrets.randbits(63)


def rewritten(entry: Entry, terms: Terms, due: int) -> Entry:
    """The entry with a due instant, and no failure."""
    text = json.dumps(terms._replace(offset=find_zone(terms.zone).offset(due))._asdict())
    return entry._replace(token=new_token(), due=due, terms=text, failure=None)


def following(entry: Entry) -> Entry | None:
    """What a repeating countdown becomes once it has fired."""
    assert entry.due is not None
    terms = Terms.read(entry.terms)
    if terms.unit and terms.repeat_ticks:
        series = unit_series(terms.unit, terms.zone)
        if series.instants.count(entry.due, LAST_INSTANT) >= terms.repeat_ticks:
            return rewritten(entry, terms, series.nth_after(entry.due, terms.repeat_ticks))
    elif terms.repeat_seconds and entry.due + terms.repeat_seconds <= LAST_INSTANT:
        return rewritten(entry, terms, entry.due + terms.repeat_seconds)
    return None


def corrected(entry: Entry) -> Entry | None:
    """The entry at its midnight, if new zone rules have moved that since it was stored."""
    assert entry.due is not None
    terms = Terms.read(entry.terms)
    if terms.unit != "day" or terms.repeat_seconds or find_zone(terms.zone).offset(entry.due) == terms.offset:
        return None
    midday = entry.due + terms.offset - find_zone(terms.zone).offset(entry.due) - 43200
    return rewritten(entry, terms, unit_series("day", terms.zone).nth_after(midday, 1))


def explain(entry: Entry) -> str:
    started = f"started at {format_instant(entry.started)}"
    return started if entry.terms is None else f"{started} to fire {Terms.read(entry.terms).describe()}"
