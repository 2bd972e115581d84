"""Each test states a clock change, then the instants around it."""

from datetime import timedelta

import pytest

from haspassed.recurrence import Recurrence, find_zone
from tests.recurrence.helpers import at, upcoming

FIXED_0230 = ["Daily at 02:30", "30 2 * * *", "0 30 2 * * ?", "DTSTART:20200101T023000 RRULE:FREQ=DAILY"]


def times(declaration, zone, after, count):
    return " ".join(text[5:16] for text in upcoming(declaration, after, count, zone=zone))


def latest(declaration, zone, limit):
    return Recurrence.parse(declaration, zone=zone).latest_at_or_before(at(limit))


@pytest.mark.parametrize("declaration", FIXED_0230)
def test_a_skipped_fixed_time_happens_when_the_gap_ends(declaration):
    # Warsaw, 28 March 2027 at 01:00Z: 02:00 becomes 03:00.
    assert (
        times(declaration, "Europe/Warsaw", "2027-03-27T00:00Z", 3) == "03-27T01:30 03-28T01:00 03-29T00:30"
    )


@pytest.mark.parametrize("declaration", FIXED_0230)
def test_a_repeated_fixed_time_happens_at_its_first_reading(declaration):
    # Warsaw, 31 October 2027 at 01:00Z: 03:00 becomes 02:00.
    assert times(declaration, "Europe/Warsaw", "2027-10-31T00:00Z", 2) == "10-31T00:30 11-01T01:30"
    assert times(declaration, "Europe/Warsaw", "2027-10-31T01:10Z", 1) == "11-01T01:30"
    assert latest(declaration, "Europe/Warsaw", "2027-10-31T01:10Z") == at("2027-10-31T00:30Z")


@pytest.mark.parametrize("declaration", ["30 * * * *", "30 ? * * *", "0 30 */1 * * *"])
def test_a_starred_time_has_nothing_in_a_gap_and_both_passes_of_a_repeat(declaration):
    assert times(declaration, "Europe/Warsaw", "2027-03-28T00:00Z", 2) == "03-28T00:30 03-28T01:30"
    assert (
        times(declaration, "Europe/Warsaw", "2027-10-31T00:00Z", 3) == "10-31T00:30 10-31T01:30 10-31T02:30"
    )
    assert times(declaration, "Europe/Warsaw", "2027-10-31T01:45Z", 1) == "10-31T02:30"


def test_times_that_land_on_one_instant_are_one():
    assert times("0,30 2,3 * * *", "Europe/Warsaw", "2027-03-28T00:00Z", 2) == "03-28T01:00 03-28T01:30"
    seconds = Recurrence.parse("* 30 2 * * *", zone="Europe/Warsaw")
    assert seconds.count_between(at("2027-03-28T00:00Z"), at("2027-03-28T12:00Z")) == 1


def test_no_time_is_invented_after_the_clocks_go_back():
    assert times("0,20,40 7-21 * * *", "Europe/Paris", "2027-10-30T19:30Z", 2) == "10-30T19:40 10-31T06:00"


def test_a_midnight_job_runs_every_day_of_the_year():
    year = at("2027-01-01T00:00+01:00"), at("2028-01-01T00:00+01:00")
    assert Recurrence.parse("0 0 * * *", zone="Europe/Amsterdam").count_between(*year) == 365
    assert times("0 0 * * mon-fri", "America/Denver", "2027-03-13T00:00Z", 1) == "03-15T06:00"


def test_a_yearly_time_in_a_gap_is_found():
    assert times("15 1 28 3 *", "Europe/Dublin", "2026-06-01T00:00Z", 1) == "03-28T01:00"


@pytest.mark.parametrize(
    ("zone", "inside", "hours", "hour_ticks"),
    [
        ("Europe/Dublin", "2027-03-28T12:00Z", 23, 23),
        ("Europe/Dublin", "2027-10-31T12:00Z", 25, 25),
        ("Antarctica/Troll", "2027-03-28T12:00Z", 22, 22),
        ("Antarctica/Troll", "2027-10-31T12:00Z", 26, 26),
        ("Australia/Lord_Howe", "2027-04-04T00:00Z", 24.5, 24),
        ("Australia/Lord_Howe", "2027-10-03T00:00Z", 23.5, 23),
        ("America/Havana", "2024-03-10T12:00Z", 23, 23),
        ("America/Havana", "2024-11-03T12:00Z", 25, 25),
        ("America/Santiago", "2024-04-06T12:00Z", 25, 25),
        ("America/Santiago", "2024-09-08T12:00Z", 23, 23),
        ("Africa/Cairo", "2024-04-26T12:00Z", 23, 23),
        ("Africa/Cairo", "2024-10-31T12:00Z", 25, 25),
        ("Africa/Casablanca", "2024-03-10T12:00Z", 25, 25),
        ("Africa/Casablanca", "2024-04-14T12:00Z", 23, 23),
        ("Asia/Kathmandu", "1986-01-01T06:00Z", 23.75, 24),
        ("Pacific/Apia", "2011-12-29T22:00Z", 24, 24),
        ("Pacific/Kwajalein", "1969-09-30T00:00Z", 47, 47),
    ],
)
def test_the_length_of_a_day(zone, inside, hours, hour_ticks):
    day, hour = Recurrence.parse("day", zone=zone), Recurrence.parse("hour", zone=zone)
    start, end = day.latest_at_or_before(at(inside)), day.next_after(at(inside))
    assert (end - start, hour.count_between(start, end)) == (timedelta(hours=hours), hour_ticks)


