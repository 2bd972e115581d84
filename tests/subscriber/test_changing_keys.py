"""Reading and changing live keys: outside a handler, inside one, in a transaction, and against a run."""

import asyncio
from datetime import UTC, date, datetime

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, Retry, Start
from haspassed.testing import FakeClock
from tests.support.processes import until
from tests.support.stores import while_a_key_is_unlocked

MIDNIGHT = "2027-03-26T00:00:00Z"


def day(number, month=3):
    return datetime(2027, month, number, tzinfo=UTC)


@pytest.fixture
def billing(subscriber_on, store_url):
    return subscriber_on(store_url, zone="UTC")


async def test_each_change_keeps_the_payload_and_the_group(billing, replica, host_time):
    fired = []
    renew = billing.countdown("renew")(lambda due: fired.append((due.id[-20:-10], billing.now_sync())))
    assert await renew.start("k", days=2, repeat=10, payload=[1], group="g") == day(27)
    assert await renew.start("k", days=5, replace=False) == day(27)
    running = await replica(billing)
    assert (await renew.extend("k", days=1)).at == day(28)
    assert (await renew.pause("k")).state == "paused"
    await running.hear("2027-04-04T12:00:00Z")
    assert (fired, await renew.remaining("k")) == ([], 3)
    assert (await renew.resume("k")).at == day(7, 4)
    assert (await renew.skip("k")).at == day(17, 4)
    assert (await renew.fire("k")).state == "waiting"
    await running.wait(5)
    assert fired == [("2027-04-17", datetime(2027, 4, 4, 12, tzinfo=UTC))]
    left = renew.get_sync("k")
    assert (left.countdown, left.key, left.at, left.payload, left.group) == (
        "renew",
        "k",
        day(27, 4),
        [1],
        "g",
    )
    assert [
        await call("none") for call in (renew.get, renew.pause, renew.resume, renew.fire, renew.skip)
    ] == [None] * 5
    with pytest.raises(TypeError, match="exactly one of"):
        await renew.extend("none")


async def test_fire_waits_for_no_tick(billing, replica):
    fired = []
    expire = billing.countdown("expiry")(fired.append)
    await expire.start("k", days=30)
    await expire.fire("k")
    await (await replica(billing)).wait(0)
    assert ([due.attempt for due in fired], await expire.get("k")) == ([1], None)


async def test_a_ladder_stands_still_during_a_pause(subscriber_on, store_url):
    billing, days = subscriber_on(None, zone="UTC"), []

    @billing.countdown("charge", retry=Retry(after=["3d"], on=KeyError))
    async def charge(due):
        days.append(((await billing.now(actual=True)).day, due.at.day))
        raise KeyError

    async with FakeClock(billing, start=day(1), store=store_url) as clock:
        await charge.start("k", days=1)
        await clock.advance(days=2)
        assert (await charge.pause("k")).attempts == 1
        await clock.advance(days=10)
        assert (await charge.resume("k")).state == "failing"
        await clock.advance(days=10)
        given_up = await charge.get("k")
    assert (days, given_up.state, given_up.attempts) == ([(2, 2), (15, 2)], "given_up", 2)
    assert "KeyError" in given_up.error


AFTER_A_RUN = [
    ("extend", day(6, 4), "waiting"),
    ("pause", day(5, 4), "paused"),
    ("skip", day(15, 4), "waiting"),
    ("fire", day(5, 4), "waiting"),
]


def change(countdown, verb, key, **more):
    return getattr(countdown, verb)(key, **({"days": 1} if verb == "extend" else {}), **more)


@pytest.mark.parametrize(("verb", "at", "state"), AFTER_A_RUN)
@pytest.mark.parametrize("fails_once", [False, True])
@while_a_key_is_unlocked
async def test_a_change_that_meets_a_run_applies_to_the_firing_after_it(
    billing, replica, verb, at, state, fails_once
):
    calls, go = [], asyncio.Event()
    other = billing.countdown("other")(print)

    @billing.countdown("renew", concurrency=2)
    async def renew(due):
        calls.append(due.key)
        await go.wait()
        if fails_once and due.attempt == 1:
            raise KeyError
        await other.start(due.key, days=99)

    await renew.start("repeats", days=1, repeat=10)
    await renew.start("once", days=1)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(lambda: len(calls) == 2)
    assert [each.key for each in await billing.pending(state="running")] == ["once", "repeats"]
    once, repeats = [await change(renew, verb, key) for key in ("once", "repeats")]
    if verb == "fire":
        assert once.state == repeats.state == "running"
    else:
        assert (once, repeats.at, repeats.state) == (None, at, state)
    go.set()
    await working
    await running.wait(1)
    if fails_once and verb == "pause":  # it holds the retries too; test_key_races.py resumes them
        assert (len(calls), [each.state for each in await billing.pending()]) == (2, ["paused"] * 2)
        return
    assert len(calls) == 2 * (1 + fails_once)
    assert [(each.key, each.at, each.state) for each in await billing.pending(countdown=renew)] == [
        ("repeats", at, state)
    ]
    assert len(await billing.pending(countdown="other")) == 2


