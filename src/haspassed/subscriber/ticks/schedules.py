"""When a tick handler runs: by one declaration, and through all that it has had."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from haspassed.deadlines import Calendar, Roll, rolled, rolled_position
from haspassed.events.series import Period, Series
from haspassed.recurrence import Recurrence, RecurrenceError, has_fixed_times, same_reading
from haspassed.stores.records import Position

# The instant at which a tick runs, which a roll moves; the tick; and the declaration that owes it.
Owed = tuple[int, Period, "Schedule"]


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
        zone = re.escape(self.zone)
        bare = re.sub(rf"CRON_TZ={zone} |;TZID={zone}| {zone}$|(?<=\d)Z\b", "", self.recurrence)
        return replace(self, recurrence=bare, zone="")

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
        """None for one that only a later release can follow."""
        try:
            return cls(_series(stored.series, stored.recurrence), stored.every, calendar, stored.roll)
        except RecurrenceError:
            return None

    def position_at(self, instant: int) -> Position:
        return Position(instant, self.series.zone.offset(instant))

    def start(self, now: int) -> Position:
        """The position that is owed just what runs after `now`."""
        if self.calendar:
            with suppress(Exception):  # holidays that raise are reported where the ticks are worked out
                now = rolled_position(self.series, self.calendar, self.roll, now)
        return self.position_at(now)

    def resume(self, position: Position) -> int:
        """If the zone or its rules have changed, it goes on from the same reading of the wall clock."""
        zone = self.series.zone
        if position.offset != zone.offset(position.through) and has_fixed_times(self.series.recurrence):
            return same_reading(position.through, position.offset, zone)
        return position.through

    def ticks(self, after: int) -> Iterator[Owed]:
        """All of them, whatever `every` is."""
        if self.calendar is None:
            return ((period[0], period, self) for period in self.series.periods(after))
        pairs = rolled(self.series, self.calendar, self.roll, after)
        return ((instant, next(self.series.periods(occurrence - 1)), self) for occurrence, instant in pairs)


class Timetable:
    """A handler's schedules, each with the instant from which it rules. The first has always ruled."""

    def __init__(self, eras: Sequence[tuple[int, Schedule | None]]) -> None:
        self.eras = eras
        self.current = eras[-1][1]
        self._has_calendar = any(schedule and schedule.calendar for _, schedule in eras)
        self._position: tuple[int, int] | None = None
        self._rest: Iterator[Owed] = iter(())
        self._owed: Owed | None = None
        self._following: Owed | None = None

    def owed(self, position: Position, latest_by: int | None = None) -> Owed | None:
        """The first tick after a position, or the last one by an instant. The next position costs a step."""
        if self._has_calendar or position[:2] != self._position:  # holidays may have changed
            owed = None if self._has_calendar else self._owed
            if owed and position[:2] == owed[2].position_at(owed[1][0])[:2]:
                self._step()
            else:
                self._rest = self.after(position)
                self._owed, self._following = next(self._rest, None), next(self._rest, None)
            self._position = position[:2]
        while latest_by is not None and self._following and self._following[0] <= latest_by:
            self._step()
        return self._owed

    def after(self, position: Position) -> Iterator[Owed]:
        through = position.through
        for schedule, start, until in self._spans():
            if start >= through:
                after = int(start)
            else:
                after = schedule.resume(position) if through == position.through <= until else through
            for owed in islice(schedule.ticks(after), schedule.every - 1, None, schedule.every):
                if min(owed[0], owed[1][0]) > until:
                    break
                through = owed[1][0]
                yield owed

    def again(self, after: int, through: int, position: int) -> Iterator[Owed]:
        """The ticks that end in (after, through]. `every` counts back from a position."""
        for schedule, start, until in self._spans():
            last = next(schedule.series.periods(position), (0, 0, 1))[2] - 1 if schedule.every > 1 else 0
            for owed in schedule.ticks(int(max(start, after))):
                if min(owed[0], owed[1][0]) > until or owed[1][0] > through:
                    break
                if (owed[1][2] - last) % schedule.every == 0:
                    after = owed[1][0]
                    yield owed

    def _spans(self) -> Iterator[tuple[Schedule, float, float]]:
        """Each schedule, its first position, and the instant by which its last tick has ended or run."""
        ends = [*(since for since, _ in self.eras[1:]), math.inf]
        for index, ((since, schedule), until) in enumerate(zip(self.eras, ends, strict=True)):
            if schedule:
                yield schedule, max(since, schedule.start(since).through) if index else -math.inf, until

    def _step(self) -> None:
        self._owed, self._following = self._following, next(self._rest, None)


@lru_cache(maxsize=1024)
def _series(name: str, recurrence: str) -> Series:
    return Series(name, Recurrence.parse(recurrence))
