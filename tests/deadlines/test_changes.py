import json
from datetime import date, timedelta

import pytest

from haspassed.deadlines import Calendar, Deadline, corrected, extend, following, pause, remaining, resume
from tests.deadlines.helpers import CALENDARS, LONDON, UK, firings, instant, shown, start

NOW = "2027-01-31 10:20"  # a Sunday
MONTHLY = {"months": 1, "repeat": 1}


def in_2027(text):
    return [f"2027-{each}" for each in text.split(", ")]


@pytest.mark.parametrize(
    ("terms", "by", "wanted"),
    [
        (MONTHLY, {"days": 7}, "03-07 00:00, 04-07 00:00"),
        (MONTHLY, {"months": 1}, "03-31 00:00, 04-30 00:00"),
        (MONTHLY, {"hours": 9}, "02-28 09:00, 03-31 09:00"),
        (MONTHLY, {"business_days": 1, "calendar": "uk"}, "03-01 00:00, 04-01 00:00"),
        (MONTHLY | {"whole": True}, {"days": 1}, "03-02 00:00, 04-02 00:00"),
        ({"days": 55, "time": "09:00", "repeat": 1}, {"weeks": 1}, "04-03 09:00, 04-04 09:00"),
        ({"hours": 1, "repeat": 1}, {"minutes": 30}, "01-31 11:30, 01-31 12:30"),
        ({"at": "2027-03-27T12:00Z", "repeat": timedelta(hours=1)}, {"days": 1}, "03-28 12:00, 03-28 13:00"),
        ({"schedule": "0 9 * * mon"}, {"days": 8}, "02-09 09:00, 02-15 09:00"),
        ({"business_days": 5, "repeat": 1, "calendar": UK}, {"days": 1}, "02-06 00:00, 02-08 00:00"),
        ({"business_days": 5, "repeat": 1, "calendar": UK}, {"business_days": 1}, "02-08 00:00, 02-09 00:00"),
        ({"working_hours": 8, "repeat": 8, "calendar": UK}, {"working_hours": 1}, "02-02 10:00, 02-03 10:00"),
        ({"days": 1, "repeat": 1}, {"working_hours": 2, "calendar": UK}, "02-01 11:00, 02-02 11:00"),
    ],
)
def test_extend_moves_the_next_firing_and_repeats_go_on_from_there(terms, by, wanted):
    extended = extend(start(NOW, **terms), CALENDARS, **by)
    assert firings(extended, 2) == in_2027(wanted)
    assert corrected(extended, CALENDARS) is None


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({}, "exactly one of"),
        ({"days": 1, "hours": 2}, "not hours=2 and days=1"),
        ({"days": -1}, "days is -1, and must be 1 or more"),
        ({"business_days": 1}, "needs calendar="),
        ({"days": 1, "calendar": UK}, "does not go with days="),
        ({"years": 200}, "past 2199"),
        ({"hours": 10**20}, "past 2199"),
    ],
)
def test_a_bad_extension_is_refused(by, message):
    with pytest.raises((TypeError, ValueError), match=message):
        extend(start(NOW, days=1), CALENDARS, **by)


@pytest.mark.parametrize(
    ("terms", "paused", "resumed", "wanted"),
    [
        (MONTHLY, "02-18 12:00", "06-01 08:00", "06-11 00:00, 07-11 00:00"),
        (MONTHLY, "02-18 12:00", "02-18 20:00", "02-28 00:00, 03-31 00:00"),
        (
            {"days": 10, "time": "09:00", "repeat": 1},
            "02-05 15:00",
            "03-26 08:00",
            "03-31 09:00, 04-01 09:00",
        ),
        ({"days": 10, "time": "09:00"}, "02-10 08:00", "02-20 08:30", "02-20 09:00"),
        ({"days": 10, "time": "09:00"}, "02-10 08:00", "02-20 15:00", "02-21 09:00"),
        ({"hours": 5}, "01-31 12:30", "02-02 09:10", "02-02 12:00"),
        ({"at": "2027-01-31T12:00Z"}, "01-31 11:15", "02-02 09:10", "02-02 09:55"),
        ({"business_days": 5, "calendar": UK}, "02-03 12:00", "03-25 12:00", "03-31 00:00"),
        ({"business_days": 1, "calendar": UK, "time": "17:00"}, "02-01 12:00", "02-06 12:00", "02-08 17:00"),
        ({"working_hours": 8, "calendar": UK}, "02-01 14:30", "02-05 16:00", "02-08 10:30"),
        ({"schedule": "0 9 * * mon"}, "01-31 12:00", "02-16 12:00", "02-22 09:00, 03-01 09:00"),
    ],
)
def test_what_is_left_stands_still_during_a_pause(terms, paused, resumed, wanted):
    deadline, paused, resumed = start(NOW, **terms), instant(f"2027-{paused}"), instant(f"2027-{resumed}")
    waiting = pause(deadline, paused, CALENDARS)
    assert remaining(waiting, resumed, CALENDARS) == remaining(deadline, paused, CALENDARS)
    assert pause(waiting, resumed, CALENDARS) == waiting
    going = resume(waiting, resumed, CALENDARS)
    assert firings(going, 2) == in_2027(wanted)
    assert resume(going, resumed + 86400, CALENDARS) == going
    assert corrected(going, CALENDARS) is None


