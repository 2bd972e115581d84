"""Databases and engines that are set up in other ways than the usual."""

import asyncio
import queue
import random
import re
import sys
import time
from contextlib import asynccontextmanager
from urllib.parse import quote
from uuid import uuid4

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from haspassed.rabbitmq.connection import Broker
from haspassed.stores import urls
from haspassed.testing.node import free_port
from tests.subscriber.rig import write

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
MIDNIGHT = "2027-03-26T00:00:00Z"
SCHEMAS = "SELECT schemaname FROM pg_tables WHERE tablename = 'haspassed_work' ORDER BY 1"


def execute(engine, *statements):
    with engine.begin() as connection:
        results = [connection.exec_driver_sql(each) for each in statements]
        return results[-1].scalars().all() if results[-1].returns_rows else None


@asynccontextmanager
async def another(engine, driver, **options):
    create = create_async_engine if driver in ("asyncpg", "aiosqlite") else sa.create_engine
    given = create(engine.url.set(drivername=f"{engine.name}+{driver}"), **options)
    try:
        yield given
    finally:
        given.dispose() if isinstance(given, sa.Engine) else await given.dispose()


@on_postgresql
async def test_a_publication_of_all_tables(does_it_all, engine):
    execute(engine, "CREATE PUBLICATION everything FOR ALL TABLES")
    await does_it_all(engine)


@on_postgresql
async def test_psycopg2_works_and_pg8000_is_refused_by_name(does_it_all, engine):
    async with another(engine, "psycopg2") as given:
        await does_it_all(given)
    async with another(engine, "pg8000", connect_args={"timeout": 5}) as given:
        with pytest.raises(ValueError, match=r"cannot use the driver pg8000.*psycopg"):
            await does_it_all(given)


@on_postgresql
@pytest.mark.parametrize("is_sync_first", [False, True])
async def test_every_connection_has_the_tables_of_the_given_engine(
    subscriber_on, replica, engine, books, is_sync_first
):
    execute(engine, "CREATE SCHEMA app", "CREATE TABLE app.books (line text)")
    async with another(engine, "asyncpg", connect_args={"server_settings": {"search_path": "app"}}) as given:
        policies = subscriber_on(given)
        expire = policies.countdown("expiry")(lambda due, db: write(db, due.key))
        if not is_sync_first:
            await expire.get("awaited")
        expire.start_sync("sync", days=1)
        await expire.start("awaited", days=1)
        await (running := await replica(policies)).hear(MIDNIGHT)
        await running.stop()
    assert (execute(engine, SCHEMAS), books()) == (["app"], [])
    assert execute(engine, "SELECT line FROM app.books") == ["awaited", "sync"]


@on_postgresql
async def test_a_url_that_leads_elsewhere_than_its_engine_is_refused(subscriber_on, engine):
    url = engine.url.set(drivername="postgresql+asyncpg", database="postgres")
    given = create_async_engine(url, connect_args={"database": engine.url.database})
    expire = subscriber_on(given).countdown("expiry")(print)
    with pytest.raises(ValueError, match="its URL alone leads to 'postgres'"):
        expire.start_sync("k", days=1)
    assert execute(engine, SCHEMAS) == ["public"]
    await given.dispose()


@on_postgresql
async def test_a_handlers_call_reaches_the_schema_of_the_subscriber_that_it_names(
    subscriber_on, replica, engine
):
    execute(engine, "CREATE SCHEMA app")
    async with another(engine, "psycopg", connect_args={"options": "-c search_path=app"}) as given:
        policies, billing = subscriber_on(engine), subscriber_on(given, "billing")
        charge = billing.countdown("charge")(print)
        await policies.countdown("expiry")(lambda due: charge.start_sync("c", days=1)).start("k", days=1)
        await (await replica(policies)).hear(MIDNIGHT)
        assert await charge.remaining("c") == 1


@on_postgresql
@pytest.mark.parametrize(
    "options",
    [
        {"execution_options": {"schema_translate_map": {None: "tenant"}}},
        {"connect_args": {"options": "-c search_path=tenant"}},
    ],
)
async def test_a_tenants_session_starts_a_key(subscriber_on, engine, options):
    execute(engine, "CREATE SCHEMA tenant")
    expire = subscriber_on(engine).countdown("expiry")(print)
    async with another(engine, "psycopg", **options) as tenants:
        with Session(tenants) as db, db.begin():
            expire.start_sync("k", days=1, db=db)
    assert (await expire.remaining("k"), execute(engine, SCHEMAS)) == (1, ["public"])


@on_postgresql
async def test_a_role_that_was_taken_on_frees_a_frozen_replicas_key(subscriber_on, replica, engine):
    login, owner = (f"{name}_{uuid4().hex[:8]}" for name in ("login", "owner"))
    roles = f"CREATE ROLE {owner}", f"CREATE ROLE {login} LOGIN NOINHERIT IN ROLE {owner}"
    execute(engine, *roles, f"GRANT ALL ON SCHEMA public TO {owner}")
    given = sa.create_engine(engine.url.set(username=login), connect_args={"options": f"-c role={owner}"})
    running = await replica(subscriber_on(given))

    def end(tx):
        tx.end_transactions(7)
        return tx.workers()  # it has the owner's rights again

    with given.connect() as frozen:
        frozen.exec_driver_sql("SELECT pg_advisory_xact_lock_shared(CAST(7 AS bigint))")
        await running.worker.link.once(end)
        with pytest.raises(sa.exc.OperationalError):
            frozen.exec_driver_sql("SELECT pg_sleep(5)")
    await running.stop()
    given.dispose()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
