"""Seeded comparisons with slower or independent ways to the same answer."""

from datetime import date, datetime, timedelta
from random import Random

import holidays
import numpy
import pytest
from dateutil.relativedelta import relativedelta

from haspassed.deadlines import Calendar, Start, corrected, following, latest_missed, pause, plan, resume
from haspassed.events.series import unit_series
from haspassed.recurrence import find_zone
from tests.deadlines.helpers import CALENDARS, LONDON, instant, shown

NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
ZONES = [LONDON, "America/Havana", "America/Nuuk", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia"]
DAY = 86_400


def near_a_clock_change(random):
    zone = find_zone(random.choice(ZONES))
    change = random.choice([t for t in zone.starts if instant("2011-06-01") < t < instant("2013-01-01")])
    return zone, change - random.choice([0, 60, random.randrange(3 * 1440) * 60])


def closures(random, first, days):
    weekend = random.sample(NAMES, random.randrange(5))
    return weekend, {first + timedelta(random.randrange(-1, days)) for _ in range(days // 5)}


def test_business_days_agree_with_numpy():
    random = Random(1)
    for _ in range(500):
        today = date(2027, 1, 1) + timedelta(random.randrange(2000))
        weekend, closed = closures(random, today, 200)
        calendars = {"c": Calendar("c", zone=LONDON, weekend=weekend, holidays=closed)}
        first, repeat = random.randint(1, 60), random.randint(1, 20)
        key = Start("key", business_days=first, repeat=repeat, calendar="c")
        deadline = plan(key, instant(f"{today} {random.randrange(24):02}:30"), "UTC", calendars)
        mask = [name not in weekend for name in NAMES]
        for day in numpy.busday_offset(today, [first, first + repeat], "backward", mask, sorted(closed)):
            assert shown(deadline) == f"{day} 00:00"
            deadline = following(deadline, calendars)


def test_ten_thousand_business_days_on_real_holidays_agree_with_numpy():
    calendars = {"c": Calendar("c", zone=LONDON, holidays=holidays.country_holidays("GB", subdiv="ENG"))}
    listed = sorted(holidays.country_holidays("GB", subdiv="ENG", years=range(2027, 2070)))
    deadline = plan(
        Start("key", business_days=10_000, calendar="c"), instant("2027-01-04"), LONDON, calendars
    )
    assert shown(deadline) == f"{numpy.busday_offset('2027-01-04', 10_000, holidays=listed)} 00:00"


def walk(now, minutes, zone, weekend, closed, spans):
    """Minute by minute. A wall clock that goes back undoes no opening or closing."""

    def reading(t):
        return datetime.fromtimestamp(t, zone.tzinfo).replace(tzinfo=None)

    t, highest = now, max(map(reading, range(now - 7200, now + 1, 60)))
    while minutes:
        highest = max(highest, reading(t))
        minute = highest.hour * 60 + highest.minute
        minutes -= any(
            opens <= minute + 1440 * ago < closes
            and NAMES[day.weekday()] not in weekend
            and day not in closed
            for ago, day in enumerate([highest.date(), highest.date() - timedelta(1)])
            for opens, closes in spans
        )
        t += 60
    return t


def test_working_hours_agree_with_a_walk():
    random = Random(2)
    for _ in range(120):
        zone, now = near_a_clock_change(random)
        weekend, closed = closures(random, datetime.fromtimestamp(now, zone.tzinfo).date(), 10)
        openings = random.sample(range(0, 1440, 30), random.randint(1, 3))
        spans = [(opens, opens + random.randrange(240, 900, 30)) for opens in openings]
        hours = ["-".join(f"{minute // 60 % 24:02}{minute % 60:02}" for minute in span) for span in spans]
        calendar = Calendar("c", zone=zone.name, weekend=weekend, hours=hours, holidays=closed)
        amount = random.randint(1, 30)
        deadline = plan(Start("key", working_hours=amount, calendar="c"), now, "UTC", {"c": calendar})
        assert deadline.due == walk(now, amount * 60, zone, weekend, closed, spans), (zone, now, hours)


def test_months_agree_with_dateutil_counted_from_the_anchor():
    random = Random(3)
    for _ in range(200):
        anchor = date(random.randint(2020, 2100), random.randint(1, 12), 1) - timedelta(random.randrange(5))
        first, repeat = random.randint(1, 30), random.randint(1, 13)
        deadline = plan(Start("key", months=first, repeat=repeat), instant(f"{anchor} 23:30"), LONDON, {})
        for step in range(10):
            assert shown(deadline) == f"{anchor + relativedelta(months=first + step * repeat)} 00:00"
            deadline = following(deadline, {})


def test_minutes_hours_and_days_agree_with_counting_ticks():
    random = Random(4)
    for _ in range(500):
        zone, now = near_a_clock_change(random)
        unit, ticks = random.choice(["minute", "hour", "day"]), random.choice([1, 2, 3, 50, 400])
        series, whole = unit_series(unit, zone.name), random.random() < 0.5
        deadline = plan(Start("key", **{f"{unit}s": ticks}, whole=whole, repeat=2), now, zone.name, {})
        assert deadline.due == series.nth_after(
            now, ticks + (whole and series.instants.at_or_before(now) != now)
        )
        assert following(deadline, {}).due == series.nth_after(deadline.due, 2)


@pytest.mark.parametrize(
    "terms",
    [
        {"minutes": 7, "repeat": 700},
        {"hours": 1, "repeat": 5},
        {"days": 1, "repeat": timedelta(hours=36)},
        {"days": 2, "repeat": 3, "time": "01:30"},
        {"weeks": 1, "repeat": 2, "whole": True},
        {"months": 1, "repeat": 1, "time": "09:00"},
        {"business_days": 2, "repeat": 3, "whole": True, "calendar": "uk"},
        {"working_hours": 3, "repeat": 5, "calendar": "uk"},
        {"schedule": "30 1 * * sun,wed"},
    ],
    ids=str,
)
def test_leaps_agree_with_firing_one_by_one(terms):
    random = Random(5)
    for _ in range(20):
        began = instant("2027-01-25") + random.randrange(10 * DAY)
        chain = [plan(Start("key", **terms), began, LONDON, CALENDARS)]
        while len(chain) < 40:
            chain.append(following(chain[-1], CALENDARS))
        index = random.randrange(39)
        this, later = chain[index].due, chain[index + 1].due
        for now in (this, random.randrange(this, later), later - 1):
            latest = latest_missed(chain[0], now, CALENDARS)
            assert (latest.due, following(latest, CALENDARS).due) == (this, later)
            assert corrected(latest, CALENDARS) is None
            key = Start("key", **terms, since=datetime.fromtimestamp(began, find_zone(LONDON).tzinfo))
            assert plan(key, now, LONDON, CALENDARS).due == later
            assert resume(pause(chain[index + 1], now, CALENDARS), now, CALENDARS).due == later
