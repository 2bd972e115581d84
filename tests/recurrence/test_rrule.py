import calendar
import subprocess
import sys
from datetime import date, timedelta

import pytest

from haspassed.recurrence import Recurrence
from tests.recurrence.helpers import at, dates, upcoming

DAILY = "DTSTART;TZID=Europe/Warsaw:20270326T023000 RRULE:FREQ=DAILY"


def test_a_finite_rule_ends():
    recurrence = Recurrence.parse(f"{DAILY};COUNT=3")
    before, last, later = at("2000-01-01T00:00Z"), at("2027-03-28T01:00Z"), at("2100-01-01T00:00Z")
    assert list(recurrence.iter_after(before)) == [at("2027-03-26T01:30Z"), at("2027-03-27T01:30Z"), last]
    assert (recurrence.next_after(last), recurrence.latest_at_or_before(later)) == (None, last)
    assert (recurrence.latest_at_or_before(before), recurrence.count_between(before, later)) == (None, 3)


@pytest.mark.parametrize(
    ("until", "count"),
    [
        ("20270327T013000Z", 2),
        ("20270327T012959Z", 1),
        ("20270327T023000", 2),
        ("20270327T022959", 1),
        ("20270327", 2),
        ("20270328T005959Z", 2),
        ("20270328T010000Z", 3),
        ("99991231", 9),
    ],
)
def test_until_is_inclusive(until, count):
    assert len(upcoming(f"{DAILY};UNTIL={until}", "2027-01-01T00:00Z", 9)) == count


def test_until_in_the_second_pass_of_a_repeat_takes_in_all_of_the_first():
    # Warsaw, 31 October 2027: 01:10Z is the second 02:10, which comes after the first 02:30.
    assert upcoming(f"{DAILY};UNTIL=20271031T011000Z", "2027-10-31T00:00Z", 9) == ["2027-10-31T00:30:00Z"]


@pytest.mark.parametrize(
    "exdate",
    [
        "EXDATE:20270328T023000",
        "EXDATE;TZID=Europe/Warsaw:20270328T023000,20270328T120000",
        "EXDATE:20270328T010000Z",
        "EXDATE;TZID=Asia/Tokyo:20270328T100000",
    ],
)
def test_exdate_removes_an_occurrence_that_count_has_counted(exdate):
    assert dates(f"{DAILY};COUNT=4 {exdate}", "2027-01-01", 9) == ["2027-03-26", "2027-03-27", "2027-03-29"]


def test_an_instant_stays_while_any_time_that_lands_on_it_does():
    hourly = "DTSTART;TZID=Europe/Warsaw:20270328T020000 RRULE:FREQ=HOURLY EXDATE:20270328T020000"
    assert upcoming(hourly, "2027-01-01T00:00Z", 1) == ["2027-03-28T01:00:00Z"]
    assert upcoming(f"{hourly},20270328T030000", "2027-01-01T00:00Z", 1) == ["2027-03-28T02:00:00Z"]


def test_rdate_adds_each_instant_once_and_exdate_wins():
    text = (
        f"{DAILY};COUNT=1 RDATE:20270326T013000Z,20271031T013000Z,20270101T120000,20280101T000000,"
        "20290101T000000 EXDATE:20280101T000000,20281231T230000Z"
    )
    expected = ["2027-01-01T11:00:00Z", "2027-03-26T01:30:00Z", "2027-10-31T01:30:00Z"]
    assert upcoming(text, "2026-01-01T00:00Z", 9) == expected
    recurrence = Recurrence.parse(text)
    assert recurrence.count_between(at("2026-01-01T00:00Z"), at("2030-01-01T00:00Z")) == 3
    assert [recurrence.latest_at_or_before(at(t)) for t in expected] == [at(t) for t in expected]


def test_with_only_rdates_the_start_is_an_occurrence():
    text = "DTSTART;VALUE=DATE:20280229\nRDATE;VALUE=DATE:20280704"
    assert dates(text, "2027-01-01", 9) == ["2028-02-29", "2028-07-04"]


def test_plain_and_numbered_weekdays_are_a_union():
    text = "DTSTART:20270201T090000Z RRULE:FREQ=MONTHLY;BYDAY=MO,1TU"
    assert dates(text, "2027-01-01", 4) == ["2027-02-01", "2027-02-02", "2027-02-08", "2027-02-15"]


def test_bysetpos_counts_from_the_start_of_the_first_week():
    text = "DTSTART:20270106T090000Z RRULE:FREQ=WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2"
    assert dates(text, "2027-01-01", 2) == ["2027-01-06", "2027-01-13"]


def test_bysetpos_picks_among_times_as_well_as_days():
    text = "DTSTART:20270101T000000Z RRULE:FREQ=MONTHLY;BYMONTHDAY=1,2;BYHOUR=6,18;BYSETPOS=2,3,-1"
    expected = ["2027-01-01T18:00:00Z", "2027-01-02T06:00:00Z", "2027-01-02T18:00:00Z"]
    assert upcoming(text, "2027-01-01T00:00Z", 3) == expected


@pytest.mark.parametrize("number", [1, 52, 53, -1, -52, -53])
def test_byweekno_is_the_iso_week(number):
    def in_week(day):
        year, week, _ = day.isocalendar()
        return number in (week, week - 1 - date(year, 12, 28).isocalendar().week)

    days = (date(2000, 1, 1) + timedelta(days) for days in range(30 * 365))
    expected = [str(day) for day in days if in_week(day)]
    text = f"DTSTART:20000101T120000Z RRULE:FREQ=YEARLY;BYWEEKNO={number}"
    assert dates(text, "2000-01-01", len(expected)) == expected


def test_weeks_start_on_monday_whatever_the_calendar_module_says():
    calendar.setfirstweekday(calendar.SUNDAY)
    try:
        text = "DTSTART:20270105T090000Z RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,SU"
        assert dates(text, "2027-01-01", 2) == ["2027-01-05", "2027-01-10"]
    finally:
        calendar.setfirstweekday(calendar.MONDAY)


@pytest.mark.parametrize("step", [1, 7, 86_401])
def test_a_dense_rule_from_long_ago_is_counted_and_not_walked(step):
    start, now = at("1950-01-01T00:00Z"), at("2027-06-01T12:34:56Z")
    passed = int((now - start).total_seconds()) // step
    recurrence = Recurrence.parse(
        f"DTSTART:19500101T000000Z RRULE:FREQ=SECONDLY;INTERVAL={step};COUNT={passed + 2}"
    )
    assert recurrence.count_between(start, now) == passed
    assert list(recurrence.iter_after(now)) == [start + timedelta(seconds=(passed + 1) * step)]


def test_dateutil_is_loaded_only_for_a_rule():
    script = (
        "import sys; from haspassed.recurrence import Recurrence\n"
        "for text in ('0 9 * * *', 'DTSTART:20270101 RRULE:FREQ=DAILY'):\n"
        "    Recurrence.parse(text); print('dateutil' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
