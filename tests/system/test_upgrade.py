"""An upgrade from each release, by the steps in CHANGELOG.md, on one broker and one store."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from haspassed import SecondHasPassed, Subscriber
from haspassed.testing import FakeClock
from tests.support.processes import HASPASSED, until


class Shop:
    def __init__(self, spawn, own, store, folder, release):
        self._spawn, self._folder = spawn, folder
        new = {"AGE": "new", "HASPASSED_BROKER": own.url, "HASPASSED_EXCHANGE": own.exchange, "STORE": store}
        self._env = {"new": new, "old": new | {"AGE": "old", "PYTHONPATH": release}}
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
def shop(spawn, own, sql_url, tmp_path, releases, version):
    return Shop(spawn, own, sql_url, tmp_path, releases[version])


@pytest.mark.parametrize(
    ("version", "sql_url"),
    [("0.1", "postgresql"), ("0.2", "postgresql"), pytest.param("0.2", "sqlite", marks=pytest.mark.long)],
    indirect=["sql_url"],
)
async def test_an_upgrade_loses_nothing_and_doubles_nothing(shop, listener, tmp_path, version):
    tail = shop.run("old", "tail")
    old_clock, old_web, old_replica = await shop.everything("old")
    await shop.is_worked_by("old")

    if version == "0.2":
        early = shop.run("new", "subscribe", "shop:shop")
        assert await asyncio.to_thread(early.popen.wait, 60) == 2
        assert "a worker of haspassed 0.2 is running" in early.log
        await shop.is_worked_by("old")

    assert (old_replica.terminate(), old_web.terminate()) == (0, 0)
    assert await asyncio.to_thread(shop.run("new", "manage", "shop:shop", "migrate").popen.wait, 60) == 0
    _, new_web, _ = await shop.everything("new")
    await shop.is_worked_by("new")  # by the old clock
    assert old_clock.terminate() == 0
    await listener.hear_the_present()
    await shop.is_worked_by("new")

    assert new_web.terminate() == 0
    await until(lambda: not shop.sql("SELECT 1 FROM haspassed_work WHERE kind = 'key'"))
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
