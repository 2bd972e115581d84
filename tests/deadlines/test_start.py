import inspect
import json
import re
from dataclasses import FrozenInstanceError
from datetime import UTC, date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from haspassed.deadlines import Calendar, Start, following, latest_missed, plan
from haspassed.recurrence import Recurrence, find_zone
from tests.deadlines.helpers import CALENDARS, LONDON, UK, firings, instant, shown, start

THURSDAY = "2027-03-25 15:20"  # before Good Friday, a clock change and Easter Monday


@pytest.mark.parametrize(
    ("terms", "due"),
    [
        ({"minutes": 5}, "2027-03-25 15:25"),
        ({"hours": 72}, "2027-03-28 16:00"),
        ({"hours": 1, "whole": True}, "2027-03-25 17:00"),
        ({"days": 5}, "2027-03-30 00:00"),
        ({"days": 5, "whole": True}, "2027-03-31 00:00"),
        ({"days": 5, "time": "9am"}, "2027-03-30 09:00"),
        ({"days": 1, "time": time(17, 30)}, "2027-03-26 17:30"),
        ({"weeks": 2}, "2027-04-08 00:00"),
        ({"weeks": 2, "whole": True}, "2027-04-09 00:00"),
        ({"months": 1}, "2027-04-25 00:00"),
        ({"years": 1, "time": "12:00"}, "2028-03-25 12:00"),
        ({"business_days": 1, "calendar": UK}, "2027-03-30 00:00"),
        ({"business_days": 4, "calendar": "uk", "whole": True}, "2027-04-03 00:00"),
        ({"working_hours": 2, "calendar": UK}, "2027-03-30 09:20"),
        ({"at": "2027-05-01T12:00:00Z"}, "2027-05-01 13:00"),
        ({"schedule": "0 9 * * mon"}, "2027-03-29 09:00"),
        ({"schedule": Recurrence.parse("0 9 * * mon", zone="Asia/Tokyo")}, "2027-03-29 09:00"),
        ({"days": 5, "since": date(2027, 3, 1)}, "2027-03-06 00:00"),
        ({"months": 1, "since": "2027-06-30T23:30:00Z"}, "2027-08-01 00:00"),
    ],
)
def test_each_kind_is_due_when_it_says(terms, due):
    assert shown(start(THURSDAY, **terms)) == due


def test_months_count_from_the_local_date():
    assert shown(start("2027-03-01 09:00", months=1, zone="Australia/Sydney")) == "2027-04-01 00:00"


def test_whole_counts_a_day_that_was_started_on_the_stroke_of_midnight():
    midnight = instant("2027-01-31 00:00")
    for terms, exact, later in [({"months": 1}, "02-28", "03-01"), ({"days": 1}, "02-01", "02-02")]:
        key = Start("key", whole=True, **terms)
        assert shown(plan(key, midnight, LONDON, {})) == f"2027-{exact} 00:00"
        assert shown(plan(key, midnight + 0.5, LONDON, {})) == f"2027-{later} 00:00"


def test_a_time_is_fixed_at_clock_changes():
    """London skips 01:00 to 02:00 on 28 March 2027, and repeats that hour on 31 October."""
    spring = start("2027-03-27 12:00", days=1, time="01:30", repeat=1)
    assert firings(spring, 2) == ["2027-03-28 02:00", "2027-03-29 01:30"]
    autumn = start("2027-10-30 12:00", days=1, time="01:30", repeat=1)
    assert autumn.due == instant("2027-10-31T01:30+01:00")
    assert firings(autumn, 2)[1] == "2027-11-01 01:30"


def test_a_gap_that_ends_at_midnight_costs_no_firing():
    """Nuuk skips from 23:00 on 27 March 2027 to midnight."""
    deadline = start("2027-03-26 12:00", days=1, time="23:30", repeat=1, zone="America/Nuuk")
    assert firings(deadline, 2) == ["2027-03-28 00:00", "2027-03-28 23:30"]


@pytest.mark.parametrize(
    ("now", "terms", "dates"),
    [
        ("2027-01-31", {"months": 1, "repeat": 1}, "2027-02-28 2027-03-31 2027-04-30 2027-05-31"),
        ("2027-01-30 10:00", {"months": 1, "repeat": 1, "whole": True}, "2027-03-01 2027-03-31 2027-05-01"),
        ("2028-02-29", {"years": 1, "repeat": 3}, "2029-02-28 2032-02-29 2035-02-28"),
        ("2027-03-18", {"weeks": 1, "repeat": timedelta(days=14)}, "2027-03-25 2027-04-08"),
        ("2027-03-23", {"business_days": 1, "repeat": 2, "calendar": UK}, "2027-03-24 2027-03-30 2027-04-01"),
    ],
)
def test_repeats_never_drift(now, terms, dates):
    wanted = [f"{day} 00:00" for day in dates.split()]
    assert firings(start(now, **terms), len(wanted)) == wanted


def test_repeats_end():
    assert len(firings(start(THURSDAY, months=1), 5)) == 1
    assert firings(start("2197-06-01", years=1, repeat=1), 5) == ["2198-06-01 00:00", "2199-06-01 00:00"]
    assert len(firings(start(THURSDAY, schedule="DTSTART:20270401T090000 RRULE:FREQ=DAILY;COUNT=2"), 5)) == 2


