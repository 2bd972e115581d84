"""What becomes of a deadline: it repeats, is corrected, or is extended, paused or resumed."""

from haspassed.recurrence import (
    FIRST_INSTANT,
    LAST_INSTANT,
    find_zone,
    format_instant,
    has_fixed_times,
    same_reading,
)

from .calendars import Calendar, Calendars, find_calendar
from .extending import check_extension, counted_again, extended
from .scales import Dates, Rolled, WorkingDays
from .terms import Deadline, read_terms, repeats, write_terms
from .timer import Timer, begun, schedule_series, within_limit


def following(deadline: Deadline, calendars: Calendars) -> Deadline | None:
    """The firing after this one, if there is one. Those that fell during a pause are skipped."""
    if not repeats(deadline):
        return None
    timer = Timer.read(deadline, calendars)
    terms = timer.terms
    if terms.calendar or terms.extensions:  # it may have been skipped, or fired early
        timer = up_to_date(timer, calendars)
    timer = timer.repeated(1 + (0 if terms.resumed is None else timer.repeats_by(terms.resumed)))
    timer = timer._replace(terms=timer.terms._replace(number=terms.number + 1))  # a pause uses up none
    return None if timer.is_past_its_end else timer.write()


def latest_missed(deadline: Deadline, now: int, calendars: Calendars) -> Deadline:
    """The last firing that is due by `now`, or this one if no later one is."""
    timer = Timer.read(deadline, calendars)
    latest = timer.latest_by(now) if timer.terms.paused is None else timer
    return deadline if latest is timer else latest.write()


def is_past_its_until(deadline: Deadline) -> bool:
    """A calendar can move a firing there."""
    until = read_terms(deadline.terms).until
    return until is not None and deadline.due > until


def ending_by(deadline: Deadline, instant: int) -> Deadline:
    """The same firing, with no repeat after an instant."""
    terms = read_terms(deadline.terms)
    until = instant if terms.until is None else min(instant, terms.until)
    return deadline._replace(terms=write_terms(terms._replace(until=until)))


def corrected(deadline: Deadline, calendars: Calendars) -> Deadline | None:
    """The deadline by today's zone rules and holidays, if they have moved it.

    New zone rules keep the reading of the wall clock. A changed calendar can only make it later.
    """
    timer = up_to_date(Timer.read(deadline, calendars), calendars)
    return None if timer.due == deadline.due or timer.terms.paused is not None else timer.write()


def recounted(deadline: Deadline, now: int, calendars: Calendars) -> Deadline:
    """By a calendar that has been edited: earlier, later or the same."""

    def count(timer: Timer) -> Timer:
        terms, scale = timer.terms, timer.scale
        if not terms.calendar or terms.counted_from is None:
            return timer
        if not terms.schedule:
            timer = timer.with_terms(calendars, zone=find_calendar(terms.calendar, calendars).zone)
        if not terms.counted and (terms.ticks or terms.schedule):  # it was put where it is
            return timer._replace(due=timer.scale.instant(timer.point)) if isinstance(scale, Dates) else timer
        again = begun(timer.terms, calendars, terms.counted_from, terms.counted or 0)
        if terms.schedule and again.point < timer.point and again.due <= now:  # the past is not made up
            again = begun(timer.terms, calendars, min(timer.point - 1, scale.point_at(now)), 1)
        return again if FIRST_INSTANT <= again.due <= LAST_INSTANT else timer

    return counted_again(Timer.read(deadline, calendars), count, calendars).write()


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
    working_minutes: int | None = None,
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
        working_minutes=working_minutes,
    )
    timer = up_to_date(Timer.read(deadline, calendars), calendars)
    timer = extended(timer, unit, steps, calendar, calendars)
    if (until := timer.terms.until) is not None and timer.due > until:
        raise ValueError(
            f"extending would put the key at {format_instant(timer.due)}, after its until= of "
            f"{format_instant(until)}: update that first, or skip the firing"
        )
    return timer.write()


def paused_since(deadline: Deadline) -> int | None:
    return read_terms(deadline.terms).paused


def pause(deadline: Deadline, now: int, calendars: Calendars, *, tried: bool = False) -> Deadline:
    """The deadline with what is left of it noted in its terms. `resume` needs its `due` as well."""
    timer = Timer.read(deadline, calendars)
    if timer.terms.paused is not None:
        return deadline
    timer = timer if tried else up_to_date(timer, calendars)
    return timer._replace(terms=timer.terms._replace(paused=now)).write()


def resume(deadline: Deadline, now: int, calendars: Calendars, *, tried: bool = False) -> Deadline | None:
    """What was left, counted from `now`. None if that is after the end of its schedule or its `until`.

    A firing that has been `tried` never moves, even if it was fired ahead of its time.
    """
    timer = Timer.read(deadline, calendars)
    paused, left = timer.terms.paused, timer.terms.left or 0
    if paused is None:
        return deadline
    timer = timer._replace(terms=timer.terms._replace(paused=None, left=None, resumed=now))
    timer = timer if tried else up_to_date(timer, calendars)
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
        if timer.is_past_its_end:
            return None
    return timer.write()


def up_to_date(timer: Timer, calendars: Calendars) -> Timer:
    """See `corrected`."""
    timer = _by_todays_rules(timer)
    again = counted_again(timer, _by_todays_rules, calendars) if timer.terms.extended_from else timer
    return again if again.due > timer.due else timer


def _by_todays_rules(timer: Timer) -> Timer:
    terms, scale, point, due = timer
    if isinstance(scale, Rolled) and not terms.counted:  # it was extended, and is at no occurrence
        return timer
    zone = find_zone(terms.zone)
    rules_changed = zone.offset(due) != terms.offset
    if terms.schedule and rules_changed and has_fixed_times(schedule_series(terms.schedule).recurrence):
        point = same_reading(point, terms.offset, zone)
    if terms.counted_from is not None and (terms.counted or not (terms.ticks or terms.schedule)):
        point = max(point, scale.counted(terms.counted_from, terms.counted or 0))
    is_rolled_later = isinstance(scale, Rolled) and scale.instant(point) > due
    if not (point != timer.point or rules_changed or is_rolled_later) or scale.instant(point) > LAST_INSTANT:
        return timer
    return Timer(terms, scale, point, scale.instant(point))
