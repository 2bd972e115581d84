"""How each unit counts. A scale is a row of points, which are instants or local dates.

Adding never fails for being too far: it returns a point whose instant is past LAST_INSTANT. Steps may
be negative, and too many negative steps return a point before FIRST_INSTANT.
"""

from calendar import isleap
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import islice, takewhile

from haspassed.events.series import Series, unit_series
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, Zone

from .calendars import Calendar, is_working_day, openings, spans_on, working_days
from .dates import DAY, FIRST_DAY, LAST_DAY, day_at, instant_on, skipped_days
from .rolling import rolled, rolled_position
from .terms import Roll

DATE_UNITS = ("day", "week", "month", "year", "business_day")
MONTH_UNITS = ("month", "year")
WORKING_TIME = ("working_hour", "working_minute")
CALENDAR_UNITS = ("business_day", *WORKING_TIME)
UNITS = ("minute", "hour", *DATE_UNITS, *WORKING_TIME)
SECONDS = {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

_STEPS = {"week": 7, "year": 12, "working_hour": 3600, "working_minute": 60}
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_TOO_LATE, _TOO_LATE_DAY = LAST_INSTANT + 1, LAST_DAY + 2
_TOO_EARLY, _TOO_EARLY_DAY = FIRST_INSTANT - 1, FIRST_DAY - 2


class Scale:
    """Elapsed seconds. Every other scale changes a part of this one."""

    def point_at(self, t: int) -> int:
        """The point from which a count that starts at t is made."""
        return t

    def last_reached(self, t: int) -> int:
        """The last point whose instant is at or before t."""
        return t

    def instant(self, point: int) -> int:
        return point

    def add(self, point: int, steps: int) -> int:
        return point + steps

    def counted(self, origin: int, steps: int) -> int:
        """Where a start's own count ends. Unlike `add`, it ends on a working date even with no steps."""
        return self.add(origin, steps)

    def count(self, a: int, b: int) -> int:
        """The most steps that can be added to point a without passing point b: none when b <= a."""
        return max(0, b - a)


@dataclass
class Ticks(Scale):
    """The ticks of a series, which are about `period` seconds apart if that is known."""

    series: Series
    period: int = 0

    def add(self, point: int, steps: int) -> int:
        if not steps:
            return point
        if steps < 0:
            if (start := point + steps * self.period - 2 * DAY) < FIRST_INSTANT:
                return _TOO_EARLY
            return self.add(start, self.count(start, point) + steps)
        # A leap to just short of the answer saves walking there.
        leap = min(point + (steps - 1) * self.period, LAST_INSTANT)
        while (passed := self.count(point, leap)) >= steps:
            leap -= self.period
        try:
            return self.series.nth_after(leap, steps - passed)
        except ValueError:
            return _TOO_LATE

    def count(self, a: int, b: int) -> int:
        return self.series.instants.count(a, b)


@dataclass
class Rolled(Scale):
    """The occurrences of a schedule on a calendar. Each runs at the instant to which it is rolled."""

    series: Series
    calendar: Calendar
    roll: Roll

    def point_at(self, t: int) -> int:
        return rolled_position(self.series, self.calendar, self.roll, t)

    last_reached = point_at

    def instant(self, point: int) -> int:
        occurrence, instant = next(self._after(point - 1), (point, point))
        return instant if occurrence == point else point

    def add(self, point: int, steps: int) -> int:
        return next(islice(self._after(point), steps - 1, None), (_TOO_LATE,))[0] if steps else point

    def count(self, a: int, b: int) -> int:
        return sum(1 for _ in takewhile(lambda each: each[0] <= b, self._after(a)))

    def _after(self, point: int) -> Iterator[tuple[int, int]]:
        return rolled(self.series, self.calendar, self.roll, min(point, LAST_INSTANT))


@dataclass
class OpenSeconds(Scale):
    """Seconds during which a calendar is open."""

    calendar: Calendar

    def add(self, point: int, steps: int) -> int:
        if not steps or point + steps > LAST_INSTANT:
            return point + steps
        if steps < 0:
            return self._back(point, -steps)
        for start, end in openings(self.calendar, point):
            if steps <= end - start:
                return start + steps
            steps -= end - start
        return _TOO_LATE

    def count(self, a: int, b: int) -> int:
        seconds = 0
        for start, end in openings(self.calendar, a):
            if start >= b:
                break
            seconds += min(end, b) - start
        return seconds

    def _back(self, point: int, steps: int) -> int:
        """Time that runs out exactly at an opening ends there, and not at the closing before it."""
        length = steps
        while (start := point - (length := 2 * length + DAY)) > FIRST_INSTANT:
            if (spare := self.count(start, point) - steps) >= 0:
                return self.add(start, spare + 1) - 1
        return _TOO_EARLY


@dataclass
class Dates(Scale):
    """Local dates, each of which stands for one time on it."""

    zone: Zone
    time: int

    def point_at(self, t: int) -> int:
        return day_at(t, self.zone)

    def last_reached(self, t: int) -> int:
        day = self.point_at(t)
        while self.instant(day) > t:
            day -= 1
        return day

    def instant(self, point: int) -> int:
        return instant_on(point, self.time, self.zone)


class Days(Dates):
    """The dates that have a tick of their own."""

    def add(self, point: int, steps: int) -> int:
        day = point + steps
        for skipped in skipped_days(self.zone):
            day += (point < skipped <= day) - (day <= skipped < point)
        return day

    def count(self, a: int, b: int) -> int:
        return max(0, b - a - sum(a < skipped <= b for skipped in skipped_days(self.zone)))


@dataclass
class Months(Dates):
    """One day of each month, or the last of a month that is too short."""

    day_of_month: int

    def add(self, point: int, steps: int) -> int:
        if point + 28 * steps > LAST_DAY:
            return _TOO_LATE_DAY
        if point + 28 * steps < FIRST_DAY:
            return _TOO_EARLY_DAY
        year, month = divmod(_month_of(point) + steps, 12)
        length = _MONTH_DAYS[month] + (month == 1 and isleap(year))
        return date(year, month + 1, min(self.day_of_month, length)).toordinal()

    def count(self, a: int, b: int) -> int:
        months = _month_of(b) - _month_of(a)
        return months - (self.add(a, months) > b) if months > 0 else 0


@dataclass
class WorkingDays(Dates):
    """A calendar's working dates."""

    calendar: Calendar

    def add(self, point: int, steps: int) -> int:
        if not steps or not FIRST_DAY <= point + steps <= LAST_DAY:
            return point + steps
        days = working_days(self.calendar, point, 1 if steps > 0 else -1)
        return next(islice(days, abs(steps) - 1, None), _TOO_LATE_DAY)

    def counted(self, origin: int, steps: int) -> int:
        return self.add(origin, steps) if steps else self.add(origin - 1, 1)

    def count(self, a: int, b: int) -> int:
        return sum(is_working_day(self.calendar, day) for day in range(a + 1, b + 1))

    def is_yet_to_open(self, t: int) -> bool:
        """Whether t is on a working date, before this scale's time and before any opening hours."""
        if not is_working_day(self.calendar, day := self.point_at(t)):
            return False
        opens = spans_on(self.calendar, day)[0][0] if self.calendar.has_hours else self.time % DAY
        return t < instant_on(day, min(opens, self.time), self.zone)


def scale_of(unit: str, zone: Zone, time: int, day_of_month: int, calendar: Calendar | None) -> Scale:
    """The scale on which a unit is counted."""
    if unit in MONTH_UNITS:
        return Months(zone, time, day_of_month)
    if unit in ("day", "week"):
        return Days(zone, time) if unit == "day" else Dates(zone, time)
    if unit not in CALENDAR_UNITS:
        return Ticks(unit_series(unit, zone.name), SECONDS[unit])
    if calendar is None:
        raise TypeError(f"{unit}s= needs calendar=: declare one with the subscriber's calendar()")
    if unit == "business_day":
        return WorkingDays(zone, time, calendar)
    if not calendar.has_hours:
        raise ValueError(
            f"{unit}s= needs opening hours, and calendar {calendar.name!r} has none: "
            "declare it with hours='09:00-17:00', or with hours='00:00-24:00' for whole days"
        )
    return OpenSeconds(calendar)


def steps_in(unit: str | None, amount: int) -> int:
    """An amount of a unit, as steps on its scale."""
    return amount * _STEPS.get(unit or "", 1)


def _month_of(day: int) -> int:
    local = date.fromordinal(day)
    return local.year * 12 + local.month - 1
