"""Which dates are worked, and during which hours."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, cast
from zoneinfo import ZoneInfo

from haspassed.names import check_text, suggest
from haspassed.recurrence import find_zone

from .dates import DAY, LAST_DAY, day_at, instant_on
from .spellings import WEEKDAYS, Span, read_spans, read_weekdays

Hours = str | Iterable[str] | Mapping[Any, str | Iterable[str] | None]  # by weekday, or by date

# Holidays can only be asked about date by date, so a search for a working date has to give up somewhere.
LONGEST_CLOSURE = 1000


@dataclass(frozen=True, slots=True, init=False, eq=False, repr=False)
class Calendar:
    """Working dates and opening hours in a zone.

    `weekend` is Saturday and Sunday by default. `hours` is one span such as "09:00-17:00", several, or a
    mapping by weekday, in which case the days that it leaves out are the weekend. A `date` in that mapping
    has its own hours, whatever its weekday and the holidays say.

    `holidays` is any container of dates. It is never copied, so a date that is added to it counts from then
    on. If it has an `is_working_day` method, as those of the `holidays` package do, that method sets the
    default weekend.
    """

    name: str
    zone: str
    holidays: Container[date]
    week: tuple[tuple[Span, ...], ...]  # from Monday; whole days if no hours were given
    dates: Mapping[int, tuple[Span, ...]]  # the hours of single dates, by their ordinals
    has_hours: bool
    _asks_holidays: bool  # for its weekend too, which differs by country and by date

    def __init__(
        self,
        name: str,
        *,
        zone: str | ZoneInfo,
        weekend: str | Iterable[str] | None = None,
        hours: Hours | None = None,
        holidays: Container[date] | None = None,
    ) -> None:
        dates, weekly = _split(hours)
        asks = weekend is None and not isinstance(hours, Mapping) and hasattr(holidays, "is_working_day")
        fields = {
            "name": check_text("a calendar's name", name),
            "zone": find_zone(zone).name,
            "holidays": () if holidays is None else _check_holidays(holidays),
            "week": _week(() if asks else weekend, "00:00-24:00" if weekly is None else weekly),
            "dates": dates,
            "has_hours": hours is not None,
            "_asks_holidays": asks,
        }
        for field, value in fields.items():
            object.__setattr__(self, field, value)
        if not any(self.week):
            raise ValueError(
                f"calendar {name!r} is never open, with weekend={weekend!r} and hours={hours!r}: "
                "give it at least one working day"
            )

    def __repr__(self) -> str:
        return f"Calendar({self.name!r}, zone={self.zone!r})"


Calendars = Mapping[str, Calendar]


def find_calendar(calendar: Calendar | str, calendars: Calendars) -> Calendar:
    """A key keeps only its calendar's name, so that name must lead back to the same calendar."""
    name = calendar.name if isinstance(calendar, Calendar) else calendar
    if not isinstance(name, str):
        raise TypeError(f"calendar= takes a Calendar or its name, not a {type(calendar).__name__}")
    if name not in calendars:
        raise ValueError(
            f"calendar {name[:80]!r} is unknown: declare it with the subscriber's calendar(), store it "
            f"with set_calendar, or name one that is declared ({suggest(name[:80], calendars)})"
        )
    if isinstance(calendar, Calendar) and calendar is not calendars[name]:
        raise ValueError(
            f"calendar {name!r} is not the one that this subscriber has under that name: pass its own"
        )
    return calendars[name]


def is_weekend(calendar: Calendar, day: int) -> bool:
    return not (is_working_day(calendar, day) if calendar._asks_holidays else calendar.week[(day - 1) % 7])


def spans_on(calendar: Calendar, day: int) -> tuple[Span, ...]:
    """The hours of a working date."""
    return calendar.dates.get(day) or calendar.week[(day - 1) % 7]


