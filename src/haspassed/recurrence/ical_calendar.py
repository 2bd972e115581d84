"""A rule with its start and its exceptions: what iCalendar's lines and a whole event both come to."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from .ical_times import Stamp
from .instants import Amended, Instants
from .readings import Bounded, to_day
from .rrule import Rule
from .rrule_readings import rrule_readings
from .wall_clock import WallClock, first_unreached
from .zones import Zone, find_zone

# The rule of a start that does not repeat.
ONCE = "FREQ=YEARLY;COUNT=1"
EXRULE_REFUSAL = (
    'property "EXRULE" is not supported; list its dates in EXDATE, or narrow the RRULE to omit them'
)


@dataclass(frozen=True)
class Calendar:
    start: Stamp
    rule: Rule
    added: frozenset[Stamp]
    removed: frozenset[Stamp]
    removed_days: frozenset[date] = frozenset()

    def instants(self) -> Instants:
        zone = find_zone(self.start.zone)
        readings = rrule_readings(self.rule, self.start.time, zone)
        if self.removed_days:
            readings = readings.without(map(to_day, self.removed_days))
        ruled = WallClock(readings, zone, fixed=True)
        if not (self.added or self.removed):
            return ruled
        kept = (
            each for each in self.added - self.removed if each.date_in(zone.name) not in self.removed_days
        )
        added = {stamp.instant for stamp in kept}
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
        lines += [*_spell("RDATE", self.added), *_spell("EXDATE", self.removed)]
        if self.removed_days:
            lines.append(
                f"EXDATE;VALUE=DATE:{','.join(f'{day:%Y%m%d}' for day in sorted(self.removed_days))}"
            )
        return " ".join(lines)


def _spell(name: str, stamps: frozenset[Stamp]) -> list[str]:
    return [
        f"{name}{'' if zone == 'UTC' else f';TZID={zone}'}:{','.join(map(str, group))}"
        for zone, group in groupby(sorted(stamps), lambda stamp: stamp.zone)
    ]
