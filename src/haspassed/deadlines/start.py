"""From the keywords of `start` to a key's first deadline."""

import datetime as dt
import logging
import math
import re
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, Generic
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

from haspassed.recurrence import (
    LAST_INSTANT,
    Recurrence,
    Zone,
    ambiguity_of,
    find_zone,
    format_instant,
    parse_instant,
    parse_with_default,
)

from .calendars import Calendar, Calendars
from .dates import DAY, day_at, instant_on
from .rolling import check_it_runs, find_rolling, rolled_position
from .scales import CALENDAR_UNITS, DATE_UNITS, MONTH_UNITS, SECONDS, Scale, scale_of, steps_in
from .spellings import read_time
from .terms import TICK_UNITS, Deadline, Roll, Terms, check_count, check_whole
from .timer import Timer, begun, schedule_series, within_limit

_KINDS = (
    "minutes",
    "hours",
    "days",
    "at",
    "weeks",
    "months",
    "years",
    "business_days",
    "working_hours",
    "working_minutes",
    "schedule",
)
_kinds_of = attrgetter(*_KINDS)
_DATE = re.compile(r"\W*(\d{4}-\d\d-\d\d|\d{8})\W*")
_LIMIT = f"past {format_instant(LAST_INSTANT)}, the limit"
_Payload = TypeVar("_Payload", covariant=True, default=Any)


@dataclass(frozen=True)
class Start(Generic[_Payload]):
    """One key with terms of its own, for `start_many`. The keywords are those of `start`."""

    key: str
    _: KW_ONLY
    minutes: int | None = None
    hours: int | None = None
    days: int | None = None
    weeks: int | None = None
    months: int | None = None
    years: int | None = None
    business_days: int | None = None
    working_hours: int | None = None
    working_minutes: int | None = None
    at: dt.datetime | str | None = None
    schedule: str | Recurrence | None = None
    time: dt.time | str | None = None
    since: dt.datetime | dt.date | str | None = None
    whole: bool = False
    repeat: int | dt.timedelta | None = None
    times: int | None = None
    until: dt.datetime | dt.date | str | None = None
    zone: str | ZoneInfo | None = None
    calendar: Calendar | str | None = None
    roll: Roll | None = None
    payload: _Payload | None = None
    group: str | None = None


def plan(start: Start, now: float, zone: str | ZoneInfo, calendars: Calendars) -> Deadline:
    """The first deadline of a key. `now` keeps its fraction of a second, which `whole` depends on."""
    found, kind = find_zone(start.zone or zone), _kind(start)
    _check_company(start, kind)
    calendar, roll = find_rolling(start.calendar, start.roll, calendars)
    if start.at is not None:
        terms = Terms(found.name, None, 0, False, *read_repeat(start.repeat, None))
        due = math.ceil(parse_instant(start.at).timestamp())
        timer = Timer(terms._replace(since=due if terms.repeat_seconds else None), Scale(), due, due)
        return _with_its_end(start, timer).latest_by(math.floor(now)).write()
    if start.schedule is not None:
        found = find_zone(calendar.zone) if calendar and not start.zone else found
        timer = _scheduled(start, start.schedule, now, found, calendar, roll)
        return _with_its_end(start, timer).write()
    if calendar and start.zone and found.name != calendar.zone:
        raise ValueError(
            f"zone={found.name!r} contradicts calendar {calendar.name!r}, which brings "
            f"{calendar.zone}: leave zone= out, or declare a calendar in that zone"
        )
    timer = _counted(start, kind, now, find_zone(calendar.zone) if calendar else found, calendar)
    timer = _with_its_end(start, timer)
    return (timer if start.since is None else _still_to_come(timer, math.floor(now))).write()


def _with_its_end(start: Start, timer: Timer) -> Timer:
    if start.times is None and start.until is None:
        return timer
    if not timer.stride:
        raise TypeError("times= and until= end a key's repeats, and this has none: give repeat= too")
    times = None if start.times is None else check_count("times", start.times)
    until = None if start.until is None else read_until(start.until, find_zone(timer.terms.zone))
    if until is not None and until < timer.due:
        raise ValueError(
            f"until={start.until!s:.60} is before the first firing, at {format_instant(timer.due)}, "
            "so the key would never fire: give a later one"
        )
    return timer._replace(terms=timer.terms._replace(times=times, until=until))


