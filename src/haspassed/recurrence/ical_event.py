"""A whole event or calendar file, read as calendar programs show it."""

import re
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import islice

from .errors import RecurrenceError
from .ical_calendar import ONCE, Calendar
from .ical_components import Component, read_components
from .ical_series import MOST_DATES, is_cancelled, one_series, only_line, summary, too_many_dates, version
from .ical_times import Line, Stamp, covered_stamp
from .ical_zones import Tzids, known_zone
from .instants import DAY, FIRST_YEAR, LAST_YEAR
from .readings import ORIGIN, to_day
from .rrule import Rule, parse_rule
from .rrule_readings import rrule_readings
from .wall_clock import WallClock
from .zones import find_zone


def parse_event(text: str, zones: list[str], default_zone: str) -> Calendar:
    """`zones` are those named elsewhere, which the event's start must agree with."""
    components = read_components(text)
    events = one_series(components)
    instances = [event for event in events if "RECURRENCE-ID" in event.written]
    wholes = [event for event in events if "RECURRENCE-ID" not in event.written]
    # An invitation may hold single instances without their series.
    main = wholes[-1] if wholes else instances[0]
    file = components[0]
    if file.text("METHOD").upper() == "CANCEL" or all(map(is_cancelled, wholes[-1:] or instances)):
        raise RecurrenceError(f'event {summary(main)} is cancelled; write "never" to switch a job off')
    definitions = [each for each in components if each.kind == "VTIMEZONE"]
    home = known_zone(file.text("X-WR-TIMEZONE")) if "X-WR-TIMEZONE" in file.written else None
    first = only_line(main, "DTSTART")
    tzids = Tzids(first, zones, home or default_zone, definitions)
    if not home and len(definitions) == 1:
        home = known_zone(definitions[0].text("TZID"))
    series = _Series(first, only_line(main, "RRULE") if wholes and main.lines("RRULE") else None, tzids, home)
    if wholes:
        series.add_and_exclude(main)
    return series.with_instances(instances, version(main) if wholes else "")


