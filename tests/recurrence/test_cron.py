import pytest

from haspassed.recurrence import Recurrence
from tests.recurrence.helpers import at, dates, upcoming


@pytest.mark.parametrize(
    ("expression", "index", "debian", "modulo"),
    [
        ("10-20/3 * * * *", 0, {10, 13, 16, 19}, {12, 15, 18}),
        ("50/4 * * * *", 0, {50, 54, 58}, {52, 56}),
        ("53-5/4 * * * *", 0, {53, 57, 1, 5}, {56, 0, 4}),
        ("0 */100 * * *", 1, {0}, {0}),
        ("0 0 28-3/2 * *", 2, {28, 30, 1, 3}, {28, 30, 2}),
        ("0 0 1 */5 *", 3, {1, 6, 11}, {5, 10}),
        ("0 0 1 November-feb *", 3, {11, 12, 1, 2}, {11, 12, 1, 2}),
        ("0 0 * * 1-7/2", 4, {1, 3, 5, 0}, {2, 4, 6}),
        ("0 0 * * fri-tue/2", 4, {5, 0, 2}, {6, 0, 2}),
        ("0 0 * * 7-02", 4, {0, 1, 2}, {0, 1, 2}),
    ],
)
def test_the_values_of_a_field_in_each_dialect(expression, index, debian, modulo):
    assert Recurrence.parse(expression).fields[index] == debian
    assert Recurrence.parse(expression, dialect="modulo").fields[index] == modulo
    assert Recurrence.parse(f"cron_dialect=Modulo {expression}").fields[index] == modulo


def test_fields_are_five_or_six_sets_as_written():
    sets = ({5}, {4}, {3, "L", "L-2W"}, {2}, {0, "5L", "1#2"})
    assert Recurrence.parse("5 4 3,l-0,L-02w 2 7,fril,MON#2").fields == sets
    assert Recurrence.parse("0 5 4 3,L,L-2W 2 0,5L,1#2").fields == ({0}, *sets)
    assert Recurrence.parse("day").fields is None


@pytest.mark.parametrize(
    ("day_fields", "expected"),
    [
        ("L * *", ["2027-01-31", "2027-02-28", "2027-03-31"]),
        ("L-29 * *", ["2027-01-02", "2027-03-02", "2027-04-01"]),
        ("LW * *", ["2027-01-29", "2027-02-26", "2027-03-31"]),
        ("L-1W * *", ["2027-01-29", "2027-02-26", "2027-03-30"]),
        ("1W 5,8 *", ["2027-05-03", "2027-08-02", "2028-05-01"]),
        ("31W * *", ["2027-01-29", "2027-03-31", "2027-05-31"]),
        ("* * FRIL", ["2027-01-29", "2027-02-26", "2027-03-26"]),
        ("* * MON#5", ["2027-03-29", "2027-05-31", "2027-08-30"]),
        ("5 * mon", ["2027-01-04", "2027-01-05", "2027-01-11"]),
        ("*/2 * mon", ["2027-01-11", "2027-01-25", "2027-02-01"]),
        ("? * mon", ["2027-01-04", "2027-01-11", "2027-01-18"]),
        ("30 2 mon", ["2027-02-01", "2027-02-08", "2027-02-15"]),
        ("29 2 *", ["2028-02-29", "2032-02-29", "2036-02-29"]),
        ("29 2 */7", ["2032-02-29", "2060-02-29", "2088-02-29"]),
    ],
)
def test_the_days_that_the_date_fields_select(day_fields, expected):
    assert dates(f"0 12 {day_fields}", "2027-01-01", 3) == expected


def test_the_modulo_dialect_needs_both_day_fields():
    assert dates("0 0 13 * fri", "2027-01-01", 2, dialect="modulo") == ["2027-08-13", "2028-10-13"]


def test_a_leap_day_is_found_across_a_century():
    assert dates("0 0 29 2 *", "2096-03-01", 1) == ["2104-02-29"]


@pytest.mark.parametrize(
    ("expression", "limit", "expected"),
    [
        ("0 6 29 * *", "2028-03-20T00:00Z", "2028-02-29T06:00Z"),
        ("0 6 29 * *", "2027-03-20T00:00Z", "2027-01-29T06:00Z"),
        ("0 6 10,30 * *", "2027-03-10T05:59:59Z", "2027-02-10T06:00Z"),
        ("0 6 * * *", "2027-03-10T06:00:00.5Z", "2027-03-10T06:00Z"),
    ],
)
def test_searching_backwards(expression, limit, expected):
    assert Recurrence.parse(expression).latest_at_or_before(at(limit)) == at(expected)


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("@every_second", "2027-02-03T04:05:07Z"),
        ("@every_minute", "2027-02-03T04:06:00Z"),
        ("@HOURLY", "2027-02-03T05:00:00Z"),
        ("@daily", "2027-02-04T00:00:00Z"),
        ("@midnight", "2027-02-04T00:00:00Z"),
        ("@weekly", "2027-02-07T00:00:00Z"),
        ("@monthly", "2027-03-01T00:00:00Z"),
        ("@yearly", "2028-01-01T00:00:00Z"),
        ("@annually", "2028-01-01T00:00:00Z"),
    ],
)
def test_macros(macro, expected):
    assert upcoming(macro, "2027-02-03T04:05:06Z", 1) == [expected]
