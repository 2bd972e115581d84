"""A declaration in iCalendar's lines: DTSTART, RRULE, RDATE and EXDATE."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from .errors import RecurrenceError, quote
from .ical_times import Stamp, parse_stamp
from .instants import FIRST_INSTANT, FIRST_YEAR, LAST_INSTANT, LAST_YEAR, Amended, Instants
from .readings import Bounded
from .rrule import Rule, parse_rule
from .rrule_readings import rrule_readings
from .wall_clock import WallClock, first_unreached
from .zones import Zone, agreed_zone, find_zone

_SUPPORTED = ("DTSTART", "RRULE", "RDATE", "EXDATE")
_NAME = rf"(?:{'|'.join(_SUPPORTED)}|EXRULE|BEGIN|END|DTEND|DURATION|SUMMARY|UID)\s?[;:]"


@dataclass(frozen=True)
class Line:
    name: str
    zone: str | None
    value: str


@dataclass(frozen=True)
class Calendar:
    start: Stamp
    rule: Rule
    added: frozenset[Stamp]
    removed: frozenset[Stamp]

    def instants(self) -> Instants:
        zone = find_zone(self.start.zone)
        readings = rrule_readings(self.rule, self.start.time, zone)
        ruled = WallClock(readings, zone, fixed=True)
        if not (self.added or self.removed):
            return ruled
        added = {stamp.instant for stamp in self.added - self.removed}
        foreign = {stamp.instant for stamp in self.removed if stamp.zone != zone.name}
        return Amended(ruled, added, foreign | (self._emptied(readings, zone) - added))

    def _emptied(self, readings: Bounded, zone: Zone) -> set[int]:
        """The instants whose readings are all excluded. At the end of a gap, an instant may have several."""
        lost = Counter(
            stamp.instant
            for stamp in self.removed
            if stamp.zone == zone.name and readings.count(stamp.reading, stamp.reading + 1)
        )
        return {
            t
            for t, count in lost.items()
            if count == readings.count(first_unreached(t - 1, zone), first_unreached(t, zone))
        }

    def __str__(self) -> str:
        """On one line, and with local times left local, so that it does not depend on tzdata's version."""
        lines = [*_spell("DTSTART", frozenset({self.start})), f"RRULE:{self.rule}"]
        return " ".join([*lines, *_spell("RDATE", self.added), *_spell("EXDATE", self.removed)])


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
    if len(rules) > 1 or not (rules or added):
        raise RecurrenceError(
            f"{quote(text)} has {len(rules)} RRULEs; give one, such as RRULE:FREQ=DAILY, or only RDATEs"
        )
    own_zone = "UTC" if starts[0].value.endswith("Z") else starts[0].zone
    zone = agreed_zone([*zones, own_zone] if own_zone else zones, default_zone).name
    timed = "T" in starts[0].value
    (start,) = _stamps(starts, zone, timed)
    # With RDATEs alone, DTSTART is an occurrence too.
    rule = parse_rule(rules[0].value if rules else "FREQ=YEARLY;COUNT=1", zone)
    timed = timed or any(part in rule.by for part in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    return Calendar(start, rule, _stamps(added, zone, timed), _stamps(removed, zone, timed))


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
    name, *parameters = head.split(";")
    if name.upper() not in _SUPPORTED:
        raise RecurrenceError(
            f"property {quote(name)} is not supported; "
            f"keep only {', '.join(_SUPPORTED)}, each followed by a colon"
        )
    zone = None
    for parameter in parameters:
        if parameter.upper().startswith("TZID=") and not zone:
            zone = find_zone(parameter[5:].strip('"')).name
        elif parameter.upper() not in ("VALUE=DATE", "VALUE=DATE-TIME"):
            raise RecurrenceError(
                f"parameter {quote(parameter)} of {name.upper()} is not supported; "
                "use one TZID, VALUE=DATE or VALUE=DATE-TIME, and then a colon"
            )
    return Line(name.upper(), zone, value.upper())


def _stamps(lines: list[Line], zone: str, timed: bool) -> frozenset[Stamp]:
    return frozenset(_stamp(line, text, zone, timed) for line in lines for text in line.value.split(","))


def _stamp(line: Line, text: str, zone: str, timed: bool) -> Stamp:
    stamp = parse_stamp(line.name, text, line.zone or zone)
    if line.zone and line.zone != stamp.zone:
        raise RecurrenceError(
            f'{line.name} {text} ends in Z, for UTC, which contradicts TZID "{line.zone}"; give only one'
        )
    if timed and "T" not in text:
        raise RecurrenceError(
            f"{line.name} {text} is a date, but the rule has a time; add the time, as in {text}T090000"
        )
    if not FIRST_INSTANT <= stamp.instant <= LAST_INSTANT:
        raise RecurrenceError(
            f"{line.name} {text} is outside the years covered; "
            f"use one from {FIRST_YEAR} to {LAST_YEAR}, in UTC"
        )
    return stamp


def _spell(name: str, stamps: frozenset[Stamp]) -> list[str]:
    return [
        f"{name}{'' if zone == 'UTC' else f';TZID={zone}'}:{','.join(map(str, group))}"
        for zone, group in groupby(sorted(stamps), lambda stamp: stamp.zone)
    ]
