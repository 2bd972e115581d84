"""The ticks of a recurrence. The clock, the fake clock and subscribers all get theirs here."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import islice, repeat

from haspassed.events.ticks import MODELS, Tick
from haspassed.names import check_name, suggest
from haspassed.recurrence import (
    LAST_INSTANT,
    UNITS,
    Recurrence,
    find_zone,
    format_instant,
    instants_of,
    is_never,
    parse_with_default,
)

# (end, start, sequence), in epoch seconds. A bare tuple, since millions are made.
Period = tuple[int, int, int]

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_WORTH_BISECTING = 5000


class Series:
    """A recurrence under the name that its ticks carry."""

    def __init__(self, name: str, recurrence: Recurrence) -> None:
        self.name = name
        self.recurrence = recurrence
        self.zone = find_zone(recurrence.zone)
        self.instants = instants_of(recurrence)
        self.key = f"{name}/{self.zone.name}"
        self.rank = UNITS.index(name) if name in UNITS else len(UNITS)
        self._validate = MODELS.get(name, Tick).__pydantic_validator__.validate_python

    def periods(self, after: int) -> Iterator[Period]:
        """The periods that end after an instant. The very first of a series is empty."""
        start = self.instants.at_or_before(after)
        sequence = self.instants.count(0, after) if after >= 0 else -self.instants.count(after, 0)
        for end in self.instants.iterate(after):
            sequence += 1
            yield end, end if start is None else start, sequence
            start = end

    def tick(self, period: Period, simulated: bool, following: Period | None = None) -> Tick:
        """`following` saves a search, for a caller that has the next period at hand."""
        end, start, sequence = period
        next_end = following[0] if following else next(self.instants.iterate(end), None)
        tick: Tick = self._validate(
            {
                "series": self.name,
                "zone": self.zone.name,
                "start": _moment(start),
                "end": _moment(end),
                "next_end": None if next_end is None else _moment(next_end),
                "date": date.fromordinal(_EPOCH_ORDINAL + (start + self.zone.offset(start)) // 86400),
                "sequence": sequence,
                "simulated": simulated,
            }
        )
        return tick

    def nth_after(self, instant: int, n: int) -> int:
        """The n-th boundary after an instant."""
        count = self.instants.count
        if n < _WORTH_BISECTING:
            found = next(islice(self.instants.iterate(instant), n - 1, None), None)
        else:
            span = n
            while instant + span < LAST_INSTANT and count(instant, instant + span) < n:
                span *= 2
            ends = range(instant, min(instant + span, LAST_INSTANT) + 1)
            index = bisect_left(ends, n, key=lambda end: count(instant, end))
            found = ends[index] if index < len(ends) else None
        if found is None:
            raise ValueError(f"{n} {self.name}s from now is past {format_instant(LAST_INSTANT)}, the limit")
        return found


@lru_cache(maxsize=16)  # an instant is in three ticks in a row
def _moment(instant: int) -> datetime:
    return datetime.fromtimestamp(instant, UTC)


@lru_cache(maxsize=1024)
def unit_series(unit: str, zone: str) -> Series:
    name = unit.strip().lower()
    if name not in UNITS:
        raise ValueError(f"unknown unit {unit!r}: {suggest(name, UNITS)}")
    return Series(name, Recurrence.parse(name, zone=zone))


def choose_series(
    units: Iterable[str], zones: Iterable[str], named: Iterable[tuple[str, str]] = ()
) -> list[Series]:
    """Each unit in each zone, and each named declaration in its own zone or else in each."""
    zones = [find_zone(zone).name for zone in zones]
    chosen = {series.key: series for unit in units for series in map(unit_series, repeat(unit), zones)}
    for text, declaration in named:
        name = check_name("series", text).lower()
        if name in UNITS or "." in name or name == "simulated":
            raise ValueError(f"series {text!r} needs another name: not a unit or 'simulated', and no '.'")
        for zone in zones:
            try:
                series = Series(name, parse_with_default(declaration, zone))
            except ValueError as error:
                raise ValueError(f"series {name!r}: {error}") from None
            if chosen.setdefault(series.key, series).recurrence != series.recurrence:
                raise ValueError(f"series {name!r} is declared twice: give each declaration its own name")
    # Left out, a series that is switched off keeps its stored declaration for when it comes back.
    live = [series for series in chosen.values() if not is_never(series.recurrence)]
    return sorted(live, key=lambda series: (series.rank, series.name, series.zone.name))


class Timeline:
    """The ticks of several series after an instant: by end, and at one instant in the order given."""

    def __init__(self, series: list[Series], after: int, *, simulated: bool = False) -> None:
        self._series = series
        self._simulated = simulated
        self._periods = [each.periods(after) for each in series]
        firsts = ((next(periods, None), index) for index, periods in enumerate(self._periods))
        self._heap = sorted((period[0], index, period) for period, index in firsts if period)

    @property
    def next_end(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def take(self, through: int) -> Iterator[Tick]:
        """Hand out, once, each tick that ends at or before an instant."""
        heap = self._heap
        while heap and heap[0][0] <= through:
            _, index, period = heapq.heappop(heap)
            if following := next(self._periods[index], None):
                heapq.heappush(heap, (following[0], index, following))
            yield self._series[index].tick(period, self._simulated, following)
