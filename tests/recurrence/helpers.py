"""What the recurrence tests share, including a slow and obvious reading of the rule for clock changes."""

import os
from datetime import UTC, datetime, timedelta
from itertools import islice

from hypothesis import HealthCheck, reject, settings
from hypothesis import strategies as st

from haspassed.recurrence import (
    Recurrence,
    RecurrenceError,
    find_zone,
    format_instant,
    instants_of,
    to_seconds,
)

DAY = 86_400
FULL_SWEEP = os.environ.get("HASPASSED_FULL_SWEEP") == "1"
NAMED_ZONES = [
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Asia/Kathmandu",
    "America/Havana",
    "America/Santiago",
    "Africa/Cairo",
    "Africa/Casablanca",
    "Europe/Dublin",
    "Antarctica/Troll",
    "America/St_Johns",
    "Pacific/Kwajalein",
    "Africa/Monrovia",
    "America/Nuuk",
    "Europe/London",
    "UTC",
]


def seeded(examples):
    return settings(
        max_examples=examples * (10 if FULL_SWEEP else 1),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def at(text):
    return datetime.fromisoformat(text)


def upcoming(declaration, after, count, **options):
    """The first instants after an ISO time, as ISO times."""
    instants = Recurrence.parse(declaration, **options).iter_after(at(after))
    return [format_instant(to_seconds(t)) for t in islice(instants, count)]


def dates(declaration, after, count, **options):
    return [text[:10] for text in upcoming(declaration, f"{after}T00:00Z", count, **options)]


def parse_or_reject(text, **options):
    try:
        return Recurrence.parse(text, **options)
    except RecurrenceError as error:
        if "never occurs" in str(error) or "no value divisible" in str(error):
            reject()
        raise


def wall(t, zone):
    """What the zone's clock shows at t."""
    return datetime.fromtimestamp(t, find_zone(zone).tzinfo).replace(tzinfo=None)


def walk(is_due, zone, start, stop, *, fixed, step=60):
    """The instants in (start, stop], by watching the clock. It must not be repeating itself at `start`."""
    found, highest = [], wall(start, zone)
    for t in range(start + step, stop + 1, step):
        shown = wall(t, zone)
        reached = [] if fixed else [shown]
        while fixed and highest < shown:
            highest += timedelta(seconds=step)
            reached.append(highest)
        if any(map(is_due, reached)):
            found.append(t)
    return found


@st.composite
def clock_changes(draw):
    """A zone, and an instant at which its clock changes by whole minutes (in UTC, any instant)."""
    zone = find_zone(draw(st.sampled_from(NAMED_ZONES)))
    changes = [
        t
        for t in zone.starts[1:-1]
        if zone.offset(t - 1) % 60 == zone.offset(t) % 60 == t % 60 == 0 and t < 2**31
    ]
    largest = sorted(changes, key=lambda t: abs(zone.offset(t) - zone.offset(t - 1)))[-2:]
    ordinary = [to_seconds(datetime(2028, 2, 29, tzinfo=UTC))]
    return zone.name, draw(st.sampled_from(changes or ordinary) | st.sampled_from(largest or ordinary))


def assert_is_the_set(recurrence, expected, start, stop, probes):
    """Every query agrees that `expected` are the instants in (start, stop]."""
    instants = instants_of(recurrence)
    listed = list(islice(instants.iterate(start), len(expected) + 1))
    assert [t for t in listed if t <= stop] == expected
    for t in {start, stop, *probes}:
        earlier, later = [e for e in expected if e <= t], [e for e in expected if e > t]
        assert (instants.count(start, t), instants.count(t, stop)) == (len(earlier), len(later))
        following, latest = instants.after(t), instants.at_or_before(t)
        assert following == next(instants.iterate(t), None)
        assert following == later[0] if later else following is None or following > stop
        assert latest == earlier[-1] if earlier else latest is None or latest <= start
        if t > start:
            assert recurrence.matches(datetime.fromtimestamp(t, UTC)) == (t in expected)


def probes_around(change, expected):
    """Instants at which a query is most likely to go wrong."""
    nearest = sorted(expected, key=lambda t: abs(t - change))[:4]
    marks = [change - 1800, change, change + 1800, change + 3600, *nearest]
    return [t + side for t in marks for side in (-1, 0, 1)]
