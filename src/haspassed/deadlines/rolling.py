"""A schedule on a calendar: what becomes of the occurrences on dates that are not worked."""

from collections.abc import Iterator
from itertools import accumulate, takewhile
from typing import cast, get_args

from haspassed.events.series import Series
from haspassed.recurrence import LAST_INSTANT, Instants, find_zone

from .calendars import Calendar, Calendars, find_calendar, is_weekend, is_working_day, working_days
from .dates import LAST_DAY, day_at, instant_on, time_at
from .terms import Roll


def find_rolling(
    calendar: Calendar | str | None, roll: str | None, calendars: Calendars
) -> tuple[Calendar | None, Roll]:
    if calendar is None and roll is not None:
        raise TypeError(f"roll={roll!r} needs calendar=, to say which dates are not worked")
    return None if calendar is None else find_calendar(calendar, calendars), _checked(roll or "skip")


def check_it_runs(series: Series, calendar: Calendar, roll: Roll) -> None:
    """A series that goes on to the end is tried on its last 28 years, in which dates meet every weekday."""
    since = LAST_INSTANT - 28 * 366 * 86400
    if roll == "skip" and series.instants.after(LAST_INSTANT - 366 * 86400) is not None:
        zone, instant = find_zone(calendar.zone), series.instants.after(since)
        while instant is not None and is_weekend(calendar, day := day_at(instant, zone)):
            instant = series.instants.after(instant_on(day + 1, 0, zone) - 1)
        if instant is None:
            raise ValueError(
                f"{series.recurrence} falls only on the weekend of calendar {calendar.name!r}, so it would "
                'never run: give roll="previous" or "next", or leave the calendar out'
            )


def _checked(roll: str) -> Roll:
    if (word := str(roll).strip().lower()) not in get_args(Roll):
        raise ValueError(f'roll={roll!r} must be "previous", "next" or "skip"')
    return cast(Roll, word)


def rolled(series: Series, calendar: Calendar, roll: Roll, after: int) -> Iterator[tuple[int, int]]:
    """Each occurrence after a position, with the instant at which it runs. Neither ever goes back.

    One that rolls keeps its time of day, but stops short where it would overtake another occurrence.
    """
    return _rolled(series.instants, calendar, _checked(roll), after)


def rolled_position(series: Series, calendar: Calendar, roll: Roll, now: int) -> int:
    """Return the position of a new handler, from which just the occurrences that run after `now` remain."""
    zone = find_zone(calendar.zone)
    last_worked = next(working_days(calendar, day_at(now, zone), -1))
    position = instant_on(last_worked + 1, 0, zone) - 1
    for occurrence, instant in rolled(series, calendar, roll, position):
        if instant > now:
            return min(max(position, now), occurrence - 1)
        position = occurrence
    return max(position, now)


def _rolled(instants: Instants, calendar: Calendar, roll: Roll, after: int) -> Iterator[tuple[int, int]]:
    zone = find_zone(calendar.zone)
    while (occurrence := instants.after(after)) is not None:
        day = day_at(occurrence, zone)
        if is_working_day(calendar, day):
            yield occurrence, occurrence
            after = occurrence
            continue
        reopens = next(working_days(calendar, day), LAST_DAY + 2)
        if roll != "skip":
            pairs = _closure(instants, calendar, roll, next(working_days(calendar, day, -1)), reopens)
            yield from (pair for pair in pairs if pair[0] >= occurrence and pair[1] <= LAST_INSTANT)
        after = instant_on(reopens, 0, zone) - 1


def _closure(
    instants: Instants, calendar: Calendar, roll: Roll, last_worked: int, reopens: int
) -> Iterator[tuple[int, int]]:
    """All occurrences between two working dates, so that the result is the same from any position."""
    zone = find_zone(calendar.zone)
    start, end = instant_on(last_worked + 1, 0, zone) - 1, instant_on(reopens, 0, zone) - 1
    occurrences = list(takewhile(lambda t: t <= end, instants.iterate(start)))
    target = reopens if roll == "next" else last_worked
    moved = [instant_on(target, time_at(t, zone), zone) for t in occurrences]
    if roll == "next":
        if (later := instants.after(end)) is not None:
            moved[-1] = min(moved[-1], later)
        return zip(occurrences, reversed(list(accumulate(reversed(moved), min))), strict=True)
    if (earlier := instants.at_or_before(start)) is not None:
        moved[0] = max(moved[0], earlier)
    return zip(occurrences, accumulate(moved, max), strict=True)
