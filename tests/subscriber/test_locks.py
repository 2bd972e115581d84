"""Whoever holds a lock, only what needs it waits, and never in silence or for ever."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from prometheus_client import CollectorRegistry
from sqlalchemy.ext.asyncio import create_async_engine

from haspassed.subscriber import access
from haspassed.subscriber.worker import attempt, step
from haspassed.subscriber.worker.slots import MOST_HUNG
from tests.subscriber.rig import write
from tests.support.processes import until

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)
MIDNIGHT = "2027-03-26T00:00:00Z"


def connections(engine, condition):
    with engine.connect() as connection:
        ours = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return connection.exec_driver_sql(f"{ours} AND {condition}").scalar()


def locked_work(subscriber):
    registry = CollectorRegistry()
    registry.register(subscriber.metrics())
    return registry.get_sample_value("haspassed_locked_work", {"subscriber": "policies", "handler": "expiry"})


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_calls_that_wait_for_a_handlers_lock_cannot_hold_it_up(
    subscriber_on, replica, sql_url, books, kind
):
    policies, began, go = subscriber_on(sql_url), threading.Event(), threading.Event()

    def plain(due, db):
        began.set()
        go.wait(30)
        write(db, expire.remaining_sync("other"))

    async def awaited(due, db):
        began.set()
        await until(go.is_set)
        await write(db, await expire.remaining("other"))

    expire = policies.countdown("expiry")(plain if kind == "plain" else awaited)
    await expire.start("k", days=1)
    await expire.start("other", days=3)
    working = asyncio.ensure_future((await replica(policies)).hear(MIDNIGHT))
    await until(began.is_set)
    calls = asyncio.gather(*(expire.cancel("k") for _ in range(40)))
    await asyncio.sleep(0)
    go.set()
    async with asyncio.timeout(20):
        await asyncio.gather(working, calls)
    assert books() == ["2"]


@on_postgresql
@pytest.mark.parametrize("concurrency", [None, 2])
async def test_an_uncommitted_start_holds_back_only_its_key(
    subscriber_on, replica, engine, monkeypatch, caplog, concurrency
):
    monkeypatch.setattr(step, "LOCK_PATIENCE", 0.1)
    policies, done = subscriber_on(engine), []
    expire = policies.countdown("expiry", concurrency=concurrency)(lambda due: done.append(due.key))
    await expire.start_many([*"abc"], days=1)
    running = await replica(policies)
    with engine.connect() as application:
        await expire.start("a", days=9, db=application)
        await running.hear(MIDNIGHT)
        assert (sorted(done), locked_work(policies)) == (["b", "c"], 1)
        assert "key 'a' of 'expiry' is due, and waits for a lock" in caplog.text
    await running.wait(0)
    assert (done[2:], locked_work(policies)) == (["a"], 0)


@on_postgresql
@pytest.mark.parametrize(("end", "left"), [("commit", 9), ("rollback", None)])
async def test_a_finished_key_that_the_application_holds_lets_later_work_pass(
    subscriber_on, replica, engine, monkeypatch, caplog, end, left
):
    monkeypatch.setattr(attempt, "LOCK_PATIENCE", 0.1)
    policies, done, go = subscriber_on(engine), [], asyncio.Event()
    expire = policies.countdown("expiry")(lambda due: done.append(due.key) or go.wait())
    await expire.start_many([*"ab"], days=1)
    working = asyncio.ensure_future((await replica(policies)).hear(MIDNIGHT))
    await until(lambda: done)
    with engine.connect() as application:
        await expire.start("a", days=9, db=application)
        go.set()
        await working
        assert (done, locked_work(policies)) == (["a", "b"], 1)
        assert "waits for a row that another transaction holds" in caplog.text
        getattr(application, end)()
    await until(lambda: not locked_work(policies))
    assert await expire.remaining("a") == left


async def test_a_handlers_own_thread_is_told_to_pass_db(subscriber_on, replica, sql_url, monkeypatch):
    monkeypatch.setattr(access, "WARN_AFTER", 0.05)
    monkeypatch.setattr(access, "LONGEST_WAIT", 0.05)
    policies, errors = subscriber_on(sql_url), []

    @policies.countdown("expiry")
    def expire(due, db):
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(expire.start_sync, due.key, days=2).exception())
            pool.submit(expire.start_sync, due.key, days=3, db=db).result()

    await expire.start("k", days=1)
    await (await replica(policies)).hear(MIDNIGHT)
    assert ("pass its session as db=db" in str(errors[0]), await expire.remaining("k")) == (True, 3)


@pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
async def test_a_call_that_waits_for_its_callers_sqlite_lock_is_told_to_pass_db(
    subscriber_on, sql_url, engine
):
    expire = subscriber_on(f"{sql_url}?timeout=0.1").countdown("expiry")(print)
    await expire.start("first", days=1)
    with engine.begin() as connection:
        write(connection, "sold")
        with pytest.raises(sa.exc.OperationalError, match=r"one writer.* pass db="):
            await expire.start("k", days=1)


@on_postgresql
async def test_hung_threads_are_capped_and_their_connections_closed(
    subscriber_on, replica, sql_url, engine, books, caplog
):
    policies, go, hung = subscriber_on(sql_url), threading.Event(), []
    expire = policies.countdown("expiry", timeout=0.05)(
        lambda due, db: (write(db, due.key), hung.append(due.key), go.wait(60))
    )
    other = policies.countdown("other")(lambda due, db: write(db, "other"))
    await expire.start_many(map(str, range(150)), days=1)
    await other.start("k", days=1)
    try:
        await (await replica(policies)).hear(MIDNIGHT)
        assert (0 < len(hung) <= MOST_HUNG, books()) == (True, ["other"])
        assert "'expiry' starts nothing more" in caplog.text
        await until(lambda: not connections(engine, "state LIKE 'idle in transaction%%'"), 5)
    finally:
        go.set()


async def test_plain_runs_reuse_their_thread(subscriber_on, replica, sql_url):
    policies, threads = subscriber_on(sql_url), []
    expire = policies.countdown("expiry")(lambda due, db: threads.append(threading.current_thread()))
    await expire.start_many(map(str, range(20)), days=1)
    await (await replica(policies)).hear(MIDNIGHT)
    assert threads == [threads[0]] * 20


@pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("given", ["url", "async engine"])
async def test_a_stop_while_a_transaction_begins_frees_sqlites_lock(
    subscriber_on, replica, sql_url, engine, given
):
    """The stop comes at each statement in turn, from the first claim to the handler's commit."""
    own = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
    policies, loop, stop = subscriber_on(sql_url if given == "url" else own), asyncio.get_running_loop(), {}

    @policies.countdown("expiry")
    async def expire(due, db):
        await write(db, due.key)

    def count(*_):
        stop["after"] -= 1
        if stop["after"] == 0:
            loop.call_soon_threadsafe(stop["now"].set)

    for statements in range(1, 20):
        await expire.start("k", at="2027-03-25T16:00:00Z")
        running = await replica(policies)
        await running.store_time(MIDNIGHT)
        stop.update(after=statements, now=asyncio.Event())
        sa.event.listen(sa.Engine, "before_cursor_execute", count)
        try:
            working = asyncio.ensure_future(running.wait(0))
            working.add_done_callback(lambda _, now=stop["now"]: now.set())
            await stop["now"].wait()
            working.cancel()
            await running.stop()
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", count)
        with engine.connect() as connection:
            await asyncio.to_thread(connection.exec_driver_sql, "BEGIN IMMEDIATE")
    await own.dispose()
