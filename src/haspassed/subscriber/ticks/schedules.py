"""When a tick handler runs. A Schedule is one declaration, and a Timetable is all of a handler's versions."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from haspassed.deadlines import Calendar, Roll, rolled, rolled_position, without_zone
from haspassed.events.series import Period, Series
from haspassed.recurrence import Recurrence, RecurrenceError, has_fixed_times, same_reading

# The instant at which a tick runs, which a roll moves; the tick; and the schedule that it belongs to.
NextTick = tuple[int, Period, "Schedule"]


class Position(NamedTuple):
    """How far a tick handler has been run."""

    through: int
    offset: int  # its zone's UTC offset at `through`, by the rules of the time


@dataclass(frozen=True)
class Declaration:
    """A Schedule as it is stored."""

    series: str
    recurrence: str
    zone: str
    every: int = 1
    calendar: str | None = None
    roll: Roll = "skip"

    def in_no_zone(self) -> "Declaration":
        return replace(self, recurrence=without_zone(self.recurrence, self.zone), zone="")

    def __str__(self) -> str:
        text = self.recurrence if self.every == 1 else f"every {self.every} of {self.recurrence}"
        return f"{text} on calendar {self.calendar} (roll {self.roll})" if self.calendar else text


class Schedule:
    def __init__(
        self, series: Series, every: int = 1, calendar: Calendar | None = None, roll: Roll = "skip"
    ) -> None:
        self.series = series
        self.every = every
        self.calendar = calendar
        self.roll = roll
        self.declaration = Declaration(
            series.name,
            series.recurrence.canonical,
            series.zone.name,
            every,
            calendar.name if calendar else None,
            roll,
        )

    @classmethod
    def read(cls, stored: Declaration, calendar: Calendar | None) -> "Schedule | None":
        """Rebuild a stored schedule. Return None if only a later release can parse it."""
        try:
            return cls(_series(stored.series, stored.recurrence), stored.every, calendar, stored.roll)
        except RecurrenceError:
            return None

    def position_at(self, instant: int) -> Position:
        return Position(instant, self.series.zone.offset(instant))

    def start(self, now: int) -> Position:
        """Return the position from which exactly the ticks that run after `now` remain."""
        if self.calendar:
            with suppress(Exception):  # holidays that raise are reported where the ticks are worked out
                now = rolled_position(self.series, self.calendar, self.roll, now)
        return self.position_at(now)

    def resume(self, position: Position) -> int:
        """Return the instant to continue from: the same wall-clock time, if the zone or its rules changed."""
        zone = self.series.zone
        if position.offset != zone.offset(position.through) and has_fixed_times(self.series.recurrence):
            return same_reading(position.through, position.offset, zone)
        return position.through

    def ticks(self, after: int) -> Iterator[NextTick]:
        """Yield every tick after an instant, ignoring `every`."""
        if self.calendar is None:
            return ((period[0], period, self) for period in self.series.periods(after))
        pairs = rolled(self.series, self.calendar, self.roll, after)
        return ((instant, next(self.series.periods(occurrence - 1)), self) for occurrence, instant in pairs)


class Timetable:
    """A handler's schedule versions, each with the instant from which it applies. The first has no start."""

    def __init__(self, versions: Sequence[tuple[int, Schedule | None]]) -> None:
        self.versions = versions
        self.current = versions[-1][1]
        self._has_calendar = any(schedule and schedule.calendar for _, schedule in versions)
        self._position: Position | None = None
        self._rest: Iterator[NextTick] = iter(())
        self._next: NextTick | None = None
        self._following: NextTick | None = None

    def next_tick(self, position: Position, latest_by: int | None = None) -> NextTick | None:
        """Return the first tick after a position. With `latest_by`, skip to the last tick due by then.

        The iterator is cached, so asking for the following position is cheap.
        """
        if self._has_calendar or position != self._position:  # holidays may have changed
            tick = None if self._has_calendar else self._next
            if tick and position == tick[2].position_at(tick[1][0]):
                self._step()
            else:
                self._rest = self.after(position)
                self._next, self._following = next(self._rest, None), next(self._rest, None)
            self._position = position
        while latest_by is not None and self._following and self._following[0] <= latest_by:
            self._step()
        return self._next

    def after(self, position: Position) -> Iterator[NextTick]:
        through = position.through
        for schedule, start, until in self._spans():
            if start >= through:
                after = int(start)
            else:
                after = schedule.resume(position) if through == position.through <= until else through
            for tick in islice(schedule.ticks(after), schedule.every - 1, None, schedule.every):
                if min(tick[0], tick[1][0]) > until:
                    break
                through = tick[1][0]
                yield tick

    def position_before(self, instant: int, position: Position) -> Position:
        """Return a position just before `instant`, so that `after` need not iterate over earlier ticks."""
        schedule, counted_from = self.current, self.counted_from(position)
        if not schedule or instant <= counted_from:
            return position
        if schedule.every == 1:
            return max(position, schedule.start(instant - 1), key=lambda each: each.through)
        passed = schedule.series.instants.count(counted_from, instant - 1)
        passed -= passed % schedule.every
        return schedule.position_at(
            schedule.series.nth_after(counted_from, passed) if passed else counted_from
        )

    def counted_from(self, position: Position) -> int:
        """Return the instant from which `every` counts, under the latest schedule."""
        *earlier, (since, _) = self.versions
        return max(position.through, since) if earlier else position.through

    def again(self, after: int, through: int, position: int) -> Iterator[NextTick]:
        """Yield the ticks that end in (after, through], for a rerun. `every` counts back from `position`."""
        for schedule, start, until in self._spans():
            last = next(schedule.series.periods(position), (0, 0, 1))[2] - 1 if schedule.every > 1 else 0
            for tick in schedule.ticks(int(max(start, after))):
                if min(tick[0], tick[1][0]) > until or tick[1][0] > through:
                    break
                if (tick[1][2] - last) % schedule.every == 0:
                    after = tick[1][0]
                    yield tick

    def _spans(self) -> Iterator[tuple[Schedule, float, float]]:
        """Yield each schedule, its first position, and the instant at which it stops applying."""
        ends = [*(since for since, _ in self.versions[1:]), math.inf]
        for index, ((since, schedule), until) in enumerate(zip(self.versions, ends, strict=True)):
            if schedule:
                yield schedule, max(since, schedule.start(since).through) if index else -math.inf, until

    def _step(self) -> None:
        self._next, self._following = self._following, next(self._rest, None)


@lru_cache(maxsize=1024)
def _series(name: str, recurrence: str) -> Series:
    return Series(name, Recurrence.parse(recurrence))
