"""Handlers beside the application's own transactions."""

import asyncio
from contextvars import Context

import pytest
from sqlalchemy import event, text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed
from tests.subscriber.rig import write
from tests.support.processes import until

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


@on_postgresql
@pytest.mark.parametrize("which", [{"key": "k"}, {"group": "g"}])
@pytest.mark.parametrize("repeat", [30, None], ids=["repeats", "restarts itself"])
async def test_a_cancel_that_waited_for_a_handler_cancels_what_it_left(
    subscriber_on, replica, engine, which, repeat
):
    policies, cancelling = subscriber_on(engine), []

    def somebody_waits():
        with engine.connect() as connection:
            waits = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND "
            return connection.scalar(text(f"{waits} wait_event_type = 'Lock'"))

    def cancel():
        with Session(engine) as session, session.begin():
            bill.cancel_sync(**which, db=session)

    @policies.countdown("bill")
    async def bill(due, db):
        cancelling.append(asyncio.get_running_loop().run_in_executor(None, cancel))
        await until(somebody_waits)
        if not repeat:
            await bill.start("k", days=30, group="g")

    await bill.start("k", days=1, repeat=repeat, group="g")
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    await cancelling[0]
    assert await bill.remaining("k") is None


async def test_a_handler_that_restarts_its_key_in_its_own_session_loses_no_call(
    subscriber_on, replica, engine
):
    policies = subscriber_on(engine)
    remind = policies.countdown("reminder")(print)

    @policies.countdown("renewal")
    def renew(due):
        remind.start_sync(due.key, days=27)
        with Session(engine) as session, session.begin():
            renew.start_sync(due.key, days=30, db=session)

    await renew.start("k", days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert (await remind.remaining("k"), await renew.remaining("k")) == (27, 30)


async def test_a_hook_in_the_last_flush_is_part_of_the_run(subscriber_on, replica, engine):
    policies = subscriber_on(engine)
    expire = policies.countdown("expiry")(print)

    @policies.on(DayHasPassed, missed="latest")
    def sell(tick, db):
        event.listen(db, "before_commit", lambda _: expire.start_sync("k", hours=24))

    await (await replica(policies)).hear("2027-03-26T10:00:00Z")
    assert await expire.remaining("k") == 14


async def test_a_session_on_another_database_is_refused(subscriber_on, engine, tmp_path):
    expire = subscriber_on(f"sqlite:///{tmp_path}/other.db").countdown("expiry")(print)
    with (
        Session(engine) as session,
        pytest.raises(ValueError, match="not the database of the subscriber's store"),
    ):
        await expire.start("k", days=1, db=session)


@on_postgresql
async def test_an_engine_may_put_the_tables_in_a_schema(subscriber_on, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA timers")
    mapped = engine.execution_options(schema_translate_map={None: "timers"})
    for key in "ab":
        expire = subscriber_on(mapped).countdown("expiry")(print)
        await expire.start(key, days=1)
    assert await expire.remaining("a") == 1


async def test_a_finished_key_is_committed_before_the_next_begins(subscriber_on, replica, store_url):
    policies, done, go = subscriber_on(store_url), [], asyncio.Event()

    @policies.countdown("expiry")
    async def expire(due):
        done.append(due.key)
        if due.key == "30" and due.attempt == 1:
            await go.wait()
            raise ConnectionError

    keys = [f"{number:02}" for number in range(40)]
    await expire.start_many(keys, days=1)
    working = asyncio.ensure_future((running := await replica(policies)).hear("2027-03-26T00:00:00Z"))
    await until(lambda: "30" in done)
    await expire.start("20", days=3, replace=False)
    await expire.cancel("10")
    go.set()
    await working
    await running.wait(1)
    assert (done, await expire.remaining("20")) == ([*keys, "30"], 3)


async def test_a_cancel_wins_over_a_handler_that_uses_a_session_of_its_own(subscriber_on, replica, engine):
    policies = subscriber_on(engine)
    remind = policies.countdown("reminder")(print)

    @policies.countdown("renewal")
    def renew(due):
        with Session(engine) as session, session.begin():
            remind.start_sync(due.key, days=27, db=session)
        renew.start_sync(due.key, days=30)
        Context().run(renew.cancel_sync, due.key)  # as from elsewhere

    await renew.start("k", days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert (await remind.remaining("k"), await renew.remaining("k")) == (27, None)


@on_postgresql
async def test_subscribers_of_one_name_in_two_schemas_never_meet(
    subscriber_on, replica, engine, books, host_time
):
    go, began, working = asyncio.Event(), [], []

    async def close(tick, db):
        began.append(tick)
        await go.wait()
        await write(db, tick.date)

    for count, schema in enumerate(["blue", "green"], 1):
        host_time.set("2027-03-25T15:00:00Z")
        with engine.begin() as connection:
            connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        policies = subscriber_on(engine.url.update_query_dict({"options": f"-csearch_path={schema},public"}))
        policies.on(DayHasPassed)(close)
        running = await replica(policies)
        await running.outlive()
        await running.store_time("2027-03-26T00:00:00Z")
        working.append(asyncio.ensure_future(running.wait(0)))
        await until(lambda count=count: len(began) == count)
    go.set()
    await asyncio.gather(*working)
    assert (books(), len(began)) == (["2027-03-25"] * 2, 2)
