"""Catching up in step, with a real broker and processes that are killed. The tests send the ticks."""

import asyncio
import json
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import aio_pika
import pytest

from haspassed import Subscriber, host
from haspassed.operations import Operator
from haspassed.rabbitmq import topology
from haspassed.subscriber.progress.stored import read_peers
from haspassed.subscriber.time.broker import PAUSE
from tests.subscriber.rig import event, metric
from tests.support.processes import HASPASSED, until
from tests.support.system import tick


class Service:
    """A process, and this one's own view of its store."""

    def __init__(self, system, name, other, store):
        self.system, self.name = system, name
        self.view = Subscriber(name, zone="UTC", store=store)
        self.timer = self.view.countdown("timer")(print)
        self._env = {"NAME": name, "OTHER": other, "STORE": store}
        self._env |= {"HASPASSED_BROKER": system.own.url, "HASPASSED_EXCHANGE": system.own.exchange}

    def start(self, **env):
        command = *HASPASSED, "subscribe", "services:service"
        self.process = self.system.spawn(*command, env=self._env | env, cwd=Path(__file__).parent)

    async def listening(self):
        await until(lambda: "is listening" in self.process.log, 60)

    async def peers(self):
        return read_peers((await self.view._access.store.read(self.name, lambda tx: tx.progress())).peers)

    async def kill(self):
        """Once it is idle, as a dead worker's claim stays for 10 s."""

        async def is_idle():
            return not await self.view._access.store.read(self.name, lambda tx: tx.claims())

        await until(is_idle)
        self.process.kill()

    async def due(self, *offsets):
        """Keys that were started long ago."""
        with patch.object(host, "now", lambda: self.system.base):
            for offset in offsets:
                await self.timer.start(str(offset), at=datetime.fromtimestamp(self.system.base + offset, UTC))

    @property
    def ran(self):
        lines = map(str.split, self.process.output.split("\n")[:-1])
        return [(int(at) - self.system.base, what) for at, what in lines]


class System:
    def __init__(self, own, spawn, channel):
        self.own, self.spawn, self.channel = own, spawn, channel
        self.base = int(time.time()) - 100_000

    async def tick(self, offset):
        exchange = await self.channel.get_exchange(self.own.exchange)
        await exchange.publish(aio_pika.Message(tick(self.base + offset)), "second-has-passed.UTC")

    async def send(self, body, key):
        exchange = await self.channel.get_exchange(topology.events_exchange(self.own.exchange))
        await exchange.publish(aio_pika.Message(body), key)

    async def until_followed(self, *pairs, also=None):
        """Ticks go on, up to the offset 900, until each follower has had a report."""
        offsets = iter(range(10, 900))

        async def is_followed():
            await self.tick(next(offsets, 900))
            await also() if also else None
            await asyncio.sleep(PAUSE + 0.05)  # old ticks are heard once they pause
            return all([name in (await each.peers()).reports for each, name in pairs])

        await until(is_followed)


@pytest.fixture
async def system(haspassed_exchange, spawn):
    async with await aio_pika.connect(haspassed_exchange.url) as connection:
        yield System(haspassed_exchange, spawn, await connection.channel())


@pytest.fixture
async def services(system, postgresql_url, sqlite_url):
    both = Service(system, "shop", "bank", postgresql_url), Service(system, "bank", "shop", sqlite_url)
    yield both
    for each in both:
        await each.view._access.store.close()


async def meet(system, shop, bank, **env):
    for each in shop, bank:
        await each.due(0)
        each.start(**env)
    await shop.listening(), await bank.listening()
    await system.tick(1)
    await until(lambda: len(shop.ran) == len(bank.ran) == 2)
    for each in shop, bank:  # a restart reports at once, where a report that nobody took waits 10 s
        assert each.process.terminate() == 0
        each.start(**env)
        await each.listening()
    await system.until_followed((shop, "bank"), (bank, "shop"))


