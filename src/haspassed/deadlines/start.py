"""From the keywords of `start` to a key's first deadline."""

import datetime as dt
import logging
import math
import re
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from operator import attrgetter
from zoneinfo import ZoneInfo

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

from .calendars import Calendar, Calendars, find_calendar
from .dates import DAY, day_at, instant_on
from .scales import CALENDAR_UNITS, DATE_UNITS, MONTH_UNITS, SECONDS, Scale, scale_of, steps_in
from .spellings import read_time
from .terms import TICK_UNITS, Deadline, Terms, check_count
from .timer import Timer, schedule_series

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
    "schedule",
)
_kinds_of = attrgetter(*_KINDS)
_DATE = re.compile(r"\W*(\d{4}-\d\d-\d\d|\d{8})\W*")
_LIMIT = f"past {format_instant(LAST_INSTANT)}, the limit"


@dataclass(frozen=True, slots=True)
class Start:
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
    at: dt.datetime | str | None = None
    schedule: str | Recurrence | None = None
    time: dt.time | str | None = None
    since: dt.datetime | dt.date | str | None = None
    whole: bool = False
    repeat: int | dt.timedelta | None = None
    zone: str | ZoneInfo | None = None
    calendar: Calendar | str | None = None
    payload: object = None
    group: str | None = None


def plan(start: Start, now: float, zone: str | ZoneInfo, calendars: Calendars) -> Deadline:
    """The first deadline of a key. `now` keeps its fraction of a second, which `whole` depends on."""
    found, kind = find_zone(start.zone or zone), _kind(start)
    _check_company(start, kind)
    if start.at is not None:
        terms = Terms(found.name, None, 0, False, *_repeat(start.repeat, None))
        due = math.ceil(parse_instant(start.at).timestamp())
        timer = Timer(terms._replace(since=due if terms.repeat_seconds else None), Scale(), due, due)
        return timer.repeated(timer.repeats_by(math.floor(now))).write()  # of past occurrences, the latest
    if start.schedule is not None:
        return _scheduled(start, start.schedule, now, found).write()
    calendar = None if start.calendar is None else find_calendar(start.calendar, calendars)
    if calendar and start.zone and found.name != calendar.zone:
        raise ValueError(
            f"zone={found.name!r} contradicts calendar {calendar.name!r}, which brings "
            f"{calendar.zone}: leave zone= out, or declare a calendar in that zone"
        )
    return _counted(start, kind, now, find_zone(calendar.zone) if calendar else found, calendar).write()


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
    if start.whole and kind in ("schedule", "working_hours"):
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
    if start.calendar is not None and unit not in CALENDAR_UNITS:
        raise TypeError(
            f"calendar={start.calendar!r:.80} does not go with {kind}=, which ignores working days: "
            "use business_days= or working_hours=, or give only zone="
        )


def _counted(start: Start, kind: str, now: float, zone: Zone, calendar: Calendar | None) -> Timer:
    unit, amount = kind[:-1], check_count(kind, getattr(start, kind))
    exactly = now if start.since is None else _since(start.since, zone)
    since, steps = math.floor(exactly), steps_in(unit, amount)
    time = None if start.time is None else read_time(start.time)
    day_of_month = dt.date.fromordinal(day_at(since, zone)).day if unit in MONTH_UNITS else None
    # A unit that is under way costs one more tick or, where there are none, the rest of the last date.
    if start.whole and unit not in TICK_UNITS:
        time = None if instant_on(day_at(since, zone), 0, zone) == exactly else DAY
    scale = scale_of(unit, zone, time or 0, day_of_month or 0, calendar)
    origin = scale.point_at(since)
    if start.whole and unit in TICK_UNITS:
        steps += scale.instant(scale.add(scale.point_at(since - 1), 1)) != exactly
    point = scale.add(origin, steps)
    due = scale.instant(point)
    if due > LAST_INSTANT:
        if kind in ("minutes", "hours", "days") and start.since is None:
            raise ValueError(f"{steps} {kind} from now is {_LIMIT}")
        raise ValueError(f"{kind}={amount} from {format_instant(since)} is {_LIMIT}: count fewer")
    terms = Terms(
        zone.name,
        unit,
        amount,
        start.whole,
        *_repeat(start.repeat, unit),
        time=time,
        day_of_month=day_of_month,
        since=None if start.since is None else since,
        calendar=calendar.name if calendar else None,
        counted_from=origin if calendar else None,
        counted=steps if calendar else None,
    )
    timer = Timer(terms, Scale(), due, due) if terms.repeat_seconds else Timer(terms, scale, point, due)
    if start.since is not None and timer.stride and timer.due <= now:
        timer = timer.repeated(timer.repeats_by(math.floor(now)) + 1)
        if timer.due > LAST_INSTANT:
            raise ValueError(f"with repeat={start.repeat!r} the next firing is {_LIMIT}: repeat sooner")
    return timer


def _scheduled(start: Start, schedule: str | Recurrence, now: float, zone: Zone) -> Timer:
    text = schedule.canonical if isinstance(schedule, Recurrence) else schedule
    if not isinstance(text, str):
        raise TypeError(f"schedule={text!r:.80} must be a Recurrence, or text such as '0 9 * * mon'")
    series = schedule_series(_canonical(text, zone.name, bool(start.zone), text is schedule))
    since = None if start.since is None else math.floor(_since(start.since, series.zone))
    after = math.floor(now if since is None else max(now, since))
    due = series.instants.after(after)
    if due is None:
        raise ValueError(
            f"schedule {text!r:.200} has no occurrence after {format_instant(after)}, "
            "so the key would never fire: give one that has not ended"
        )
    return Timer(
        Terms(series.zone.name, since=since, schedule=series.recurrence.canonical), Scale(), due, due
    )


@lru_cache(maxsize=4096)
def _canonical(text: str, zone: str, zone_was_given: bool, is_as_written: bool) -> str:
    recurrence = Recurrence.parse(text, zone=zone) if zone_was_given else parse_with_default(text, zone)
    if is_as_written and (warning := ambiguity_of(recurrence)):
        logging.getLogger("haspassed.subscriber").warning("a key's schedule %s", warning)
    return recurrence.canonical


def _since(since: dt.datetime | dt.date | str, zone: Zone) -> float:
    if isinstance(since, dt.date) and not isinstance(since, dt.datetime):
        since = since.isoformat()
    is_date = isinstance(since, str) and _DATE.fullmatch(since)
    return parse_instant(since, zone.name if is_date else None).timestamp()


def _repeat(repeat: int | dt.timedelta | None, unit: str | None) -> tuple[int, int]:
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
