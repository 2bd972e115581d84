import importlib
import pkgutil
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from haspassed import Subscriber
from haspassed.stores import make_store
from haspassed.stores.migrations import VERSION
from haspassed.stores.store import blocking
from haspassed.testing import FakeClock
from tests.stores.test_schema import engine, load_version_1  # noqa: F401
from tests.support.django import django_database

CATALOGUES = {
    "sqlite": "SELECT name, sql FROM sqlite_master",
    "postgresql": """
        SELECT table_name::text, concat_ws(' ', ordinal_position, column_name, data_type, is_nullable,
                                           column_default, collation_name)
        FROM information_schema.columns UNION ALL SELECT indexname, indexdef FROM pg_indexes
    """,
}


def catalogue(engine, prefix):  # noqa: F811
    """All that the database knows of the tables and their indexes, and the rows that say which they are."""
    with engine.connect() as connection:
        rows = connection.exec_driver_sql(CATALOGUES[engine.name]).all()
        numbers = connection.exec_driver_sql(f"SELECT * FROM {prefix}version").all()
    found = ("".join(f"{name} {text}".replace(prefix, "").split()) for name, text in rows if prefix in name)
    return sorted(found), numbers


@pytest.mark.parametrize("adopted", [False, True])
def test_the_tables_equal_the_stores_own(sql_url, engine, adopted):  # noqa: F811
    blocking(make_store(engine, "stores_own_").migrate)()
    if adopted:
        load_version_1(engine)
    for _ in range(2):
        with django_database(sql_url):
            assert catalogue(engine, "haspassed_") == catalogue(engine, "stores_own_")
    assert len(catalogue(engine, "haspassed_")[0]) > 20


def test_the_releases_keys_fire_after_their_tables_are_adopted(sql_url, engine):  # noqa: F811
    load_version_1(engine)
    with django_database(sql_url) as alias:
        policies, fired = Subscriber("policies", zone="Europe/London", store=f"django://{alias}"), []
        policies.countdown("expiry")(lambda due: fired.append((due.key, due.at.day, due.payload)))
        with FakeClock(policies) as clock:
            assert clock.now == datetime(2027, 3, 26, tzinfo=UTC)
            clock.advance_sync(days=5)
    assert fired == [("bad", 26, None), ("policy-1", 30, {"sum": 100})]


def test_each_version_since_the_second_has_its_migration():
    migrations = importlib.import_module("haspassed.django.migrations")
    assert len(list(pkgutil.iter_modules(migrations.__path__))) == VERSION - 1


def test_tables_that_are_missing_or_newer_are_refused(sql_url, engine):  # noqa: F811
    with django_database(sql_url, migrated=False) as alias:
        expire = Subscriber("policies", zone="UTC", store=f" Django://{alias}/").countdown("expiry")(print)
        with pytest.raises(ValueError, match=r"run manage\.py migrate"):
            expire.start_sync("k", days=1)
        assert sa.inspect(engine).get_table_names() == []
        with django_database(sql_url), engine.begin() as connection:
            connection.exec_driver_sql("UPDATE haspassed_version SET version = 99")
        with pytest.raises(ValueError, match="schema version 99"):
            expire.start_sync("k", days=1)
    with pytest.raises(ValueError, match="schema version 99"), django_database(sql_url):
        pass


def test_what_cannot_be_a_store_is_named(sqlite_url):
    with pytest.raises(ValueError, match="no alias 'defualt': did you mean 'default'"):
        make_store("django://defualt", "haspassed_")
    with pytest.raises(ValueError, match=r"cannot be kept in django\.db\.backends\.dummy"):
        make_store("django://default", "haspassed_")
    with (
        django_database(sqlite_url) as alias,
        pytest.raises(ValueError, match="leave table_prefix='my_' out"),
    ):
        make_store(f"django://{alias}", "my_")


def test_the_fake_clock_refuses_a_database_that_is_not_a_tests(sqlite_url, tmp_path):
    with django_database(sqlite_url, TEST={}) as alias, pytest.raises(ValueError, match="not that of a test"):
        FakeClock(Subscriber("policies", zone="UTC", store=f"django://{alias}")).__enter__()
