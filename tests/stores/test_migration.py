"""Stores that releases 0.1 and 0.2 really wrote. Each must go on as it would have under its own release."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from haspassed import Retry, Subscriber
from haspassed.stores import make_store
from haspassed.stores.store import blocking
from haspassed.testing import FakeClock
from tests.cli.test_manage_store import apply, engine_of, rows
from tests.stores.test_schema import shape
from tests.support.django import django_database
from tests.support.postgres import find_postgres
from tests.support.processes import HASPASSED, clean_environment, until

PROGRAM = Path(__file__).with_name("old_program.py")
MIGRATE = [*HASPASSED, "manage", "old_program:shop", "migrate"]

from_0_2 = pytest.mark.parametrize("version", ["0.2"])
on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


def run(folder, step, **env):
    command, environment = [sys.executable, PROGRAM], clean_environment(STEP=step, **env)
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) if step == "carry_on" else None


@pytest.fixture(scope="module")
def written(releases, postgres, tmp_path_factory):
    """Each release writes once on each database. Returns that folder, and what the release did next."""
    done = {}

    def write(version, dialect):
        if (version, dialect) not in done:
            folder = tmp_path_factory.mktemp("old")
            with postgres.database() as url:
                url = url if dialect == "postgresql" else f"sqlite:///{folder}/store.db"
                env = {"STORE": url, "WRITTEN_BY": version, "PYTHONPATH": releases[version]}
                for step in ["write", "edit", "finish"] if version == "0.2" else ["write", "edit"]:
                    run(folder, step, **env)
                if dialect == "postgresql":
                    subprocess.run([find_postgres() / "pg_dump", "-f", folder / "dump", url], check=True)
                else:
                    shutil.copy(folder / "store.db", folder / "dump")
                done[version, dialect] = folder, run(folder, "carry_on", **env)
        return done[version, dialect]

    return write


class Old:
    def __init__(self, url, version, folder, expected):
        self.url, self._folder, self._expected = url, folder, expected
        self.env = {"STORE": url, "WRITTEN_BY": version}
        self.engine = engine_of(url)
        if self.engine.name == "postgresql":
            apply(url, (folder / "dump").read_text())
        else:
            shutil.copy(folder / "dump", self.engine.url.database)

    def assert_it_goes_on(self, **env):
        assert run(self._folder, "carry_on", **self.env | env) == self._expected


@pytest.fixture(params=["0.1", "0.2"])
def version(request):
    return request.param


@pytest.fixture
def old(written, version, sql_url, monkeypatch):
    monkeypatch.setattr("haspassed.stores.migrations.LISTEN_FOR", 0.01)
    return Old(sql_url, version, *written(version, sa.make_url(sql_url).drivername))


@pytest.fixture
def migrating(spawn, old):
    return lambda: spawn(*MIGRATE, env=old.env, cwd=PROGRAM.parent)


def test_every_kind_of_row_goes_on_as_it_would_have(old, version):
    with old.engine.connect() as db:
        runs = db.exec_driver_sql("SELECT count(*) FROM haspassed_runs").scalar()
    blocking((store := make_store(old.engine, "haspassed_")).migrate)()
    found = rows(old.url)
    assert len(found["haspassed_history"]) >= runs > 5
    if version == "0.2":
        work = {(row[3], row[10]) for row in found["haspassed_work"]}
        states = "waiting", "delayed", "deferred", "paused", "given_up"
        assert {("key", state) for state in states} | {("tick", "deferred"), ("extra", "deferred")} <= work
        assert {("event", "waiting"), ("event", "deferred"), ("counter", "idle")} <= work
        assert blocking(store.read)("shop", lambda tx: (len(tx.outbox(9)), tx.count_set_aside(9))) == (1, 1)
        assert any("/deadly/" in each and "#2" in each for each in old._expected)
    blocking(make_store(old.engine, "new_").migrate)()
    assert shape(old.engine, "haspassed_") == shape(old.engine, "new_")
    old.assert_it_goes_on()


@from_0_2
def test_djangos_migrate_does_the_same(old):
    if old.engine.name == "postgresql":  # as Debezium makes it
        apply(old.url, "CREATE PUBLICATION everything FOR ALL TABLES")
    with django_database(old.url):
        pass
    old.assert_it_goes_on()


@from_0_2
@pytest.mark.long
async def test_a_migration_that_is_killed_changes_nothing_and_two_at_once_make_one(old, migrating):
    is_locked = "relation = CAST('haspassed_keys' AS regclass) AND mode = 'AccessExclusiveLock'"

    def is_halfway():
        if old.engine.name == "sqlite":
            return Path(f"{old.engine.url.database}-journal").exists()
        with old.engine.connect() as db:
            return db.exec_driver_sql(f"SELECT 1 FROM pg_locks WHERE {is_locked}").first()

    padding = """WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 12000)
        INSERT INTO haspassed_keys (subscriber, name, key, token, started)
        SELECT 'padding', 'n', n, 1, 1 FROM numbers"""
    apply(old.url, padding)
    before, killed = shape(old.engine, "haspassed_"), migrating()
    await until(is_halfway)
    killed.kill()
    apply(old.url, "DELETE FROM haspassed_keys WHERE subscriber = 'padding'")
    assert shape(old.engine, "haspassed_") == before
    both = migrating(), migrating()
    assert [await asyncio.to_thread(each.popen.wait, 60) for each in both] == [0, 0]
    old.assert_it_goes_on()


@from_0_2
@on_postgresql
def test_a_role_with_no_ddl_rights_is_told_what_to_do_and_keeps_its_rights(old):
    role = f"app_{old.engine.url.database}"
    apply(
        old.url,
        f"""REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE {role} LOGIN;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}""",
    )
    url = old.url.replace("postgres@", f"{role}@")
    store = make_store(engine_of(url), "haspassed_")
    with pytest.raises(PermissionError, match="as a role that may, run `haspassed manage APP migrate`"):
        blocking(store.read)("shop", lambda tx: tx.progress())
    apply(old.url, ";\n".join(store.script()))
    old.assert_it_goes_on(STORE=url)


async def test_an_old_process_gets_an_error_afterwards_and_writes_nothing(
    old, version, releases, spawn, tmp_path
):
    env = old.env | {"PYTHONPATH": releases[version], "STEP": "serve_the_web"}
    running = spawn(sys.executable, PROGRAM, env=env, cwd=tmp_path)
    await until(lambda: running.output)
    await make_store(old.engine, "haspassed_").migrate()
    before = rows(old.url), shape(old.engine, "haspassed_")
    (tmp_path / "migrated").touch()
    late = spawn(sys.executable, PROGRAM, env=env, cwd=tmp_path)
    assert [await asyncio.to_thread(each.popen.wait, 60) for each in (running, late)] == [1, 1]
    assert ("haspassed_" in running.log, "schema version 3" in late.log) == (True, True)
    assert (rows(old.url), shape(old.engine, "haspassed_")) == before
    assert "before" in {row[2] for row in before[0]["haspassed_work"]}


GIVEN_UP = """
import os
from haspassed import Retry, Subscriber
from haspassed.testing import FakeClock

shop = Subscriber("shop", zone="UTC")
report = shop.countdown("report", retry=Retry(after=[], on=KeyError))(lambda due: {}[due.key])
with FakeClock(shop, start="2027-03-01T12:00:00Z", store=os.environ["STORE"]) as clock:
    report.start_sync("k", days=1, repeat=1)
    clock.advance_sync(days=20)
"""


def test_a_repeating_key_that_0_2_had_given_up_makes_up_no_repeats(releases, sql_url):
    environment = clean_environment(STORE=sql_url, PYTHONPATH=releases["0.2"])
    subprocess.run([sys.executable, "-c", GIVEN_UP], env=environment, check=True, capture_output=True)
    shop, days = Subscriber("shop", zone="UTC"), []
    shop.countdown("report", retry=Retry(after=[], on=KeyError))(lambda due: days.append(due.at.day))
    with FakeClock(shop, store=sql_url) as clock:
        clock.advance_sync(days=2)
    assert days == [22, 23]
