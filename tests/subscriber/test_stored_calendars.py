"""Calendars that tenants edit at run time."""

import asyncio
from datetime import UTC, date, datetime

import holidays
import pytest
from sqlalchemy.orm import Session

from haspassed import DayHasPassed
from haspassed.deadlines import read_calendar
from haspassed.operations import Operator
from haspassed.testing import FakeClock
from tests.subscriber.rig import write
from tests.support.processes import until

FRIDAY = date(2027, 3, 26)
OFFICE = {"zone": "UTC", "hours": "09:00-17:00"}

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


def at(text):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=UTC)


@pytest.fixture
def desk_on(subscriber_on):
    """Each is as a process of its own."""

    def make(store):
        desk = subscriber_on(store, zone="UTC")
        desk.fired = []
        desk.breach = desk.countdown("breach")(lambda due: desk.fired.append((due.key, due.at)))
        return desk

    return make


async def test_its_keys_are_counted_again_earlier_or_later(desk_on, store_url, replica):
    desk = desk_on(store_url)
    for name in "t7", "other":
        await desk.set_calendar(name, **OFFICE, holidays=["2027-03-26"])
    kinds = {
        "hours": {"working_hours": 4},
        "days": {"business_days": 1, "time": "10:00"},
        "before": {"business_days": -2, "since": "2027-03-30"},
        "schedule": {"schedule": "0 9 * * *"},
        "paused": {"working_hours": 4},
        "extended": {"working_hours": 4},
    }
    for key, terms in kinds.items():
        await desk.breach.start(key, calendar="t7", **terms)
    await desk.breach.start("other", working_hours=4, calendar="other")
    await desk.breach.start("plain", hours=1)
    await desk.breach.extend("plain", working_hours=2, calendar="t7")
    await desk.breach.pause("paused")
    await desk.breach.extend("extended", hours=1)

    async def dues():
        return {each.key: f"{each.at:%d %H}" for each in await desk.pending()}

    first = await dues()
    assert first == {
        "hours": "29 11",
        "days": "29 10",
        "before": "25 00",
        "schedule": "29 09",
        "paused": "29 11",
        "extended": "29 12",
        "other": "29 11",
        "plain": "29 10",
    }
    await desk.set_calendar("t7", **OFFICE)
    assert await dues() == {key: due if key == "other" else f"26{due[2:]}" for key, due in first.items()}
    await desk.set_calendar("t7", **OFFICE, holidays=[FRIDAY])
    assert await dues() == first
    await desk.set_calendar("t7", zone="Europe/Paris", hours="09:00-17:00")
    assert await desk.breach.remaining("paused") == 4
    await (await replica(desk)).hear("2027-03-26T12:00:00Z")
    assert [(key, f"{due:%d %H}") for key, due in desk.fired] == [
        *(("before", "25 23"), ("days", "26 09"), ("schedule", "26 09")),
        *(("plain", "26 10"), ("hours", "26 11"), ("extended", "26 12")),
    ]


async def test_it_commits_or_rolls_back_with_the_caller(desk_on, engine):
    desk, other = desk_on(engine), desk_on(engine)
    await desk.set_calendar("t7", **OFFICE)
    await desk.breach.start("old", working_hours=4, calendar="t7")
    for commits, due in (False, at("03-26 11:00")), (True, at("03-29 11:00")):
        with Session(engine) as db:
            await desk.set_calendar("t7", **OFFICE, holidays=[FRIDAY], db=db)
            assert await desk.breach.start("new", working_hours=4, calendar="t7", db=db) == at("03-29 11:00")
            db.commit() if commits else db.rollback()
        for each in desk, other:
            assert await each.breach.start("probe", working_hours=4, calendar="t7") == due
        assert (await other.breach.get("old")).at == due


@pytest.mark.parametrize("takes_db", [False, True])
async def test_a_handler_sets_a_calendar_and_sees_it_at_once(desk_on, engine, replica, takes_db):
    desk, seen = desk_on(engine), []

    def edit(tick):
        desk.set_calendar_sync("t7", **OFFICE, holidays=[FRIDAY])
        seen.append(desk.breach.get_sync("old").at)
        desk.breach.start_sync("new", working_hours=1, calendar="t7")
        seen.append(desk.breach.extend_sync("new", working_hours=1).at)
        assert len(seen) > 2

    desk.on(DayHasPassed, name="edit")((lambda tick, db: edit(tick)) if takes_db else edit)
    await desk.set_calendar("t7", **OFFICE)
    await desk.breach.start("old", working_hours=4, calendar="t7")
    await (running := await replica(desk)).hear("2027-03-26T00:00:00Z")
    assert [each.at for each in await desk.pending()] == [at("03-26 11:00")]
    await running.wait(1)
    assert [each.at for each in await desk.pending()] * 2 == seen == [at("03-29 11:00")] * 4


