"""Processes of tests/system/ledger.py, on one exchange and one store."""

import shutil
import sys
import time
from pathlib import Path

import aio_pika
import sqlalchemy as sa

from haspassed import Subscriber
from haspassed.events.encoding import encode_tick
from haspassed.events.series import unit_series
from haspassed.stores import make_store
from haspassed.subscriber.ticks.rows import tick_row
from haspassed.subscriber.ticks.schedules import Position
from tests.support.processes import HASPASSED, haspassed, until

DAY = 86400


class System:
    def __init__(self, spawn, own, store, folder):
        self._spawn, self._own, self._store, self._folder = spawn, own, store, folder
        self._engine = sa.create_engine(
            store.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
        )
        self._env = {"HASPASSED_BROKER": own.url, "HASPASSED_EXCHANGE": own.exchange, "STORE": store}
        own.subscribers.add("ledger")
        shutil.copy(Path(__file__).parents[1] / "system/ledger.py", folder)
        serial = "serial" if self._engine.name == "postgresql" else "integer"
        with self._engine.begin() as connection:
            connection.exec_driver_sql(
                f"CREATE TABLE books (id {serial} PRIMARY KEY, kind text, number bigint)"
            )

    def clock(self):
        return self._spawn(*HASPASSED, "run", "--units", "second", env=self._env)

    def launch(self, *flags, script=False, **settings):
        command = (
            [sys.executable, "ledger.py"] if script else [*HASPASSED, "subscribe", "ledger:ledger", *flags]
        )
        process = self._spawn(*command, env=self._env | settings, cwd=self._folder)
        process.hold = self._folder / f"hold-{process.popen.pid}"
        process.is_held = (self._folder / f"held-{process.popen.pid}").exists
        return process

    async def replica(self, *flags, **settings):
        process = self.launch(*flags, **settings)
        await until(lambda: "is listening" in process.log, 60)
        return process

    def inspect(self, *flags):
        done = haspassed("inspect", "ledger:ledger", *flags, env={"STORE": self._store}, cwd=self._folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def make_due(self, name, key, at="2020-01-01T00:00Z"):
        subscriber = Subscriber("ledger", zone="UTC", store=self._store)
        await subscriber.countdown(name)(print).start(key, at=at)
        await subscriber._access.store.close()

    async def fall_behind(self, days):
        """Make the store one that was last run some days ago. Gives the first day's sequence."""
        since, store = int(time.time()) - days * DAY, make_store(self._store, "haspassed_")
        await store.write(
            "ledger", lambda tx: (tx.follow(False), tx.put([tick_row("close", Position(since, 0))]))
        )
        await store.close()
        return since // DAY + 1

    def rows(self, kind):
        with self._engine.connect() as connection:
            query = sa.text("SELECT number FROM books WHERE kind = :kind ORDER BY id")
            return connection.scalars(query, {"kind": kind}).all()

    async def moves_on(self, seconds=40):
        before = len(self.rows("countdown"))
        await until(lambda: len(self.rows("countdown")) > before + 1, seconds)

    def assert_exact(self, first=None):
        for rows in self.rows("tick"), self.rows("countdown"):
            assert rows == list(range(first or rows[0], rows[-1] + 1))

    async def publish(self, *bodies):
        async with await aio_pika.connect(self._own.url) as connection:
            exchange = await (await connection.channel()).get_exchange(self._own.exchange)
            for body in bodies:
                await exchange.publish(aio_pika.Message(body), "any")


def tick(end, unit="second", simulated=False):
    series = unit_series(unit, "UTC")
    return encode_tick(series.tick(next(series.periods(int(end) - 1)), simulated)).body
