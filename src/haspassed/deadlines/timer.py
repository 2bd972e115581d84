"""A deadline in working form: its terms, the scale on which it moves, and its point on that scale."""

from datetime import date
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from haspassed.events.series import Series
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, Recurrence, find_zone, format_instant

from .calendars import Calendars, find_calendar
from .dates import DAY, EPOCH_DAY
from .scales import MONTH_UNITS, SECONDS, Dates, Rolled, Scale, Ticks, scale_of, steps_in
from .terms import Deadline, Terms, read_terms, write_terms


class Timer(NamedTuple):
    terms: Terms
    scale: Scale
    point: int
    due: int

    @staticmethod
    def read(deadline: Deadline, calendars: Calendars) -> "Timer":
        terms, due = read_terms(deadline.terms), deadline.due
        scale = _moving_scale(terms, calendars)
        # By the stored offset, so that the date is still the same one after a change of the zone's rules.
        point = EPOCH_DAY + (due + terms.offset - scale.time) // DAY if isinstance(scale, Dates) else due
        return Timer(terms, scale, point if terms.occurrence is None else terms.occurrence, due)

    def write(self) -> Deadline:
        terms = self.terms._replace(offset=find_zone(self.terms.zone).offset(self.due))
        if isinstance(self.scale, Rolled):
            terms = terms._replace(occurrence=self.point)
        if terms.paused is not None:
            terms = terms._replace(left=self.pause_scale.count(self.scale.point_at(terms.paused), self.point))
        return Deadline(write_terms(terms), self.due)

    def with_terms(self, calendars: Calendars, **fields: Any) -> "Timer":
        """The same point under changed terms, which may count on another scale."""
        terms = self.terms._replace(**fields)
        return Timer(terms, _moving_scale(terms, calendars), self.point, self.due)

    def moved(self, point: int, due: int, origin: int | None = None, steps: int = 0) -> "Timer":
        """At a point that its own count did not lead to. A calendar counts it anew: `steps` from `origin`."""
        terms = self.terms
        if terms.day_of_month and point != self.point:
            terms = terms._replace(day_of_month=date.fromordinal(point).day)
        if terms.calendar:
            terms = terms._replace(counted_from=point if origin is None else origin, counted=steps)
        return Timer(terms, self.scale, point, due)

    @property
    def stride(self) -> int:
        """The steps from one firing to the next: none, if it does not repeat."""
        terms = self.terms
        if terms.schedule:
            return 1
        if counts_seconds(terms):
            return terms.repeat_seconds or terms.repeat_ticks * SECONDS.get(terms.unit or "", 0)
        return steps_in(terms.unit, terms.repeat_ticks)

    @property
    def pause_scale(self) -> Scale:
        """The scale of what is left. Months are too coarse for that, so they leave days."""
        if isinstance(self.scale, Dates) and self.terms.unit in MONTH_UNITS:
            return Dates(self.scale.zone, self.scale.time)
        return self.scale

    @property
    def is_past_its_end(self) -> bool:
        until, times = self.terms.until, self.terms.times
        return self.due > (LAST_INSTANT if until is None else until) or self.terms.number > (times or inf)

    def latest_by(self, t: int) -> "Timer":
        """The last firing that is due at or before t, or this one if no later one is."""
        terms = self.terms
        times = self.repeats_by(t if terms.until is None else min(t, terms.until))
        times = times if terms.times is None else min(times, terms.times - terms.number)
        return self.repeated(times) if times > 0 else self

    def repeats_by(self, t: int) -> int:
        """How many more firings after this one are due at or before t, if the repeats had no end."""
        if t <= self.due or not self.stride:
            return 0
        return self.scale.count(self.point, self.scale.last_reached(t)) // self.stride

    def repeated(self, times: int) -> "Timer":
        """So many firings later."""
        terms, steps = self.terms, times * self.stride
        passed = terms.passed + times * steps_in(terms.unit, terms.repeat_ticks)
        previous = (
            self.scale.instant(self.scale.add(self.point, steps - self.stride)) if times > 1 else self.due
        )
        terms = terms._replace(
            extended_from=None, extensions=(), number=terms.number + times, passed=passed, previous=previous
        )
        if terms.calendar:
            terms = terms._replace(counted_from=self.point, counted=steps)
        point = self.scale.add(self.point, steps)
        return Timer(terms, self.scale, point, self.scale.instant(point))


def begun(terms: Terms, calendars: Calendars, origin: int, steps: int) -> Timer:
    """So many steps after a point, on the scale of these terms."""
    scale = _moving_scale(terms, calendars)
    if terms.calendar:
        terms = terms._replace(counted_from=origin, counted=steps)
    point = scale.counted(origin, steps)
    return Timer(terms, scale, point, scale.instant(point))


def within_limit(due: int, doing: str) -> int:
    if due > LAST_INSTANT:
        raise ValueError(
            f"{doing} would put the key past {format_instant(LAST_INSTANT)}, the limit: "
            "move it less far, or cancel it"
        )
    if due < FIRST_INSTANT:
        raise ValueError(
            f"{doing} would put the key before {format_instant(FIRST_INSTANT)}, the limit: count fewer"
        )
    return due


@lru_cache(maxsize=512)
def schedule_series(canonical: str) -> Series:
    return Series("schedule", Recurrence.parse(canonical))


def counts_seconds(terms: Terms) -> bool:
    """Minutes and hours that were extended, or counted back, are elapsed time and not ticks."""
    is_off_the_ticks = terms.extended or terms.ticks <= 0
    return bool(terms.repeat_seconds or (is_off_the_ticks and terms.unit in ("minute", "hour")))


def _moving_scale(terms: Terms, calendars: Calendars) -> Scale:
    calendar = find_calendar(terms.calendar, calendars) if terms.calendar else None
    if terms.schedule:
        series = schedule_series(terms.schedule)
        return Rolled(series, calendar, terms.roll or "skip") if calendar else Ticks(series)
    if terms.unit is None or counts_seconds(terms):
        return Scale()
    return scale_of(terms.unit, find_zone(terms.zone), terms.time or 0, terms.day_of_month or 0, calendar)
