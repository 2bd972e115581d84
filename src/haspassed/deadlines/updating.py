"""Changing some of a live key's terms, and keeping the rest."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from haspassed.events.series import unit_series
from haspassed.recurrence import Recurrence, find_zone, format_instant

from .calendars import Calendars
from .changes import up_to_date
from .dates import day_at, instant_on, time_at
from .extending import counted_again
from .scales import SECONDS, UNITS, WORKING_TIME, Dates, steps_in
from .spellings import read_time
from .start import read_amount, read_repeat, read_until
from .terms import Deadline, check_count
from .timer import Timer, begun, counts_seconds, schedule_series, within_limit


def updated(
    deadline: Deadline, changes: Mapping[str, Any], now: int, calendars: Calendars
) -> Deadline | None:
    """`changes` are keywords of `update`. None if they leave the key no firing."""
    timer = up_to_date(Timer.read(deadline, calendars), calendars)
    amounts = [unit for unit in UNITS if f"{unit}s" in changes]
    if amounts[1:]:
        raise TypeError(f"give update one amount at most, not {'s= and '.join(amounts)}s=")
    if "zone" in changes:
        timer = _in_zone(timer, find_zone(changes["zone"]).name, calendars)
    if "time" in changes:
        timer = _at_time(timer, changes["time"], calendars)
    before = timer
    for unit in amounts:
        timer = _with_amount(timer, unit, changes[f"{unit}s"], calendars)
    has_a_new_amount, timer = timer is not before, _with_repeats(timer, changes, calendars)
    if "until" in changes and (until := timer.terms.until) is not None and until < now:
        raise ValueError(f"until={changes['until']!s:.60} is in the past: to end the key now, cancel it")
    if has_a_new_amount:
        timer = _in_the_present(timer, timer.terms.paused or now)
    return None if timer.is_past_its_end else timer.write()


def without_zone(canonical: str, zone: str) -> str:
    zone = re.escape(zone)
    return re.sub(rf"CRON_TZ={zone} |;TZID={zone}| {zone}$|(?<=\d)Z\b", "", canonical)


def _in_zone(timer: Timer, name: str, calendars: Calendars) -> Timer:
    """Dates and schedules keep their reading of the wall clock, and all else keeps its instant."""
    terms, old, new = timer.terms, find_zone(timer.terms.zone), find_zone(name)
    if name == terms.zone:
        return timer
    if terms.calendar:
        raise ValueError(
            f"zone={name!r} contradicts calendar {terms.calendar!r}, which brings {terms.zone}: "
            "start the key again on a calendar in that zone"
        )
    if terms.until is not None and not time_at(terms.until + 1, old):  # the end of a date
        terms = terms._replace(until=instant_on(day_at(terms.until + 1, old), 0, new) - 1)
    if not terms.schedule:
        return _placed(timer.with_terms(calendars, zone=name, until=terms.until))
    schedule = Recurrence.parse(without_zone(terms.schedule, terms.zone), zone=name).canonical
    due = instant_on(day_at(timer.due, old), time_at(timer.due, old), new)
    is_an_occurrence = schedule_series(terms.schedule).instants.count(timer.due - 1, timer.due)
    terms = terms._replace(zone=name, schedule=schedule, extended_from=None, extensions=())
    return begun(terms, calendars, due - 1, 1) if is_an_occurrence else begun(terms, calendars, due, 0)


def _at_time(timer: Timer, time: Any, calendars: Calendars) -> Timer:
    if not isinstance(timer.scale, Dates):
        raise TypeError(f"time={time!r} needs a key that counts dates, from days= to business_days=")
    seconds = None if time is None else read_time(time)
    return _placed(timer.with_terms(calendars, time=seconds, time_asked=None, whole=False))


def _placed(timer: Timer) -> Timer:
    """On the same date, under a new zone or time. Its extensions can then not be made again."""
    if timer.terms.extensions:
        timer = timer.moved(timer.point, timer.due)
    terms = timer.terms._replace(extended_from=None, extensions=())
    return timer._replace(terms=terms, due=within_limit(timer.scale.instant(timer.point), "updating"))


def _with_amount(timer: Timer, unit: str, amount: int, calendars: Calendars) -> Timer:
    """It moves by the difference, and so keeps what pauses and extensions have added."""
    terms = timer.terms
    if unit != terms.unit and not {unit, terms.unit} <= {*WORKING_TIME}:
        own = f"{terms.unit}s=" if terms.unit else "schedule=" if terms.schedule else "at="
        raise ValueError(
            f"{unit}s={amount!r} is not in the unit of the key, which was started with {own}: "
            "give an amount in its own unit, or start it again"
        )
    if (unit, amount) == (terms.unit, terms.ticks):
        return timer
    if terms.repeat_seconds and terms.number > 1:
        raise ValueError("a key that has repeated by a timedelta takes no new amount: start it again")
    read_amount(f"{unit}s", amount, has_since=terms.since is not None)
    steps = steps_in(unit, amount) - steps_in(terms.unit, terms.ticks) - terms.passed
    timer = counted_again(timer, partial(_moved_by, steps, calendars), calendars)
    if (
        terms.since
        and unit in ("minute", "hour")
        and not terms.extended
        and (amount > 0) != (terms.ticks > 0)
    ):
        # Only an amount above zero ends on a tick.
        off = terms.since - (unit_series(unit, terms.zone).instants.at_or_before(terms.since) or terms.since)
        timer = timer._replace(point=(due := timer.due + (-off if amount > 0 else off)), due=due)
    within_limit(timer.due, f"{unit}s={amount}")
    repeat = steps_in(terms.unit, terms.repeat_ticks) / steps_in(unit, 1)
    if repeat % 1:
        raise ValueError(f"its repeat is no whole number of {unit}s: give the amount in {terms.unit}s=")
    return timer.with_terms(calendars, unit=unit, ticks=amount, passed=0, repeat_ticks=int(repeat))


def _moved_by(steps: int, calendars: Calendars, timer: Timer) -> Timer:
    terms = timer.terms
    if terms.counted_from is not None:
        return begun(terms, calendars, terms.counted_from, (terms.counted or 0) + steps)
    return begun(
        terms, calendars, timer.point, steps * (SECONDS[terms.unit or ""] if counts_seconds(terms) else 1)
    )


def _with_repeats(timer: Timer, changes: Mapping[str, Any], calendars: Calendars) -> Timer:
    terms = timer.terms
    if "repeat" in changes:
        if terms.schedule:
            raise TypeError(
                "repeat= does not go with a key's schedule=: give times= or until=, or start it again"
            )
        ticks, seconds = read_repeat(changes["repeat"], terms.unit)
        terms = terms._replace(repeat_ticks=ticks, repeat_seconds=seconds)
        terms = terms if ticks or seconds else terms._replace(times=None, until=None)
        timer = Timer.read(timer._replace(terms=terms).write(), calendars)  # its scale may be another now
        terms = timer.terms
    if "times" in changes:
        terms = terms._replace(
            times=None if changes["times"] is None else check_count("times", changes["times"])
        )
    if "until" in changes:
        until = changes["until"]
        terms = terms._replace(until=None if until is None else read_until(until, find_zone(terms.zone)))
    if not timer.stride and (terms.times, terms.until) != (None, None):
        raise TypeError("times= and until= end a key's repeats, and this has none: give repeat= too")
    return timer._replace(terms=terms)


def _in_the_present(timer: Timer, now: int) -> Timer:
    """A new amount makes up no repeats, and does not take a key that has fired back into its past."""
    terms = timer.terms
    if terms.previous is None:
        times = timer.repeats_by(now)
    elif timer.due > (past := max(now, terms.previous)):
        times = 0
    elif timer.stride:
        times = timer.repeats_by(past) + 1
    else:
        raise ValueError(
            f"counted from the key's start, that amount ends at {format_instant(timer.due)}, and the key has "
            "fired since then: give a larger one, or start it again"
        )
    later = timer.repeated(times) if times else timer
    return later._replace(terms=later.terms._replace(number=terms.number, previous=terms.previous))
