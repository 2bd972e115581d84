"""`history`, `upcoming` and `erase`, and the pruning of the history."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import text

from haspassed import DayHasPassed, HourHasPassed, Retry
from haspassed.operations import Operator
from haspassed.subscriber.worker import chores
from haspassed.testing import FakeClock
from tests.subscriber.rig import event
from tests.support.postgres import find_postgres

START = "2027-03-25T15:00:00Z"


def at(moment):
    return datetime.fromisoformat(f"2027-{moment}").replace(tzinfo=UTC)


def dump(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.partition("///")[2])) as database:
            return "\n".join(database.iterdump())
    return subprocess.run(
        [find_postgres() / "pg_dump", url], capture_output=True, text=True, check=True
    ).stdout


async def test_an_entry_says_what_ran_when_and_who_changed_it(subscriber_on, store_url):
    shop, ids = subscriber_on(None, zone="UTC"), []

    @shop.countdown("charge", retry=Retry(["1d"], on=KeyError))
    async def charge(due):
        ids.append(due.id)
        {2: await shop.publish("paid")}[due.attempt]

    shop.on_event("paid", name="thank")(lambda event: ids.append(event.id))
    async with FakeClock(shop, start=START, store=store_url) as clock:
        await charge.start("ann", days=1, repeat=7, group="gold")
        await charge.start("bob", days=30)
        await clock.advance(days=3)
        await Operator(shop, "ada").change_key("charge", "ann", "skip")
        entries = await shop.history(key="ann")
        assert await shop.history(group="gold") == await shop.history(name=charge) != entries
        assert await shop.history(since=date(2027, 3, 27), until="2027-03-27") == entries[1:3]
        assert await shop.history(key="ann", name="thank") == [entries[2]]
        assert [await shop.history(limit=1, after=each) for each in entries] == [
            *([e] for e in entries[1:]),
            [],
        ]
        assert await shop.history(key="bob") == []
    assert [(e.name, e.group, e.id, e.at, e.began, e.attempt, e.status, e.by) for e in entries] == [
        ("charge", "gold", ids[0], at("03-26"), at("03-26"), 1, "failed", None),
        ("charge", "gold", ids[0], at("03-26"), at("03-27"), 2, "successful", None),
        ("thank", None, ids[2], at("03-27"), at("03-27"), 1, "successful", None),
        ("charge", "gold", None, at("04-02"), at("03-28 15:00"), 0, "skipped", "ada"),
    ]
    assert (entries[0].error.endswith("KeyError: 1"), entries[0].duration < timedelta(seconds=9)) == (
        True,
        True,
    )


async def test_each_key_of_a_batch_has_its_own_entries_and_no_other_keys_error(subscriber_on, replica):
    shop = subscriber_on("memory://")
    charge = shop.countdown("charge", batch=4)(
        lambda dues: [{"a": 1, "b": 1, "d": 1}[due.key] for due in dues]
    )
    running = await replica(shop)
    await charge.start_many(["a", "b", "carol", "d"], days=1)
    await running.hear("2027-03-26T00:00Z")
    for key in "abd":
        entries = shop.history_sync(key=key)
        assert (entries[-1].status, entries[-1].id) == (
            "successful",
            f"policies/charge/{key}/2027-03-26T00:00:00Z",
        )
        assert "carol" not in repr(entries)
    assert shop.history_sync(key="carol")[-1].error.endswith("KeyError: 'carol'")


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("history", {"name": "chrage"}, "did you mean 'charge'"),
        ("history", {"since": "2027-03-01T09:00"}, "has no offset"),
        ("history", {"limit": 0}, "must be 1 to 100000"),
        ("history", {"after": 7}, "the last entry of the page before"),
        ("history", {"key": "a\0"}, "NUL"),
        ("upcoming", {"within": 30}, "has no unit"),
        ("upcoming", {"name": "chrage"}, "did you mean 'charge'"),
        ("erase", {}, "key= or group="),
        ("erase", {"key": "a", "group": "b"}, "not both"),
    ],
)
async def test_a_mistake_is_named(subscriber_on, call, arguments, message):
    shop = subscriber_on("memory://")
    shop.countdown("charge")(print)
    with pytest.raises((TypeError, ValueError), match=message):
        await getattr(shop, call)(**arguments)


async def test_the_forecast_follows_failures_hours_and_missed_work(subscriber_on, replica, store_url):
    shop = subscriber_on(store_url, zone="UTC")
    charge = shop.countdown("charge", retry=Retry(["30h"], on=KeyError))(lambda due: {}[due.key])
    final = shop.countdown("final", retry=Retry([], on=KeyError))(lambda due: {}[due.key])
    mail = shop.countdown("mail", during="08:00-21:00")(repr)
    latest = shop.countdown("latest", missed="latest")(repr)
    running = await replica(shop)
    for countdown in charge, final:
        await countdown.start("k" + countdown._name, minutes=1, repeat=1440, times=3)
    await running.hear("2027-03-25T15:01Z")
    await mail.start("m", days=1, repeat=1, times=2, group="g")
    await latest.start("l", minutes=1, repeat=60, times=3)
    running.host_time.set("2027-03-25T17:30Z")
    assert [(each.key, each.at, each.state) for each in await shop.upcoming()] == [
        ("l", at("03-25 17:02"), "waiting"),
        ("m", at("03-26 08:00"), "waiting"),
        ("kfinal", at("03-26 15:01"), "waiting"),
        ("kcharge", at("03-26 21:01"), "failing"),
        ("kcharge", at("03-26 21:01"), "waiting"),
        ("m", at("03-27 08:00"), "waiting"),
        ("kcharge", at("03-27 15:01"), "waiting"),
        ("kfinal", at("03-27 15:01"), "waiting"),
    ]
    for only in {"key": "m"}, {"group": "g"}, {"name": mail}:
        assert [each.at for each in await shop.upcoming("1d", **only)] == [at("03-26 08:00")]
    for limit in 1, 4:
        assert await shop.upcoming(limit=limit) == (await shop.upcoming())[:limit]


async def test_the_forecast_is_what_then_runs_when_work_is_held_back(subscriber_on):
    shop, ran = subscriber_on(None, zone="UTC"), []

    def noting(name):
        def handler(given):
            ran.append((name, shop.now_sync(actual=True)))
            if "retried" in name and shop.now_sync(actual=True).day == 26:
                raise KeyError

        return handler

    for name, options in (
        ("hours", {"during": "08:00-10:00"}),
        ("retried", {"retry": Retry(["3d"], on=KeyError)}),
    ):
        shop.schedule("0 */12 * * *", name=f"tick {name}", missed="latest", **options)(noting(f"tick {name}"))
        setattr(shop, name, shop.countdown(name, missed="latest", **options)(noting(name)))
    shop.on(DayHasPassed, name="close")(noting("close"))
    async with FakeClock(shop, start=START) as clock:
        for countdown in shop.hours, shop.retried:
            await countdown.start("k", schedule="0 */12 * * *", group="g")
        await clock.advance(days=1)
        await Operator(shop).trigger("close")
        ran.clear()
        forecast = [(each.name, each.at) for each in await shop.upcoming("6d")]
        await clock.advance(days=6)
    assert (sorted(forecast), len(ran) > 30) == (sorted(ran), True)


async def test_a_key_of_a_paused_handler_is_paused_wherever_it_is_shown(subscriber_on, replica, store_url):
    shop = subscriber_on(store_url)
    charge, other = shop.countdown("charge")(print), shop.countdown("other")(print)
    running = await replica(shop)
    await charge.start("a", days=1, repeat=1, times=2)
    await other.start("b", days=5)
    await running.operator.pause("charge")
    assert (await charge.get("a")).state == (await running.operator.key("a"))[0]["state"] == "paused"
    assert [[each.key for each in await shop.pending(state=state)] for state in ("paused", "waiting")] == [
        ["a"],
        ["b"],
    ]
    assert [each.state for each in await shop.upcoming()] == ["paused", "paused", "waiting"]
    assert [(each.status, each.by) for each in await shop.history()] == [("paused", "ada")]


@pytest.mark.parametrize("which", [{"key": "erin"}, {"group": "erin's firm"}])
async def test_after_erase_a_dump_has_no_trace(subscriber_on, replica, sql_url, engine, which):
    shop = subscriber_on(sql_url)
    charge = shop.countdown("charge", batch=2)(lambda dues: [due.key < "c" or {}[due.key] for due in dues])
    mail, age = shop.countdown("mail")(repr), shop.counter("age")
    shop.on_event("moved", name="note")(lambda event: event.data and {}[event.data])
    running = await replica(shop)
    for key, group in ("erin", "erin's firm"), ("bob", "other"):
        await mail.start(key, hours=1, group=group)
        await charge.start(key, days=1, repeat=1, group=group, payload=key)
        await age.start(key, group=group)
        await running.receive(event("moved", subject=key, at=START), event("unheard", subject=key, at=START))
    await running.hear("2027-03-26T00:00Z")
    await running.operator.change_key("charge", "erin", "pause")
    await running.receive(
        *(event("moved", "erin's street", subject="erin", at="2027-03-26T00:00Z") for _ in "12")
    )
    await running.wait(0)
    for key in "erin", "bob":
        await shop.publish("left", subject=key)
    before = dump(sql_url)
    with engine.connect() as db:
        await shop.erase(**which, db=db)
        db.rollback()
    assert dump(sql_url).count("erin") == before.count("erin") > 10
    assert (await shop.erase(**which), await shop.erase(**which)) == (2, 0)
    after = dump(sql_url)
    assert ("erin" in after, after.count("bob")) == (False, before.count("bob"))


async def test_erasing_a_group_leaves_the_same_key_of_another_countdown(subscriber_on, store_url):
    shop = subscriber_on(None)
    loans, holds = shop.countdown("loan")(repr), shop.countdown("hold")(repr)
    async with FakeClock(shop, start=START, store=store_url) as clock:
        await loans.start("17", days=1, repeat=1)
        await holds.start("17", days=1, repeat=1)
        await clock.advance(days=1)
        await loans.update("17", group="ann")
        assert await shop.erase(group="ann") == 1
        assert (
            [each.countdown for each in await shop.pending()]
            == [e.name for e in await shop.history()]
            == ["hold"]
        )


async def test_a_group_is_erased_with_its_keys_earlier_groups_but_not_a_key_that_has_left(
    subscriber_on, store_url
):
    shop = subscriber_on(None)
    charge, heard = shop.countdown("charge")(repr), []
    shop.on_event("moved", name="note")(lambda event: heard.append(event.subject))
    async with FakeClock(shop, start=START, store=store_url) as clock:
        await charge.start("joins", days=1, repeat=9, group="b")
        await charge.start("leaves", days=1, repeat=9, group="a")
        await clock.advance(days=1)
        await Operator(shop).pause("note")
        for key, group in ("joins", "a"), ("leaves", "b"):
            await charge.update(key, group=group)
            await shop.publish("moved", subject=key)
        await clock.advance(days=1)
        assert await shop.erase(group="a") == 1
        await Operator(shop).resume("note")
        await clock.advance(days=1)
        assert (heard, await shop.history(key="joins")) == (["leaves"], [])


@pytest.mark.parametrize("kind", ["key", "event"])
async def test_erase_also_removes_the_key_that_a_running_handler_starts(
    subscriber_on, replica, postgresql_url, kind
):
    shop, began = subscriber_on(postgresql_url), asyncio.Event()
    mail = shop.countdown("mail")(print)

    async def handler(given, db):
        began.set()
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        while not await db.scalar(text(waiting)):
            await asyncio.sleep(0.01)
        await mail.start("erin", days=3)

    charge = shop.countdown("charge")(handler)
    shop.on_event("paid", name="on_paid")(handler)
    running = await replica(shop)
    await (
        charge.start("erin", days=1)
        if kind == "key"
        else running.receive(event("paid", subject="erin", at=START))
    )
    working = asyncio.create_task(running.hear("2027-03-26T00:00Z"))
    await began.wait()
    await shop.erase(key="erin")
    await working
    assert "erin" not in dump(postgresql_url)


@pytest.mark.parametrize("with_db", [False, True])
@pytest.mark.parametrize("which", ["key", "group"])
async def test_a_handler_can_erase_its_own_customer(subscriber_on, replica, sql_url, with_db, which):
    shop = subscriber_on(sql_url)

    async def forget(given):
        key = getattr(given, "key", None) or given.subject
        await shop.erase(**{which: key})
        assert await other.get(key) is None

    async def forget_with_db(given, db):
        await forget(given)

    other, handler = shop.countdown("other")(print), forget_with_db if with_db else forget
    purge = shop.countdown("purge")(handler)
    shop.on_event("left", name="on_left")(handler)
    running = await replica(shop)
    await purge.start("erin", days=1, group="erin")
    for key in "erin", "erika":
        await other.start(key, days=9, group=key)
    await running.receive(event("left", subject="erika", at=START))
    await running.hear("2027-03-26T00:00Z")
    assert ("erin" in dump(sql_url), "erika" in dump(sql_url)) == (False, False)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_run_that_ends_after_erase_leaves_no_trace(subscriber_on, replica, store_url, fails):
    shop, began, erased = subscriber_on(store_url), asyncio.Event(), asyncio.Event()
    if str(store_url).startswith("django"):
        pytest.skip("a Django handler holds its key's lock, so erase waits for it")

    @shop.countdown("charge")
    async def charge(due):
        began.set()
        await erased.wait()
        assert not fails

    running = await replica(shop)
    await charge.start("erin", days=1, repeat=1)
    working = asyncio.create_task(running.hear("2027-03-26T00:00Z"))
    await began.wait()
    await shop.erase(key="erin")
    erased.set()
    await working
    assert (await shop.history(), await shop.pending()) == ([], [])


@pytest.mark.parametrize("time", ["host", "fake"])
async def test_a_cancelled_customer_leaves_the_history_in_time(subscriber_on, replica, sql_url, time):
    shop = subscriber_on(sql_url)
    charge = shop.countdown("charge", retry=Retry(["1h"], on=KeyError))(lambda due: {2: 0}[due.attempt])

    async def story(move):
        await charge.start("erin", days=1, repeat=30, group="erin's firm")
        await move("2027-03-26T00:00Z")
        await move("2027-03-26T01:00Z")
        await shop.cancel(group="erin's firm")
        await move("2027-06-23T00:00Z")
        assert [each.status for each in await shop.history()] == ["failed", "successful"]
        await move("2027-06-25T00:00Z")

    if time == "host":
        await story((await replica(shop)).hear)
    else:
        async with FakeClock(shop, start=START, store=sql_url) as clock:
            await story(clock.advance_to)
    assert "erin" not in dump(sql_url)


async def test_pruning_takes_a_little_at_a_time_and_keeps_operators_changes(
    subscriber_on, replica, sql_url, monkeypatch
):
    monkeypatch.setattr(chores, "AT_ONCE", 4)
    shop = subscriber_on(sql_url, history="2d", kept_runs=2)
    shop.on(HourHasPassed, name="sync")(repr)
    shop.on(DayHasPassed, name="close")(repr)
    expire = shop.countdown("expiry", batch=10)(repr)
    running = await replica(shop)
    await expire.start_many(list("abcdefghij"), minutes=1)
    await running.operator.pause("close")
    for verb in "pause", "resume":
        await getattr(running.operator, verb)("sync")
    await running.hear("2027-03-25T20:00Z")
    await running.hear("2027-03-25T20:01Z")
    assert [each.status for each in await shop.history(name="sync")] == [
        "paused",
        "resumed",
        *["successful"] * 2,
    ]
    await running.store_time("2027-03-28T00:00Z")
    running.worker.time.see(int(running.host_time()))
    left = []
    for _ in range(4):
        await running.worker.do_chores()
        left.append(len(await shop.history()))
    assert left == [11, 7, 3, 1]
