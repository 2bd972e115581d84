"""Local dates, as the numbers of `date.toordinal`, and their place on the time line."""

from calendar import monthrange
from datetime import date
from functools import cache

from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, Zone, same_reading

DAY = 86_400
EPOCH_DAY = date(1970, 1, 1).toordinal()
FIRST_DAY = EPOCH_DAY + FIRST_INSTANT // DAY
LAST_DAY = EPOCH_DAY + LAST_INSTANT // DAY + 1  # east of UTC it begins before the last instant


def instant_on(day: int, time: int, zone: Zone) -> int:
    """When the wall clock is `time` seconds into a date. At a clock change it counts as a fixed time."""
    return same_reading((day - EPOCH_DAY) * DAY + time, 0, zone)


def day_at(t: int, zone: Zone) -> int:
    """The last date that has begun, even if the clocks have since gone back over midnight."""
    day = EPOCH_DAY + (t + zone.offset(t)) // DAY
    return day + (instant_on(day + 1, 0, zone) <= t)


def time_at(t: int, zone: Zone) -> int:
    """Seconds on the wall clock since `day_at(t)` began."""
    return t + zone.offset(t) - (day_at(t, zone) - EPOCH_DAY) * DAY


def months_later(t: int, months: int, zone: Zone) -> int:
    """The same local time and day of the month, or the last day of a month that is too short."""
    day = date.fromordinal(day_at(t, zone))
    year, month = divmod(12 * day.year + day.month - 1 + months, 12)
    later = date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))
    return instant_on(later.toordinal(), time_at(t, zone), zone)


@cache
def skipped_days(zone: Zone) -> tuple[int, ...]:
    """The dates that a zone left out as it crossed the date line."""
    changes = zip(zone.starts[1:], zone.offsets, zone.offsets[1:], strict=False)
    return tuple(day_at(t, zone) - 1 for t, before, after in changes if after - before >= DAY)
