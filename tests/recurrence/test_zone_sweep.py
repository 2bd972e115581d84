"""Hours and days around every clock change from 2010 to 2037.

The named zones and a seeded sample are checked by default, and all zones with HASPASSED_FULL_SWEEP=1.
"""

import random
from itertools import pairwise, takewhile

import pytest

from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, Recurrence, find_zone, instants_of, to_seconds
from haspassed.recurrence.zones import zone_names
from tests.recurrence.helpers import DAY, FULL_SWEEP, NAMED_ZONES, at, walk, wall

ALL_ZONES = sorted(zone_names().values())
SAMPLE = sorted({*NAMED_ZONES, *random.Random(5).sample(ALL_ZONES, 4)})
FIRST, LAST = to_seconds(at("2010-01-01T00:00Z")), to_seconds(at("2038-01-01T00:00Z"))
BOUNDARIES = {"hour": lambda time: time.minute == 0, "day": lambda time: time.hour == time.minute == 0}

pytestmark = pytest.mark.parametrize("name", ALL_ZONES if FULL_SWEEP else SAMPLE)


def test_the_table_of_clock_changes_is_what_zoneinfo_says(name):
    zone = find_zone(name)
    edges = [t + side for t in zone.starts[1:-1] for side in (-1, 0)]
    for t in [*edges, *range(FIRST, LAST, 2 * DAY), *range(FIRST_INSTANT, LAST_INSTANT, 23 * DAY)]:
        assert zone.offset(t) == (wall(t, name) - wall(t, "UTC")).total_seconds()


@pytest.mark.parametrize("unit", BOUNDARIES)
def test_periods_tile_the_time_line_and_sequence_rises_by_one(name, unit):
    instants = instants_of(Recurrence.parse(unit, zone=name))
    for change in [FIRST, *(t for t in find_zone(name).starts if FIRST <= t < LAST)]:
        margin = 2 * DAY if unit == "day" else 5 * 3600
        start, stop = change // 900 * 900 - margin, change + margin
        ends = list(takewhile(stop.__ge__, instants.iterate(start)))
        assert ends == walk(BOUNDARIES[unit], name, start, stop, fixed=unit == "day", step=900)
        assert len(ends) >= 3
        for begin, end in pairwise(ends):
            assert (instants.at_or_before(end - 1), instants.after(begin)) == (begin, end)
            assert instants.count(0, end) == instants.count(0, begin) + 1
