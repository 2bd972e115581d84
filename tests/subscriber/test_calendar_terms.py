"""Each kind of deadline through the public calls. The rules themselves are tested in tests/deadlines."""

import asyncio
import inspect
import json
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, Start
from haspassed.cli import haspassed
from haspassed.testing import FakeClock
from tests.deadlines.helpers import EASTER

NOW = "2027-03-25T15:00:00Z"
DAY = timedelta(days=1)


def local(moment, zone="Europe/London"):
    return f"{moment.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}"


@pytest.fixture
def fired():
    return []


@pytest.fixture
def billing(subscriber_on):
    billing = subscriber_on("memory://")
    billing.calendar("uk", hours="09:00-17:00", holidays=EASTER)
    return billing


@pytest.fixture
def renew(billing, fired):
    return billing.countdown("renew")(fired.append)


KINDS = {
    "minutes": ({"minutes": 90}, "2027-03-25 16:30", 90, "after 90 minute-has-passed"),
    "hours": ({"hours": 2}, "2027-03-25 17:00", 2, "after 2 hour-has-passed"),
    "days": ({"days": 4, "time": "9am"}, "2027-03-29 09:00", 4, "after 4 days, at 09:00"),
    "weeks": ({"weeks": 2}, "2027-04-08 00:00", 2, "after 2 weeks, as the date begins"),
    "months": ({"months": 3, "since": date(2027, 1, 31)}, "2027-04-30 00:00", 1, "3 months from 2027-01-31"),
    "years": ({"years": 1, "whole": True}, "2028-03-26 00:00", 1, "after 1 year, as the date ends"),
    "business": ({"business_days": 3, "calendar": "uk"}, "2027-04-01 00:00", 3, "days on calendar 'uk'"),
    "working": ({"working_hours": 8, "calendar": "uk"}, "2027-03-30 15:00", 8, "after 8 working hours"),
    "at": ({"at": "2027-03-27T12:00Z"}, "2027-03-27 12:00", 2, "at a given instant"),
    "schedule": ({"schedule": "0 9 29 3 *"}, "2027-03-29 09:00", 4, "on the schedule"),
}


async def test_every_kind_is_stored_counted_explained_and_fired(
    subscriber_on, replica, sql_url, fired, monkeypatch
):
    billing = subscriber_on(sql_url)
    billing.calendar("uk", hours="09:00-17:00", holidays=EASTER)
    renew = billing.countdown("renew")(fired.append)
    command_module = inspect.getmodule(haspassed.commands["inspect"].callback)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)  # pytest's own handlers stay
    monkeypatch.setattr(command_module, "load_subscriber", lambda _: billing)

    async def explain(*arguments):
        command = ["inspect", "app:billing", "--key", *arguments]
        return (
            await asyncio.to_thread(CliRunner().invoke, haspassed, command, catch_exceptions=False)
        ).stdout

    for key, (terms, due, left, words) in KINDS.items():
        assert (local(await renew.start(key, **terms)), await renew.remaining(key)) == (due, left)
        [found] = json.loads(await explain(key, "--json"))["keys"]
        assert (local(datetime.fromisoformat(found["due"])), words in found["why"]) == (due, True)
    await renew.pause("weeks")
    assert f"paused at {NOW}" in await explain("weeks")
    await renew.resume("weeks")
    await renew.fire("years")
    assert f"fired at {NOW}" in await explain("years")
    await (await replica(billing)).hear("2028-03-26T00:00:00Z")
    assert sorted((due.key, local(due.at)) for due in fired) == sorted((k, v[1]) for k, v in KINDS.items())


@pytest.mark.parametrize(
    ("start", "wanted"),
    [
        ("2027-03-01T09:00+11:00", ["2027-04-01 00:00", "2027-05-01 00:00"]),
        ("2027-01-31T09:00+11:00", ["2027-02-28 00:00", "2027-03-31 00:00"]),
    ],
)
async def test_months_count_from_the_local_date_and_never_drift(billing, renew, fired, start, wanted):
    async with FakeClock(billing, start=start) as clock:
        await renew.start("k", months=1, repeat=1, zone="Australia/Sydney")
        await clock.advance(days=62)
    assert [local(due.at, "Australia/Sydney") for due in fired] == wanted


async def test_what_a_backdated_key_starts_counts_from_its_start(billing, renew, fired):
    remind = billing.countdown("remind")(lambda due: renew.start_sync(due.key, days=14))
    async with FakeClock(billing, start=NOW) as clock:
        await remind.start("k", at=clock.now - 24 * DAY)
        await clock.advance(days=13)
        assert fired == []
        await clock.advance(days=1)
    assert [local(due.at) for due in fired] == ["2027-04-08 00:00"]