def _still_to_come(timer: Timer, now: int) -> Timer:
    """A repeating key that counts from the past skips its firings up to now.

    But one that was asked for on the date of `since`, or before it, still has a first firing that is today.
    """
    zone = find_zone(timer.terms.zone)
    is_today = timer.terms.ticks <= 0 and day_at(timer.due, zone) == day_at(now, zone)
    if not timer.stride or timer.due > now or is_today:
        return timer
    timer = timer.repeated(timer.repeats_by(now) + 1)
    if timer.due > LAST_INSTANT:
        raise ValueError(f"with its repeat= the next firing is {_LIMIT}: repeat sooner")
    if timer.is_past_its_end:
        raise ValueError(
            "all the firings that times= or until= allow are in the past, so the key would never fire: "
            "give a later end, or start no key"
        )
    return timer


def _kind(start: Start) -> str:
    given = [kind for kind, value in zip(_KINDS, _kinds_of(start), strict=True) if value is not None]
    if len(given) == 1:
        return given[0]
    shown = " and ".join(f"{kind}={getattr(start, kind)!r:.60}" for kind in given) or "none"
    raise TypeError(f"give exactly one of {'=, '.join(_KINDS[:-1])}= and {_KINDS[-1]}=, not {shown}")


def _check_company(start: Start, kind: str) -> None:
    """Refuse the keywords that mean nothing beside this kind of deadline."""
    unit = kind.removesuffix("s")
    if isinstance(start.whole, str):
        raise TypeError(f"whole={start.whole!r} is text: give True or False")
    if start.whole and kind == "at":
        raise TypeError("whole= counts ticks, so it does not go with at=")
    if start.whole and kind in ("schedule", "working_hours", "working_minutes"):
        raise TypeError(f"whole= does not go with {kind}=, which counts no ticks or dates: leave it out")
    if start.time is not None and unit not in DATE_UNITS:
        raise TypeError(
            f"time={start.time!r} needs a date, and {kind}= names none: "
            "use days=, weeks=, months=, years= or business_days="
        )
    if start.time is not None and start.whole:
        raise TypeError(
            f"whole= fires as the date ends, so it does not go with time={start.time!r}: give one"
        )
    if start.since is not None and kind == "at":
        raise TypeError(
            "since= is where a count starts, so it does not go with at=: "
            "count from it in a unit, as in days=1, time='09:00', repeat=1"
        )
    if start.repeat is not None and kind == "schedule":
        raise TypeError(f"repeat={start.repeat!r} does not go with schedule=, which repeats: leave it out")
    if start.roll is not None and kind != "schedule":
        raise TypeError(f"roll={start.roll!r} moves the occurrences of schedule=, and {kind}= has none")
    if start.calendar is not None and unit not in (*CALENDAR_UNITS, "schedule"):
        raise TypeError(
            f"calendar={start.calendar!r:.80} does not go with {kind}=, which ignores working days: "
            "use business_days=, working_hours= or schedule=, or give only zone="
        )


def _counted(start: Start, kind: str, now: float, zone: Zone, calendar: Calendar | None) -> Timer:
    unit, amount = kind[:-1], read_amount(kind, getattr(start, kind), has_since=start.since is not None)
    if start.whole and amount <= 0:
        raise TypeError(f"whole= counts forwards, so it does not go with {kind}={amount}: leave it out")
    exactly = now if start.since is None else read_since(start.since, zone)
    since, steps = math.floor(exactly), steps_in(unit, amount)
    time = None if start.time is None else read_time(start.time)
    day_of_month = dt.date.fromordinal(day_at(since, zone)).day if unit in MONTH_UNITS else None
    # A unit that is under way costs one more tick or, where there are none, the rest of the last date.
    if start.whole and unit not in TICK_UNITS:
        time = None if instant_on(day_at(since, zone), 0, zone) == exactly else DAY
    scale = scale_of(unit, zone, time or 0, day_of_month or 0, calendar)
    if amount <= 0 and unit in ("minute", "hour"):
        scale, steps = Scale(), amount * SECONDS[unit]
    origin = scale.point_at(since)
    if start.whole and unit in TICK_UNITS:
        steps += scale.instant(scale.add(scale.point_at(since - 1), 1)) != exactly
    point = scale.counted(origin, steps)
    due = scale.instant(point)
    if due > LAST_INSTANT:
        if kind in ("minutes", "hours", "days") and start.since is None:
            raise ValueError(f"{steps} {kind} from now is {_LIMIT}")
        raise ValueError(f"{kind}={amount} from {format_instant(since)} is {_LIMIT}: count fewer")
    within_limit(due, f"{kind}={amount}")
    terms = Terms(
        zone.name,
        unit,
        amount,
        start.whole,
        *read_repeat(start.repeat, unit),
        time=time,
        day_of_month=day_of_month,
        since=None if start.since is None else since,
        calendar=calendar.name if calendar else None,
        counted_from=origin if calendar else None,
        counted=steps if calendar else None,
    )
    return Timer(terms, Scale(), due, due) if terms.repeat_seconds else Timer(terms, scale, point, due)