@pytest.mark.parametrize(("verb", "at", "state"), AFTER_A_RUN)
async def test_so_does_one_that_meets_a_handler_with_db(subscriber_on, replica, sql_url, verb, at, state):
    billing, calls, go = subscriber_on(sql_url, zone="UTC"), [], asyncio.Event()

    @billing.countdown("renew")
    async def renew(due, db):
        calls.append(due.key)
        await go.wait()

    await renew.start("k", days=1, repeat=10)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(lambda: calls)
    assert (await renew.get("k")).state == "running"
    changing = asyncio.ensure_future(change(renew, verb, "k"))
    await asyncio.wait([changing], timeout=0.1)  # all but `fire` wait for the handler's lock
    go.set()
    await asyncio.gather(working, changing)
    await running.wait(1)
    left = await renew.get("k")
    assert (calls, left.at, left.state) == (["k"], at, state)


@pytest.mark.parametrize(("verb", "at", "state"), AFTER_A_RUN)
async def test_and_so_does_one_by_the_handler_itself(billing, replica, verb, at, state):
    seen = []

    @billing.countdown("renew")
    async def renew(due):
        seen.extend([await change(renew, verb, due.key), await renew.get(due.key), *await billing.pending()])

    await renew.start("k", days=1, repeat=10)
    await (await replica(billing)).hear(MIDNIGHT)
    left = await renew.get("k")
    assert (seen, left.at, left.state) == ([left] * 3, at, state)


async def test_a_handler_sees_its_own_calls_and_a_failure_undoes_them(billing, replica):
    expire, seen = billing.countdown("expiry")(print), []

    @billing.on(DayHasPassed)
    async def close(tick):
        await expire.start("new", days=2)
        await expire.extend("new", days=7)
        await expire.pause("b")
        await billing.cancel(group="g")
        seen.extend((each.key, each.at, each.state) for each in await billing.pending(limit=2))
        raise KeyError

    await expire.start_many([Start("a", days=3, group="g"), Start("b", days=4), Start("c", days=30)])
    before = await billing.pending()
    await (await replica(billing)).hear(MIDNIGHT)
    assert seen == [("b", day(29), "paused"), ("new", day(4, 4), "waiting")]
    assert await billing.pending() == before


@pytest.mark.parametrize("verb", ["extend", "pause", "skip", "fire"])
async def test_a_callers_transaction_decides(subscriber_on, engine, verb):
    billing = subscriber_on(engine)
    renew = billing.countdown("renew")(print)
    await renew.start("k", days=1, repeat=10)

    def row():
        with engine.connect() as connection:
            return connection.execute(text("SELECT * FROM haspassed_work")).one()

    before = row()
    with Session(engine) as db:
        changed = await change(renew, verb, "k", db=db)
        assert [changed] == [await renew.get("k", db=db)] == await billing.pending(db=db)
        db.rollback()
        assert row() == before
        await change(renew, verb, "k", db=db)
        db.commit()
    assert (row() != before, await renew.get("k")) == (True, changed)


async def test_pages_hold_every_key_once_by_due_instant(billing):
    countdowns = [billing.countdown(name)(print) for name in ("renew", "expiry", "unused")]
    age = billing.counter("age")
    for countdown in countdowns[:2]:
        await countdown.start_many(Start(f"{n:02}", days=1 + n % 4, group=f"g{n % 2}") for n in range(20))
        await countdown.pause("05")
    await age.start("k", group="g1")
    everything, paged = await billing.pending(), []
    while page := await billing.pending(limit=7, after=paged[-1] if paged else None):
        paged += page
    assert paged == everything == sorted(everything, key=lambda each: (each.at, each.countdown, each.key))
    assert len(everything) == 40
    for filters, wanted in [
        ({"group": "g1"}, lambda each: each.group == "g1"),
        ({"state": " Paused"}, lambda each: each.key == "05"),
        (
            {"state": "waiting", "countdown": "renew"},
            lambda each: each.key != "05" and each.countdown == "renew",
        ),
        ({"before": day(28)}, lambda each: each.at < day(28)),
        ({"state": "given up"}, lambda each: False),
    ]:
        assert billing.pending_sync(**filters) == list(filter(wanted, everything))
    await billing.cancel(group="g1")
    assert ({each.group for each in await billing.pending()}, await age.count("k", DayHasPassed)) == (
        {"g0"},
        None,
    )
    with pytest.raises(ValueError, match="did you mean 'renew'"):
        await billing.pending(countdown="renwe")


async def test_an_import_is_all_or_none_and_names_the_bad_key(billing):
    renew = billing.countdown("renew")(print)
    good = [Start(str(n), months=1, repeat=1, since=date(2026, 1, 31), payload=n) for n in range(1500)]
    with pytest.raises(ValueError, match=r"key 'bad'.*days is 0"):
        await renew.start_many(iter([*good, Start("bad", days=0)]))
    assert await billing.pending() == []
    await renew.start_many(iter(good), group="imported")
    found = await billing.pending(limit=2000)
    assert (len(found), {(each.at, each.group) for each in found}) == (1500, {(day(31), "imported")})
