from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haspassed import DayHasPassed, Tick
from haspassed.events.series import Timeline, choose_series, unit_series
from haspassed.recurrence import UNITS, format_instant, parse_instant, to_seconds

ZONES = ["UTC", "Europe/London", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Apia"]
ROUGHLY = dict(zip(UNITS, [1, 60, 3600, *(86400 * days for days in (1, 7, 30, 91, 365))], strict=True))


def at(text):
    return to_seconds(parse_instant(text))


def ticks(after, through, units=(), zones=("UTC",), named=()):
    return list(Timeline(choose_series(units, zones, named), at(after)).take(at(through)))


def test_at_one_instant_the_shorter_unit_goes_first_then_named_series_by_name():
    named = [("zebra", "0 0 1 1 *"), ("apple", "Every 1d")]
    found = ticks("2028-12-31T23:59:59Z", "2029-01-01T00:00:00Z", reversed(UNITS), named=named)  # a Monday
    assert [tick.series for tick in found] == [
        *("second", "minute", "hour", "day", "week", "month", "quarter", "year"),
        *("apple", "zebra"),
    ]


def test_the_order_of_zones_does_not_depend_on_how_they_were_listed():
    for zones in ["UTC", "Europe/London"], ["Europe/London", "UTC", "utc"]:
        found = ticks("2027-01-01T23:59:59Z", "2027-01-02T00:00:00Z", ["day", "hour"], zones)
        assert [f"{tick.series}/{tick.zone}" for tick in found] == [
            *("hour/Europe/London", "hour/UTC", "day/Europe/London", "day/UTC")
        ]


@pytest.mark.parametrize(
    ("zone", "date", "start", "end", "hours"),
    [
        ("Europe/London", "2027-03-28", "2027-03-28T00:00:00Z", "2027-03-28T23:00:00Z", 23),
        ("Europe/London", "2027-10-31", "2027-10-30T23:00:00Z", "2027-11-01T00:00:00Z", 25),
        ("America/Havana", "2024-03-10", "2024-03-10T05:00:00Z", "2024-03-11T04:00:00Z", 23),  # no 00:00
        ("America/Havana", "2024-11-03", "2024-11-03T04:00:00Z", "2024-11-04T05:00:00Z", 25),  # two of them
    ],
)
def test_a_day_with_a_clock_change_has_23_or_25_hours(zone, date, start, end, hours):
    *hourly, day = ticks(start, end, ["hour", "day"], [zone])
    assert [tick.series for tick in hourly] == ["hour"] * hours
    assert {tick.date.isoformat() for tick in hourly} == {date}
    assert type(day) is DayHasPassed
    assert (day.start, day.end, day.date.isoformat()) == (parse_instant(start), parse_instant(end), date)
    assert day.end - day.start == timedelta(hours=hours)


def test_a_date_that_a_zone_left_out_has_no_tick():
    found = ticks("2011-12-29T11:00:00Z", "2011-12-31T11:00:00Z", ["day"], ["Pacific/Apia"])
    assert [tick.date.isoformat() for tick in found] == ["2011-12-29", "2011-12-31"]
    assert found[1].sequence == found[0].sequence + 1


def test_sequence_counts_from_the_epoch():
    found = ticks("2027-03-27T23:59:59Z", "2027-03-28T00:00:00Z", ["minute", "hour", "day"])
    assert [tick.sequence for tick in found] == [20905 * 1440, 20905 * 24, 20905]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    unit=st.sampled_from(UNITS),
    zone=st.sampled_from(ZONES),
    after=st.integers(at("2020-01-01T00:00:00Z"), at("2035-01-01T00:00:00Z")),
    share=st.floats(0, 1),
)
def test_periods_tile_the_time_line_wherever_a_clock_restarts(unit, zone, after, share):
    series, span = [unit_series(unit, zone)], 30 * ROUGHLY[unit]
    whole = list(Timeline(series, after).take(after + span))
    assert len(whole) >= 28
    assert to_seconds(whole[0].start) <= after < to_seconds(whole[0].end)
    for earlier, later in pairwise(whole):
        assert (later.start, later.sequence) == (earlier.end, earlier.sequence + 1)
    restart = after + int(span * share)
    assert [*Timeline(series, after).take(restart), *Timeline(series, restart).take(after + span)] == whole


def test_a_tick_is_handed_out_once_and_not_before_its_end():
    midnight = at("2027-01-02T00:00:00Z")
    timeline = Timeline([unit_series("day", "UTC")], midnight - 10)
    assert (list(timeline.take(midnight - 1)), timeline.next_end) == ([], midnight)
    assert [tick.id for tick in timeline.take(midnight)] == ["day/UTC/2027-01-02T00:00:00Z"]
    assert (list(timeline.take(midnight)), timeline.next_end) == ([], midnight + 86400)


TRIAL = [("trial", "DTSTART:20270104T090000Z\nRRULE:FREQ=DAILY;COUNT=3")]


def test_a_finite_series_begins_with_an_empty_period_and_ends():
    timeline = Timeline(choose_series([], ["UTC"], TRIAL), at("2027-01-01T00:00:00Z"))
    found = list(timeline.take(at("2030-01-01T00:00:00Z")))
    assert [(type(tick), tick.start.day, tick.end.day, tick.sequence) for tick in found] == [
        *((Tick, 4, 4, 1), (Tick, 4, 5, 2), (Tick, 5, 6, 3))
    ]
    assert timeline.next_end is None


def test_the_other_series_go_on_when_one_has_ended():
    found = ticks("2027-01-06T00:00:00Z", "2027-01-08T00:00:00Z", ["day"], named=TRIAL)
    assert [tick.series for tick in found] == ["trial", "day", "day"]


@pytest.mark.parametrize(
    ("unit", "after", "n", "expected"),
    [
        ("day", "2027-03-25T15:00:00Z", 5, "2027-03-29T23:00:00Z"),
        ("day", "2027-03-26T00:00:00Z", 1, "2027-03-27T00:00:00Z"),
        ("minute", "2027-01-01T00:00:30Z", 525_600, "2028-01-01T00:00:00Z"),
    ],
)
def test_nth_after(unit, after, n, expected):
    assert format_instant(unit_series(unit, "Europe/London").nth_after(at(after), n)) == expected


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("unit", ["minute", "hour", "day"])
def test_nth_after_agrees_with_walking_on_both_sides_of_its_shortcut(unit, zone):
    series, after = unit_series(unit, zone), at("2027-03-27T12:34:56Z")
    ends = [end for (end, _, _), _ in zip(series.periods(after), range(6000), strict=False)]
    for n in 1, 4999, 5000, 6000:
        assert series.nth_after(after, n) == ends[n - 1]


@pytest.mark.parametrize(("unit", "n"), [("year", 4000), ("year", 9000), ("day", 10**12)])
def test_nth_after_refuses_to_pass_the_last_instant(unit, n):
    with pytest.raises(ValueError, match=f"{n} {unit}s from now is past"):
        unit_series(unit, "UTC").nth_after(at("2027-01-01T00:00:00Z"), n)