@pytest.mark.long
async def test_services_that_publish_to_each_other_return_in_any_order_and_stay_in_step(system, services):
    shop, bank = services
    await meet(system, shop, bank)
    for base, (first, second) in (10_000, (shop, bank)), (30_000, (bank, shop)):
        await shop.kill(), await bank.kill()
        await shop.due(*range(base, base + 8000, 1000))
        await bank.due(*range(base + 1500, base + 8000, 1000))
        await system.tick(base + 9000)
        first.start()
        await first.listening()
        [wait] = await until(lambda first=first: _waiting(first))
        assert (wait["name"], wait["waits_for"], first.ran) == ("timer", second.name, [])
        assert metric(first.view, "waiting_seconds", handler="timer", waits_for=second.name) > 50_000
        second.start(SLOW=0.02)
        await until(lambda: len(shop.ran) == len(bank.ran) == 15)
        instants = [base, *range(base + 1000, base + 8000, 500)]
        assert [at for at, _ in shop.ran] == [at for at, _ in bank.ran] == instants


async def _waiting(service):
    return (await Operator(service.view).overview())["waiting"]


@pytest.mark.long
async def test_one_that_stands_still_is_not_waited_for_until_it_has_caught_up(system, services):
    shop, bank = services
    await meet(system, shop, bank, PATIENCE=1.5)
    await bank.kill()
    await shop.due(2000, 4000)
    await bank.due(1000, 3000)
    await system.tick(2500)
    await until(lambda: (2000, "timer") in shop.ran)
    await until(lambda: "shop does not wait for 'bank' until it has caught up" in shop.process.log)
    assert metric(shop.view, "publisher_behind", publisher="bank") == 1
    await system.tick(4500)
    await until(lambda: (4000, "timer") in shop.ran, 1.4)
    bank.start()
    await until(lambda: metric(shop.view, "publisher_behind", publisher="bank") == 0)

    # A long backlog is waited for, as long as it moves. A fresh event in the middle of it changes nothing.
    await bank.kill()
    await bank.due(*range(5000, 5015))
    await bank.view.publish("from-bank", subject="fresh")
    await shop.due(6000)
    bank.start(SLOW=0.2)
    await bank.listening()
    await system.tick(7000)
    await until(lambda: shop.ran[-1][0] > 7000)
    assert shop.ran[-17:-1] == [*((at, "event") for at in range(5000, 5015)), (6000, "timer")]


async def test_a_publisher_of_0_2_is_not_waited_for(system, services, releases):
    shop, bank = services
    shop.start(), bank.start(PYTHONPATH=releases["0.2"])
    await shop.listening(), await bank.listening()
    await system.send(event("from-bank", at=system.base, source="bank"), "from-bank")
    await until(lambda: shop.ran)
    await shop.due(1000)
    await system.tick(2000)
    await until(lambda: (1000, "timer") in shop.ran and (1000, "event") in bank.ran, 10)
    assert await shop.peers() == read_peers('{"publishers": ["bank"]}')
    assert "dropped" not in bank.process.log


async def test_another_language_reports_with_two_fields_and_is_forgotten_when_retired(system, services):
    shop, _ = services
    system.base -= 10 * 86400

    async def report(offset=901):
        done = datetime.fromtimestamp(system.base + offset, UTC).isoformat()
        body = {"specversion": "1.0", "id": "1", "source": "bank", "type": "haspassed:progress"}
        body["data"] = {"subscriber": "bank", "done_before": done}
        await system.send(json.dumps(body).encode(), "haspassed:progress:bank")

    shop.start(PATIENCE=2)
    await shop.listening()
    await system.send(event("from-bank", at=system.base, source="bank"), "from-bank")
    await system.until_followed((shop, "bank"), also=report)
    await shop.due(2000, 4000)
    await system.tick(3000)
    await until(lambda: _waiting(shop))
    await system.send(b"rubbish", "haspassed:progress:bank")
    await system.send(event("from-bank", at=system.base + 1000, source="bank"), "from-bank")
    await report(3001)
    await until(lambda: len(shop.ran) == 3)
    assert shop.ran[1:] == [(1000, "event"), (2000, "timer")]
    await system.tick(5000)
    await until(lambda: len(shop.ran) == 4)
    await system.tick(9 * 86400)
    await until(lambda: metric(shop.view, "publisher_behind", publisher="bank") is None)
    assert "dropped one malformed" in shop.process.log