def test_since_passes_over_the_repeats_up_to_and_including_now():
    terms = {"months": 1, "repeat": 1, "since": datetime(2020, 1, 31, 10, tzinfo=UTC)}
    assert firings(start("2027-02-27 23:59", **terms), 2) == ["2027-02-28 00:00", "2027-03-31 00:00"]
    assert shown(start("2027-02-28 00:00", **terms)) == "2027-03-31 00:00"
    assert shown(start(THURSDAY, schedule="0 9 * * *", since=date(2020, 1, 1))) == "2027-03-26 09:00"
    assert shown(start(THURSDAY, schedule="0 9 * * *", since=date(2028, 1, 1))) == "2028-01-01 09:00"


def test_the_latest_missed_of_billions_is_found():
    deadline = start(THURSDAY, at="1950-01-01T00:00:00Z", repeat=timedelta(seconds=1))
    latest = latest_missed(deadline, instant(THURSDAY), {})
    assert (latest.due, following(latest, {}).due) == (instant(THURSDAY), instant(THURSDAY) + 1)


def test_a_zone_may_be_a_zoneinfo():
    tokyo = find_zone("Asia/Tokyo").tzinfo
    assert isinstance(tokyo, ZoneInfo)
    assert start(THURSDAY, days=1, zone=tokyo) == start(THURSDAY, days=1, zone="asia/tokyo")
    assert find_zone(UTC).name == "UTC"


def test_a_calendar_brings_its_zone():
    deadline = plan(Start("key", business_days=1, calendar="uk"), instant(THURSDAY), "Asia/Tokyo", CALENDARS)
    assert json.loads(deadline.terms)["zone"] == LONDON


def test_a_start_is_frozen_and_shows_its_keywords():
    key, *keywords = inspect.signature(Start).parameters.values()
    assert key.name == "key"
    assert {each.kind for each in keywords} == {inspect.Parameter.KEYWORD_ONLY}
    assert {"months", "since", "calendar", "payload", "group"} < {each.name for each in keywords}
    with pytest.raises(FrozenInstanceError):
        Start("key", days=1).days = 2


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"days": 1, "months": 2}, "and schedule=, not days=1 and months=2"),
        ({"time": "09:00"}, "and schedule=, not none"),
        ({"months": 0}, "months is 0, and must be 1 or more"),
        ({"working_hours": 1.5, "calendar": UK}, "working_hours must be a whole number, not 1.5"),
        ({"hours": 1, "time": "09:00"}, "time='09:00' needs a date, and hours= names none"),
        ({"days": 1, "time": "09:00", "whole": True}, "does not go with time='09:00'"),
        ({"days": 1, "time": "25:00"}, "'25:00' is not a time from 00:00 to 24:00"),
        ({"days": 1, "time": 9}, "time=9 must be a datetime.time, or text"),
        ({"days": 1, "time": time(9, tzinfo=UTC)}, "give the zone with zone="),
        ({"days": 1, "since": datetime(2027, 1, 1)}, "has no offset"),
        ({"days": 1, "zone": timezone(timedelta(hours=1))}, "has no IANA name"),
        ({"at": "2028-01-01T00:00Z", "since": date(2027, 1, 1)}, "does not go with at="),
        ({"schedule": "day", "repeat": 2}, "repeat=2 does not go with schedule="),
        ({"schedule": "day", "whole": True}, "whole= does not go with schedule="),
        ({"schedule": 5}, "schedule=5 must be a Recurrence"),
        ({"schedule": "day Asia/Tokyo", "zone": "UTC"}, "contradicts"),
        ({"schedule": "DTSTART:20200101T090000 RRULE:FREQ=DAILY;COUNT=2"}, "has no occurrence after"),
        ({"months": 1, "repeat": timedelta(days=30)}, "is no number of months"),
        ({"days": 1, "calendar": UK}, "does not go with days="),
        ({"business_days": 1}, "business_days= needs calendar="),
        ({"business_days": 1, "calendar": "uk2"}, "did you mean 'uk'?"),
        ({"business_days": 1, "calendar": {}}, "takes a Calendar or its name, not a dict"),
        (
            {"business_days": 1, "calendar": Calendar("uk", zone="UTC")},
            "not the one that this subscriber has",
        ),
        ({"business_days": 1, "calendar": UK, "zone": "UTC"}, "zone='UTC' contradicts calendar 'uk'"),
        ({"years": 1, "repeat": 500, "since": date(2000, 1, 1)}, "past 2199-12-31T23:59:59Z"),
        ({"years": 173}, "years=173 from 2027-03-25T15:20:00Z is past 2199-12-31T23:59:59Z, the limit"),
        ({"business_days": 60_000, "calendar": UK}, "past 2199"),
        ({"working_hours": 500_000, "calendar": UK}, "past 2199"),
        *(({unit: 10**30}, "past 2199") for unit in ("minutes", "days", "weeks", "months")),
        *(({unit: 10**30, "calendar": UK}, "past 2199") for unit in ("business_days", "working_hours")),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        start(THURSDAY, **terms)


def test_of_the_occurrences_before_a_start_only_the_latest_fires():
    deadline = start("2027-03-25 15:00", at="2024-03-25T12:00Z", repeat=timedelta(days=30))
    assert firings(deadline, 2) == ["2027-03-10 12:00", "2027-04-09 13:00"]