@pytest.mark.parametrize(
    ("missed", "terms", "count"),
    [
        ("all", {"at": "2026-03-25T09:00Z", "repeat": DAY}, 1),
        ("latest", {"at": "2026-03-25T09:00Z", "repeat": DAY}, 1),
        ("all", {"days": 1, "time": "09:00", "repeat": 1, "since": date(2026, 3, 25)}, 0),
    ],
)
async def test_a_daily_key_from_a_year_ago(billing, fired, missed, terms, count):
    report = billing.countdown("report", missed=missed)(fired.append)
    async with FakeClock(billing, start=NOW) as clock:
        await report.start("k", **terms)
        await clock.advance(minutes=1)
        assert local((await report.get("k")).at) == "2027-03-26 09:00"
    assert (len(fired), [local(due.at) for due in fired[-1:]]) == (count, ["2027-03-25 09:00"][:count])


@pytest.mark.parametrize("batch", [None, 10])
async def test_after_an_outage_latest_fires_each_key_once(subscriber_on, store_url, fired, batch):
    billing = subscriber_on(None)
    billing.calendar("uk", holidays=EASTER)
    report = billing.countdown("report", missed="latest", batch=batch)(
        fired.extend if batch else fired.append
    )
    async with FakeClock(billing, start=NOW, store=store_url) as clock:
        await report.start("once", days=1)
        await report.start("monthly", months=1, repeat=1, since=date(2027, 1, 31))
        await report.start("working", business_days=1, repeat=1, calendar="uk")
        await report.start("mondays", schedule="0 9 * * mon")
        await clock.outage(days=72)
        ahead = [(each.key, local(each.at)[5:10]) for each in await billing.pending()]
    assert [(due.key, local(due.at)[5:10]) for due in fired] == [
        ("once", "03-26"),
        ("monthly", "05-31"),
        ("mondays", "05-31"),
        ("working", "06-04"),
    ]
    assert ahead == [("working", "06-07"), ("mondays", "06-07"), ("monthly", "06-30")]


@pytest.mark.parametrize(
    "since", [date(2027, 1, 31), "2027-01-31", " 20270131\r\n", "2027-01-30T16:00Z", "2027-01-31 23:59+09:00"]
)
async def test_since_is_a_date_in_the_keys_zone_or_an_instant(renew, since):
    due = await renew.start("k", months=1, repeat=1, since=since, zone="Asia/Tokyo")
    assert local(due, "Asia/Tokyo") == "2027-03-31 00:00"


async def test_a_holiday_added_later_makes_a_key_later(billing, renew, fired):
    closed = set()
    billing.calendar("shop", holidays=closed)
    async with FakeClock(billing, start=NOW) as clock:
        await renew.start("k", business_days=1, calendar="shop")
        closed.add(date(2027, 3, 26))
        await clock.advance(days=7)
    assert [local(due.at) for due in fired] == ["2027-03-29 00:00"]


@pytest.mark.parametrize(
    ("roll", "wanted"), [("previous", ["03-25 17:00"]), ("next", ["03-30 17:00"]), ("skip", [])]
)
async def test_a_handlers_schedule_rolls_over_easter_and_keeps_its_tick(billing, roll, wanted):
    runs = []

    @billing.schedule("0 17 28 * *", calendar="uk", roll=roll)
    async def payroll(tick):
        runs.append((local(await billing.now(actual=True))[5:], local(tick.end)))

    async with FakeClock(billing, start=NOW) as clock:
        await clock.advance(days=10)
    assert runs == [(at, "2027-03-28 17:00") for at in wanted]


async def test_every_zone_may_be_a_zoneinfo(subscriber_on):
    berlin, tokyo, ticks = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Tokyo"), []
    billing = subscriber_on(None, zone=berlin)
    billing.on(DayHasPassed, zone=tokyo, name="on")(ticks.append)
    billing.schedule("0 9 * * *", zone=tokyo, name="schedule")(ticks.append)
    renew, age = billing.countdown("renew", zone=tokyo)(print), billing.counter("age", zone=tokyo)
    assert (billing.zone, billing.calendar("jp", zone=tokyo).zone) == ("Europe/Berlin", "Asia/Tokyo")
    async with FakeClock(billing, start=NOW) as clock:
        assert (await renew.start("a", days=1)).hour == 15
        assert (await renew.start("b", days=1, zone=berlin)).hour == 23
        await age.start("k")
        await clock.advance(days=1)
        assert await age.count("k", DayHasPassed) == 1
    assert [tick.zone for tick in ticks] == ["Asia/Tokyo"] * 2


