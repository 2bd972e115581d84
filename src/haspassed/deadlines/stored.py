"""A calendar as it is stored: JSON, with a version."""

import json
from collections.abc import Collection, Mapping
from datetime import date
from functools import lru_cache

from .calendars import Calendar, read_date

VERSION = 1
LARGEST = 64 * 1024


def listed_holidays(holidays: Collection[date | str] | None) -> set[date]:
    """Return the holidays as dates. Refuse a lazy container, such as the `holidays` package returns.

    A lazy container would be stored empty.
    """
    if not isinstance(holidays, list | tuple | set | frozenset | None):
        raise TypeError(
            f"holidays= of a stored calendar is a {type(holidays).__name__}: give a list of dates, as in "
            "list(holidays.country_holidays('FR', years=range(2027, 2032)))"
        )
    days = {each: read_date(each) for each in holidays or ()}
    if bad := [each for each, day in days.items() if day is None]:
        raise TypeError(f"holiday {bad[0]!r:.60} is not a date: give a date, or text such as '2027-12-24'")
    return set(filter(None, days.values()))


def write_calendar(calendar: Calendar) -> str:
    """Equal calendars have equal texts. Its holidays are a set."""
    assert isinstance(calendar.holidays, set)
    fields = {
        "version": VERSION,
        "zone": calendar.zone,
        "week": calendar.week,
        "dates": {date.fromordinal(day).isoformat(): spans for day, spans in sorted(calendar.dates.items())},
        "has_hours": calendar.has_hours,
        "holidays": sorted(day.isoformat() for day in calendar.holidays),
    }
    if len(text := json.dumps(fields, separators=(",", ":"))) > LARGEST:
        raise ValueError(
            f"calendar {calendar.name!r} is {len(text)} bytes of JSON, and the limit is {LARGEST}: "
            "leave out the dates that are long past"
        )
    return text


@lru_cache(maxsize=1024)
def read_calendar(name: str, text: str) -> Calendar:
    fields = json.loads(text)
    if fields["version"] != VERSION:
        raise ValueError(
            f"the stored calendar {name!r} has version {fields['version']}, not {VERSION}: upgrade haspassed"
        )
    read: Mapping[str, object] = {
        "name": name,
        "zone": fields["zone"],
        "week": tuple(tuple(map(tuple, spans)) for spans in fields["week"]),
        "dates": {
            date.fromisoformat(day).toordinal(): tuple(map(tuple, spans))
            for day, spans in fields["dates"].items()
        },
        "has_hours": fields["has_hours"],
        "holidays": set(map(date.fromisoformat, fields["holidays"])),
        "_asks_holidays": False,
    }
    calendar = object.__new__(Calendar)
    for field, value in read.items():
        object.__setattr__(calendar, field, value)
    return calendar
