"""Recurrence as a value, and the limits of its queries."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest

from haspassed.recurrence import (
    FIRST_INSTANT,
    LAST_INSTANT,
    UNITS,
    Recurrence,
    RecurrenceError,
    find_zone,
    has_fixed_times,
    instants_of,
    parse_with_default,
    to_datetime,
    unit_of,
)
from tests.recurrence.helpers import at, dates

FORMS = [
    "hour",
    "Every 1h",
    "Daily at 00:00",
    "0 0 */2 * * *",
    "DTSTART:19000102 RRULE:FREQ=HOURLY;INTERVAL=5",
]


def test_the_public_members():
    assert {name for name in dir(Recurrence) if not name.startswith("_")} == {
        *("parse", "every", "canonical", "zone", "fields"),
        *("next_after", "latest_at_or_before", "count_between", "iter_after", "matches"),
    }


@pytest.mark.parametrize("text", FORMS)
def test_it_is_an_immutable_value(text):
    recurrence = Recurrence.parse(text, zone="asia/tokyo", dialect="modulo")
    for twin in (pickle.loads(pickle.dumps(recurrence)), copy.deepcopy(recurrence), eval(repr(recurrence))):
        assert (twin, hash(twin), twin.zone) == (recurrence, hash(recurrence), "Asia/Tokyo")
    assert pickle.loads(pickle.dumps(recurrence)).fields == recurrence.fields
    assert recurrence not in (Recurrence.parse(text), recurrence.canonical)
    with pytest.raises(AttributeError, match="immutable"):
        recurrence.zone = "UTC"


def test_the_constructor_points_to_parse():
    with pytest.raises(TypeError, match=r"Recurrence\.parse"):
        Recurrence("day")


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("week", "2027-02-08"), ("month", "2027-03-01"), ("quarter", "2027-04-01"), ("year", "2028-01-01")],
)
def test_the_longer_units(unit, expected):
    assert dates(unit, "2027-02-03", 1) == [expected]


def test_only_a_unit_has_a_unit():
    assert tuple(unit_of(Recurrence.parse(unit.upper())) for unit in UNITS) == UNITS
    assert unit_of(Recurrence.parse("@daily")) is None


def test_which_forms_have_fixed_times():
    fixed = ["day", "year", "Daily at 09:00", "* 0 0-23 * * *", "DTSTART:20270101 RRULE:FREQ=HOURLY"]
    others = ["hour", "Every 1d", "0 */2 * * *", "* 9 * * *"]
    assert [text for text in fixed + others if has_fixed_times(Recurrence.parse(text))] == fixed


def test_a_period_from_a_timedelta():
    assert Recurrence.every(timedelta(minutes=90), zone="asia/tokyo") == Recurrence.parse(
        "Every 90m Asia/Tokyo"
    )
    for period in (timedelta(0), timedelta(seconds=-5), timedelta(seconds=1.5), timedelta(days=367)):
        with pytest.raises(RecurrenceError, match="whole seconds, from 1 second to 366 days"):
            Recurrence.every(period)


def test_a_zone_is_a_name_or_has_one():
    assert Recurrence.parse("day", zone=find_zone("Asia/Tokyo").tzinfo).zone == "Asia/Tokyo"
    assert Recurrence.parse("day", zone=UTC).zone == "UTC"
    with pytest.raises(RecurrenceError, match="no IANA name"):
        Recurrence.parse("day", zone=timezone(timedelta(hours=2)))


@pytest.mark.parametrize(
    "text", ["day UTC", "CRON_TZ=UTC 0 0 * * *", "DTSTART:20270101T000000Z RRULE:FREQ=DAILY"]
)
def test_a_zone_in_the_text_beats_a_default_but_must_agree_with_an_argument(text):
    assert (
        Recurrence.parse(text, zone=" utc ")
        == parse_with_default(text, "Asia/Tokyo")
        == Recurrence.parse(text)
    )
    with pytest.raises(RecurrenceError, match='"UTC" in the declaration contradicts zone "Asia/Tokyo"'):
        Recurrence.parse(text, zone="Asia/Tokyo")


@pytest.mark.parametrize("text", FORMS)
def test_a_default_zone_applies_when_the_text_names_none(text):
    assert parse_with_default(text, "Asia/Tokyo") == Recurrence.parse(text, zone="Asia/Tokyo")


def test_a_dialect_in_the_text_must_agree_with_an_argument():
    with pytest.raises(RecurrenceError, match="contradicts"):
        Recurrence.parse("CRON_DIALECT=modulo * * * * *", dialect="debian")


@pytest.mark.parametrize(
    ("moment", "cause"),
    [
        (datetime(2027, 1, 1), "naive"),
        (at("1899-12-31T23:59:59Z"), "1900"),
        (datetime.max.replace(tzinfo=UTC), "2199"),
    ],
)
def test_every_query_refuses_an_instant_that_it_cannot_answer_for(moment, cause):
    day = Recurrence.parse("day")
    queries = [day.next_after, day.latest_at_or_before, day.iter_after, day.matches]
    for query in [*queries, lambda t: day.count_between(t, t)]:
        with pytest.raises(ValueError, match=cause):
            query(moment)


def test_fractions_of_a_second():
    minute, t, tiny = Recurrence.parse("minute"), at("1969-12-31T23:59Z"), timedelta(microseconds=1)
    assert [minute.matches(moment) for moment in (t - tiny, t, t + tiny)] == [False, True, False]
    assert minute.next_after(t - tiny) == minute.latest_at_or_before(t + tiny) == t
    assert (minute.count_between(t - tiny, t), minute.count_between(t, t + tiny)) == (1, 0)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "Etc/GMT+12"])
@pytest.mark.parametrize("text", FORMS)
def test_the_set_stops_at_the_years_covered(text, zone):
    instants = instants_of(Recurrence.parse(text, zone=zone))
    first, last = instants.after(-(10**15)), instants.at_or_before(10**15)
    assert (to_datetime(first).year, to_datetime(last).year) == (1900, 2199)
    assert (instants.at_or_before(first - 1), instants.after(last)) == (None, None)
    assert list(instants.iterate(last - 1)) == [last]
    assert instants.count(-(10**15), 10**15) == instants.count(first, last) + 1
    assert instants.count(LAST_INSTANT, FIRST_INSTANT) == 0


def test_threads_get_the_same_answers():
    limits = range(0, 4 * 10**9, 10**7)
    shared, own = (
        instants_of(Recurrence.parse(text, zone="Asia/Gaza")) for text in ("7 7 * * *", "07 07 * * *")
    )
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda t: shared.count(0, t), limits)) == [own.count(0, t) for t in limits]