async def test_db_on_another_postgresql_database_names_the_cause(subscriber_on, postgres, postgresql_url):
    billing = subscriber_on(postgresql_url)
    renew = billing.countdown("renew")(print)
    await renew.start("k", days=1)
    with postgres.database() as url:
        engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        for call in (
            lambda db: renew.start("k", days=1, db=db),
            lambda db: renew.get("k", db=db),
            lambda db: renew.pause("k", db=db),
            lambda db: billing.pending(db=db),
            lambda db: billing.cancel(group="g", db=db),
        ):
            with Session(engine) as db, pytest.raises(ValueError, match="not the database of the subscriber"):
                await call(db)
        engine.dispose()


async def test_two_starts_for_one_instant_have_one_id(billing, renew, fired):
    async with FakeClock(billing, start=NOW) as clock:
        for payload in 1, 2:
            await renew.start("k", at=NOW, payload=payload)
            await clock.advance(minutes=1)
    assert [(due.id, due.payload) for due in fired] == [(f"policies/renew/k/{NOW}", n) for n in (1, 2)]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"months": 1, "days": 1}, "not days=1 and months=1"),
        ({"hours": 1, "time": "09:00"}, "needs a date"),
        ({"days": 1, "time": "25:00"}, "'25:00' is not a time"),
        ({"years": 200}, "past 2199"),
        ({"business_days": 1}, "needs calendar="),
        ({"business_days": 1, "calendar": "UK "}, "'UK ' is unknown"),
        ({"business_days": 1, "calendar": "shut"}, "never open"),
        ({"schedule": "0 0 30 2 *"}, "never occurs"),
        ({"months": 1, "since": datetime(2027, 1, 31)}, "no offset"),
        ({"months": 1, "since": "2027-02-30"}, "does not exist"),
        ({"months": 1, "since": "31/01/2027"}, "not in ISO 8601"),
    ],
)
async def test_bad_terms_store_nothing_and_lose_nothing(billing, renew, terms, message):
    billing.calendar("shut", holidays={date(2027, 1, 1) + n * DAY for n in range(1200)})
    await renew.start("k", days=9)
    before = await billing.pending()
    for call in (
        lambda: renew.start("k", **terms),
        lambda: renew.start_many(["new", "k"], **terms),
        lambda: renew.start_many([Start("new", days=1), Start("k", **terms)]),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            await call()
    assert await billing.pending() == before


@pytest.mark.parametrize(
    ("by", "message"),
    [({"days": -1}, "1 or more"), ({"years": 200}, "past 2199"), ({"working_hours": 1}, "needs calendar=")],
)
async def test_a_bad_extension_changes_nothing(renew, by, message):
    due = await renew.start("k", days=9)
    with pytest.raises((TypeError, ValueError), match=message):
        await renew.extend("k", **by)
    assert (await renew.get("k")).at == due


async def test_an_import_that_the_database_stops_halfway_leaves_nothing(subscriber_on, engine):
    billing = subscriber_on(engine)
    renew = billing.countdown("renew")(print)
    await renew.start("0000", days=9, payload="taken")
    before = await billing.pending()
    with engine.begin() as db:
        db.execute(text("CREATE UNIQUE INDEX refuses ON haspassed_work (payload)"))
    with pytest.raises(DBAPIError, match=r"(?i)unique"):
        await renew.start_many(Start(f"{n:04}", days=1, payload=n % 1100) for n in range(1101))
    assert await billing.pending() == before


async def test_an_import_leaves_the_event_loop_free(renew):
    read, turns = [], []

    def customers():
        asyncio.get_running_loop().call_soon(lambda: turns.append(len(read)))
        for number in range(1500):
            read.append(number)
            yield Start(str(number), at=datetime(2028, 1, 1, tzinfo=UTC))

    await renew.start_many(customers())
    renew.start_many_sync(Start(str(number), days=2) for number in read)
    assert (turns[0] < 1500, await renew.remaining("1499")) == (True, 2)


def test_the_keywords_show_in_the_signatures_of_a_countdown(renew):
    terms = list(inspect.signature(Start).parameters)[1:]
    for call in renew.start, renew.start_sync, renew.start_many, renew.start_many_sync:
        assert list(inspect.signature(call).parameters)[1:] == [*terms, "replace", "db"]
    for call in renew.extend, renew.extend_sync:
        assert list(inspect.signature(call).parameters) == ["key", *terms[:9], "calendar", "db"]
