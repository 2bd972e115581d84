"""This code beside release 0.1, on one broker and one store."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from haspassed import Retry, SecondHasPassed, Subscriber
from haspassed.testing import FakeClock
from tests.subscriber.rig import HostTime, Replica
from tests.support.needs import need
from tests.support.processes import HASPASSED, until
from tests.support.release import unpack_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return need(unpack_release(tmp_path_factory.mktemp("release")), "the repository's whole history")


class Shop:
    def __init__(self, spawn, own, store, folder, release):
        self._spawn, self._folder = spawn, folder
        new = {"HASPASSED_BROKER": own.url, "HASPASSED_EXCHANGE": own.exchange, "STORE": store}
        self._env = {"new": new, "old": new | {"PYTHONPATH": release}}
        self._engine = sa.create_engine(
            store.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
        )
        own.subscribers.add("shop")
        shutil.copy(Path(__file__).with_name("shop.py"), folder)
        self.sql("CREATE TABLE books (kind text, what text, age text)")

    def sql(self, statement):
        with self._engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def run(self, age, *arguments):
        return self._spawn(*HASPASSED, *arguments, env=self._env[age], cwd=self._folder)

    def clock(self, age):
        return self.run(age, "run", "--units", "second")

    async def replica(self, age):
        process = self.run(age, "subscribe", "shop:shop")
        await until(lambda: "is listening" in process.log, 60)
        return process

    async def everything(self, age):
        """A clock, a web process and a replica."""
        clock, web = (
            self.clock(age),
            self._spawn(sys.executable, "shop.py", env=self._env[age], cwd=self._folder),
        )
        replica = await self.replica(age)
        await until(lambda: web.output and clock.log, 60)
        return clock, web, replica

    def rows(self, kind, age="%"):
        rows = self.sql("SELECT kind, what, age FROM books")
        return sorted(row.what for row in rows if row.kind == kind and age in ("%", row.age))

    async def is_worked_by(self, age):
        for kind, before in [(kind, len(self.rows(kind, age))) for kind in ("tick", "expired")]:
            await until(lambda kind=kind, before=before: len(self.rows(kind, age)) > before)


@pytest.fixture
def shop(spawn, own, sql_url, tmp_path, release):
    return Shop(spawn, own, sql_url, tmp_path, release)


async def test_an_upgrade_and_its_rollback_lose_nothing_and_double_nothing(shop, listener, tmp_path):
    tail = shop.run("old", "tail")
    old_clock, old_web, old_replica = await shop.everything("old")
    await shop.is_worked_by("old")

    new_clock, new_web, new_replica = await shop.everything("new")
    await shop.is_worked_by("old")
    assert shop.rows("tick", "new") == []
    assert (old_replica.terminate(), old_clock.terminate()) == (0, 0)
    await listener.hear_the_present()
    await shop.is_worked_by("new")

    _, later_web, _ = await shop.everything("old")
    await shop.is_worked_by("new")
    assert [each.terminate() for each in (new_replica, new_clock, new_web)] == [0, 0, 0]
    await listener.hear_the_present()
    await shop.is_worked_by("old")

    assert (old_web.terminate(), later_web.terminate()) == (0, 0)
    await until(lambda: not shop.sql("SELECT 1 FROM haspassed_keys"))
    assert shop.rows("sold") == shop.rows("expired") == sorted((tmp_path / "mailed").read_text().split())
    ticks = list(map(int, shop.rows("tick")))
    assert ticks == list(range(ticks[0], ticks[-1] + 1))
    listener.assert_tiled(repeats=True)

    tail.terminate()
    (tmp_path / "ticks.jsonl").write_text(tail.output)
    recorded, replayed = [json.loads(line) for line in tail.output.splitlines()], []
    subscriber = Subscriber("replayed", zone="UTC")
    subscriber.on(SecondHasPassed, name="note")(lambda tick: replayed.append(tick.sequence))
    async with FakeClock(subscriber, start=recorded[0]["data"]["start"]) as clock:
        await clock.replay(tmp_path / "ticks.jsonl")
    assert replayed == list(dict.fromkeys(event["data"]["sequence"] for event in recorded))


@pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)
async def test_the_release_never_runs_a_key_that_is_on_a_ladder(shop, sql_url):
    upgraded = Subscriber("shop", zone="UTC", store=sql_url)
    expire = upgraded.countdown("expiry", retry=Retry(["1d"], on=KeyError))(lambda due: {}[due.key])
    await expire.start("declined", at="2020-01-01T00:00Z")
    replica = await Replica(upgraded, HostTime("2020-01-01T00:00Z")).open()
    await replica.hear("2020-01-01T00:00Z")
    await replica.stop()
    await expire.start("plain", at="2020-01-02T00:00Z")
    await replica.store.close()
    shop.clock("old")
    late = shop.run("old", "subscribe", "shop:shop")
    assert (await asyncio.to_thread(late.popen.wait, 60), "schema version 2" in late.log) == (2, True)

    shop.sql("UPDATE haspassed_version SET version = 1")  # one that started earlier does not look again
    running = await shop.replica("old")
    await until(lambda: shop.rows("expired"))
    shop.sql("UPDATE haspassed_keys SET retry_at = 0")  # as when an unexpected error's backoff has ended
    await until(lambda: "the store failed: Extra data" in running.log)
    assert shop.rows("expired") == ["plain"]
    assert shop.sql("SELECT attempts FROM haspassed_keys WHERE key = 'declined'") == [(1,)]
