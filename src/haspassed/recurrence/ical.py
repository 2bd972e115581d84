"""A declaration in iCalendar's lines: DTSTART, RRULE, RDATE and EXDATE."""

import re
from datetime import time

from .errors import RecurrenceError, quote
from .ical_calendar import EXRULE_REFUSAL, ONCE, Calendar
from .ical_times import Line, Stamp, covered_stamp
from .ical_zones import Tzids
from .instants import DAY
from .rrule import parse_rule

_SUPPORTED = ("DTSTART", "RRULE", "RDATE", "EXDATE")
_NAME = rf"(?:{'|'.join(_SUPPORTED)}|EXRULE|BEGIN|END|DTEND|DURATION|SUMMARY|UID)\s?[;:]"
_PARAMETER = re.compile(r'(?:"[^"]*"|[^;])+')


def is_ical(text: str) -> bool:
    return bool(re.search(rf"\b{_NAME}|\bFREQ\s?=|^(DTSTART|RRULE)", text, re.IGNORECASE))


def parse_ical(text: str, zones: list[str], default_zone: str) -> Calendar:
    """`zones` are those named elsewhere, which DTSTART must agree with."""
    lines = [_parse_line(line) for line in _unfold(text)]
    starts, rules, added, removed = ([line for line in lines if line.name == name] for name in _SUPPORTED)
    if len(starts) != 1 or "," in starts[0].value:
        raise RecurrenceError(
            f"{quote(text)} needs exactly one DTSTART, which anchors the rule; "
            'begin it as in "DTSTART;TZID=Europe/London:20270328T090000"'
        )
    if len(rules) > 1:
        raise RecurrenceError(f"{quote(text)} has {len(rules)} RRULEs; declare a recurrence for each")
    if not (rules or added):
        raise RecurrenceError(
            f"{quote(text)} has 0 RRULEs; give one, such as RRULE:FREQ=DAILY, or only RDATEs"
        )
    tzids = Tzids(starts[0], zones, default_zone)
    start = covered_stamp(starts[0], starts[0].value, tzids.zone_of(starts[0]))
    # With no rule, or the empty one that some feeds write, DTSTART is an occurrence too.
    rule = parse_rule((rules[0].value if rules else "") or ONCE, start.zone)
    timed = "T" in starts[0].value or any(part in rule.by for part in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    days = [line for line in removed if timed and line.dates and "T" not in line.value]
    listed = _stamps(added, tzids, timed)
    excluded = _stamps([line for line in removed if line not in days], tzids, timed)
    if not timed and rule.frequency not in ("HOURLY", "MINUTELY", "SECONDLY"):
        excluded = frozenset(each if each in listed else _own_midnight(each, start.zone) for each in excluded)
    removed_days = frozenset(stamp.time.date() for stamp in _stamps(days, tzids, timed=False))
    return Calendar(start, rule, listed, excluded, removed_days)


def _unfold(text: str) -> list[str]:
    """An indented line continues the one before, unless it starts with a property's name."""
    text = "\n".join(text.replace("\\r", "\r").replace("\\n", "\n").splitlines())  # as typed in a shell
    text = re.sub(r"[^\S\n]+", " ", text)
    text = re.sub(rf" (?={_NAME})", "\n", text, flags=re.IGNORECASE).replace("\n ", "")
    return [re.sub(r" ?([;:,=]) ?", r"\1", line.strip()) for line in text.split("\n") if line.strip()]


def _parse_line(line: str) -> Line:
    if "FREQ=" in line.upper() and ":" not in line:
        return Line("RRULE", None, line.upper())
    # A quoted TZID may hold a colon of its own.
    head, _, value = line.rpartition(":") if '"' in line else line.partition(":")
    name, _, parameters = head.partition(";")
    if name.upper() == "EXRULE":
        raise RecurrenceError(EXRULE_REFUSAL)
    if name.upper() not in _SUPPORTED:
        raise RecurrenceError(
            f"property {quote(name)} is not supported here; use {', '.join(_SUPPORTED)}, each followed by a "
            "colon, or give the whole event, from BEGIN:VEVENT to END:VEVENT"
        )
    tzid, dates = None, False
    for parameter in _PARAMETER.findall(parameters):
        if parameter.upper().startswith("TZID=") and tzid is None:
            tzid = parameter[5:].strip('"')
        elif parameter.upper() == "VALUE=DATE":
            dates = True
        elif not re.fullmatch(r"VALUE=(DATE-TIME|PERIOD)|X-.*", parameter.upper()):
            raise RecurrenceError(
                f"parameter {quote(parameter)} of {name.upper()} is not supported; "
                "use one TZID, VALUE=DATE, VALUE=DATE-TIME or VALUE=PERIOD, and then a colon"
            )
    return Line(name.upper(), tzid, value.upper(), dates)


def _stamps(lines: list[Line], tzids: Tzids, timed: bool) -> frozenset[Stamp]:
    stamps = set()
    for line in lines:
        for text in line.times:
            stamps.add(covered_stamp(line, text, tzids.zone_of(line)))
            if timed and "T" not in text:
                whole_day = ", or write EXDATE;VALUE=DATE to remove the day" if line.name == "EXDATE" else ""
                raise RecurrenceError(
                    f"{line.name} {text} is a date, but the rule has a time; "
                    f"add the time of the occurrence, as {text}Thhmmss{whole_day}"
                )
    return frozenset(stamps)


def _own_midnight(stamp: Stamp, zone: str) -> Stamp:
    """Outlook names a day of an all-day series by its midnight in the organiser's zone."""
    if stamp.time.time() != time.min:
        return stamp
    own = Stamp(zone, stamp.time)
    return stamp if (own.instant - stamp.instant) % DAY == 0 else own
