"""Sets of wall-clock readings, which know nothing of zones: which days occur, and at what times.

A day is a number, counted from ORIGIN, and a reading is `day * DAY + seconds since midnight`. The days
that occur are one byte each, 1 or 0, so that `bytes.find` and `bytes.count` do the searching.
"""

from array import array
from bisect import bisect_left
from calendar import isleap
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from datetime import date, datetime, timedelta
from functools import cache
from itertools import compress

from .instants import DAY, FIRST_YEAR, LAST_YEAR

# A year more at each end, because a wall clock can be a day away from UTC.
YEARS = range(FIRST_YEAR - 1, LAST_YEAR + 2)
ORIGIN = datetime(YEARS.start, 1, 1)


def to_day(day: date) -> int:
    return day.toordinal() - ORIGIN.toordinal()


def to_reading(naive: datetime) -> int:
    return (naive - ORIGIN) // timedelta(seconds=1)


DAYS = to_day(date(YEARS.stop, 1, 1))
EPOCH_READING = to_reading(datetime(1970, 1, 1))
NONE_LATER, NONE_EARLIER = DAYS * DAY, -1


def each_year(year_days: Callable[[int], bytes]) -> bytes:
    """The days of all the years. There are only fourteen calendars, so each is worked out once."""
    calendars = {year: year_days(year) for year in set(_same_calendars())}
    return b"".join([calendars[year] for year in _same_calendars()])


@cache
def _same_calendars() -> list[int]:
    """For each year, the first that has the same calendar."""
    first: dict[tuple[int, bool], int] = {}
    return [first.setdefault((date(year, 1, 1).weekday(), isleap(year)), year) for year in YEARS]


def both(days: bytes, others: bytes) -> bytes:
    """The days that are marked in both."""
    return (int.from_bytes(days) & int.from_bytes(others)).to_bytes(DAYS)


def times_of_day(hours: Iterable[int], minutes: Iterable[int], seconds: Iterable[int]) -> Sequence[int]:
    """Every combination, as ascending seconds since midnight."""
    in_hour = sorted(minute * 60 + second for minute in minutes for second in seconds)
    return array("i", [hour * 3600 + time for hour in sorted(hours) for time in in_hour])


class Readings:
    """The times `times_on(day)`, ascending and never empty, on each day that is marked in `days`."""

    def __init__(self, days: bytes, times_on: Callable[[int], Sequence[int]]) -> None:
        self.days = days
        self.times_on = times_on

    def first_from(self, reading: int) -> int:
        """The first reading >= this one, or NONE_LATER."""
        day, time = divmod(reading, DAY)
        if self.days[day]:
            times = self.times_on(day)
            if time <= times[-1]:
                return day * DAY + times[bisect_left(times, time)]
        day = self.days.find(1, day + 1)
        return day * DAY + self.times_on(day)[0] if day >= 0 else NONE_LATER

    def last_before(self, reading: int) -> int:
        """The last reading < this one, or NONE_EARLIER."""
        day, time = divmod(reading, DAY)
        if self.days[day]:
            times = self.times_on(day)
            if time > times[0]:
                return day * DAY + times[bisect_left(times, time) - 1]
        day = self.days.rfind(1, 0, day)
        return day * DAY + self.times_on(day)[-1] if day >= 0 else NONE_EARLIER

    def count(self, low: int, high: int) -> int:
        """How many readings are in [low, high)."""
        if high <= low:
            return 0
        return (
            self._on_days(low // DAY, high // DAY)
            - self._earlier_that_day(low)
            + self._earlier_that_day(high)
        )

    def between(self, low: int, high: int, shift: int) -> Iterator[int]:
        """The readings in [low, high), ascending, each less `shift`."""
        find, times_on = self.days.find, self.times_on
        first_day, last_day = low // DAY, high // DAY
        day = find(1, first_day, last_day + 1)
        while day >= 0:
            times = times_on(day)
            if not first_day < day < last_day:
                times = times[bisect_left(times, low - day * DAY) : bisect_left(times, high - day * DAY)]
            midnight = day * DAY - shift
            for time in times:
                yield midnight + time
            day = find(1, day + 1, last_day + 1)

    def nth_from(self, reading: int, n: int) -> int:
        """The nth reading >= this one, counting from 1, or NONE_LATER."""
        first_day = reading // DAY
        index = n - 1 + self._earlier_that_day(reading)
        for day in compress(range(first_day, DAYS), self.days[first_day:]):
            times = self.times_on(day)
            if index < len(times):
                return day * DAY + times[index]
            index -= len(times)
        return NONE_LATER

    def without(self, days: Iterable[int]) -> "Readings":
        """These readings, less all those on some days."""
        kept, others = bytearray(self.days), copy(self)
        for day in days:
            kept[day] = 0
        others.days = bytes(kept)
        return others

    def _earlier_that_day(self, reading: int) -> int:
        day, time = divmod(reading, DAY)
        return bisect_left(self.times_on(day), time) if self.days[day] else 0

    def _on_days(self, first: int, stop: int) -> int:
        return sum(map(len, map(self.times_on, compress(range(first, stop), self.days[first:stop]))))


class RegularReadings(Readings):
    """The same times on each day that occurs, so that counting is a multiplication."""

    def __init__(self, days: bytes, times: Sequence[int]) -> None:
        super().__init__(days, lambda day: times)
        self._per_day = len(times)

    def _on_days(self, first: int, stop: int) -> int:
        return self.days.count(1, first, stop) * self._per_day


class Bounded:
    """Those of some readings that are in [first, stop)."""

    def __init__(self, readings: Readings, first: int, stop: int) -> None:
        self._readings, self._first, self._stop = readings, first, max(first, stop)

    def first_from(self, reading: int) -> int:
        found = self._readings.first_from(max(reading, self._first))
        return found if found < self._stop else NONE_LATER

    def last_before(self, reading: int) -> int:
        found = self._readings.last_before(min(reading, self._stop))
        return found if found >= self._first else NONE_EARLIER

    def count(self, low: int, high: int) -> int:
        return self._readings.count(max(low, self._first), min(high, self._stop))

    def between(self, low: int, high: int, shift: int) -> Iterator[int]:
        return self._readings.between(max(low, self._first), min(high, self._stop), shift)

    def without(self, days: Iterable[int]) -> "Bounded":
        return Bounded(self._readings.without(days), self._first, self._stop)
