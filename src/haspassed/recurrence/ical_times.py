"""iCalendar's dates and times, such as 20270328T090000."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from .errors import RecurrenceError, quote
from .instants import FIRST_INSTANT, FIRST_YEAR, LAST_INSTANT, LAST_YEAR
from .readings import to_reading
from .wall_clock import place
from .zones import find_zone

_PERIODS_END = re.compile(r"/(\d{8}(T\d{6}Z?)?|\+?P[\dWDTHMS]+)$")


class Line(NamedTuple):
    """A property, with its zone as written and its value in upper case."""

    name: str
    tzid: str | None
    value: str
    dates: bool = False  # it is marked VALUE=DATE

    @property
    def times(self) -> list[str]:
        """Each of its dates or times. Of a period, only the start counts."""
        return [_PERIODS_END.sub("", text) for text in self.value.split(",")]


class Stamp(NamedTuple):
    """A time on one zone's wall clock."""

    zone: str
    time: datetime

    @property
    def reading(self) -> int:
        return to_reading(self.time)

    @property
    def instant(self) -> int:
        return place(self.reading, find_zone(self.zone))

    def date_in(self, zone: str) -> date:
        """The date that a zone has at this time."""
        if zone == self.zone:
            return self.time.date()
        return datetime.fromtimestamp(self.instant, find_zone(zone).tzinfo).date()

    def __str__(self) -> str:
        return re.sub("[-:]", "", self.time.isoformat()) + ("Z" if self.zone == "UTC" else "")


def parse_stamp(name: str, text: str, zone: str) -> Stamp:
    """A date is read as its midnight. `zone` applies unless the time ends in Z."""
    if re.fullmatch(r"\d{8}(T\d{6}Z?)?", text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text.removesuffix("Z"))
            return Stamp("UTC" if text.endswith("Z") else zone, time)
    raise RecurrenceError(
        f"{name} {quote(text)} is not a date or time in iCalendar's form; "
        "write one that exists, as in 20270328T090000, with a Z after it for UTC"
    )


def covered_stamp(line: Line, text: str, zone: str) -> Stamp:
    """One of a line's times. `zone` is what its TZID means, or else the recurrence's."""
    stamp = parse_stamp(line.name, text, zone)
    if line.tzid and zone != stamp.zone:
        raise RecurrenceError(
            f'{line.name} {text} ends in Z, for UTC, which contradicts TZID "{zone}"; give only one'
        )
    if not FIRST_INSTANT <= stamp.instant <= LAST_INSTANT:
        raise RecurrenceError(
            f"{line.name} {text} is outside the years covered; "
            f"use one from {FIRST_YEAR} to {LAST_YEAR}, in UTC"
        )
    return stamp
