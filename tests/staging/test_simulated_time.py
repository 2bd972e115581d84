"""The staging commands against a real broker. Only a clock that is to be killed is a process."""

import asyncio
import io
import json
import sys
import time
from contextlib import asynccontextmanager, redirect_stdout
from types import ModuleType

import pytest
from aio_pika import Message

from haspassed import DayHasPassed, Subscriber
from haspassed.cli import haspassed
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant, to_seconds
from haspassed.signals import stop_task
from haspassed.staging import control
from haspassed.staging.clock import Settings, StagingClock
from haspassed.staging.messages import Order
from haspassed.testing import FakeClock
from haspassed.testing.node import free_port
from tests.support.clocks import get, running_clock, scrape
from tests.support.listener import Listener, open_channel
from tests.support.processes import HASPASSED, until

DAY = 86400
START = 1805986800  # 2027-03-25T15:00:00Z


class Staging:
    def __init__(self, own, folder, app):
        self.own, self._folder, self._app = own, folder, app
        self.broker = Broker(own.url, own.exchange)
        self.flags = ["--broker", own.url, "--exchange", own.exchange]

    def service(self, name="shop", *, simulated=True):
        """As a new process would make it. It notes its nights, and works only while `.free` is set."""
        store = f"sqlite:///{self._folder}/{name}.db"
        service = Subscriber(name, zone="UTC", store=store, simulated=simulated)
        service.nights, service.free = [], asyncio.Event()
        service.free.set()

        @service.on(DayHasPassed)
        async def night(tick):
            await service.free.wait()
            service.nights.append(to_seconds(tick.end))

        service.heard = []
        service.on_event("sold", name="book")(service.heard.append)
        service.expiry = service.countdown("expiry")(lambda due: None)
        service.running = lambda: service.lifespan(self.own.url, exchange=self.own.exchange)
        setattr(self._app, name, service)
        return service

    @asynccontextmanager
    async def simulating(self, **settings):
        task = asyncio.create_task(StagingClock(self.broker, Settings(**settings)).run())
        try:
            await self.until(lambda seen: task.result() if task.done() else seen.running and seen.now)
            yield
        finally:
            await stop_task(task)

    async def run(self, *words):
        """A command's exit status, in a thread."""
        return await asyncio.to_thread(haspassed.main, [*map(str, words), *self.flags], standalone_mode=False)

    async def output(self, *words):
        with redirect_stdout(io.StringIO()) as output:
            status = await self.run(*words)
        return status or 0, output.getvalue()

    async def until(self, condition):
        async def look():
            return (seen := await control.read(self.broker)) and condition(seen) and seen

        return await until(look)