def _scheduled(
    start: Start, schedule: str | Recurrence, now: float, zone: Zone, calendar: Calendar | None, roll: Roll
) -> Timer:
    text = schedule.canonical if isinstance(schedule, Recurrence) else schedule
    if not isinstance(text, str):
        raise TypeError(f"schedule={text!r:.80} must be a Recurrence, or text such as '0 9 * * mon'")
    series = schedule_series(_canonical(text, zone.name, bool(start.zone), text is schedule))
    since = None if start.since is None else math.floor(read_since(start.since, series.zone))
    after = math.floor(now if since is None else max(now, since))
    terms = Terms(series.zone.name, since=since, schedule=series.recurrence.canonical)
    if calendar:
        check_it_runs(series, calendar, roll)
        terms, after = (
            terms._replace(calendar=calendar.name, roll=roll),
            rolled_position(series, calendar, roll, after),
        )
    timer = begun(terms, {calendar.name: calendar} if calendar else {}, after, 1)
    if timer.due > LAST_INSTANT:
        raise ValueError(
            f"schedule {text!r:.200} has no occurrence after {format_instant(after)}, "
            "so the key would never fire: give one that has not ended"
        )
    return timer


@lru_cache(maxsize=4096)
def _canonical(text: str, zone: str, zone_was_given: bool, is_as_written: bool) -> str:
    recurrence = Recurrence.parse(text, zone=zone) if zone_was_given else parse_with_default(text, zone)
    if is_as_written and (warning := ambiguity_of(recurrence)):
        logging.getLogger("haspassed.subscriber").warning("a key's schedule %s", warning)
    return recurrence.canonical


def read_since(since: dt.datetime | dt.date | str, zone: Zone) -> float:
    if isinstance(since, dt.date) and not isinstance(since, dt.datetime):
        since = since.isoformat()
    is_date = isinstance(since, str) and _DATE.fullmatch(since)
    return parse_instant(since, zone.name if is_date else None).timestamp()


def read_until(until: dt.datetime | dt.date | str, zone: Zone) -> int:
    """The last instant at which a firing may be due. A date counts through its end."""
    instant = math.floor(read_since(until, zone))
    is_date = _DATE.fullmatch(until) if isinstance(until, str) else not isinstance(until, dt.datetime)
    return instant_on(day_at(instant, zone) + 1, 0, zone) - 1 if is_date else instant


def read_amount(kind: str, amount: int, *, has_since: bool) -> int:
    if check_whole(kind, amount) < 1 and not has_since:
        raise ValueError(f"{kind} is {amount}, and must be 1 or more, unless since= says what it counts from")
    return amount


def read_repeat(repeat: int | dt.timedelta | None, unit: str | None) -> tuple[int, int]:
    """The gap between firings, as ticks of the unit or else as seconds."""
    if repeat is None:
        return 0, 0
    if not isinstance(repeat, dt.timedelta):
        if unit is None:
            raise TypeError("with at=, repeat= must be a timedelta: there is no unit to count")
        return check_count("repeat", repeat), 0
    if repeat < dt.timedelta(seconds=1) or repeat.microseconds:
        raise ValueError(f"repeat={repeat!r} must be a whole number of seconds, 1 or more")
    seconds = int(repeat.total_seconds())
    if unit in SECONDS and seconds % SECONDS[unit] == 0:
        return seconds // SECONDS[unit], 0  # so days stay on their time of day
    if unit and unit not in TICK_UNITS:
        raise TypeError(f"repeat={repeat!r} is no number of {unit}s: give a whole number, as in repeat=1")
    return 0, seconds
