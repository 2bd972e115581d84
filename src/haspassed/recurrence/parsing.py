"""From a declaration's text to what it means."""

import re
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache

from .cron import parse_cron
from .cron_dialects import DIALECTS
from .cron_fields import Values
from .durations import format_duration, parse_duration
from .errors import RecurrenceError, quote
from .foreign import refuse_foreign
from .ical import is_ical, parse_ical
from .ical_calendar import Calendar
from .ical_components import split_file
from .ical_event import parse_event
from .instants import FIRST_INSTANT, FIRST_YEAR, LAST_YEAR, Instants, Never, Periodic
from .text import MAX_LENGTH, clean
from .zones import Zone, agreed_zone, find_zone, zone_names

_UNIT_EXPRESSIONS = {
    "second": "* * * * * *",
    "minute": "* * * * *",
    "hour": "0 * * * *",
    "day": "0 0 * * *",
    "week": "0 0 * * mon",
    "month": "0 0 1 * *",
    "quarter": "0 0 1 1,4,7,10 *",
    "year": "0 0 1 1 *",
}
UNITS = tuple(_UNIT_EXPRESSIONS)
_PREFIX = re.compile(
    r"""(CRON_TZ|TZ|CRON_DIALECT)\s*=\s*("[^"]*"|(?:[a-z.]+ ){1,4}time\b|\S*)\s*""", re.IGNORECASE
)


@dataclass(frozen=True)
class Meaning:
    canonical: str
    zone: Zone
    instants: Instants
    fixed: bool = False
    unit: str | None = None
    fields: tuple[Values, ...] | None = None
    unmarked: str | None = None  # a cron expression as written, if no dialect was chosen for it


@lru_cache(maxsize=128)
def parse(text: str, zone: str | None, default_zone: str, dialect: str | None) -> Meaning:
    """`zone` and `dialect` must agree with the text. `default_zone` applies when neither names a zone."""
    text, file = split_file(text)
    text = clean(text, "declaration")
    zones = [] if zone is None else [zone]
    dialects = [] if dialect is None else [dialect]
    body = text
    while prefix := _PREFIX.match(body):
        (dialects if prefix[1].upper() == "CRON_DIALECT" else zones).append(prefix[2].strip("\"'"))
        body = body[prefix.end() :]
    dialect = _one_dialect(dialects)
    if file:
        if body:
            raise RecurrenceError(f"{quote(body)} stands before the calendar's first BEGIN; leave it out")
        calendar = parse_event(file, zones, default_zone)
        meaning = _calendar(calendar, text := str(calendar))
    elif is_ical(body):
        meaning = _calendar(parse_ical(body, zones, default_zone), body)
    else:
        body = " ".join(body.split())
        refuse_foreign(body)
        body, named = _split_zone(body)
        meaning = _one_line(body, agreed_zone(zones + named, default_zone), dialect)
    if not isinstance(meaning.instants, Never) and meaning.instants.after(FIRST_INSTANT - 1) is None:
        raise RecurrenceError(
            f"{quote(text)} never occurs in {meaning.zone.name} from {FIRST_YEAR} to {LAST_YEAR}; "
            "check that its dates exist and that its parts do not rule each other out, "
            'or write "never" to switch a job off'
        )
    return meaning


def every(period: timedelta, zone: Zone) -> Meaning:
    if not isinstance(period, timedelta):
        raise TypeError(f"a period must be a timedelta, not {type(period).__name__}")
    seconds, fraction = divmod(period, timedelta(seconds=1))
    if fraction or not timedelta(seconds=1) <= period <= timedelta(days=366):
        raise RecurrenceError(
            f"period {quote(str(period))} is not allowed; use whole seconds, from 1 second to 366 days"
        )
    return Meaning(f"Every {format_duration(seconds)} {zone.name}", zone, Periodic(seconds))


