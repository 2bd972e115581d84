"""Drivers, URLs, poolers, and connections that go wrong."""

import asyncio
import sqlite3
import threading

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from haspassed.stores import transactions
from haspassed.stores.records import Conflict
from haspassed.testing.node import free_port
from tests.chaos.proxy import Proxy
from tests.subscriber.rig import write
from tests.support.pgbouncer import through
from tests.support.processes import until

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)
MIDNIGHT = "2027-03-26T00:00:00Z"


@pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE"])
@pytest.mark.parametrize("driver", ["pysqlite", "aiosqlite"])
async def test_a_sqlite_engine_that_sends_its_own_begin(does_it_all, engine, begin, driver):
    create = sa.create_engine if driver == "pysqlite" else create_async_engine
    given = create(engine.url.set(drivername=f"sqlite+{driver}"))
    target = getattr(given, "sync_engine", given)
    sa.event.listen(target, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
    sa.event.listen(target, "begin", lambda connection: connection.exec_driver_sql(begin))
    await does_it_all(given)
    given.dispose() if given is target else await given.dispose()


@on_postgresql
async def test_an_asyncpg_engine_with_its_own_options(does_it_all, sql_url):
    url = sql_url.replace("postgresql:", "postgresql+asyncpg:")
    given = create_async_engine(f"{url}?ssl=prefer&prepared_statement_cache_size=0")
    await does_it_all(given)
    await given.dispose()


@on_postgresql
async def test_a_url_with_several_hosts(does_it_all, sql_url):
    await does_it_all(sql_url.replace("@", f"@127.0.0.1:{free_port()},") + "?target_session_attrs=read-write")


@on_postgresql
async def test_pgbouncer_needs_no_setting(does_it_all, pgbouncer_url):
    await does_it_all(pgbouncer_url)


async def test_processes_behind_pgbouncer_never_run_each_others_statements(subscriber_on, pgbouncer_url):
    """Each subscriber has connections of its own, as a process has, and they meet on the pooler's."""
    reader, canceller = (subscriber_on(pgbouncer_url).countdown("expiry")(print) for _ in range(2))
    for number in range(1, 21):
        await reader.start(f"live {number}", days=number)
        await canceller.start(f"other {number}", days=1)
    for number in range(1, 21):
        await canceller.cancel(f"other {number}")
        assert [await reader.remaining(f"{kind} {number}") for kind in ("live", "other")] == [number, None]


@on_postgresql
async def test_a_pooler_that_is_smaller_than_the_concurrency_is_a_wait(
    subscriber_on, replica, pgbouncer_url, books
):
    policies = subscriber_on(pgbouncer_url)
    expire = policies.countdown("expiry", concurrency=15)(
        lambda due, db: (write(db, due.key), db.execute(sa.text("SELECT pg_sleep(0.02)")))
    )
    await expire.start_many(map(str, range(60)), days=1)
    await (await replica(policies)).hear(MIDNIGHT)
    assert sorted(map(int, books())) == list(range(60))


@on_postgresql
async def test_a_database_that_was_read_only_is_written_to_again(
    subscriber_on, replica, sql_url, engine, books
):
    def set_read_only(value):
        with engine.begin() as connection:
            connection.exec_driver_sql(
                f"ALTER DATABASE {engine.url.database} SET default_transaction_read_only = {value}"
            )

    policies = subscriber_on(sql_url)
    expire = policies.countdown("expiry")(lambda due, db: write(db, due.key))
    running = await replica(policies)
    await running.store.close()
    set_read_only("on")
    for _ in range(2):  # which leaves read-only sessions in both pools
        with pytest.raises(sa.exc.DBAPIError, match="read-only"):
            await expire.start("refused", days=1)
    await asyncio.gather(*(expire.remaining("k") for _ in range(5)))
    session = running.store.session("policies", asynchronous=False)
    await session.begin(lambda tx: None)
    await session.close()
    set_read_only("off")
    await expire.start("k", days=1)
    await running.hear(MIDNIGHT)
    assert books() == ["k"]


@on_postgresql
async def test_a_start_whose_answer_is_lost_is_never_sent_again(
    subscriber_on, replica, sql_url, engine, books
):
    policies = subscriber_on(sql_url)
    fired = policies.countdown("expiry")(lambda due, db: write(db, due.key))
    running = await replica(policies)
    async with Proxy([engine.url.port]) as proxy:
        expire = subscriber_on(through(sql_url, proxy.port)).countdown("expiry")(print)
        await expire.start("first", days=9)
        with proxy.black_hole_after(b"COMMIT\0"):
            starting = asyncio.ensure_future(expire.start("k", days=1))
            await until(lambda: fired.remaining("k"))
            await running.hear(MIDNIGHT)
            assert not starting.done()
            proxy.cut()
        with pytest.raises(sa.exc.OperationalError):
            await starting
        await running.hear("2027-03-28T00:00:00Z")
    assert books() == ["k"]


@on_postgresql
@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
@pytest.mark.parametrize("moment", ["begin", "statement", "commit", "rollback"])
async def test_own_calls_on_a_silent_connection_end_and_the_next_reconnects(
    subscriber_on, replica, sql_url, engine, monkeypatch, driver, moment
):
    async with Proxy([engine.url.port]) as proxy:
        url = through(sql_url, proxy.port)
        given = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))
        running = await replica(subscriber_on(given if driver == "asyncpg" else url))
        silence = proxy.black_hole()

        def action(tx):
            silence.__enter__()
            if moment == "rollback":
                raise Conflict
            return moment == "statement" and tx.progress()

        with monkeypatch.context() as patch:
            patch.setattr(transactions, "FIRST_ANSWER", 0.3)
            if moment == "begin":
                silence.__enter__()
            try:
                with pytest.raises(Conflict if moment == "rollback" else TimeoutError):
                    await asyncio.ensure_future(running.store.work("policies", 1, action, "together", 0.3))
            finally:
                silence.__exit__(None, None, None)
        await running.hear(MIDNIGHT)
        await running.stop()
        await given.dispose()


