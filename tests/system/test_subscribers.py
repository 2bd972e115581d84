"""Subscriber processes on a real broker and both SQL stores."""

import asyncio
import json
import time

import aio_pika
import httpx
import pytest
from fastapi import FastAPI

from haspassed import SecondHasPassed, Subscriber
from haspassed.testing import FakeClock
from haspassed.testing.node import free_port
from tests.support.needs import need
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, until
from tests.support.system import DAY, System, tick


@pytest.fixture
def system(spawn, haspassed_exchange, sql_url, tmp_path):
    return System(spawn, haspassed_exchange, sql_url, tmp_path)


on_sqlite = pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)


@pytest.mark.long
async def test_each_day_is_written_once_and_in_order_through_a_kill_and_a_freeze(system, sql_url):
    first = await system.fall_behind(30)
    replicas = await asyncio.gather(*(system.replica() for _ in range(3)))

    def take_the_held():
        return next((replicas.pop(index) for index, each in enumerate(replicas) if each.is_held()), None)

    await system.publish(tick(time.time() - 20 * DAY))
    await until(lambda: len(system.rows("countdown")) >= 10)
    for each in replicas:
        each.hold.touch()
    await system.publish(tick(time.time()))
    (await until(take_the_held)).kill()
    frozen = await until(take_the_held)
    frozen.freeze()
    for each in frozen, *replicas:
        each.hold.unlink()
    if sql_url.startswith("postgresql"):  # nothing can take SQLite's write lock from a frozen process
        await system.moves_on()
    frozen.thaw()
    await until(lambda: system.rows("countdown")[-1] >= first + 29)
    system.assert_exact(first)


async def test_a_standby_takes_up_owed_work_with_no_further_tick(system):
    first = await system.fall_behind(3)
    replicas = await asyncio.gather(system.replica(), system.replica())
    for each in replicas:
        each.hold.touch()
    await system.publish(tick(time.time()))
    [active] = await until(lambda: [each for each in replicas if each.is_held()])
    active.kill()
    for each in replicas:
        each.hold.unlink()
    await until(lambda: len(system.rows("countdown")) == 3)
    system.assert_exact(first)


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


@pytest.mark.long
async def test_it_survives_a_deleted_queue_and_a_database_crash(spawn, haspassed_exchange, tmp_path):
    with Postgres(need(find_postgres(), "PostgreSQL's initdb")) as postgres, postgres.database() as url:
        system = System(spawn, haspassed_exchange, url, tmp_path)
        system.clock()
        replica = await system.replica(UNIT="second")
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