def test_a_day_with_no_midnight_starts_when_the_gap_ends():
    # Santiago, Sunday 8 September 2024 at 04:00Z: 00:00 becomes 01:00.
    assert (
        times("@weekly", "America/Santiago", "2024-09-01T00:00Z", 3) == "09-01T04:00 09-08T04:00 09-15T03:00"
    )
    assert latest("0 7 * * *", "America/Santiago", "2024-09-08T05:00Z") == at("2024-09-07T11:00Z")


def test_going_back_at_midnight_does_not_end_the_day_early():
    # Santiago, 7 April 2024 at 03:00Z: 00:00 becomes 23:00.
    assert times("day", "America/Santiago", "2024-04-06T12:00Z", 2) == "04-07T04:00 04-08T04:00"


def test_a_repeat_across_midnight_ends_the_day_once():
    # St John's, 29 October 2006 at 02:31Z: 00:01 becomes 23:01.
    assert times("day", "America/St_Johns", "2006-10-29T00:00Z", 2) == "10-29T02:30 10-30T03:30"
    assert times("*/30 23 * * sat", "America/St_Johns", "2006-10-29T01:45Z", 2) == "10-29T02:00 10-29T03:00"


def test_a_half_hour_shift():
    # Lord Howe, 3 April 2027 at 15:00Z: 02:00 becomes 01:30. On 2 October at 15:30Z, 02:00 becomes 02:30.
    assert times("40 1 * * *", "Australia/Lord_Howe", "2027-04-03T00:00Z", 2) == "04-03T14:40 04-04T15:10"
    assert times("hour", "Australia/Lord_Howe", "2027-10-02T14:00Z", 2) == "10-02T14:30 10-02T16:00"
    assert latest("hour", "Australia/Lord_Howe", "2027-10-02T15:59Z") == at("2027-10-02T14:30Z")


def test_a_skipped_day():
    # Apia, 30 December 2011 at 10:00Z: the 29th is followed by the 31st.
    assert times("day", "Pacific/Apia", "2011-12-29T00:00Z", 3) == "12-29T10:00 12-30T10:00 12-31T10:00"
    assert (
        times("Daily at 18:00", "Pacific/Apia", "2011-12-30T00:00Z", 3)
        == "12-30T04:00 12-30T10:00 12-31T04:00"
    )


def test_hours_follow_the_local_clock_and_not_utc():
    assert times("hour", "Asia/Kathmandu", "2027-01-01T00:00Z", 2) == "01-01T00:15 01-01T01:15"
    assert times("0 0 9 * * ?", "Asia/Kolkata", "2027-01-01T03:10:00.25Z", 1) == "01-01T03:30"


def test_an_offset_with_seconds():
    # Monrovia, 7 January 1972 at 00:44:30Z: 00:00:00 becomes 00:44:30.
    minutes = upcoming("minute", "1972-01-07T00:43Z", 2, zone="Africa/Monrovia")
    assert minutes == ["1972-01-07T00:43:30Z", "1972-01-07T00:45:00Z"]
    assert upcoming("day", "1972-01-06T12:00Z", 1, zone="Africa/Monrovia") == ["1972-01-07T00:44:30Z"]


@pytest.mark.parametrize("zone", ["Africa/Monrovia", "Pacific/Apia", "Pacific/Kwajalein", "Europe/London"])
def test_every_second_is_a_second_boundary(zone):
    start, end = at("1900-01-01T00:00Z"), at("2199-12-31T23:59:59Z")
    assert Recurrence.parse("second", zone=zone).count_between(start, end) == (end - start).total_seconds()


def test_an_argument_in_the_second_pass_is_read_by_its_fold():
    first = at("2027-10-31T02:30").replace(tzinfo=find_zone("Europe/Warsaw").tzinfo)
    daily = Recurrence.parse("Daily at 02:30 Europe/Warsaw")
    assert (daily.matches(first), daily.matches(first.replace(fold=1))) == (True, False)