@on_postgresql
@pytest.mark.parametrize("noticed", ["on an old connection", "on connecting"])
async def test_a_handler_whose_connection_stays_silent_is_cut_off_and_run_again(
    subscriber_on, replica, sql_url, engine, books, monkeypatch, noticed
):
    """New connections work again, and the heartbeat itself never met the silence."""
    began, go, ports = threading.Event(), threading.Event(), []
    async with Proxy([engine.url.port]) as lost, Proxy(ports) as front:
        ports.append(lost.port)
        policies = subscriber_on(through(sql_url, front.port) + "?connect_timeout=2")
        expire = policies.countdown("expiry")(
            lambda due, db: (began.set(), go.wait(30), write(db, due.attempt))
        )
        await expire.start("k", days=1)
        running = await replica(policies)
        running.stop_beating()
        await running.store_time(MIDNIGHT)
        await running.worker._step(0)
        await until(began.is_set)
        if noticed == "on connecting":
            running.store._engines.get("calls").dispose()
        with lost.black_hole():
            go.set()
            with monkeypatch.context() as patch:
                patch.setattr(transactions, "FIRST_ANSWER", 0.3)
                with pytest.raises(TimeoutError):
                    await running.worker.link.once(lambda tx: tx.progress())
            ports[:] = [engine.url.port]
            await running.worker.heartbeat.beat()
            async with asyncio.timeout(15):
                await running.wait(0)
                await running.wait(1)
            assert books() == ["2"]
            await running.stop()


@on_postgresql
@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
async def test_an_engines_own_ping_on_a_silent_connection_ends(
    subscriber_on, sql_url, engine, monkeypatch, driver
):
    async with Proxy([engine.url.port]) as proxy:
        url = through(sql_url, proxy.port).replace("postgresql:", f"postgresql+{driver}:")
        given = (sa.create_engine if driver == "psycopg" else create_async_engine)(url, pool_pre_ping=True)
        expire, dropped = subscriber_on(given).countdown("expiry")(print), []
        sa.event.listen(getattr(given, "sync_engine", given), "invalidate", lambda *_: dropped.append(True))
        await expire.start("k", days=1)
        with monkeypatch.context() as patch, proxy.black_hole():
            patch.setattr(transactions, "FIRST_ANSWER", 0.3)
            asking = asyncio.ensure_future(expire.remaining("k"))
            await until(lambda: dropped, 10)
        assert await asking == 1
        given.dispose() if driver == "psycopg" else await given.dispose()


@on_postgresql
async def test_a_subscriber_needs_no_more_connections_than_the_manual_says(
    subscriber_on, replica, sql_url, engine
):
    policies, opened = subscriber_on(sql_url), []
    charge = policies.countdown("charge", concurrency=10)(lambda due, db: write(db, due.key))
    mail = policies.countdown("mail", concurrency=50)(repr)
    sa.event.listen(sa.Pool, "connect", count := lambda *_: opened.append(True))
    try:
        await charge.start_many(map(str, range(60)), days=1)
        await mail.start_many(map(str, range(100, 160)), days=1)
        await (await replica(policies)).hear(MIDNIGHT)
        assert len(opened) <= 10 + 7
        await asyncio.gather(*(call("k") for call in [mail.cancel, mail.remaining] * 50))
        assert len(opened) <= 10 + 7 + 16
    finally:
        sa.event.remove(sa.Pool, "connect", count)


def test_a_sqlite_that_is_too_old_is_refused(subscriber_on, sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(ValueError, match=r"needs SQLite 3\.30 or later, and this Python has 3\.26\.0"):
        subscriber_on(sqlite_url).countdown("expiry")(print).start_sync("k", days=1)