def is_working_day(calendar: Calendar, day: int) -> bool:
    if day in calendar.dates:
        return bool(calendar.dates[day])
    if calendar._asks_holidays:
        return bool(cast(Any, calendar.holidays).is_working_day(date.fromordinal(day)))
    return bool(calendar.week[(day - 1) % 7]) and date.fromordinal(day) not in calendar.holidays


def working_days(calendar: Calendar, after: int, step: int = 1) -> Iterator[int]:
    """The working dates after a date or, with a step of -1, before it."""
    last = after
    for day in range(after + step, LAST_DAY + 1 if step > 0 else 0, step):
        if is_working_day(calendar, day):
            last = day
            yield day
        elif abs(day - last) >= LONGEST_CLOSURE:
            raise ValueError(
                f"calendar {calendar.name!r} is never open in the {LONGEST_CLOSURE} days "
                f"{'after' if step > 0 else 'before'} {date.fromordinal(last)}: "
                "check that its holidays hold only the dates on which it is closed"
            )


def openings(calendar: Calendar, after: int) -> Iterator[tuple[int, int]]:
    """The stretches of open time after an instant, in order. Time that two shifts share is in only one."""
    zone = find_zone(calendar.zone)
    yesterday = day_at(after, zone) - 1
    overnight = any(closes > DAY for _, closes in spans_on(calendar, yesterday))
    for day in working_days(calendar, yesterday - overnight):
        for opens, closes in spans_on(calendar, day):
            start, end = max(after, instant_on(day, opens, zone)), instant_on(day, closes, zone)
            if start < end:
                yield start, end
                after = end


def read_date(day: object) -> date | None:
    """A date, or its ISO 8601 text."""
    if isinstance(day, datetime):
        raise TypeError(f"{day!r} is not a date: convert it with .date()")
    if isinstance(day, str) and day.strip()[:1].isdigit():
        try:
            return date.fromisoformat(day.strip())
        except ValueError:
            raise ValueError(f"{day[:40]!r} is not a date: write it as in '2027-12-24'") from None
    return day if isinstance(day, date) else None


def _split(hours: Hours | None) -> tuple[dict[int, tuple[Span, ...]], Hours | None]:
    """The hours of single dates, and the rest."""
    if not isinstance(hours, Mapping):
        return {}, hours
    days = {name: read_date(name) for name in hours}
    dates = {day.toordinal(): read_spans(hours[name]) for name, day in days.items() if day}
    return dates, {name: hours[name] for name, day in days.items() if not day}


def _week(weekend: str | Iterable[str] | None, hours: Hours) -> tuple[tuple[Span, ...], ...]:
    if not isinstance(hours, Mapping):
        closed, spans = read_weekdays("sat-sun" if weekend is None else weekend), read_spans(hours)
        return tuple(() if day in closed else spans for day in range(7))
    closed = read_weekdays(weekend or ())
    week: dict[int, tuple[Span, ...]] = {}
    for names, text in hours.items():
        spans = read_spans(text)
        for day in read_weekdays(names):
            if day in week:
                raise ValueError(f"hours= names {WEEKDAYS[day].title()} twice: give each day's hours once")
            if spans and day in closed:
                raise ValueError(f"{WEEKDAYS[day].title()} is in weekend= and has hours: take it out of one")
            week[day] = spans
    return tuple(week.get(day, ()) for day in range(7))


def _check_holidays(holidays: Container[date]) -> Container[date]:
    if isinstance(holidays, str | bytes) or not isinstance(holidays, Container):
        raise TypeError(f"holidays= is a {type(holidays).__name__}: give a container of dates, such as a set")
    # Strings and datetimes never equal a date, so they would be silently ignored.
    for day in holidays if isinstance(holidays, list | tuple | set | frozenset | dict) else ():
        if not isinstance(day, date) or isinstance(day, datetime):
            raise TypeError(f"holiday {day!r} is not a date: convert it, with date.fromisoformat or .date()")
    return holidays
