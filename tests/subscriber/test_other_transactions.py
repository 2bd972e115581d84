"""Handlers beside the application's own transactions."""

import asyncio

import pytest
from sqlalchemy import event, text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed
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