def test_a_firing_that_was_owed_at_the_pause_keeps_its_instant_and_nothing_piles_up():
    waiting = pause(start(NOW, **MONTHLY), instant("2027-03-02"), {})
    assert firings(resume(waiting, instant("2027-06-10"), {}), 2) == in_2027("02-28 00:00, 06-30 00:00")


@pytest.mark.parametrize(("day", "terms"), [(18, {"business_days": 1}), (19, {"working_hours": 2})])
def test_a_brief_pause_leaves_a_key_on_the_closed_date_that_it_was_extended_to(day, terms):
    saturday = extend(start(f"2027-03-{day}T15:00", calendar=UK, **terms), CALENDARS, days=1)
    now = instant("2027-03-19T18:00")
    assert resume(pause(saturday, now, CALENDARS), now + 60, CALENDARS).due == saturday.due


def test_a_paused_key_can_be_extended_and_skipped():
    waiting, later = pause(start(NOW, days=3, repeat=10), instant(NOW), {}), instant("2027-06-01 12:00")
    assert shown(resume(extend(waiting, {}, days=2), later, {})) == "2027-06-06 00:00"
    assert shown(resume(following(waiting, {}), later, {})) == "2027-06-14 00:00"


def test_a_resume_can_come_too_late():
    ending = start(NOW, schedule="DTSTART:20270401T090000 RRULE:FREQ=DAILY;COUNT=2")
    assert resume(pause(ending, instant(NOW), {}), instant("2028-01-01"), {}) is None
    with pytest.raises(ValueError, match="past 2199"):
        resume(pause(start(NOW, years=172), instant(NOW), {}), instant("2030-01-01"), {})


@pytest.mark.parametrize(
    ("terms", "before", "after"),
    [
        ({"business_days": 3}, "02-03 00:00", "02-04 00:00"),
        ({"working_hours": 20}, "02-03 13:00", "02-04 13:00"),
    ],
)
def test_a_changed_holiday_makes_a_key_later_and_never_early(terms, before, after):
    holidays = set()
    calendars = {"c": Calendar("c", zone=LONDON, hours="9-17", holidays=holidays)}
    deadline = start(NOW, calendars, calendar="c", **terms)
    left = remaining(deadline, instant(NOW), calendars)
    assert (shown(deadline), corrected(deadline, calendars)) == (f"2027-{before}", None)
    holidays.add(date(2027, 2, 2))
    assert remaining(deadline, instant(NOW), calendars) == left
    later = corrected(deadline, calendars)
    assert (shown(later), corrected(later, calendars)) == (f"2027-{after}", None)
    holidays.clear()
    assert corrected(later, calendars) is None


def test_a_holiday_is_followed_after_a_repeat_an_extension_and_a_pause():
    holidays = set()
    calendars = {"c": Calendar("c", zone=LONDON, holidays=holidays)}
    first = start(NOW, calendars, calendar="c", business_days=1, repeat=2)
    paused = pause(following(first, calendars), instant("2027-02-01 12:00"), calendars)
    keys = [
        following(first, calendars),
        extend(first, calendars, business_days=2),
        resume(pause(first, instant(NOW), calendars), instant("2027-02-02"), calendars),
    ]
    assert set(map(shown, keys)) == {"2027-02-03 00:00"}
    holidays.add(date(2027, 2, 3))
    assert {shown(corrected(key, calendars)) for key in keys} == {"2027-02-04 00:00"}
    assert corrected(paused, calendars) is None
    assert remaining(extend(paused, calendars, business_days=1), instant(NOW), calendars) == 3


