"""From a TZID, as calendars write it, to a zone in tzdata."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache

from .errors import RecurrenceError, quote
from .ical_components import Component
from .ical_times import Line, parse_stamp
from .instants import DAY, FIRST_YEAR, LAST_INSTANT, LAST_YEAR
from .readings import EPOCH_READING, to_day
from .rrule import parse_rule
from .rrule_readings import rrule_readings
from .zones import agreed_zone, find_zone, zone_names


class Tzids:
    """The zones of one series. `chosen` are those named outside it, which its start must agree with."""

    def __init__(
        self, start: Line, chosen: list[str], default: str, definitions: Sequence[Component] = ()
    ) -> None:
        year = parse_stamp(start.name, start.value, "UTC").time.year
        self._new_year = to_day(date(min(max(year, FIRST_YEAR), LAST_YEAR), 1, 1)) * DAY
        self._chosen = [agreed_zone(chosen, default).name] if chosen else []
        self._default = default
        self._definitions = {each.text("TZID").lower(): each for each in definitions}
        self.find = cache(self._find)
        own = ["UTC"] if start.value.endswith("Z") else [] if start.tzid is None else [self.find(start.tzid)]
        self.zone = agreed_zone([*self._chosen, *own], default).name

    def zone_of(self, line: Line) -> str:
        return self.zone if line.tzid is None else self.find(line.tzid)

    def _find(self, tzid: str) -> str:
        key = " ".join(tzid.lower().split())
        if known := _iana_name(key):
            return known
        if standard := _windows_zones().get(key):
            # A Windows name stands for many places, and the one chosen may be among them.
            return next((name for name in self._chosen if self._alike(name, standard)), standard)
        if definition := self._definitions.get(tzid.strip().lower()):
            return self._defined_zone(tzid, definition)
        return find_zone(tzid).name

    def _alike(self, *names: str) -> bool:
        """Whether two zones keep the same time from the series' first year on."""
        one, other = map(find_zone, names)
        since = self._new_year - EPOCH_READING
        changes = (t for t in one.starts + other.starts if since < t <= LAST_INSTANT)
        return all(one.offset(t) == other.offset(t) for t in (since, *changes))

    def _defined_zone(self, tzid: str, definition: Component) -> str:
        """A name of the file's own stands for a place that it hints at, if their clocks agree."""
        offsets = list(_offsets(definition, self._new_year))
        hints = [*self._chosen, *_places(f"{definition.text('X-LIC-LOCATION')} {tzid}")[:8], self._default]
        for zone in map(find_zone, hints):
            if offsets and all(zone.offset(t) == offset for t, offset in offsets):
                return zone.name
        if self._chosen:
            raise RecurrenceError(
                f'zone {quote(tzid)}, in the calendar does not keep the time of "{self._chosen[0]}"; '
                "give the zone of the event's own place, or write its IANA name as the TZID"
            )
        raise RecurrenceError(
            f"zone {quote(tzid)} is the calendar's own, and names no known place; give the event's zone "
            'by its IANA name, with zone=, --zone or a prefix such as "CRON_TZ=Europe/London"'
        )


def known_zone(name: str) -> str | None:
    """The zone that an IANA or Windows name means."""
    return _iana_name(name.lower()) or _windows_zones().get(name.lower())


def _iana_name(key: str) -> str | None:
    """Thunderbird and others put a path before the name: "/mozilla.org/20070129_1/Europe/Oslo"."""
    parts = key.split("/")[-4:] if key.startswith(("/", "posix/")) else [key]
    tails = ("/".join(parts[index:]) for index in range(len(parts)))
    return next(filter(None, map(zone_names().get, tails)), None)


@cache
def _windows_zones() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    return {name.lower(): zone for name, zone in WINDOWS_TO_OLSON.items()}


def _places(text: str) -> list[str]:
    """The zones that "Eastern Standard Time 1" or "(UTC+01:00) Amsterdam, Berlin" mention, in order."""
    words = " ".join(["", *re.findall(r"[\w.]+", text[:200].lower().replace("_", " ")), ""])
    cities = {key.rpartition("/")[2]: name for key, name in zone_names().items() if "/" in key}
    names = {city.replace("_", " "): name for city, name in cities.items() if not name.startswith("Etc/")}
    names |= {key.removesuffix(" standard time"): name for key, name in _windows_zones().items()}
    names["utc"] = "UTC"
    return [
        names[key]
        for key in sorted(
            (key for key in names if f" {key} " in words), key=lambda key: words.index(f" {key} ")
        )
    ]


def _offsets(definition: Component, new_year: int) -> Iterator[tuple[int, int]]:
    """Instants in one year, each with the UTC offset that a VTIMEZONE's latest rules give it."""
    parts = sorted(definition.children, key=lambda part: part.text("DTSTART"))
    yearly = [part for part in parts if part.lines("RRULE") and "UNTIL" not in part.text("RRULE").upper()][
        -2:
    ]
    if len(yearly) < 2 or len({_offset(part, "TZOFFSETTO") for part in yearly}) == 1:
        for part in parts[-1:]:
            for days in range(0, 365, 30):
                yield new_year - EPOCH_READING + days * DAY, _offset(part, "TZOFFSETTO")
        return
    utc = find_zone("UTC")
    for part in yearly:
        # Outlook starts its rules in 1601.
        start = parse_stamp("DTSTART", part.text("DTSTART").upper(), "UTC").time.replace(year=FIRST_YEAR + 4)
        reading = rrule_readings(parse_rule(part.lines("RRULE")[0].value, "UTC"), start, utc).first_from(
            new_year
        )
        before = _offset(part, "TZOFFSETFROM")
        change = reading - EPOCH_READING - before
        # Windows writes a change at midnight as 23:59:59, and rounds some others.
        yield change - 7200, before
        yield change + 7200, _offset(part, "TZOFFSETTO")


def _offset(part: Component, name: str) -> int:
    from icalendar import vUTCOffset

    try:
        offset = vUTCOffset.from_ical(part.text(name))  # type: ignore[no-untyped-call]
        return int(offset.total_seconds())
    except ValueError:
        raise RecurrenceError(
            f"{name} {quote(part.text(name))} is not an offset; write it as in +0100"
        ) from None
