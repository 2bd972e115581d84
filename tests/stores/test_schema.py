import asyncio
import warnings
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from haspassed import DayHasPassed, Subscriber
from haspassed.stores import make_store
from haspassed.testing import FakeClock
from tests.support.needs import need
from tests.support.postgres import Postgres, find_postgres


@pytest.fixture
def engine(sql_url):
    engine = sa.create_engine(sql_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    yield engine
    engine.dispose()


def load_version_1(engine):
    with engine.begin() as connection:
        for statement in (Path(__file__).parent / f"version_1/{engine.name}.sql").read_text().splitlines():
            connection.exec_driver_sql(statement)


def shape(engine, prefix):
    warnings.filterwarnings("ignore", "Skipped unsupported reflection")  # of an index on an expression
    inspector = sa.inspect(engine)
    return {
        table.removeprefix(prefix): (
            [
                (column["name"], str(column["type"]), column["nullable"])
                for column in inspector.get_columns(table)
            ],
            inspector.get_pk_constraint(table)["constrained_columns"],
            sorted(str(index["column_names"]) for index in inspector.get_indexes(table)),
        )
        for table in inspector.get_table_names()
        if table.startswith(prefix)
    }


async def follow(url, prefix="haspassed_", subscriber="s"):
    store = make_store(url, prefix)
    try:
        await store.write(subscriber, lambda tx: tx.follow(False))
    finally:
        await store.close()


async def test_tables_of_version_1_open_whole(sql_url, engine):
    load_version_1(engine)
    policies, days, fired = Subscriber("policies", zone="Europe/London"), [], []
    policies.on(DayHasPassed, name="close")(lambda tick: days.append(tick.date.day))
    expire = policies.countdown("expiry")(
        lambda due: fired.append((due.key, due.at.day, due.payload, due.attempt))
    )
    age = policies.counter("age")
    async with FakeClock(policies, store=sql_url) as clock:
        assert clock.now == datetime(2027, 3, 26, tzinfo=UTC)
        await clock.tick(DayHasPassed, times=7)
        assert await age.count("policy-1", DayHasPassed) == 8
        await expire.cancel(group="customer-7")
        assert await expire.remaining("policy-1") is None
    assert days == [26, 27, 28, 29, 30, 31, 1]
    assert fired == [
        ("bad", 26, None, 2),
        ("policy-1", 30, {"sum": 100}, 1),
        ("policy-1", 1, {"sum": 100}, 1),
    ]


async def test_migrated_tables_equal_new_ones_and_a_prefix_keeps_them_apart(sql_url, engine):
    load_version_1(engine)
    await follow(sql_url, "other_")
    assert len(shape(engine, "haspassed_")) == 5
    await make_store(engine, "haspassed_").migrate()
    assert shape(engine, "haspassed_") == (new := shape(engine, "other_"))
    assert [name for name, (_, primary_key, _) in new.items() if not primary_key] == []


async def test_a_newer_schema_is_refused_untouched(sql_url, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE haspassed_version (version integer)")
        connection.exec_driver_sql("INSERT INTO haspassed_version VALUES (99)")
    with pytest.raises(ValueError, match=r"schema version 99.*upgrade haspassed"):
        await follow(sql_url)
    assert sa.inspect(engine).get_table_names() == ["haspassed_version"]


async def test_replicas_that_start_together_create_the_tables_once(sql_url, engine):
    await asyncio.gather(*(follow(sql_url, subscriber=f"s{number % 3}") for number in range(6)))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM haspassed_version").all() == [(3,)]
        assert connection.exec_driver_sql("SELECT count(*) FROM haspassed_progress").scalar() == 3


async def test_nothing_is_opened_at_import_and_reading_creates_nothing(tmp_path):
    policies = Subscriber("policies", zone="UTC", store=f"sqlite:///{tmp_path}/p.db")
    expire = policies.countdown("expiry")(print)
    assert list(tmp_path.iterdir()) == []
    assert await expire.remaining("k") is None
    assert (tmp_path / "p.db").stat().st_size == 0


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("policies.db", "not a URL"),
        ("sqlite://", "another database on each connection"),
        ("mysql://app:hunter2@127.0.0.1/app", "cannot be kept in mysql"),
        ("postgresql://app:p@hunter2@127.0.0.1/app", "%40"),
        ("postgresql://app:hunter2/app", "not a URL"),
    ],
)
def test_a_bad_store_is_named_without_its_password(url, message):
    with pytest.raises(ValueError, match=message) as refused:
        make_store(url, "haspassed_")
    assert "hunter2" not in str(refused.value)


def test_the_first_call_after_a_database_restart_works():
    with Postgres(need(find_postgres(), "PostgreSQL's initdb")) as postgres, postgres.database() as url:
        policies = Subscriber("policies", zone="UTC", store=url.replace("postgresql:", " Postgres:"))
        expire = policies.countdown("expiry")(print)
        expire.start_sync("before", at="2100-01-01T00:00Z")
        postgres.crash()
        postgres.start()
        expire.start_sync("after", at="2100-01-01T00:00Z")
        assert expire.remaining_sync("before") == expire.remaining_sync("after") > 0
        asyncio.run(policies._access.store.close())
