import re
from datetime import date, datetime

import holidays
import pytest

from haspassed.deadlines import Calendar
from tests.deadlines.helpers import LONDON, shown, start


def calendar(**options):
    return Calendar("c", zone=LONDON, **options)


def due(now, on, **terms):
    return shown(start(now, {"c": on}, calendar="c", **terms))


@pytest.mark.parametrize(
    "weekend",
    ["Fri, Sat", "fri-sat", "FRIDAY and SATURDAY", "fr sa", "Fri./Sat.", ("Fridays", " sat "), "fri to sat"],
)
def test_day_names_are_taken_as_typed(weekend):
    assert [bool(spans) for spans in calendar(weekend=weekend).week] == [True] * 4 + [False, False, True]


@pytest.mark.parametrize(
    "hours",
    [
        "09:00-17:30",
        "9:00 \u2013 17:30",
        "9am to 5:30 PM",
        "9 a.m.-5.30 p.m.",
        "0900-1730",
        "9h-17h30",
        "9-5:30pm",
    ],
)
def test_hours_are_taken_as_typed(hours):
    assert calendar(hours=hours).week[0] == ((9 * 3600, 17 * 3600 + 1800),)


@pytest.mark.parametrize(
    ("options", "amount", "wanted"),
    [
        ({"hours": "09:00-17:00"}, 8, "01-08 17:00"),
        ({"hours": "9am-noon, 1pm-5pm"}, 4, "01-08 14:00"),
        ({"hours": ["13:00-17:00", "09:00-14:00"]}, 9, "01-11 10:00"),
        ({"hours": "22-6"}, 9, "01-09 01:00"),
        ({"hours": "18:00-midnight"}, 6, "01-09 00:00"),
        ({"hours": "00:00-24:00"}, 25, "01-11 01:00"),
        ({"hours": {"mon-thu": "9-17", "fri": ["9-12"], "sat": "10-12", "sun": "closed"}}, 6, "01-11 10:00"),
        ({"hours": "22:00-06:00", "holidays": [date(2027, 1, 8)]}, 7, "01-11 23:00"),
    ],
)
def test_hours_run_only_while_open(options, amount, wanted):
    """From midnight at the start of a Friday, when Thursday's night shift is under way."""
    assert due("2027-01-08 00:00", calendar(**options), working_hours=amount) == f"2027-{wanted}"


def test_the_days_that_a_mapping_leaves_out_are_not_business_days():
    assert due("2027-01-08", calendar(hours={"tue, thu": "9-17"}), business_days=1) == "2027-01-12 00:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weekend": "mon-sun"}, "calendar 'c' is never open"),
        ({"hours": ""}, "calendar 'c' is never open"),
        ({"hours": {}}, "calendar 'c' is never open"),
        ({"weekend": ["satruday"]}, "did you mean 'saturday'?"),
        ({"weekend": "s"}, "'s' is not a day of the week"),
        ({"weekend": [5, 6]}, "5 is not a str: days are given by name"),
        ({"hours": (9, 17)}, "9 is not a str: hours are text"),
        ({"hours": "09:00"}, "need one opening and one closing time"),
        ({"hours": "09:00-09:00"}, "are never open"),
        ({"hours": "9-25"}, "'25' is not a time"),
        ({"hours": "9-17pm"}, "'17pm' is not a time"),
        *(
            ({"hours": text}, "can be read in two ways")
            for text in ("9-5", "9:00-5:30", "9am-5", "1-5pm", "9-12, 1-5")
        ),
        ({"hours": {"mon-fri": "9-17", "fri": "9-12"}}, "names Friday twice"),
        ({"hours": {"sat": "9-12"}, "weekend": "sat"}, "Saturday is in weekend= and has hours"),
        ({"holidays": ["2027-12-25"]}, "holiday '2027-12-25' is not a date"),
        ({"holidays": {datetime(2027, 12, 25)}}, "is not a date"),
        ({"holidays": iter([])}, "give a container of dates"),
        ({"holidays": "GB"}, "holidays= is a str"),
    ],
)
def test_a_bad_calendar_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        calendar(**options)


@pytest.mark.parametrize("unit", ["business_days", "working_hours"])
def test_holidays_that_cover_everything_are_refused(unit):
    class Always:
        def __contains__(self, day):
            return True

    with pytest.raises(ValueError, match="calendar 'c' is never open in the 1000 days after 2027-01-0"):
        due("2027-01-08", calendar(hours="9-17", holidays=Always()), **{unit: 1})


def test_working_hours_need_a_calendar_with_hours():
    with pytest.raises(ValueError, match="calendar 'c' has none: declare it with hours="):
        due("2027-01-08", calendar(), working_hours=1)


def test_the_holidays_package_works_although_it_starts_empty():
    """Christmas 2027 falls on a weekend, so the Monday and Tuesday stand in, and so does 3 January."""
    england = calendar(hours="9-17", holidays=holidays.country_holidays("GB", subdiv="ENG"))
    assert due("2027-12-24 10:00", england, business_days=4) == "2028-01-04 00:00"
    assert due("2027-12-24 16:00", england, working_hours=2) == "2027-12-29 10:00"


@pytest.mark.parametrize(
    ("country", "options", "now", "wanted"),
    [
        ("CN", {}, "2025-01-24", "2025-01-26"),  # a Sunday that is worked
        ("SA", {}, "2025-01-30", "2025-02-02"),
        ("SA", {"hours": "09:00-17:00"}, "2025-01-30", "2025-02-02"),
        ("SA", {"weekend": "sat-sun"}, "2025-01-30", "2025-01-31"),
        ("GB", {"hours": {"mon-sat": "09:00-17:00"}}, "2025-01-31", "2025-02-01"),
    ],
)
def test_with_no_weekend_given_the_holidays_say_which_dates_are_worked(country, options, now, wanted):
    calendars = {"c": Calendar("c", zone=LONDON, holidays=holidays.country_holidays(country), **options)}
    assert shown(start(f"{now} 12:00", calendars, business_days=1, calendar="c")) == f"{wanted} 00:00"