@pytest.fixture
def staging(haspassed_exchange, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "staged", app := ModuleType("staged"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    for command in "advance", "reset", "status":
        monkeypatch.setattr(sys.modules[f"haspassed.cli.{command}"], "start_logging", lambda: None)
    return Staging(haspassed_exchange, tmp_path, app)


def nights(start, count):
    return [(start // DAY + 1 + night) * DAY for night in range(count)]


@pytest.mark.parametrize("days_ahead", [-208, 208])
async def test_a_day_is_a_day_however_far_staging_is_from_the_host(staging, days_ahead):
    shop, start = staging.service(), int(time.time()) + days_ahead * DAY
    own = staging.own
    async with shop.running():
        async with FakeClock(
            broker=own.url, exchange=own.exchange, wait_for="shop", start=format_instant(start)
        ):
            pass  # it leaves the exchange no time of its own
        assert await staging.output("advance", "1d") == (
            0,
            f"time went from {format_instant(start)} to {format_instant(start + DAY)}\n",
        )
        assert shop.nights == nights(start, 1)


async def test_one_subscriber_that_is_ahead_is_named_and_moves_nobody(staging, caplog):
    shop, early = staging.service(), staging.service("early")
    await early._access.store.write("early", lambda tx: (tx.follow(True), tx.reach(START + 208 * DAY)))
    async with shop.running():
        await staging.run("advance", "0s", "--start", format_instant(START), "--wait-for", "shop")
        async with early.running():
            await staging.run("advance", "1d")
    assert shop.nights == nights(START, 1)
    assert "early is ahead of this clock" in caplog.text


async def test_advances_at_once_add_up_and_status_gives_the_time(staging):
    with pytest.raises(ValueError, match="time has not begun"):
        await staging.run("advance", "1d", "--timeout", "0.1")
    shop = staging.service()
    async with shop.running():  # it introduces itself, and so is waited for unasked
        await staging.run("advance", "0s", "--start", format_instant(START))
        await asyncio.gather(staging.run("advance", "10d"), staging.run("advance", "10d"))
        assert shop.nights == nights(START, 20)
    status, text = await staging.output("status")
    assert (status, text.splitlines()[0]) == (
        0,
        "time               is simulated, and at 2027-04-14T15:00:00Z",
    )
    report = json.loads((await staging.output("status", "--json"))[1])
    assert (report["simulated"], report["now"], report["subscribers"]) == (
        True,
        "2027-04-14T15:00:00Z",
        ["shop"],
    )
    with pytest.raises(ValueError, match="no `haspassed simulate` is running"):
        await staging.run("advance", "--speed", "1x")


async def test_at_speed_it_waits_for_the_slow_names_the_down_and_drops_the_retired(staging):
    shop, old = staging.service(), staging.service("old")
    async with staging.simulating(start=START), shop.running():
        async with old.running():
            await staging.until(lambda seen: seen.subscribers == ["old", "shop"])
            await staging.run("advance", "0s")
            with pytest.raises(ValueError, match="stop old first"):
                await staging.run("advance", "--drop", "old")
            with pytest.raises(ValueError, match="is moving the time"):
                await FakeClock(broker=staging.own.url, exchange=staging.own.exchange).__aenter__()
            shop.free.clear()
            await staging.run("advance", "--speed", "30d/1s")
            seen = await staging.until(lambda seen: seen.trouble == "shop is still working")
            assert [seen.now] == old.nights == nights(START, 1)
        shop.free.set()

        seen = await staging.until(lambda seen: "old is down" in (seen.trouble or ""))
        status, text = await staging.output("status")
        assert (status, "haspassed advance --drop old" in text) == (1, True)
        with pytest.raises(TimeoutError, match=r"from old .* old is down"):
            await staging.run("advance", "1d", "--timeout", "0.3")
        with pytest.raises(ValueError, match="knows no subscriber 'odl': it knows old, shop"):
            await staging.run("advance", "--drop", "odl")
        assert shop.nights == nights(START, 1)

        assert await staging.output("advance", "--drop", "old") == (0, "dropped old\n")
        await until(lambda: len(shop.nights) > 5)
        await staging.run("advance", "0s", "--speed", "0")
        seen = await staging.until(lambda seen: not seen.speed)
        assert (seen.trouble, seen.subscribers) == (None, ["shop"])
        assert shop.nights == nights(START, seen.now // DAY - START // DAY)
    queue = topology.subscriber_queue(staging.own.exchange, "old")
    assert await staging.broker.once("test", lambda link: topology.count_consumers(link, queue)) is None


async def test_a_failing_handler_stops_time_and_the_speed_is_a_limit(staging, monkeypatch):
    monkeypatch.setattr("haspassed.staging.clock.AFTER_A_FAILURE", 0.3)
    shop, broken = staging.service(), [True]

    @shop.on(DayHasPassed)
    async def close(tick):
        if broken:
            raise RuntimeError("the ledger is locked")

    async with shop.running(), staging.simulating(start=START, speed=2 * DAY, wait_for=["shop", "typo"]):
        await staging.run("advance", "--drop", "typo")
        seen = await staging.until(lambda seen: "failed" in (seen.trouble or ""))
        assert (
            seen.trouble == "shop: 'close' failed at 2027-03-26T00:00:00Z: RuntimeError: the ledger is locked"
        )
        mended = time.monotonic()
        broken.clear()
        later = await staging.until(lambda later: later.now > seen.now + DAY and not later.trouble)
        assert later.now - seen.now <= 2 * DAY * (time.monotonic() - mended + 1)


async def test_a_jump_outlives_its_clock_and_ends_with_its_asker(staging, spawn):
    shop, port = staging.service(), free_port()
    start = "--start", format_instant(START), "--speed", "0", "--http", port
    first = spawn(*HASPASSED, "simulate", *staging.flags, *start)
    async with shop.running():
        await staging.until(lambda seen: seen.running and seen.subscribers)
        await staging.run("advance", "0s")
        assert await get(port, "/readyz") == (200, "ok\n")
        assert (await scrape(port))["haspassed_simulated_timestamp_seconds"].value == START

        shop.free.clear()
        jump = asyncio.create_task(control.ask(staging.broker, Order(by=10 * DAY)))
        seen = await staging.until(lambda seen: seen.progress)
        assert (seen.jump.end, seen.progress) == (START + 10 * DAY, 9 / 240)
        first.kill()
        shop.free.set()
        assert (await jump).now == START + 10 * DAY
        assert shop.nights == nights(START, 10)

        async with staging.simulating(start=START):
            jump = asyncio.create_task(control.ask(staging.broker, Order(by=9000 * DAY)))
            await until(lambda: len(shop.nights) > 12)
            await stop_task(jump)
            seen = await staging.until(lambda seen: not seen.jump)
            assert seen.now < START + 9000 * DAY
            await control.ask(staging.broker, Order(speed=0.001))
        assert "no longer running" in (await staging.until(lambda seen: not seen.running)).trouble
        async with staging.simulating(start=START):
            again = await control.read(staging.broker)
            assert (again.now, again.speed) == (seen.now, 0.001)


async def test_reset_clears_stores_queues_and_time(staging):
    shop, mail, own = staging.service(), staging.service("mail"), staging.own
    async with shop.running(), mail.running():
        await staging.run("advance", "1d", "--start", format_instant(START), "--wait-for", "shop,mail")
        await shop.expiry.start("old", days=500)
        with pytest.raises(ValueError, match="stop shop first"):
            await staging.run("reset", "staged:shop", "--yes")
    async with FakeClock(broker=own.url, exchange=own.exchange, start=format_instant(START + DAY)) as clock:
        await clock.advance(days=100)  # these wait in the queues
    async with open_channel(own.url) as channel:
        stale = Message(b'{"specversion": "1.0", "id": "1", "source": "till", "type": "sold"}')
        await (await channel.get_exchange(f"{own.exchange}:events")).publish(stale, "sold")
    with pytest.raises(ValueError, match="give --yes"):
        await staging.run("reset", "staged:shop")
    assert await shop.expiry.get("old")

    async with staging.simulating(start=START - 50 * DAY):
        assert (
            "time stays at 2027-03-26T15:00:00Z for mail"
            in (await staging.output("reset", "staged:shop", "--yes"))[1]
        )
        assert await staging.output("reset", "staged:shop", "staged:mail", "--yes") == (
            0,
            "reset shop, mail; time begins again\n",
        )
        shop = staging.service()
        async with shop.running():
            await staging.run("advance", "2d")
            assert shop.nights == nights(START - 50 * DAY, 2)
            assert (await shop.pending(), shop.heard) == ([], [])


async def test_the_real_clock_refuses_a_staging_exchange(staging):
    await staging.run("advance", "1d", "--start", format_instant(START))
    with pytest.raises(ValueError, match="belongs to a staging clock"):
        async with running_clock(staging.own, time.time):
            pass
    assert not await staging.run("advance", "1d")


async def test_with_no_start_time_begins_where_the_first_subscribers_store_is(staging, caplog):
    caplog.set_level("INFO", "haspassed")
    shop, start = staging.service(), int(time.time()) - 90 * DAY
    async with FakeClock(shop, store=shop._access.setting, start=format_instant(start)):
        pass
    clock = asyncio.create_task(StagingClock(staging.broker, Settings()).run())
    try:
        await until(lambda: "time begins when the first subscriber starts" in caplog.text)
        async with shop.running():
            assert ((await staging.until(lambda seen: seen.now)).now, shop.nights) == (start, [])
    finally:
        await stop_task(clock)


async def test_later_moves_keep_the_zones_and_units_that_were_asked_for(staging):
    async with Listener(staging.own.url, staging.own.exchange) as listener:
        start = "--start", format_instant(START)
        await staging.run("advance", "1d", *start, "--zone", "Europe/London", "--units", "day,hour")
        await staging.run("advance", "2d")
        await staging.run("advance", "8d", "--units", "day")
        await listener.flush()
    units = [each.split("/")[-4] for each in listener.ids if "Europe/London" in each]
    assert (units.count("day"), units.count("hour")) == (11, 72)


async def test_a_real_exchange_and_a_real_store_are_refused(staging):
    real, unrun, shop = (
        staging.service(name, simulated=name == "shop") for name in ("real", "unrun", "shop")
    )
    async with real.lifespan("local://"):
        await real.expiry.start("kept", days=5)
    await unrun.expiry.start("kept", days=5)
    for name in "real", "unrun":
        with pytest.raises(ValueError, match=f"the store of '{name}' follows the real clock"):
            await staging.run("reset", "staged:shop", f"staged:{name}", "--yes")
    assert await real.expiry.get("kept")
    assert await unrun.expiry.get("kept")

    async with running_clock(staging.own, time.time):
        pass
    for words in (
        ["advance", "1d", "--start", format_instant(START)],
        ["reset", f"staged:{shop.name}", "--yes"],
    ):
        with pytest.raises(ValueError, match="belongs to a real clock"):
            await staging.run(*words)
    with pytest.raises(ValueError, match="belongs to a real clock"):
        await StagingClock(staging.broker, Settings()).run()
    assert (
        await staging.broker.once("test", lambda link: topology.count_simulators(link, staging.own.exchange))
        is None
    )
