"""Moving a firing later by some amount, and counting that amount again when holidays have been added."""

from collections.abc import Callable
from datetime import date

from haspassed.recurrence import find_zone

from .calendars import Calendar, Calendars, find_calendar, is_working_day
from .dates import day_at, time_at
from .scales import (
    CALENDAR_UNITS,
    DATE_UNITS,
    MONTH_UNITS,
    SECONDS,
    UNITS,
    WORKING_TIME,
    Dates,
    scale_of,
    steps_in,
)
from .terms import Extension, check_count
from .timer import Timer, within_limit

_EXTENSIONS = ", ".join(f"{unit}s=" for unit in UNITS)
_PLACE = (
    "zone",
    "time",
    "time_asked",
    "day_of_month",
    "counted_from",
    "counted",
)  # the terms that a count sets


def check_extension(calendar: Calendar | str | None = None, **amounts: int | None) -> tuple[str, int]:
    """The unit and the steps of the keywords of `extend`."""
    given = {units: amount for units, amount in amounts.items() if amount is not None}
    if len(given) != 1:
        shown = " and ".join(f"{units}={amount!r}" for units, amount in given.items()) or "none"
        raise TypeError(f"give extend exactly one of {_EXTENSIONS}, not {shown}")
    [(units, amount)] = given.items()
    if calendar is not None and units[:-1] not in CALENDAR_UNITS:
        raise TypeError(f"calendar= does not go with {units}=: use business_days= or working_hours=")
    return units[:-1], steps_in(units[:-1], check_count(units, amount))


def extended(
    timer: Timer, unit: str, steps: int, named: Calendar | str | None, calendars: Calendars
) -> Timer:
    """If a calendar has a say in the result, the terms note how to get there again."""
    terms = timer.terms
    if named is None:
        named = terms.calendar
    if named is None and terms.extensions and unit not in CALENDAR_UNITS:
        named = terms.extensions[-1].calendar
    calendar = None if named is None else find_calendar(named, calendars)
    later = _later(timer, unit, steps, calendar, calendars)
    if not terms.extensions and (calendar is None or _is_its_own_count(timer, unit, calendar)):
        return later
    counts = calendar and (unit in CALENDAR_UNITS or is_working_day(calendar, _date_of(later)))
    earlier, this = terms.extensions, Extension(unit, steps, calendar.name if calendar and counts else None)
    if earlier and earlier[-1]._replace(steps=steps) == this and unit not in MONTH_UNITS:
        earlier, this = earlier[:-1], this._replace(steps=earlier[-1].steps + steps)
    return later.with_terms(
        calendars, extended_from=terms.extended_from or timer.write(), extensions=(*earlier, this)
    )


def counted_again(timer: Timer, count: Callable[[Timer], Timer], calendars: Calendars) -> Timer:
    """Recalculate a firing with `count`, and then apply its extensions again with today's holidays.

    `count` returns the firing without its extensions.
    An extension that once ended on a working date ends on one again.
    """
    if not (terms := timer.terms).extended_from:
        return count(timer)
    again = plain = count(Timer.read(terms.extended_from, calendars))
    for unit, steps, name in terms.extensions:
        calendar = None if name is None else find_calendar(name, calendars)
        again = _later(again, unit, steps, calendar, calendars)
        if calendar and unit not in CALENDAR_UNITS and not is_working_day(calendar, _date_of(again)):
            again = _later(again, "business_day", 1, calendar, calendars)
    terms = terms._replace(
        extended_from=plain.write(), **{name: getattr(again.terms, name) for name in _PLACE}
    )
    return again._replace(terms=terms).with_terms(calendars)


def _later(timer: Timer, unit: str, steps: int, calendar: Calendar | None, calendars: Calendars) -> Timer:
    terms, zone, own = timer.terms, find_zone(timer.terms.zone), timer.scale
    if _is_its_own_count(timer, unit, calendar):
        point = own.add(timer.point, steps)
        terms = terms._replace(counted=(terms.counted or 0) + steps)
        timer = Timer(terms, own, point, within_limit(own.instant(point), "extending"))
    elif unit in DATE_UNITS:
        day, time = _date_of(timer), own.time if isinstance(own, Dates) else time_at(timer.due, zone)
        scale = scale_of(unit, zone, time, terms.day_of_month or date.fromordinal(day).day, calendar)
        day = scale.add(day, steps)
        due = within_limit(scale.instant(day), "extending")
        if unit in MONTH_UNITS and terms.unit in MONTH_UNITS:
            timer = Timer(terms, own, day, due)  # The 31st stays the 31st.
        else:
            timer = timer.moved(day if isinstance(own, Dates) else own.point_at(due), due)
    else:
        if unit in SECONDS:
            due = timer.due + steps * SECONDS[unit]
        else:
            due = scale_of(unit, zone, 0, 0, calendar).add(timer.due, steps)
        timer = timer.moved(own.point_at(within_limit(due, "extending")), due)
        if isinstance(own, Dates):
            asked = own.time if terms.time_asked is None else terms.time_asked
            timer = timer.with_terms(calendars, time=time_at(due, zone), time_asked=asked)
    return timer.with_terms(calendars, extended=True)


def _is_its_own_count(timer: Timer, unit: str, calendar: Calendar | None) -> bool:
    is_alike = unit == timer.terms.unit or {unit, timer.terms.unit} <= {*WORKING_TIME}
    return bool(calendar and is_alike and calendar.name == timer.terms.calendar)


def _date_of(timer: Timer) -> int:
    return timer.point if isinstance(timer.scale, Dates) else day_at(timer.due, find_zone(timer.terms.zone))
