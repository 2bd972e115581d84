"""Subscriber processes on a real broker and both SQL stores."""

import asyncio
import json
import shutil
import sys
import time
from pathlib import Path

import aio_pika
import httpx
import pytest
import sqlalchemy as sa
from fastapi import FastAPI

from haspassed import SecondHasPassed, Subscriber
from haspassed.events.encoding import encode_tick
from haspassed.events.series import unit_series
from haspassed.stores import make_store
from haspassed.stores.records import Position
from haspassed.testing import FakeClock
from haspassed.testing.node import free_port
from tests.support.needs import need
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, until

DAY = 86400


class System:
    def __init__(self, spawn, own, store, folder):
        self._spawn, self._own, self._store, self._folder = spawn, own, store, folder
        self._engine = sa.create_engine(
            store.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
        )
        self._env = {"HASPASSED_BROKER": own.url, "HASPASSED_EXCHANGE": own.exchange, "STORE": store}
        own.subscribers.add("ledger")
        shutil.copy(Path(__file__).with_name("ledger.py"), folder)
        serial = "serial" if self._engine.name == "postgresql" else "integer"
        with self._engine.begin() as connection:
            connection.exec_driver_sql(
                f"CREATE TABLE books (id {serial} PRIMARY KEY, kind text, number bigint)"
            )

    def clock(self):
        return self._spawn(*HASPASSED, "run", "--units", "second", env=self._env)

    async def replica(self, *flags, unit="day", script=False):
        command = (
            [sys.executable, "ledger.py"] if script else [*HASPASSED, "subscribe", "ledger:ledger", *flags]
        )
        process = self._spawn(*command, env={**self._env, "UNIT": unit}, cwd=self._folder)
        process.hold = self._folder / f"hold-{process.popen.pid}"
        process.is_held = (self._folder / f"held-{process.popen.pid}").exists
        await until(lambda: script or "is listening" in process.log, 60)
        return process

    async def fall_behind(self, days):
        """Make the store one that was last run some days ago. Gives the first day's sequence."""
        since, store = int(time.time()) - days * DAY, make_store(self._store, "haspassed_")
        await store.write("ledger", lambda tx: (tx.follow(False), tx.move("close", None, Position(since, 0))))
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


@pytest.fixture
def system(spawn, haspassed_exchange, sql_url, tmp_path):
    return System(spawn, haspassed_exchange, sql_url, tmp_path)


on_sqlite = pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)


def tick(end, unit="second", simulated=False):
    series = unit_series(unit, "UTC")
    return encode_tick(series.tick(next(series.periods(int(end) - 1)), simulated)).body


async def test_each_day_is_written_once_and_in_order_through_a_kill_and_a_freeze(system, sql_url):
    first = await system.fall_behind(400)
    killed = await system.replica()
    frozen = await system.replica()
    system.clock()
    await until(lambda: killed.output.count("\n") > 5)
    killed.hold.touch()
    await until(killed.is_held)
    last = await system.replica()
    killed.kill()

    await until(lambda: frozen.output.count("\n") > 5 or last.output.count("\n") > 5)
    frozen = frozen if frozen.output else last
    frozen.hold.touch()
    await until(frozen.is_held)
    frozen.freeze()
    frozen.hold.unlink()
    if sql_url.startswith("postgresql"):
        await system.moves_on(60)
    else:  # nothing can take SQLite's write lock from a frozen process
        await asyncio.sleep(20)
    frozen.thaw()
    await until(lambda: system.rows("countdown")[-1] >= first + 399, 90)
    system.assert_exact(first)


async def test_a_standby_takes_up_owed_work_with_no_further_tick(system):
    first = await system.fall_behind(3)
    active = await system.replica()
    await system.replica()
    active.hold.touch()
    await system.publish(tick(time.time()))
    await until(active.is_held)
    active.kill()
    await until(lambda: len(system.rows("countdown")) == 3)
    system.assert_exact(first)


