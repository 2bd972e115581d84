"""What becomes of a deadline: it repeats, is corrected, or is extended, paused or resumed."""

from haspassed.recurrence import LAST_INSTANT, find_zone, has_fixed_times, same_reading

from .calendars import Calendar, Calendars
from .extending import check_extension, extended, extended_again
from .scales import Dates, WorkingDays
from .terms import Deadline, read_terms, repeats
from .timer import Timer, schedule_series, within_limit


def following(deadline: Deadline, calendars: Calendars) -> Deadline | None:
    """The firing after this one, if there is one. Those that fell during a pause are skipped."""
    if not repeats(deadline):
        return None
    timer = Timer.read(deadline, calendars)
    terms = timer.terms
    if terms.calendar or terms.extensions:  # it may have been skipped, or fired early
        timer = _corrected(timer, calendars)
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
    timer = _corrected(Timer.read(deadline, calendars), calendars)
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
    timer = _corrected(Timer.read(deadline, calendars), calendars)
    return extended(timer, unit, steps, calendar, calendars).write()


def paused_since(deadline: Deadline) -> int | None:
    return read_terms(deadline.terms).paused


def pause(deadline: Deadline, now: int, calendars: Calendars, *, tried: bool = False) -> Deadline:
    """The deadline with what is left of it noted in its terms. `resume` needs its `due` as well."""
    timer = Timer.read(deadline, calendars)
    if timer.terms.paused is not None:
        return deadline
    timer = timer if tried else _corrected(timer, calendars)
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
    timer = timer if tried else _corrected(timer, calendars)
    if tried or deadline.due <= paused:
        return timer.write()  # It was due already, and its id comes from its due instant.
    scale = timer.pause_scale
    origin = scale.point_at(now)
    if (
        left
        and isinstance(scale, WorkingDays)
        and scale.is_yet_to_open(now)
        and not scale.is_yet_to_open(paused)
    ):
        origin -= 1  # The pause has taken nothing from today, so today is one of the dates that are left.
    if timer.terms.schedule:
        left = 1
    elif (
        not left
        and isinstance(scale, Dates)
        and timer.due <= now
        and (scale.instant(origin) <= now or not scale.count(origin - 1, origin))
    ):
        left = 1  # It was due later on the day of the pause, and today has no such time left.
    point = scale.add(origin, left)
    if scale.instant(point) > LAST_INSTANT and timer.terms.schedule:
        return None
    if point > timer.point:
        timer = timer.moved(point, within_limit(scale.instant(point), "resuming"), origin, left)
        timer = timer.with_terms(calendars, extended_from=None, extensions=())
    return timer.write()


def _corrected(timer: Timer, calendars: Calendars) -> Timer:
    timer = _by_todays_rules(timer)
    if not (terms := timer.terms).extended_from:
        return timer
    again = extended_again(
        _by_todays_rules(Timer.read(terms.extended_from, calendars)), terms.extensions, calendars
    )
    if again.due <= timer.due:
        return timer
    kept = "paused", "left", "resumed", "extended_from", "extensions"
    return again.with_terms(calendars, **{name: getattr(terms, name) for name in kept})


def _by_todays_rules(timer: Timer) -> Timer:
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