def _calendar(calendar: Calendar, body: str) -> Meaning:
    canonical = str(calendar)
    if len(canonical) > MAX_LENGTH:
        raise RecurrenceError(
            f"{quote(body)} has {len(canonical)} characters when written out in full; "
            f"list fewer dates, to stay within {MAX_LENGTH}"
        )
    return Meaning(canonical, find_zone(calendar.start.zone), calendar.instants(), fixed=True)


def _one_line(body: str, zone: Zone, dialect: str | None) -> Meaning:
    word, _, rest = body.partition(" ")
    if body.lower() == "never" or (body == "-" and dialect == "spring"):
        return Meaning(f"never {zone.name}", zone, Never())
    if period := re.fullmatch(r"@every\b(.*)|rate ?\((.*)\)", body, re.IGNORECASE):
        return every(parse_duration("".join(period.groups(""))), zone)
    if (unit := body.lower()) in UNITS:
        cron = parse_cron(_UNIT_EXPRESSIONS[unit])
        return Meaning(f"{unit} {zone.name}", zone, cron.instants(zone), fixed=cron.fixed, unit=unit)
    if word.lower() == "every":
        if rest.lower() in UNITS:
            raise RecurrenceError(
                f'{quote(body)} is ambiguous; write "{rest.lower()}" for its boundaries on the wall clock, '
                'or a fixed period such as "Every 24h"'
            )
        return every(parse_duration(rest), zone)
    if word.lower() == "daily":
        return _daily(body, zone)
    if not re.match(r"[*?@\d]|cron ?\(", body, re.IGNORECASE) and len(body.split()) < 5:
        raise RecurrenceError(
            f'{quote(body)} is not a declaration; write a unit ({", ".join(UNITS)}), "Every 90m", '
            '"Daily at 09:00", a cron expression, DTSTART with an RRULE, a calendar event, or "never"'
        )
    cron = parse_cron(body, dialect)
    canonical = f"CRON_TZ={zone.name} {cron.spelling()}"
    unmarked = body if dialect is None and cron.dialect == "debian" else None
    return Meaning(canonical, zone, cron.instants(zone), cron.fixed, fields=cron.fields, unmarked=unmarked)


def _daily(body: str, zone: Zone) -> Meaning:
    match = re.fullmatch(r"daily at ([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", body.lower())
    if not match:
        raise RecurrenceError(
            f"{quote(body)} needs one time from 00:00 to 23:59, on the 24-hour clock; "
            'write it as in "Daily at 21:30" or "Daily at 21:30 Europe/London"'
        )
    hour, minute, second = map(int, match.groups("0"))
    time = f"{hour:02}:{minute:02}:{second:02}".removesuffix(":00")
    instants = parse_cron(f"{second} {minute} {hour} * * *").instants(zone)
    return Meaning(f"Daily at {time} {zone.name}", zone, instants, fixed=True)


def _split_zone(body: str) -> tuple[str, list[str]]:
    """Takes a zone off the end. What can only be meant as one is taken too, to be refused as a zone."""
    start, _, last = body.rpartition(" ")
    if start and last.lower() in zone_names():
        return start, [last]
    areas = "africa|america|antarctica|asia|atlantic|australia|etc|europe|indian|pacific|us"
    for pattern in (
        rf"((?:{'|'.join(UNITS)})|never|daily at [\d:]+) (?![ap]\.?m\b|\d|and )(.+)",
        rf"(.+?) ((?:{areas})/.+|(?:[a-z.]+ ){{1,3}}(?:standard|daylight) time)",
    ):
        if match := re.fullmatch(pattern, body, re.IGNORECASE):
            return match[1], [match[2]]
    return body, []


def _one_dialect(names: list[str]) -> str | None:
    if not names:
        return None
    first, *others = (clean(name, "dialect").lower() for name in names)
    for name in (first, *others):
        if name not in DIALECTS:
            raise RecurrenceError(f"dialect {quote(name)} is unknown; use one of {', '.join(DIALECTS)}")
        if name != first:
            raise RecurrenceError(f'dialect "{name}" in the declaration contradicts "{first}"; give only one')
    return first
