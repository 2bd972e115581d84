"""sql, migrate and copy."""

import asyncio
import json
import re
import runpy
import subprocess
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import pytest
import sqlalchemy as sa

from haspassed import Calendar
from haspassed.operations import copying
from haspassed.stores import make_store
from haspassed.stores.records import Claim
from haspassed.stores.store import blocking
from haspassed.stores.tables import Tables
from haspassed.subscriber.keys.calendars import as_row
from haspassed.testing import FakeClock, HandlerFailed
from tests.stores.test_schema import load_version_1, shape
from tests.support.postgres import find_postgres
from tests.support.processes import until

APP = """
import os
from haspassed import DayHasPassed, Retry, Subscriber

policies = Subscriber("policies", zone="Europe/London", store=os.environ["STORE"])
seen, age = [], policies.counter("age")

@policies.on(DayHasPassed)
def close(tick):
    seen.append(str(tick.date))

@policies.countdown("expiry", retry=Retry(after=["3d"], on=KeyError))
def expire(due):
    if due.payload in ("KeyError", "OSError") and due.attempt == 1:
        raise {"KeyError": KeyError, "OSError": OSError}[due.payload]
    seen.append(due.key)
    policies.publish_sync("expired", due.key)

@policies.on_event("expired")
def note(event):
    seen.append(f"note {event.data}")
"""


@pytest.fixture
def on(tmp_path, monkeypatch, command_line):
    """The application, and its command line, on a store."""
    (tmp_path / "app.py").write_text(APP)

    def on(url):
        def manage(*words):
            monkeypatch.setenv("STORE", url)
            return command_line("manage", "app:policies", *words)

        monkeypatch.setenv("STORE", url)
        return SimpleNamespace(**runpy.run_path(tmp_path / "app.py"), manage=manage)

    return on


def engine_of(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)


def apply(url, script):
    if url.startswith("sqlite"):
        with engine_of(url).connect() as connection:
            connection.connection.driver_connection.executescript(script)
    else:
        command = [find_postgres() / "psql", url, "-q1", "-v", "ON_ERROR_STOP=1"]
        subprocess.run(command, input=script, text=True, check=True, capture_output=True)


def rows(url):
    """Every table's rows, without the numbers that the database gave them."""
    with engine_of(url).connect() as connection:
        tables = Tables("haspassed_").metadata.tables.values()
        selects = {
            table.name: sa.select(*(each for each in table.c if each.name != "id")) for table in tables
        }
        return {name: set(map(tuple, connection.execute(select))) for name, select in selects.items()}


def write(url, change, subscriber="policies"):
    store = make_store(url, "haspassed_")
    blocking(store.write)(subscriber, change)
    blocking(store.close)()


@pytest.mark.parametrize("released", [False, True])
def test_the_script_makes_what_migrate_makes(on, sql_url, released):
    engine, app = engine_of(sql_url), on(sql_url)
    if released:
        load_version_1(engine)
    script = app.manage("sql").stdout
    assert len(shape(engine, "haspassed_")) == (5 if released else 0)
    apply(sql_url, script)
    once = rows(sql_url)
    apply(sql_url, script)
    assert rows(sql_url) == once
    assert once["haspassed_version"] == {(3,)}
    blocking(make_store(engine, "other_").migrate)()
    assert shape(engine, "haspassed_") == shape(engine, "other_")


def test_the_script_names_an_engines_schema(postgresql_url):
    engine = engine_of(postgresql_url).execution_options(schema_translate_map={None: "timers"})
    apply(postgresql_url, ";".join(["CREATE SCHEMA timers", *make_store(engine, "t_").script()]))
    inspector = sa.inspect(engine)
    assert (len(inspector.get_table_names("timers")), inspector.get_table_names()) == (11, [])