@on_sqlite
@pytest.mark.parametrize("finishes", [True, False])
async def test_sigterm_finishes_or_rolls_back_the_work_in_hand(system, finishes):
    first = await system.fall_behind(3)
    replica = await system.replica(script=True)
    replica.hold.touch()
    system.clock()
    await until(replica.is_held, 60)
    replica.popen.terminate()
    if finishes:
        await asyncio.sleep(0.5)
        replica.hold.unlink()
    assert replica.popen.wait(30) == 0
    assert system.rows("tick") == ([first] if finishes else [])
    assert "Traceback" not in replica.log


@on_sqlite
async def test_bad_simulated_and_future_messages_do_nothing_and_the_next_is_handled(system):
    first, port, now = await system.fall_behind(3), free_port(), time.time()
    replica = await system.replica("--http", f"127.0.0.1:{port}", "--log-format", "json")
    foreign = json.dumps({"specversion": "1.0", "id": "1", "source": "/shop", "type": "sold"}).encode()
    await system.publish(
        b"\xff", foreign, tick(now) + b" " * 70_000, tick(now, simulated=True), tick(now + 9 * DAY)
    )
    await until(lambda: replica.log.count("dropped") == 5)
    await system.publish(tick(now - DAY))
    await until(lambda: len(system.rows("countdown")) >= 2)
    assert system.rows("tick") == [first, first + 1]
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    for reason in "malformed", "foreign", "oversized", "simulated", "future":
        assert f'haspassed_dropped_messages_total{{reason="{reason}",subscriber="ledger"}} 1.0' in metrics
    assert httpx.get(f"http://127.0.0.1:{port}/readyz").status_code == 200


async def test_it_survives_a_deleted_queue_and_a_database_crash(spawn, haspassed_exchange, tmp_path):
    with Postgres(need(find_postgres(), "PostgreSQL's initdb")) as postgres, postgres.database() as url:
        system = System(spawn, haspassed_exchange, url, tmp_path)
        system.clock()
        replica = await system.replica(unit="second")
        await system.moves_on()
        async with await aio_pika.connect(haspassed_exchange.url) as connection:
            await (await connection.channel()).queue_delete(f"{haspassed_exchange.exchange}.ledger")
        await until(lambda: "was deleted" in replica.log)
        await system.moves_on()
        postgres.crash()
        await until(lambda: "the store failed" in replica.log)
        postgres.start()
        await system.moves_on()
        assert replica.terminate() == 0
        system.assert_exact()


async def test_lifespan_runs_a_subscriber_beside_an_application(spawn, haspassed_exchange):
    own, subscriber, ticks = haspassed_exchange, Subscriber("web", zone="UTC", store="memory://"), []
    subscriber.on(SecondHasPassed, name="count")(ticks.append)
    app = FastAPI(lifespan=subscriber.lifespan(own.url, exchange=own.exchange))
    spawn(*HASPASSED, "run", "--units", "second", "--broker", own.url, "--exchange", own.exchange)
    tasks = asyncio.all_tasks()
    async with app.router.lifespan_context(app):
        await until(lambda: len(ticks) >= 2)
    await until(lambda: asyncio.all_tasks() <= tasks)


async def test_lifespan_fails_on_a_bad_setting_and_waits_for_nothing_else(haspassed_exchange):
    subscriber = Subscriber("web", zone="UTC", store="memory://")
    wrong = haspassed_exchange.url.replace("@", "wrong@")
    with pytest.raises(ValueError, match="refused the user name or password"):
        await subscriber.lifespan(wrong).__aenter__()
    async with subscriber.lifespan(f"amqp://127.0.0.1:{free_port()}"):
        assert await subscriber.now()
    async with FakeClock(subscriber, start="2001-01-01T00:00Z"), subscriber.lifespan(wrong):
        assert (await subscriber.now()).year == 2001
