from datetime import UTC, datetime, timedelta

import pytest

from haspassed.recurrence import RecurrenceError, format_instant, parse_duration, parse_instant, to_seconds
from tests.recurrence.helpers import at


@pytest.mark.parametrize(
    "value",
    [
        "2027-03-28T09:00:00Z",
        " 2027-03-28t09:00z\r\n",
        "\ufeff2027-03-28  9:00 utc",
        "2027-03-28 10:00:00 +01:00",
        "2027-03-28T04:00:00.000-0500",
        "20270328T090000Z",
        at("2027-03-28T11:00+02:00"),
    ],
)
def test_an_instant_as_people_type_it(value):
    assert parse_instant(value).isoformat() == parse_instant(value, "Asia/Tokyo").isoformat()
    assert parse_instant(value).isoformat() == "2027-03-28T09:00:00+00:00"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2027-07-01", "2027-06-30T23:00Z"),
        ("2027-03-28 01:30", "2027-03-28T01:00Z"),
        ("2027-03-28 01:30:00.5", "2027-03-28T01:00Z"),
        ("2027-10-31 01:30:00.5", "2027-10-31T00:30:00.5Z"),
        (datetime(2027, 1, 1), "2027-01-01T00:00Z"),
    ],
)
def test_a_time_with_no_offset_needs_a_zone_and_is_placed_as_a_fixed_time(value, expected):
    assert parse_instant(value, "Europe/London") == at(expected)
    with pytest.raises(RecurrenceError, match=r'has no offset.*write "2027-.*Z"'):
        parse_instant(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tomorrow", "not in ISO 8601"),
        ("28/03/2027", "not in ISO 8601"),
        ("2027-03-28+01:00", "not in ISO 8601"),
        ("2027-03-28T09.5Z", "not in ISO 8601"),
        ("2027-02-30T00:00Z", "does not exist"),
        ("0001-01-01T00:00+10:00", "1900 to 2199"),
        ("9999-12-31T23:59", "1900 to 2199"),
    ],
)
def test_a_bad_instant_is_refused(text, cause):
    with pytest.raises(RecurrenceError, match=cause):
        parse_instant(text, "America/Adak")


def test_seconds_are_rounded_down():
    assert (
        format_instant(to_seconds(datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC))) == "1969-12-31T23:59:59Z"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0s", timedelta(0)),
        (" 3650D\n", timedelta(days=3650)),
        ("1d 30m 2s", timedelta(days=1, minutes=30, seconds=2)),
        ("1w2Days", timedelta(days=9)),
        ("1:30:00", timedelta(minutes=90)),
        ("36:00:00", timedelta(hours=36)),
        ("2.03:04:05", timedelta(days=2, hours=3, minutes=4, seconds=5)),
    ],
)
def test_a_duration(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "30",
        "-1d",
        "1.5h",
        "1,5h",
        "01:30",
        "00:60:00",
        "1.24:00:00",
        "1y",
        "5ms",
        "1m 2m",
        "9" * 12 + "w",
    ],
)
def test_a_duration_that_could_be_misread_is_refused(text):
    with pytest.raises(RecurrenceError, match="duration"):
        parse_duration(text)
