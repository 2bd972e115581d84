"""The moments at which dates go wrong."""

from calendar import isleap
from datetime import date, datetime
from zoneinfo import ZoneInfo

from haspassed.deadlines import instant_on
from haspassed.recurrence import find_zone, to_datetime

_JUST_BEFORE = 60  # seconds


def awkward_starts(zone: str | ZoneInfo, year: int) -> list[datetime]:
    """Aware datetimes to start a test at, in order.

    Each is a minute before one of the zone's clock changes in that year, or a minute before the end of
    31 January, 28 February, a leap day, 30 April or 31 December.
    """
    if not (isinstance(year, int) and 1901 <= year <= 2198):
        raise ValueError(f"year={year!r} must be a number from 1901 to 2198")
    found, days = find_zone(zone), [(1, 31), (2, 28), *[(2, 29)] * isleap(year), (4, 30), (12, 31)]
    ends = [instant_on(date(year, *day).toordinal() + 1, 0, found) for day in days]
    first = instant_on(date(year, 1, 1).toordinal(), 0, found)
    changes = [each for each in found.starts if first < each <= ends[-1]]
    return [to_datetime(each - _JUST_BEFORE).astimezone(found.tzinfo) for each in sorted({*ends, *changes})]
