"""What becomes of a deadline: it repeats, is corrected, or is extended, paused or resumed."""

from datetime import date

from haspassed.recurrence import LAST_INSTANT, find_zone, format_instant, has_fixed_times, same_reading

from .calendars import Calendar, Calendars, find_calendar
from .dates import day_at, time_at
from .scales import CALENDAR_UNITS, DATE_UNITS, MONTH_UNITS, SECONDS, Dates, scale_of, steps_in
from .terms import Deadline, check_count, read_terms
from .timer import Timer, schedule_series

_EXTENSIONS = "minutes=, hours=, days=, weeks=, months=, years=, business_days=, working_hours="


def following(deadline: Deadline, calendars: Calendars) -> Deadline | None:
    """The firing after this one, if there is one. Those that fell during a pause are passed over."""
    terms = read_terms(deadline.terms)
    if not (terms.repeat_ticks or terms.repeat_seconds or terms.schedule):
        return None
    timer = Timer.read(deadline, calendars)
    timer = _corrected(timer) if terms.calendar else timer  # it may have been skipped, or fired early
    timer = timer.repeated(1 + (0 if terms.resumed is None else timer.repeats_by(terms.resumed)))
    return timer.write() if timer.due <= LAST_INSTANT else None


def latest_missed(deadline: Deadline, now: int, calendars: Calendars) -> Deadline:
    """The last firing that is due by `now`, or this one if no later one is."""
    timer = Timer.read(deadline, calendars)
    missed = timer.repeats_by(now) if timer.terms.paused is None else 0
    return timer.repeated(missed).write() if missed else deadline


def corrected(deadline: Deadline, calendars: Calendars) -> Deadline | None:
    """The deadline by today's zone rules and holidays, if they have moved it.

    New zone rules keep the reading of the wall clock. A changed calendar can only make it later.
    """
    timer = _corrected(Timer.read(deadline, calendars))
    return None if timer.due == deadline.due or timer.terms.paused is not None else timer.write()


def extend(
    deadline: Deadline,
    calendars: Calendars,
    *,
    minutes: int | None = None,
    hours: int | None = None,
    days: int | None = None,
    weeks: int | None = None,
    months: int | None = None,
    years: int | None = None,
    business_days: int | None = None,
    working_hours: int | None = None,
    calendar: Calendar | str | None = None,
) -> Deadline:
    """The deadline so much later. Dates keep its time of day, and repeats go on from there."""
    unit, steps = check_extension(
        calendar,
        minutes=minutes,
        hours=hours,
        days=days,
        weeks=weeks,
        months=months,
        years=years,
        business_days=business_days,
        working_hours=working_hours,
    )
    timer = _corrected(Timer.read(deadline, calendars))
    named = timer.terms.calendar if calendar is None else calendar
    timer = _extended(timer, unit, steps, None if named is None else find_calendar(named, calendars))
    return timer._replace(terms=timer.terms._replace(extended=True)).write()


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


def paused_since(deadline: Deadline) -> int | None:
    return read_terms(deadline.terms).paused


def pause(deadline: Deadline, now: int, calendars: Calendars, *, tried: bool = False) -> Deadline:
    """The deadline with what is left of it noted in its terms. `resume` needs its `due` as well."""
    timer = Timer.read(deadline, calendars)
    if timer.terms.paused is not None:
        return deadline
    timer = timer if tried else _corrected(timer)
    return timer._replace(terms=timer.terms._replace(paused=now)).write()


def resume(deadline: Deadline, now: int, calendars: Calendars, *, tried: bool = False) -> Deadline | None:
    """What was left, counted from `now`. None if a key's schedule ended during the pause.

    A firing that has been `tried` never moves, even if it was fired ahead of its time.
    """
    timer = Timer.read(deadline, calendars)
    paused, left = timer.terms.paused, timer.terms.left or 0
    if paused is None:
        return deadline
    timer = timer._replace(terms=timer.terms._replace(paused=None, left=None, resumed=now))
    timer = timer if tried else _corrected(timer)
    if tried or deadline.due <= paused:
        return timer.write()  # It was owed already, and its id comes from its due instant.
    scale = timer.pause_scale
    origin = scale.point_at(now)
    if timer.terms.schedule:
        left = 1
    elif (
        not left
        and timer.due <= now
        and (scale.instant(origin) <= now or not scale.count(origin - 1, origin))
    ):
        left = 1  # It was due later on the day of the pause, and today has no such time left.
    point = scale.add(origin, left)
    if scale.instant(point) > LAST_INSTANT and timer.terms.schedule:
        return None
    if point > timer.point:
        timer = _recounted(
            _moved(timer, point, _within_limit(scale.instant(point), "resuming")), origin, left
        )
    return timer.write()


def _corrected(timer: Timer) -> Timer:
    terms, scale, point, due = timer
    zone = find_zone(terms.zone)
    rules_changed = zone.offset(due) != terms.offset
    if terms.counted_from is not None and terms.counted:
        point = max(point, scale.add(terms.counted_from, terms.counted))
    if terms.schedule and rules_changed and has_fixed_times(schedule_series(terms.schedule).recurrence):
        point = same_reading(due, terms.offset, zone)
    if (point == timer.point and not rules_changed) or scale.instant(point) > LAST_INSTANT:
        return timer
    return Timer(terms, scale, point, scale.instant(point))


def _extended(timer: Timer, unit: str, steps: int, calendar: Calendar | None) -> Timer:
    terms, zone, own = timer.terms, find_zone(timer.terms.zone), timer.scale
    if unit == terms.unit and unit in CALENDAR_UNITS and calendar and calendar.name == terms.calendar:
        point = own.add(timer.point, steps)
        terms = terms._replace(counted=(terms.counted or 0) + steps)
        return Timer(terms, own, point, _within_limit(own.instant(point), "extending"))
    if unit not in DATE_UNITS:
        if unit in SECONDS:
            due = timer.due + steps * SECONDS[unit]
        else:
            due = scale_of(unit, zone, 0, 0, calendar).add(timer.due, steps)
        _within_limit(due, "extending")
        if isinstance(own, Dates):
            timer = timer._replace(terms=terms._replace(time=time_at(due, zone)))
        return _moved(timer, own.point_at(due), due)
    if isinstance(own, Dates):
        day, time = timer.point, own.time
    else:
        day, time = day_at(timer.due, zone), time_at(timer.due, zone)
    scale = scale_of(unit, zone, time, terms.day_of_month or date.fromordinal(day).day, calendar)
    day = scale.add(day, steps)
    due = _within_limit(scale.instant(day), "extending")
    if unit in MONTH_UNITS and terms.unit in MONTH_UNITS:
        return Timer(terms, own, day, due)  # The 31st stays the 31st.
    return _moved(timer, day if isinstance(own, Dates) else due, due)


def _moved(timer: Timer, point: int, due: int) -> Timer:
    """The timer at a point that its own count did not lead to, and from which it now goes on."""
    terms = timer.terms
    if terms.day_of_month and point != timer.point:
        terms = terms._replace(day_of_month=date.fromordinal(point).day)
    return _recounted(Timer(terms, timer.scale, point, due), point, 0)


def _recounted(timer: Timer, origin: int, steps: int) -> Timer:
    if not timer.terms.calendar:
        return timer
    return timer._replace(terms=timer.terms._replace(counted_from=origin, counted=steps))


def _within_limit(due: int, doing: str) -> int:
    if due > LAST_INSTANT:
        raise ValueError(
            f"{doing} would put the key past {format_instant(LAST_INSTANT)}, the limit: "
            "move it less far, or cancel it"
        )
    return due