class _Series:
    """`home` is the zone of the calendar's owner, if the file tells it."""

    def __init__(self, first: Line, rule: Line | None, tzids: Tzids, home: str | None) -> None:
        self._tzids, self._home = tzids, home
        self._all_day = "T" not in first.value
        self._start = covered_stamp(first, first.value, tzids.zone_of(first))
        self._rule = self._read_rule(rule.value if rule else ONCE)
        zone = find_zone(tzids.zone)
        self._readings = rrule_readings(self._rule, self._start.time, zone)
        if self._rule.count and not self._readings.count(self._start.reading, self._start.reading + 1):
            # A start that does not fit the rule is still the first of its COUNT.
            rest = self._rule.count - 1
            self._rule = replace(self._rule, count=rest) if rest else parse_rule(ONCE, zone.name)
            self._readings = rrule_readings(self._rule, self._start.time, zone)
        self._ruled = WallClock(self._readings, zone, fixed=True)
        self._listed: set[Stamp] = set()
        self._listed_on: dict[date, set[Stamp]] = {}
        self._excluded: set[Stamp] = set()
        self._named_count = 0

    def add_and_exclude(self, event: Component) -> None:
        self._listed.add(self._start)
        for line in event.lines("RDATE"):
            for text in line.times:
                stamp = self._stamp(line, text)
                self._listed.add(
                    stamp if "T" in text else self._on(stamp.time.date(), self._start.time.time())
                )
        for stamp in self._listed:
            self._listed_on.setdefault(stamp.date_in(self._tzids.zone), set()).add(stamp)
        for line in event.lines("EXDATE"):
            for text in line.times:
                self._excluded |= self._named(line, text)

    def with_instances(self, instances: list[Component], current: str) -> Calendar:
        """Each instance takes the place of the occurrence that it names, unless that was excluded."""
        excluded = {stamp.instant for stamp in self._excluded}
        removed, places = set(self._excluded), {}
        for event in instances:
            line = only_line(event, "RECURRENCE-ID")
            named = self._named(line, line.value)
            if version(event) < current and not any(
                each in self._listed or self._is_ruled(each) for each in named
            ):
                continue  # left over from an earlier version of the series
            removed |= named
            key = frozenset(stamp.instant for stamp in named)
            places[key] = None if is_cancelled(event) or key <= excluded else event
        starts = [only_line(event, "DTSTART") for event in places.values() if event]
        gone = {stamp.instant for stamp in removed}
        added = {stamp for stamp in self._listed if stamp.instant not in gone}
        added |= {self._stamp(line, line.value) for line in starts}
        kept = {stamp.instant for stamp in added}
        if not self._listed:
            removed.add(self._start)
        return Calendar(
            self._start,
            self._rule,
            frozenset(stamp for stamp in added if not self._is_ruled(stamp)),
            frozenset(stamp for stamp in removed if self._is_ruled(stamp) and stamp.instant not in kept),
        )

    def _read_rule(self, text: str) -> Rule:
        parts = [part for part in text.split(";") if not part.startswith("X-")]
        rule = parse_rule(";".join(parts), self._tzids.zone)
        in_utc = any(re.fullmatch(r"UNTIL=.*Z", part) for part in parts)
        if self._all_day and rule.until and in_utc and (last := _last_day(rule.until.time)):
            return replace(rule, until=self._on(last, time(23, 59, 59)))
        return rule

    def _named(self, line: Line, text: str) -> set[Stamp]:
        """The occurrences that an EXDATE or a RECURRENCE-ID means: one time, or all of a day's."""
        stamp = self._stamp(line, text)
        if "T" in text and (not self._all_day or stamp in self._listed):
            return {stamp}
        day = self._day_in_utc(line, stamp) if text.endswith("Z") else stamp.time.date()
        readings = self._readings.between(to_day(day) * DAY, (to_day(day) + 1) * DAY, 0)
        named = {
            Stamp(self._tzids.zone, ORIGIN + timedelta(seconds=each))
            for each in islice(readings, MOST_DATES + 1)
        }
        named |= self._listed_on.get(day, set())
        self._named_count += len(named)
        if self._named_count > MOST_DATES:
            raise too_many_dates()
        return named or {self._on(day, time.min)}

    def _day_in_utc(self, line: Line, stamp: Stamp) -> date:
        """The day of an all-day series that a time in UTC stands for: the one whose midnight it is."""
        for zone in filter(None, ("UTC", self._home, self._tzids.zone)):
            if Stamp(zone, datetime.combine(stamp.date_in(zone), time.min)).instant == stamp.instant:
                return stamp.date_in(zone)
        raise RecurrenceError(
            f"{line.name} {stamp} of an all-day event is not a midnight in {self._tzids.zone}, so its day is "
            "unclear; give the zone of the calendar's owner, or write the date with VALUE=DATE"
        )

    def _stamp(self, line: Line, text: str) -> Stamp:
        stamp = covered_stamp(line, text, self._tzids.zone_of(line))
        return stamp if "T" in text else self._on(stamp.time.date(), time.min)

    def _on(self, day: date, at: time) -> Stamp:
        return Stamp(self._tzids.zone, datetime.combine(day, at))

    def _is_ruled(self, stamp: Stamp) -> bool:
        return self._ruled.at_or_before(stamp.instant) == stamp.instant


def _last_day(until: datetime) -> date | None:
    """An all-day series ends at its owner's midnight, given in UTC, or a second before the next one."""
    if not FIRST_YEAR <= until.year <= LAST_YEAR:
        return None
    if until.second == 59:
        until += timedelta(days=-1, seconds=1)
    if until.second or until.minute % 15:
        return None
    # The owner's clock is taken to be between Hawaii's and the Chatham Islands'.
    return (until + timedelta(hours=13, minutes=45)).date()
