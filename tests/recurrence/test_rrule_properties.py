"""Seeded RRULEs against python-dateutil's own walk, and against a walk along the wall clock."""

from datetime import UTC, datetime, timedelta
from itertools import islice

from dateutil.rrule import rrulestr
from hypothesis import given, reject
from hypothesis import strategies as st

from haspassed.recurrence import Recurrence, RecurrenceError, to_seconds
from tests.recurrence.helpers import DAY, assert_is_the_set, clock_changes, probes_around, seeded, walk, wall

WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]


def some(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=4).map(
        lambda found: ",".join(map(str, found))
    )


@st.composite
def rules(draw):
    """Rules that dateutil gets right. Those that it gets wrong are in test_rrule.py."""
    frequency = draw(
        st.sampled_from(["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"])
    )
    numbered = [f"{n}{day}" for n in (1, 2, 5, -1, -3) for day in WEEKDAYS]
    options = {
        "INTERVAL": st.sampled_from(
            [2, 3, 7, 25, 90] + [1441, 100_003] * (frequency in ("SECONDLY", "MINUTELY"))
        ),
        "COUNT": st.integers(1, 40),
        "WKST": st.sampled_from(WEEKDAYS),
        "BYHOUR": some(range(24)),
        "BYMINUTE": some(range(60)),
        "BYSECOND": some(range(60)),
        "BYDAY": some(WEEKDAYS),
    }
    if frequency not in ("SECONDLY", "MINUTELY"):
        options["BYMONTH"] = some(range(1, 13))
        options["BYMONTHDAY"] = some([1, 2, 13, 29, 30, 31, -1, -2, -31])
        options["BYSETPOS"] = some([1, 2, 3, -1, -2])
    if frequency in ("MONTHLY", "YEARLY"):
        options["BYDAY"] |= some(numbered)
    if frequency == "YEARLY":
        options["BYYEARDAY"] = some([1, 60, 100, 366, -1, -366])
        options["BYWEEKNO"] = some([1, 2, 20, 51, -2])
    names = draw(st.lists(st.sampled_from(sorted(options)), max_size=4, unique=True))
    return ";".join([f"FREQ={frequency}", *(f"{name}={draw(options[name])}" for name in names)])


def parse_or_reject(text):
    try:
        return Recurrence.parse(text)
    except RecurrenceError as error:
        if "never occurs" in str(error):
            reject()
        raise


@seeded(80)
@given(rules(), st.datetimes(datetime(1960, 1, 1), datetime(2040, 1, 1)))
def test_a_rule_in_utc_is_what_dateutil_walks(rule, start):
    start = start.replace(microsecond=0, tzinfo=UTC)
    if "WEEKLY" in rule and "BYSETPOS" in rule:
        week_start = WEEKDAYS.index(rule.partition("WKST=")[2][:2] or "MO")
        start -= timedelta(days=(start.weekday() - week_start) % 7)
    declared = parse_or_reject(f"DTSTART:{start:%Y%m%dT%H%M%S}Z\nRRULE:{rule}")
    walked = list(islice(rrulestr(rule, dtstart=start), 30))
    expected = [to_seconds(t) for t in walked if t.year < 2200]
    stop = expected[-1] + (len(walked) < 30) * 400 * DAY
    stop = min(stop, to_seconds(datetime(2199, 12, 31, 23, 59, 59, tzinfo=UTC)))
    for recurrence in (declared, Recurrence.parse(declared.canonical)):
        assert recurrence == declared
        assert_is_the_set(recurrence, expected, to_seconds(start) - DAY, stop, expected[::4])


@seeded(60)
@given(
    clock_changes(),
    st.sampled_from(["MINUTELY;INTERVAL=7", "MINUTELY;INTERVAL=30", "HOURLY", "HOURLY;INTERVAL=5", "DAILY"]),
    st.integers(-120, 120),
    st.sampled_from(["", "COUNT", "UNTIL"]),
    st.data(),
)
def test_a_rule_near_a_clock_change_equals_a_walk_along_the_wall_clock(where, frequency, minutes, end, data):
    zone, change = where
    first = wall(change - 60, zone) + timedelta(days=data.draw(st.integers(-1, 0)), minutes=minutes)
    until = change + data.draw(st.integers(-7200, 7200))
    ending = {"": "", "COUNT": ";COUNT=5", "UNTIL": f";UNTIL={wall(until, 'UTC'):%Y%m%dT%H%M%S}Z"}[end]
    counted = rrulestr(f"FREQ={frequency}{ending * (end == 'COUNT')}", dtstart=first)
    readings = set(counted.between(first, first + timedelta(days=5), inc=True))
    nearest = sorted(readings, key=lambda time: (abs(time - wall(change - 60, zone)), time))[:6]
    removed = data.draw(st.lists(st.sampled_from(nearest), max_size=4))
    lines = [f"DTSTART;TZID={zone}:{first:%Y%m%dT%H%M%S}", f"RRULE:FREQ={frequency}{ending}"]
    lines += [f"EXDATE;TZID={zone}:{time:%Y%m%dT%H%M%S}" for time in removed]

    declared = parse_or_reject("\n".join(lines))
    start, stop = change - DAY - 3 * 3600, change + DAY + 3600
    expected = walk((readings - set(removed)).__contains__, zone, start, stop, fixed=True)
    expected = [t for t in expected if end != "UNTIL" or t <= until]
    assert Recurrence.parse(declared.canonical) == declared
    assert_is_the_set(declared, expected, start, stop, probes_around(change, expected))