async def test_a_database_that_is_not_in_utf8_is_refused_by_name(subscriber_on, postgres, encoding):
    with postgres.database(f"ENCODING '{encoding}' TEMPLATE template0") as url:
        policies = subscriber_on(url)
        with pytest.raises(ValueError, match=f"has the encoding {encoding}.*UTF8"):
            await policies.run("local://")
        with pytest.raises(ValueError, match=f"has the encoding {encoding}"):
            await policies.countdown("expiry")(print).start("k", days=1)
        await policies._access.store.close()


async def test_so_are_connections_that_are_not(subscriber_on, postgresql_url):
    with pytest.raises(ValueError, match="client_encoding LATIN1"):
        await subscriber_on(f"{postgresql_url}?client_encoding=latin1").run("local://")


@on_postgresql
async def test_pages_need_no_float_digits(subscriber_on, replica, engine, host_time):
    async with another(engine, "psycopg", connect_args={"options": "-c extra_float_digits=0"}) as given:
        policies = subscriber_on(given)
        await policies.countdown("expiry")(lambda due: 1 / 0).start_many(list("abcde"), days=1)
        host_time.set("2027-03-26T00:00:00.123456Z")
        await (running := await replica(policies)).hear(MIDNIGHT)
        await running.stop()
        seen = []
        while page := await policies.pending(state="failing", limit=2, after=seen[-1] if seen else None):
            seen += page
            assert len(seen) <= 5
    assert [each.key for each in seen] == list("abcde")


@on_sqlite
@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has autocommit= from Python 3.12")
@pytest.mark.parametrize("driver", ["pysqlite", "aiosqlite"])
@pytest.mark.parametrize("autocommit", [True, False])
async def test_sqlite3s_own_autocommit(does_it_all, engine, driver, autocommit):
    async with another(engine, driver, connect_args={"autocommit": autocommit}) as given:
        await does_it_all(given)


async def test_a_callers_connection_in_autocommit_stores_all_of_a_call_or_none(subscriber_on, engine):
    policies = subscriber_on(engine)
    expire = policies.countdown("expiry")(print)

    def fail_late(tx):
        tx.cancel("expiry", key="k")
        raise KeyError

    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as db:
        expire.start_sync("k", days=1, db=db)
        with pytest.raises(KeyError):
            await policies._access.store.write("policies", fail_late, db)
    assert await expire.remaining("k") == 1


@on_sqlite
async def test_the_application_writes_between_the_handlers_of_a_backlog(
    subscriber_on, replica, engine, books, monkeypatch
):
    monkeypatch.setattr("haspassed.subscriber.worker.write_gaps.GAP", 0.5)  # enough on a busy machine
    policies = subscriber_on(engine)

    @policies.countdown("expiry")
    def expire(due, db):
        write(db, "handler")
        began.put_nowait(None)
        time.sleep(0.2)

    def sell():
        for _ in range(2):
            began.get()
            with engine.begin() as db:
                write(db, "sold")

    began = queue.Queue()
    await expire.start_many(list("abc"), days=1)
    await asyncio.gather((await replica(policies)).hear(MIDNIGHT), asyncio.to_thread(sell))
    assert books() == ["handler", "sold", "handler", "sold", "handler"]


@on_postgresql
async def test_a_password_with_a_comma(does_it_all, sql_url):
    await does_it_all(sql_url.replace("@", ":s3c,ret@"))


def test_no_part_of_a_password_is_taken_for_another_part_of_a_url():
    """A URL is refused, or is read with the password whole. Only then can no message hold a piece of it."""
    rng, port = random.Random(19), free_port()
    for _ in range(3000):
        password = "".join(rng.choice(["Zq", "77", *",,@@/?#:&= %[]"]) for _ in range(rng.randint(1, 6)))
        hosts = rng.choice([f"127.0.0.1:{port}", f"127.0.0.1:{port},127.0.0.1:{port}"])
        for scheme, read in ("postgresql", urls.parse), ("amqp", lambda url: Broker(url, "x")):
            text = f"{scheme}://app:{password}@{hosts}/billing"
            try:
                shown = f"{read(text)} {urls.shown(text) if read is urls.parse else ''}".replace(
                    str(port), ""
                )
            except ValueError as error:
                shown = str(error)
            assert not re.search("Zq|77", shown, re.IGNORECASE), text
        assert urls.parse(f"postgresql://app:{quote(password, safe='')}@{hosts}/b").password == password


def test_nor_is_one_in_the_query():
    assert urls.shown("postgresql://app@db:5432/b?password=correct horse") == "postgresql://app@db:5432/b"
    with pytest.raises(ValueError, match="%40"):
        urls.parse("postgresql://app@db:5432/b?password=se@cret")


@on_postgresql
async def test_a_search_path_that_misses_the_tables_of_another_schema_is_named(subscriber_on, engine, caplog):
    with engine.begin() as connection:
        connection.execute(sa.text('CREATE SCHEMA "a%b"'))
    await subscriber_on(engine).countdown("expiry")(print).start("k", days=1)
    async with another(engine, "psycopg", connect_args={"options": "-c search_path=a%b"}) as given:
        await subscriber_on(given).countdown("expiry")(print).start("k", days=1)
    assert execute(engine, SCHEMAS) == ["a%b", "public"]
    assert caplog.text.count("though the schema 'public' has some") == 1
