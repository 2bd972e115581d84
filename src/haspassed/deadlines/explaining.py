"""A deadline as people ask about it: how long is left, and why it fires when it does."""

from haspassed.events.series import unit_series
from haspassed.recurrence import format_duration, format_instant

from .calendars import Calendars
from .changes import corrected
from .dates import DAY
from .scales import CALENDAR_UNITS, DATE_UNITS, WORKING_TIME, steps_in
from .spellings import format_time
from .terms import TICK_UNITS, Deadline, Terms, read_terms
from .timer import Timer


def remaining(deadline: Deadline, now: int, calendars: Calendars, unit: str | None = None) -> int:
    """The ticks of `unit` that are left, or else how many of the key's own unit: days, if it has none.

    Part of a working hour or minute counts as one. While the key is paused the answer stands still.
    """
    terms = read_terms(deadline.terms)
    now = now if terms.paused is None else terms.paused
    unit = unit or terms.unit or "day"
    if unit not in CALENDAR_UNITS:
        return unit_series(unit, terms.zone).instants.count(now, deadline.due)
    if unit != terms.unit and terms.unit not in WORKING_TIME:
        raise ValueError(f"only a key that counts working time has {unit}s left: leave the unit out")
    steps = terms.left
    if steps is None:
        timer = Timer.read(corrected(deadline, calendars) or deadline, calendars)
        steps = timer.scale.count(timer.scale.point_at(now), timer.point)
    return -(-steps // steps_in(unit, 1))


def named_instant(deadline: Deadline) -> int:
    """The instant in a firing's id. Occurrences that are rolled to one instant each keep their own."""
    terms = read_terms(deadline.terms)
    return terms.occurrence if terms.occurrence is not None and terms.counted else deadline.due


def describe(terms: str) -> str:
    """The terms in words that follow "to fire"."""
    read = read_terms(terms)
    parts = [_first_firing(read)]
    if read.repeat_seconds:
        parts.append(f"then every {format_duration(read.repeat_seconds)}")
    elif read.repeat_ticks and _counts_ticks(read):
        parts.append(f"then after every {read.repeat_ticks}")
    elif read.repeat_ticks:
        parts.append(f"then every {_amount(read.repeat_ticks, read)}")
    if read.repeat_ticks and read.day_of_month:
        short = ", or the last of a shorter one" if read.day_of_month > 28 else ""
        parts[-1] += f" on day {read.day_of_month} of the month{short}"
    if read.until is not None:
        parts.append(f"until {format_instant(read.until)}")
    changes = ["extended"] if read.extended else []
    if read.times or read.number > 1:
        changes.insert(0, f"this is firing {read.number}{f' of {read.times}' if read.times else ''}")
    if read.paused is not None:
        changes.append(f"paused at {format_instant(read.paused)}")
    elif read.resumed is not None:
        changes.append(f"resumed at {format_instant(read.resumed)}")
    return "; ".join([", ".join(parts), *changes])


def _first_firing(terms: Terms) -> str:
    since = "" if terms.since is None else f" from {format_instant(terms.since)}"
    if terms.schedule:
        rolled = (
            f"rolled to the {terms.roll} working date" if terms.roll != "skip" else "on the working dates"
        )
        calendar = f", {rolled} of calendar {terms.calendar!r}" if terms.calendar else ""
        return f"on the schedule {terms.schedule!r}{since}{calendar}"
    if terms.unit is None:
        return "at a given instant"
    if _counts_ticks(terms):
        return f"after {terms.ticks} {'whole ' * terms.whole}{terms.unit}-has-passed in {terms.zone}{since}"
    count = f"after {_amount(terms.ticks, terms)}{since}"
    if terms.ticks <= 0 and terms.since is not None:
        on = "on the date of" if terms.unit in DATE_UNITS else "at"
        count = (
            f"{_amount(-terms.ticks, terms) + ' before' if terms.ticks else on} {format_instant(terms.since)}"
        )
    if terms.calendar:
        count += f" on calendar {terms.calendar!r}"
    if terms.unit not in DATE_UNITS:
        return f"{count} in {terms.zone}"
    if terms.time is None or terms.time == DAY:
        return f"{count}, as the date {'ends' if terms.time else 'begins'} in {terms.zone}"
    return f"{count}, at {format_time(terms.time)} in {terms.zone}"


def _counts_ticks(terms: Terms) -> bool:
    return terms.unit in TICK_UNITS and terms.time is None and terms.ticks > 0


def _amount(count: int, terms: Terms) -> str:
    return f"{count} {str(terms.unit).replace('_', ' ')}{'s' * (count != 1)}"