@pytest.mark.parametrize(
    ("terms", "extensions", "holiday", "wanted"),
    [
        ({"days": 2}, [{"business_days": 2, "calendar": "c"}], 4, "02-05 00:00"),
        ({"days": 2}, [{"business_days": 1, "calendar": "c"}] * 2, 3, "02-05 00:00"),
        ({"days": 2}, [{"business_days": 1, "calendar": "c"}, {"hours": 9}], 3, "02-04 09:00"),
        ({"hours": 24}, [{"working_hours": 10, "calendar": "c"}], 2, "02-03 12:00"),
        ({"business_days": 2, "calendar": "c"}, [{"hours": 10}], 2, "02-03 10:00"),
        ({"business_days": 2, "calendar": "c"}, [{"days": 2}], 1, "02-05 00:00"),
        ({"business_days": 2, "calendar": "c"}, [{"days": 2}], 4, "02-05 00:00"),
        ({"business_days": 2, "calendar": "c"}, [{"working_hours": 2}], 2, "02-03 11:00"),
        ({"working_hours": 2, "calendar": "c"}, [{"business_days": 1}], 2, "02-03 11:00"),
    ],
)
def test_a_holiday_is_followed_after_an_extension_in_another_unit(terms, extensions, holiday, wanted):
    holidays = set()
    calendars = {"c": Calendar("c", zone=LONDON, hours="9-17", holidays=holidays)}
    deadline = start(NOW, calendars, **terms)
    for by in extensions:
        deadline = extend(deadline, calendars, **by)
    assert corrected(deadline, calendars) is None
    holidays.add(date(2027, 2, holiday))
    later = corrected(deadline, calendars)
    assert (shown(later), corrected(later, calendars)) == (f"2027-{wanted}", None)
    holidays.clear()
    assert corrected(later, calendars) is None


def test_many_extensions_in_one_unit_do_not_grow_the_terms():
    deadline = once = extend(start(NOW, business_days=1, calendar=UK), CALENDARS, minutes=1)
    for _ in range(500):
        deadline = extend(deadline, CALENDARS, minutes=1)
    assert len(deadline.terms) < len(once.terms) + 20


@pytest.mark.parametrize("unit", ["minutes", "hours", "days", "weeks", "business_days", "working_hours"])
def test_an_extension_during_a_pause_adds_to_what_is_left(unit):
    now, calendar = instant("2027-02-01 09:00"), {"calendar": UK} if "_" in unit else {}
    whole, part = (start("2027-02-01 09:00", **{unit: amount}, **calendar) for amount in (72, 48))
    waiting = extend(pause(part, now, CALENDARS), CALENDARS, **{unit: 24})
    assert resume(waiting, now, CALENDARS).due == whole.due
    later = start("2027-02-08 09:00", **{unit: 72}, **calendar)
    assert resume(waiting, instant("2027-02-08 09:00"), CALENDARS).due == later.due


@pytest.mark.parametrize(
    ("hours", "time", "paused", "resumed", "wanted"),
    [
        ("9-17", "10:00", "05 17:30", "08 08:30", "08 10:00"),
        (None, "10:00", "05 17:30", "08 08:30", "08 10:00"),
        ("9-17", "10:00", "06 07:00", "08 08:30", "08 10:00"),
        ("9-17", "10:00", "05 17:30", "09 08:30", "09 10:00"),
        ("9-17", "10:00", "05 08:00", "08 08:30", "09 10:00"),  # all of Friday was paused
        ("9-17", "17:00", "05 17:30", "08 16:30", "09 17:00"),  # and here nearly all of Monday
        ("9-17", "08:00", "05 17:30", "08 08:30", "09 08:00"),
    ],
)
def test_a_pause_between_two_working_days_moves_no_business_day(hours, time, paused, resumed, wanted):
    calendars = {"c": Calendar("c", zone=LONDON, hours=hours)}
    friday = start("2027-02-05 07:00", calendars, business_days=1, time=time, calendar="c")
    waiting = pause(friday, instant(f"2027-02-{paused}"), calendars)
    assert shown(resume(waiting, instant(f"2027-02-{resumed}"), calendars)) == f"2027-02-{wanted}"


def test_a_key_whose_calendar_is_gone_says_so():
    with pytest.raises(ValueError, match="calendar 'uk' is unknown: declare it"):
        corrected(start(NOW, business_days=1, calendar=UK), {})


def under_other_rules(deadline, seconds):
    """As it was stored when the zone was expected to be so much further east."""
    terms = json.loads(deadline.terms)
    terms["offset"] = terms.get("offset", 0) + seconds
    return Deadline(json.dumps(terms), deadline.due - seconds)


@pytest.mark.parametrize("seconds", [3600, -3600])
@pytest.mark.parametrize(
    "terms",
    [
        {"days": 3},
        {"days": 3, "time": "23:30"},
        {"weeks": 1, "whole": True},
        MONTHLY,
        {"business_days": 3, "calendar": UK},
        {"schedule": "0 9 * * mon"},
    ],
)
def test_new_zone_rules_keep_the_wall_clock(terms, seconds):
    deadline = start(NOW, **terms)
    assert corrected(under_other_rules(deadline, seconds), CALENDARS) == deadline


def test_new_zone_rules_move_working_hours_and_leave_instants_alone():
    deadline = start(NOW, working_hours=3, calendar=UK)
    assert corrected(under_other_rules(deadline, 3600), CALENDARS) == deadline
    for terms in ({"hours": 3}, {"at": "2027-06-01T00:00Z"}, {"schedule": "Every 90m"}):
        assert corrected(under_other_rules(start(NOW, **terms), 3600), {}) is None