@on_postgresql
@pytest.mark.parametrize("is_later", [False, True])
async def test_a_key_that_commits_after_the_edit_goes_by_the_new_calendar(desk_on, engine, replica, is_later):
    desk = desk_on(engine)
    await desk.set_calendar("t7", **OFFICE, holidays=[] if is_later else [FRIDAY])
    await (running := await replica(desk)).hear("2027-03-25T15:00:00Z")
    with Session(engine) as db, db.begin():
        await desk.breach.start("k", working_hours=4, calendar="t7", db=db)
        await desk.set_calendar("t7", **OFFICE, holidays=[FRIDAY] if is_later else [])
    if is_later:  # no chore has run, so only the worker that claims it can notice
        await running.store_time("2027-03-26T12:00:00Z")
        await running.worker.drain()
    else:
        await running.hear("2027-03-26T12:00:00Z")
    assert desk.fired == ([] if is_later else [("k", at("03-26 11:00"))])
    await running.hear("2027-03-30T00:00:00Z")
    assert desk.fired == [("k", at("03-29 11:00" if is_later else "03-26 11:00"))]


@on_postgresql
@pytest.mark.parametrize("takes_db", [False, True])
async def test_an_edit_neither_waits_for_a_running_key_nor_repeats_it(
    subscriber_on, engine, replica, takes_db
):
    desk, fired, go = subscriber_on(engine, zone="UTC"), [], asyncio.Event()

    async def note(due):
        fired.append(due.at)
        await go.wait()

    async def with_db(due, db):
        await write(db, due.key)
        await note(due)

    breach = desk.countdown("breach")(with_db if takes_db else note)
    await desk.set_calendar("t7", **OFFICE, holidays=[date(2027, 3, 29)])
    await breach.start("k", business_days=1, repeat=1, calendar="t7")
    working = asyncio.ensure_future((running := await replica(desk)).hear("2027-03-26T00:00:00Z"))
    await until(lambda: fired)
    await desk.set_calendar("t7", **OFFICE)
    go.set()
    await working
    await running.hear("2027-03-30T00:00:00Z")
    assert fired == [at("03-26 00:00"), at("03-29 00:00"), at("03-30 00:00")]


async def test_an_edit_under_a_fake_clock_makes_up_no_past_occurrence(desk_on):
    desk = desk_on(None)
    async with FakeClock(desk, start="2027-03-25T15:00:00Z") as clock:
        await desk.set_calendar("t7", holidays=[FRIDAY, date(2027, 3, 29)])
        await desk.breach.start("k", schedule="0 9 * * *", calendar="t7")
        await clock.advance(days=2)
        await desk.set_calendar("t7")
        await clock.advance(days=2)
    assert desk.fired == [("k", at("03-29 09:00"))]


async def test_a_declared_calendars_keys_are_recounted_by_an_operator(desk_on, sql_url):
    old, new = desk_on(sql_url), desk_on(sql_url)
    old.calendar("office", holidays={FRIDAY})
    new.calendar("office")
    await old.breach.start_many(["a", "b"], business_days=1, calendar="office")
    assert await Operator(new).recount("office") == {"name": "office", "counted": 2, "moved": 2, "left": 0}
    assert (await new.breach.get("a")).at == at("03-26 00:00")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("office", {}, "is declared in the code"),
        ("t7", {"hours": {"mon-fri": "closed"}}, "never open"),
        ("t7", {}, "needs hours=, as key 'k' of 'breach'"),
        ("t7", {"holidays": holidays.country_holidays("FR")}, "give a list of dates"),
        ("t7", {"holidays": ["26/03/2027"]}, "write it as in '2027-12-24'"),
        ("t7", {"holidays": [at("03-26 00:00")]}, r"convert it with \.date"),
        ("t7", {"holidays": list(map(date.fromordinal, range(730000, 740000)))}, "the limit is 65536"),
    ],
)
async def test_a_calendar_that_makes_no_sense_is_refused(desk_on, name, options, message):
    desk = desk_on("memory://")
    desk.calendar("office")
    await desk.set_calendar("t7", **OFFICE)
    due = await desk.breach.start("k", working_hours=4, calendar="t7")
    with pytest.raises((TypeError, ValueError), match=message):
        await desk.set_calendar(name, **options)
    assert await desk.breach.start("again", working_hours=4, calendar="t7") == due


VERSION_1 = (
    '{"version":1,"zone":"Europe/Paris","week":[[[32400,61200]],[],[],[],[],[],[]],'
    '"dates":{"2027-12-24":[[32400,43200]]},"has_hours":true,"holidays":["2027-03-29"]}'
)


async def test_the_stored_format(desk_on):
    desk = desk_on("memory://")
    hours = {"mon": "9am-5pm", date(2027, 12, 24): "09:00-12:00"}
    await desk.set_calendar("t7", zone="europe/paris", hours=hours, holidays=[" 2027-03-29 "])
    [stored] = await desk._access.store.read(desk.name, lambda tx: tx.calendars(["t7"]))
    assert stored.definition == VERSION_1
    with pytest.raises(ValueError, match="version 2, not 1: upgrade"):
        read_calendar("t7", VERSION_1.replace(":1,", ":2,"))
