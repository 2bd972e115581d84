"""Places wall-clock readings on the time line. The rule for clock changes is here and nowhere else.

Within one of a zone's spans an instant is its reading less a constant, so each span owns a window of
readings. The two rules differ only in where the window opens:

- following the clock as it runs, it opens at what the clock shows when the span starts. No window holds
  a skipped reading, and two hold a repeated one.
- for fixed times, it opens where the earlier windows closed. One window holds each reading, and those that
  were skipped land on the first instant of their span.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from .instants import FIRST_INSTANT, LAST_INSTANT
from .readings import EPOCH_READING, Bounded, Readings
from .zones import Zone


class Windows:
    """Span i owns the readings in [opens[i], closes[i]). Its instants are readings less shifts[i]."""

    def __init__(self, zone: Zone, fixed: bool) -> None:
        self.shifts = [EPOCH_READING + offset for offset in zone.offsets]
        self.opens = [start + shift for start, shift in zip(zone.starts, self.shifts, strict=False)]
        self.closes = [end + shift for end, shift in zip(zone.starts[1:], self.shifts, strict=True)]
        if fixed:
            self.closes = list(accumulate(self.closes, max))
            self.opens[1:] = self.closes[:-1]


_windows = cache(Windows)


def place(reading: int, zone: Zone) -> int:
    """The instant of a fixed local time: the end of its gap if skipped, its first pass if repeated."""
    windows = _windows(zone, True)
    span = bisect_right(windows.closes, reading, 0, len(windows.closes) - 1)
    instant = reading - windows.shifts[span]
    return max(instant, zone.starts[span]) if span else instant


def same_reading(t: int, offset: int, zone: Zone) -> int:
    """When the zone's wall clock reads what one with another UTC offset did at t."""
    return place(EPOCH_READING + t + offset, zone)


def first_unreached(t: int, zone: Zone) -> int:
    """The first fixed local time that `place` puts after t."""
    windows, span = _windows(zone, True), zone.span(t)
    reading = t + 1 + windows.shifts[span]
    return max(reading, windows.opens[span]) if span else reading


class WallClock:
    """The instants at which a zone's wall clock reaches some readings."""

    def __init__(self, readings: Readings | Bounded, zone: Zone, *, fixed: bool) -> None:
        windows = _windows(zone, fixed)
        self._readings = readings
        self._span, self._starts = zone.span, zone.starts
        self._shifts, self._opens, self._closes = windows.shifts, windows.opens, windows.closes
        self._count_whole = cache(lambda span: self._count(span, zone.starts[span], zone.starts[span + 1]))

    def after(self, t: int) -> int | None:
        if t >= LAST_INSTANT:
            return None
        opens, closes = self._opens, self._closes
        span = self._span(t + 1)
        low = self._lowest(span, t + 1)
        reading = self._readings.first_from(low)
        while reading >= closes[span]:
            span += 1
            if span == len(opens):
                return None
            if not low <= opens[span] <= reading:
                low = opens[span]
                reading = self._readings.first_from(low)
        return max(reading - self._shifts[span], self._starts[span])

    def at_or_before(self, t: int) -> int | None:
        if t < FIRST_INSTANT:
            return None
        opens, closes = self._opens, self._closes
        span = self._span(t)
        high = min(t, LAST_INSTANT) + 1 + self._shifts[span]
        reading = self._readings.last_before(high)
        while reading < opens[span]:
            span -= 1
            if span < 0:
                return None
            if not reading < closes[span] <= high:
                high = closes[span]
                reading = self._readings.last_before(high)
        return max(reading - self._shifts[span], self._starts[span])

    def count(self, a: int, b: int) -> int:
        start, stop = max(a + 1, FIRST_INSTANT), min(b, LAST_INSTANT) + 1
        if stop <= start:
            return 0
        first, last = self._span(start), self._span(stop - 1)
        if first == last:
            return self._count(first, start, stop)
        return (
            self._count(first, start, self._starts[first + 1])
            + sum(map(self._count_whole, range(first + 1, last)))
            + self._count(last, self._starts[last], stop)
        )

    def iterate(self, t: int) -> Iterator[int]:
        while (first := self.after(t)) is not None:
            yield first
            # Only the first instant in a span can be touched by a clock change.
            span = self._span(first)
            shift = self._shifts[span]
            yield from self._readings.between(first + shift + 1, self._closes[span], shift)
            t = self._starts[span + 1] - 1

    def _lowest(self, span: int, t: int) -> int:
        """The lowest reading that the span places at t or later."""
        if t <= self._starts[span]:
            return self._opens[span]
        return max(self._opens[span], t + self._shifts[span])

    def _count(self, span: int, start: int, stop: int) -> int:
        """How many instants are in [start, stop), which lies within the span."""
        low, shift = self._lowest(span, start), self._shifts[span]
        second = max(low, start + 1 + shift)
        # However many readings land on the first instant, they are one occurrence.
        return (self._readings.count(low, second) > 0) + self._readings.count(second, stop + shift)