@pytest.mark.parametrize("released", [False, True])
async def test_a_role_without_create_says_so_until_the_tables_are_there(on, postgresql_url, released, caplog):
    role = f"app_{uuid4().hex}"
    rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES"
    apply(postgresql_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    apply(postgresql_url, f"CREATE ROLE {role} LOGIN; ALTER DEFAULT PRIVILEGES {rights} TO {role}")
    app = on(postgresql_url.replace("postgres@", f"{role}:s3cret@"))
    advice = "may not change that.* `haspassed manage APP migrate`, or .* `haspassed manage APP sql`"
    if released:
        load_version_1(engine_of(postgresql_url))
        apply(postgresql_url, "UPDATE haspassed_subscribers SET simulated = false, reached = NULL")
    else:
        with pytest.raises(PermissionError, match=advice):
            await app.expire.start("key", days=1)
    async with app.policies.lifespan("local://"):
        await until(lambda: "may not change that" in caplog.text)
        await make_store(engine_of(postgresql_url), "haspassed_").migrate()
        await app.expire.start("key", at=datetime(2020, 1, 1, tzinfo=UTC))
        await until(lambda: "note key" in app.seen)
    assert "s3cret" not in caplog.text


@pytest.fixture
def source(on, tmp_path):
    """A store with rows of every kind, and a neighbour."""
    url = f"sqlite:///{tmp_path}/source.db"
    app = on(url)
    with FakeClock(app.policies, start="2027-03-25T15:00:00Z", store=url) as clock:
        app.age.start_sync("customer")
        app.expire.start_sync("done", days=1, repeat=4)
        app.expire.start_sync("Zoë \u202e'", days=5, group="g", payload={"text": "\0", "n": 2**70})
        app.expire.start_sync("held", days=2)
        app.expire.pause_sync("held")
        app.expire.start_sync("declined", days=1, payload="KeyError")
        app.expire.start_sync("broken", days=2, payload="OSError")
        clock.advance_sync(days=1)
        for name in "close", "note":
            app.manage("pause", name)
        app.expire.start_sync("unheard", minutes=1)
        with suppress(HandlerFailed):
            clock.advance_sync(days=1)
    app.policies.publish_sync("expired", "unsent")
    app.manage("rerun", "close", "--from", "2027-03-26", "--to", "2027-03-26", "--yes")
    write(url, lambda tx: tx.put_calendar(as_row(Calendar("t7", zone="UTC", holidays=set()))))
    write(url, lambda tx: tx.follow(False), "neighbour")
    app.url = url
    return app


def test_every_row_is_copied_there_and_back_but_no_claim_or_worker(
    on, source, postgresql_url, sqlite_url, monkeypatch
):
    monkeypatch.setattr("haspassed.stores.sql.subscribers._COPIED_AT_ONCE", 2)
    write(source.url, lambda tx: [tx.set_progress(each, 0) for each in ("changes", "sendings")])  # not copied
    expected = {
        name: {row for row in each if row[0] != "neighbour"} for name, each in rows(source.url).items()
    }
    assert {row[3] for row in expected["haspassed_work"]} == {"key", "counter", "tick", "extra", "event"}
    assert [name for name, each in expected.items() if not each] == [
        "haspassed_heartbeats",
        "haspassed_rates",
        "haspassed_claims",
    ]
    claim = Claim("key:done", "expiry", "done", 1, 7, 1, True, False, 0, 1, 0)
    write(source.url, lambda tx: (tx.beat(7), tx.hold([claim])))

    done, keys = source.manage("copy", postgresql_url), len(expected["haspassed_work"])
    assert done.stdout.startswith(f"copied and checked {keys - 2} keys, 1 position, ")
    assert f"\n{keys} of {keys} keys copied\n" in done.stderr
    assert "warning: the source is in use" in done.stderr
    assert rows(postgresql_url) == expected
    back = on(postgresql_url).manage("copy", sqlite_url, "--json")
    assert (json.loads(back.stdout)["source_in_use"], rows(sqlite_url)) == (False, expected)

    outcomes = []
    for url in postgresql_url, sqlite_url:
        app = on(url)
        for name in "close", "note":
            app.manage("resume", name)
        with FakeClock(app.policies, store=url) as clock:
            clock.advance_sync(days=3)
        outcomes.append(sorted(app.seen))
    assert outcomes[0] == outcomes[1]
    assert {"2027-03-25", "2027-03-26", "broken", "declined", "note unsent", "note unheard"} <= {*outcomes[0]}


async def test_nothing_starts_on_the_old_store_after_a_move(on, sqlite_url, postgresql_url, tmp_path):
    def manage(*words):
        return asyncio.to_thread(on(sqlite_url).manage, *words)

    await on(sqlite_url).expire.start("p1", days=1)
    assert "nothing changed" in (await manage("copy", "--undo")).stdout
    url = sa.make_url(postgresql_url)
    await manage("copy", url.set(password=url.password or "s3cret").render_as_string(hide_password=False))
    app, refusal = on(sqlite_url), r"has moved to postgresql://\w+:\*\*\*@.*copy --undo"
    with pytest.raises(ValueError, match=refusal):
        await app.policies.run("local://")
    with pytest.raises(ValueError, match=refusal):
        await app.expire.start("p2", days=1)
    with pytest.raises(ValueError, match=refusal):
        await app.expire.cancel("p1")
    assert re.search(refusal, (await manage("pause", "expiry")).stderr)
    assert re.search(refusal, (await manage("copy", f"sqlite:///{tmp_path}/third.db")).stderr)
    await manage("copy", "--undo")
    async with app.policies.lifespan("local://"):
        await app.expire.start("p2", days=1)


def test_a_target_in_use_is_refused_untouched(source, sqlite_url):
    for use in lambda tx: tx.beat(7), lambda tx: (tx.follow(True), tx.reach(5)), lambda tx: tx.follow(False):
        write(sqlite_url, lambda tx, use=use: (tx.erase(), use(tx)))
        before = rows(sqlite_url)
        for url in sqlite_url, source.url:
            done = source.manage("copy", url)
            assert (done.returncode, "the target is in use" in done.stderr) == (2, True)
        assert rows(sqlite_url) == before
    write(
        sqlite_url, lambda tx: (tx.erase(), tx.follow(True), tx.of("neighbour").beat(7))
    )  # as after a reset
    assert source.manage("copy", sqlite_url).returncode == 0


def test_a_target_that_cannot_be_opened_is_named(on, sqlite_url, postgresql_url):
    (app := on(sqlite_url)).expire.start_sync("key", days=1)
    for url in "sqlite:///no/such/folder.db", postgresql_url.replace("postgres@", "nobody:s3cret@"):
        done = app.manage("copy", url)
        assert (done.returncode, "s3cret" in done.stderr) == (1, False)
        assert done.stderr.startswith("haspassed: at the target, the store failed: ")


def test_a_store_of_the_first_release_is_copied_for_staging(on, sqlite_url, postgresql_url):
    load_version_1(engine_of(sqlite_url))
    apply(sqlite_url, "UPDATE haspassed_subscribers SET simulated = false")
    done = on(sqlite_url).manage("copy", postgresql_url, "--simulated")
    assert done.stdout.endswith("the copy is simulated, at 2027-03-26T00:00:00Z\n")
    app = on(postgresql_url)
    with FakeClock(app.policies, store=postgresql_url) as clock:
        clock.advance_sync(days=5)
    assert {"2027-03-26", "policy-1"} <= {*app.seen}


def test_the_variable_of_a_staging_shell_does_not_make_a_copy_simulated(on, sqlite_url, monkeypatch):
    (app := on(sqlite_url)).expire.start_sync("key", days=1)
    monkeypatch.setenv("HASPASSED_SIMULATED", "true")
    assert json.loads(app.manage("copy", "sqlite:///new.db", "--json").stdout)["simulated"] is False


@pytest.fixture
def copy(monkeypatch):
    def copy(source, target, report):
        stores = [make_store(engine_of(url), "haspassed_") for url in (source, target)]
        return copying.copy("policies", *stores, simulated=False, report=report)

    monkeypatch.setattr("haspassed.stores.sql.subscribers._COPIED_AT_ONCE", 100)
    return copy


def test_a_source_that_changes_meanwhile_is_copied_as_of_one_moment(on, copy, postgresql_url, sqlite_url):
    app = on(postgresql_url)
    app.expire.start_many_sync([f"b{number}" for number in range(300)], days=1, group="early")
    before = rows(postgresql_url)["haspassed_work"]

    def meanwhile(done, total):
        app.expire.cancel_sync(group="early")
        app.expire.start_sync(f"c{done}", days=1)

    assert copy(postgresql_url, sqlite_url, meanwhile)["source_in_use"]
    assert rows(sqlite_url)["haspassed_work"] == before


def test_a_copy_that_is_interrupted_or_falls_short_leaves_nothing(on, copy, sqlite_url, postgresql_url):
    def interrupt(done, total):
        raise KeyboardInterrupt

    on(sqlite_url).expire.start_many_sync(map(str, range(300)), days=1)
    with pytest.raises(KeyboardInterrupt):
        copy(sqlite_url, postgresql_url, interrupt)
    apply(
        postgresql_url,
        """CREATE FUNCTION lose() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql;
        CREATE TRIGGER lose BEFORE INSERT ON haspassed_work FOR EACH ROW WHEN (NEW.key = '7')
        EXECUTE FUNCTION lose()""",
    )
    with pytest.raises(OSError, match=r"nothing was copied.*299 rows, and not 300"):
        copy(sqlite_url, postgresql_url, lambda *_: None)
    assert [name for name, each in rows(postgresql_url).items() if each] == ["haspassed_version"]


def test_memory_does_not_grow_with_the_keys(on, copy, sqlite_url):
    on(sqlite_url).expire.start_many_sync(map(str, range(2000)), days=1, payload="x" * 2000)
    held = []

    def measure(done, total):
        tracemalloc.start()
        held.append(tracemalloc.get_traced_memory()[0])

    try:
        copy(sqlite_url, "sqlite:///new.db", measure)
    finally:
        tracemalloc.stop()
    assert (len(held), max(held) < 2000 * 2000 / 4) == (20, True)
