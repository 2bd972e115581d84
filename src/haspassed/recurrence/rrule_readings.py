"""The wall-clock readings of an RRULE, worked out by the day and never by walking from its start."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import cache
from itertools import compress
from math import gcd

from .instants import DAY
from .readings import (
    DAYS,
    NONE_LATER,
    YEARS,
    Bounded,
    Readings,
    RegularReadings,
    both,
    times_of_day,
    to_day,
    to_reading,
)
from .rrule import Rule
from .rrule_days import rrule_days, week_of
from .wall_clock import first_unreached
from .zones import Zone

_SHORT_PERIODS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": DAY}


def rrule_readings(rule: Rule, start: datetime, zone: Zone) -> Bounded:
    expand = _by_short_periods if rule.frequency in _SHORT_PERIODS else _by_long_periods
    readings, first = expand(rule, start, rrule_days(rule, start)), to_reading(start)
    if rule.count:
        stop = readings.nth_from(first, rule.count) + 1
    elif rule.until and rule.until.zone == zone.name:
        stop = rule.until.reading + 1
    elif rule.until:
        stop = first_unreached(rule.until.instant, zone)
    else:
        stop = NONE_LATER
    return Bounded(readings, first, stop)


def _by_short_periods(rule: Rule, start: datetime, days: bytes) -> Readings:
    """Periods of a day or less begin a fixed step apart, so a day's times depend only on its phase."""
    length = _SHORT_PERIODS[rule.frequency]
    step, anchor = length * rule.interval, to_reading(start) // length * length
    beginnings, offsets = _times(rule, start, length)
    if "BYSETPOS" in rule.by:
        offsets = [offsets[index] for index in _positions(rule, len(offsets))]

    by_phase: dict[int, array[int]] = defaultdict(lambda: array("i"))
    grain = gcd(step, DAY)
    for beginning in beginnings:
        if (beginning - anchor) % grain == 0:
            for offset in offsets:
                by_phase[beginning % step].append(beginning + offset)

    cycle = bytes([(anchor - day * DAY) % step in by_phase for day in range(min(step // grain, DAYS))])
    days = both(days, (cycle * (DAYS // len(cycle) + 1))[:DAYS])
    if len(by_phase) == 1:
        return RegularReadings(days, *by_phase.values())
    return Readings(days, lambda day: by_phase[(anchor - day * DAY) % step])


def _by_long_periods(rule: Rule, start: datetime, days: bytes) -> Readings:
    _, times = _times(rule, start, DAY)
    chosen = bytearray(DAYS)
    if "BYSETPOS" not in rule.by:
        for first, stop in _long_periods(rule, start):
            chosen[first:stop] = days[first:stop]
        return RegularReadings(bytes(chosen), times)

    @cache
    def picks(day_count: int) -> dict[int, list[int]]:
        """The times that BYSETPOS keeps of a period with this many days, by the index of their day."""
        kept = defaultdict(list)
        for position in _positions(rule, day_count * len(times)):
            kept[position // len(times)].append(times[position % len(times)])
        return kept

    times_by_day = {}
    for first, stop in _long_periods(rule, start):
        candidates = list(compress(range(first, stop), days[first:stop]))
        for index, kept in picks(len(candidates)).items():
            chosen[candidates[index]] = 1
            times_by_day[candidates[index]] = kept
    if len(times) == 1:
        return RegularReadings(bytes(chosen), times)
    return Readings(bytes(chosen), times_by_day.__getitem__)


def _long_periods(rule: Rule, start: datetime) -> list[tuple[int, int]]:
    """The weeks, months or years that INTERVAL keeps, each as its first day and the day after its last."""
    if rule.frequency == "WEEKLY":
        firsts = range(week_of(start, rule.week_start), DAYS, 7 * rule.interval)
        return [(first, min(first + 7, DAYS)) for first in firsts]

    def first_day(month: int) -> int:
        return to_day(date(month // 12, month % 12 + 1, 1))

    length = 12 if rule.frequency == "YEARLY" else 1
    first_month = (start.year * 12 + start.month - 1) // length * length
    months = range(first_month, YEARS.stop * 12, length * rule.interval)
    return [(first_day(month), first_day(month + length)) for month in months]


def _times(rule: Rule, start: datetime, length: int) -> tuple[Sequence[int], Sequence[int]]:
    """When in the day a period of this length may begin, and the times within one.

    BYHOUR, BYMINUTE and BYSECOND limit the first if their unit is as long as the period. Otherwise they
    make up the second.
    """
    limits: list[Iterable[int]] = []
    within: list[Iterable[int]] = []
    for part, unit, size, default in (
        ("BYHOUR", 3600, 24, start.hour),
        ("BYMINUTE", 60, 60, start.minute),
        ("BYSECOND", 1, 60, start.second),
    ):
        limits.append(rule.by.get(part, range(size)) if unit >= length else [0])
        within.append([0] if unit >= length else rule.by.get(part, [default]))
    return times_of_day(*limits), times_of_day(*within)


def _positions(rule: Rule, total: int) -> list[int]:
    """The indexes that BYSETPOS picks from this many, ascending."""
    return sorted({n - 1 if n > 0 else total + n for n in rule.by["BYSETPOS"] if abs(n) <= total})
