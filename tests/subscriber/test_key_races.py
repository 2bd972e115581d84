"""Changes that follow one another, or that meet a firing on PostgreSQL."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, Retry, Start
from haspassed.testing import FakeClock
from tests.support.processes import until
from tests.support.stores import while_a_key_is_unlocked

MIDNIGHT = "2027-03-26T00:00:00Z"
VERBS = ["extend", "pause", "skip", "fire"]

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


def day(number, month=3):
    return datetime(2027, month, number, tzinfo=UTC)


def change(countdown, verb, key, **more):
    return getattr(countdown, verb)(key, **({"days": 1} if verb == "extend" else {}), **more)


@on_postgresql
@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
async def test_a_snapshot_from_before_the_run_cannot_make_it_happen_again(
    subscriber_on, replica, engine, isolation
):
    billing, calls, go = subscriber_on(engine, zone="UTC"), [], asyncio.Event()

    @billing.countdown("charge", concurrency=4)
    async def charge(due):
        calls.append(due.key)
        await go.wait()

    await charge.start_many(VERBS, days=1)
    await charge.start("idle", days=9)
    running = await replica(billing)
    sessions = {verb: Session(engine.execution_options(isolation_level=isolation)) for verb in VERBS}
    for db in sessions.values():
        db.execute(text("SELECT 1"))
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(lambda: len(calls) == 4)
    try:
        for verb, db in sessions.items():
            with pytest.raises(OperationalError, match="could not serialize"):
                await change(charge, verb, verb, db=db)
            db.rollback()
            again = await change(charge, verb, verb, db=db)
            assert (again and again.state) == ("running" if verb == "fire" else None)
            await charge.extend("idle", days=1, db=db)
            db.commit()
    finally:
        for db in sessions.values():
            db.close()
        go.set()
        await working
    await running.hear("2027-03-30T00:00:00Z")
    assert sorted(calls) == sorted(VERBS)
    assert [(each.key, each.at) for each in await billing.pending()] == [("idle", day(7, 4))]
    assert await running.store.read(billing.name, lambda tx: tx.claims()) == []


@on_postgresql
async def test_a_key_that_falls_due_during_a_change_waits_for_its_outcome(
    subscriber_on, replica, engine, caplog
):
    billing, fired = subscriber_on(engine, zone="UTC"), []
    charge = billing.countdown("charge")(lambda due: fired.append(due.key))
    await charge.start_many([*VERBS, "resume", "undone"], days=1)
    await charge.pause("resume")
    running = await replica(billing)
    with Session(engine) as db, Session(engine) as other:
        for verb in *VERBS, "resume":
            await change(charge, verb, verb, db=db)
        await charge.skip("undone", db=other)
        working = asyncio.ensure_future(running.hear(MIDNIGHT))
        await until(lambda: "waits for a lock" in caplog.text)
        assert fired == []
        db.commit()
    await working
    assert sorted(fired) == ["fire", "resume", "undone"]
    left = [(each.key, each.at, each.state) for each in await billing.pending()]
    assert left == [("pause", day(26), "paused"), ("extend", day(27), "waiting")]


async def test_a_resume_and_a_groups_cancel_follow_an_async_transaction(subscriber_on, postgresql_url):
    billing = subscriber_on(postgresql_url)
    renew, expire = (billing.countdown(name)(print) for name in ("renew", "expiry"))
    await renew.start_many([Start("a", group="g"), "b"], days=1)
    await expire.start("a", days=1, group="g")
    await renew.pause("b")
    before, url = await billing.pending(), postgresql_url.replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(url, isolation_level="REPEATABLE READ")
    async with AsyncSession(engine) as db:
        for end in db.rollback, db.commit:
            assert await billing.pending() == before
            await billing.cancel(group="g", db=db)
            resumed = await renew.resume("b", db=db)
            await end()
    await engine.dispose()
    assert (await billing.pending(), resumed.state) == ([resumed], "waiting")


@pytest.mark.parametrize("takes_db", [False, True])
async def test_no_change_makes_a_firing_happen_twice(subscriber_on, replica, postgresql_url, takes_db):
    billing, calls = subscriber_on(postgresql_url, zone="UTC"), Counter()

    async def count(due):
        calls[due.key] += 1
        await asyncio.sleep(0)

    async def count_with_db(due, db):
        await count(due)

    charge = billing.countdown("charge", concurrency=4)(count_with_db if takes_db else count)
    keys = {f"{number:02}": VERBS[number % 4] for number in range(16)}
    await charge.start_many(keys, days=1)
    running = await replica(billing)
    await running.store_time(MIDNIGHT)
    await asyncio.gather(running.wait(0), *(change(charge, verb, key) for key, verb in keys.items()))
    for key in keys:
        await charge.resume(key)
    await running.hear("2027-04-30T00:00:00Z")
    assert (set(calls.values()), await billing.pending()) == ({1}, [])
    assert calls.keys() >= {key for key, verb in keys.items() if verb != "skip"}


@on_postgresql
async def test_a_key_that_changes_state_while_a_page_is_read_is_in_it_once(subscriber_on, engine):
    billing, looks = subscriber_on(engine), []
    charge = billing.countdown("charge")(print)
    billing.countdown("empty")(print)
    await charge.start_many([*"abcde"], days=1)
    with engine.connect() as db:

        @event.listens_for(db, "after_cursor_execute")
        def pause_between_two_reads(connection, cursor, statement, *_):
            if "ORDER BY" in statement:
                looks.append(looks or charge.pause_sync("b"))

        assert [each.key for each in await billing.pending(limit=4, db=db)] == [*"abcd"]
    assert len(looks) == 2


@pytest.mark.parametrize("takes_db", [False, True])
async def test_a_handler_can_change_another_key_and_then_fire_it(subscriber_on, sql_url, takes_db):
    billing, fired = subscriber_on(None, zone="UTC"), []
    renew = billing.countdown("renew")(lambda due: fired.append((due.key, due.at)))

    async def close(tick, db=None):
        for verb in "extend", "resume", "skip":
            await change(renew, verb, verb, db=db)
            await renew.fire(verb, db=db)

    billing.on(DayHasPassed, name="close")(close if takes_db else lambda tick: close(tick))
    async with FakeClock(billing, start=day(1), store=sql_url) as clock:
        await renew.start_many(["extend", "resume", "skip"], days=10, repeat=10)
        await renew.pause("resume")
        await clock.advance(days=1)
    assert fired == [("extend", day(12)), ("resume", day(12)), ("skip", day(21))]


async def test_a_firing_that_has_been_tried_keeps_its_id_through_a_pause(subscriber_on, sqlite_url):
    billing, tries = subscriber_on(None, zone="UTC"), []

    @billing.countdown("charge", retry=Retry(after=["3d"], on=KeyError))
    async def charge(due):
        tries.append((await billing.now(actual=True), due.at, due.attempt))
        raise KeyError

    async with FakeClock(billing, start=day(1), store=sqlite_url) as clock:
        await charge.start("k", days=20)
        await charge.fire("k")
        assert await charge.remaining("k") == 0
        await clock.advance(days=1)
        await charge.pause("k")
        await clock.advance(days=5)
        await charge.resume("k")
        await clock.advance(days=30)
    assert tries == [(day(1), day(21), 1), (day(9), day(21), 2)]


async def test_a_paused_key_that_is_fired_stays_paused(subscriber_on, sqlite_url):
    billing, fired = subscriber_on(None, zone="UTC"), []
    renew = billing.countdown("renew")(lambda due: fired.append(due.at))
    async with FakeClock(billing, start=day(1), store=sqlite_url) as clock:
        await renew.start("k", days=5, repeat=5)
        await renew.pause("k")
        await renew.fire("k")
        await clock.advance(days=20)
        assert (fired, (await renew.get("k")).state) == ([day(6)], "paused")
        assert (await renew.resume("k")).at == day(31)


async def test_a_pause_made_during_a_run_outlasts_its_failure_and_an_extension(
    subscriber_on, replica, sqlite_url
):
    billing, calls, go = subscriber_on(sqlite_url, zone="UTC"), [], asyncio.Event()

    @billing.countdown("renew", retry=Retry(after=["3d"], on=KeyError))
    async def renew(due):
        calls.append(due.at)
        await go.wait()
        if len(calls) == 1:
            raise KeyError

    await renew.start("k", days=1, repeat=10)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(lambda: calls)
    await renew.pause("k")
    go.set()
    await working
    await renew.extend("k", days=2)
    await running.hear("2027-05-01T00:00:00Z")
    left = await renew.get("k")
    assert (calls, left.at, left.state) == ([day(26)], day(28), "paused")
    await renew.resume("k")
    await running.hear("2027-05-04T00:00:00Z")
    assert (calls[1:], (await renew.get("k")).state) == ([day(3, 5)], "waiting")


@while_a_key_is_unlocked
async def test_a_pause_during_a_run_that_fails_holds_its_retries(subscriber_on, replica, store_url):
    billing, calls, go = subscriber_on(store_url, zone="UTC"), [], asyncio.Event()

    @billing.countdown("charge", concurrency=3, retry=Retry(after=["1d"], on=KeyError))
    async def charge(due):
        calls.append((due.key, due.at.day))
        await go.wait()
        if due.attempt == 1:
            raise KeyError

    await charge.start_many([Start("monthly", months=1, repeat=1, since="2027-02-26"), Start("once", days=1)])
    await charge.start("resumed", days=1)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(lambda: len(calls) == 3)
    for key in "monthly", "once", "resumed":
        await charge.pause(key)
    await charge.resume("resumed")
    go.set()
    await working
    await running.hear("2027-03-29T00:00:00Z")
    assert calls[3:] == [("resumed", 26)]
    assert [each.state for each in await billing.pending()] == ["paused", "paused"]
    for key in "monthly", "once":
        await charge.resume(key)
    await running.hear("2027-03-30T00:00:00Z")
    assert sorted(calls[4:]) == [("monthly", 26), ("once", 26)]
    assert [(each.key, each.state) for each in await billing.pending()] == [("monthly", "waiting")]


@on_postgresql
async def test_a_handler_whose_call_meets_a_locked_key_lets_later_work_pass(
    subscriber_on, replica, engine, caplog
):
    billing, fired = subscriber_on(engine), []
    charge = billing.countdown("charge")(lambda due: fired.append(due.key))
    plan = billing.countdown("plan")(lambda due, db: charge.start_sync("held", days=30))
    await plan.start("first", hours=1)
    await charge.start("later", days=1)
    running = await replica(billing)
    with Session(engine) as session:
        await charge.start("held", days=9, db=session)
        await running.hear(MIDNIGHT)
        assert (fired, running.worker.gauges()[0]) == (["later"], {"plan": 1})
        assert "plan/first/2027-03-25T16:00:00Z#1 waits for a row" in caplog.text
        session.commit()
    await until(lambda: plan.get_sync("first") is None)
    assert (await charge.get("held")).at.day == 23


@on_postgresql
async def test_a_plain_session_on_the_loop_waits_for_an_async_handler(subscriber_on, replica, engine):
    billing, began = subscriber_on(engine), asyncio.Event()

    @billing.countdown("charge")
    async def charge(due, db):
        began.set()
        await asyncio.sleep(0.3)

    await charge.start("k", days=1, repeat=1)
    working = asyncio.ensure_future((await replica(billing)).hear(MIDNIGHT))
    await began.wait()
    with Session(engine) as session, session.begin():
        with pytest.raises(RuntimeError, match="await the call without _sync"):
            charge.cancel_sync("k", db=session)
        await charge.cancel("k", db=session)
    await working
    assert await billing.pending() == []


async def test_a_countdown_started_after_a_retrys_delays_counts_from_then(subscriber_on):
    billing, seen = subscriber_on("memory://", zone="UTC"), []
    delete = billing.countdown("delete")(print)

    async def suspend(due):
        seen.extend([await billing.now(), await delete.start(due.key, days=7)])

    charge = billing.countdown("charge", retry=Retry(after=["1d", "3d"], on=KeyError, then=suspend))(
        lambda due: {}[0]
    )
    async with FakeClock(billing, start=day(1)) as clock:
        await charge.start("k", days=1)
        await clock.advance(days=6)
    assert seen == [day(2), day(13)]


@pytest.mark.parametrize("verb", ["skip", "fire"])
async def test_repeats_count_a_later_holiday_also_after_a_skip_or_a_fire(subscriber_on, verb):
    billing, holidays = subscriber_on("memory://", zone="UTC"), set()
    charge = billing.countdown("charge")(repr)
    async with FakeClock(billing, start=day(31, 1)) as clock:
        await charge.start("k", business_days=3, repeat=3, calendar=billing.calendar("uk", holidays=holidays))
        holidays.add(day(2, 2).date())
        await change(charge, verb, "k")
        await clock.advance(hours=1)
        assert (await charge.get("k")).at == day(9, 2)
