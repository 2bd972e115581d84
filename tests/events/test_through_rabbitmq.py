"""Events on a real broker: with services in this process, and in processes that are killed."""

import asyncio
import json
import sqlite3
import time
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime

import aio_pika
import pytest
from sqlalchemy import create_engine, text

from haspassed import DayHasPassed, Subscriber
from haspassed.operations import Operator
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.event_queue import EventQueue
from haspassed.testing import FakeClock, HandlerFailed
from tests.subscriber.rig import metric
from tests.support.clocks import running_clock
from tests.support.processes import HASPASSED, until

START = "2027-03-25T15:00:00Z"


@pytest.fixture
async def running(haspassed_exchange):
    async with AsyncExitStack() as stack:

        async def run(*subscribers):
            for each in subscribers:
                await stack.enter_async_context(
                    each.lifespan(haspassed_exchange.url, exchange=haspassed_exchange.exchange)
                )

        yield run


@pytest.fixture
async def channel(haspassed_exchange):
    async with await aio_pika.connect(haspassed_exchange.url) as connection:
        yield await connection.channel()


@pytest.fixture
def send(channel, haspassed_exchange):
    """As a service with no SDK would."""

    async def send(body, key="sold"):
        if isinstance(body, dict):
            body = json.dumps({"specversion": "1.0", "source": "/shop", "type": key} | body).encode()
        exchange = await channel.get_exchange(f"{haspassed_exchange.exchange}:events")
        await exchange.publish(aio_pika.Message(body), key)

    return send


def clock_on(own, *names):
    return FakeClock(broker=own.url, exchange=own.exchange, wait_for=names, start=START)


async def count_events(subscriber):
    """How many wait for a receiver, by type, and how many are set aside."""
    overview = await Operator(subscriber).overview()
    return overview["events_with_no_receiver"], overview["events_set_aside"]


def chain(log, store=lambda name: "memory://"):
    """Each day an order, which is paid, and shipped two hours later."""
    shop, bank, depot = (
        Subscriber(name, zone="UTC", store=store(name), simulated=True) for name in ("shop", "bank", "depot")
    )

    @shop.on(DayHasPassed)
    async def order(tick):
        await shop.publish("ordered", str(tick.date))

    @bank.on(DayHasPassed, concurrency=1)
    async def balance(tick):
        await asyncio.sleep(0.02)
        log.append(f"balance {tick.date}")

    @bank.on_event("ordered")
    async def pay(event):
        log.append(f"paid {event.data} at {await bank.now(actual=True)}")
        await bank.publish("paid", event.data)

    @depot.on_event("paid")
    async def pack(event):
        await asyncio.sleep(0.02)
        await ship.start(event.data, hours=2)

    @depot.countdown("shipping")
    async def ship(due):
        log.append(f"shipped {due.key} at {await depot.now(actual=True)}")

    return shop, bank, depot


@pytest.mark.parametrize("replicas", [1, 2])
async def test_the_fake_clock_gives_the_same_results_as_in_process(
    haspassed_exchange, running, replicas, tmp_path, monkeypatch
):
    expected, log = [], []
    async with FakeClock(*chain(expected), start=START) as clock:
        await clock.advance(days=4)
    own, queues, open_queue = haspassed_exchange, [], EventQueue.open

    async def open_and_note(*arguments):
        queues.append(await open_queue(*arguments))
        return queues[-1]

    monkeypatch.setattr(EventQueue, "open", open_and_note)
    for _ in range(replicas):
        await running(*chain(log, lambda name: f"sqlite:///{tmp_path}/{name}.db"))
    for queue in queues[:2]:  # so any second replica gets the events, while the first gets the questions
        await queue._queue.channel.close()
    async with clock_on(own, "shop", "bank", "depot") as clock:
        await clock.advance(days=4)
        assert log == expected
    assert len(log) == 12


async def test_services_that_answer_each_other_without_end_are_named(
    haspassed_exchange, running, monkeypatch
):
    monkeypatch.setattr("haspassed.subscriber.time.time.LONG_CHAIN", 4)
    monkeypatch.setattr("haspassed.subscriber.time.time.MOST_OF_LONG_CHAINS", 10)
    for name, hears, says in ("left", "ping", "pong"), ("right", "pong", "ping"):
        subscriber = Subscriber(name, zone="UTC", store="memory://", simulated=True)

        @subscriber.on_event(hears)
        async def answer(event, subscriber=subscriber, says=says):
            await subscriber.publish(says)
            await subscriber.publish(says)

        await running(subscriber)
    async with clock_on(haspassed_exchange, "left", "right") as clock:
        await subscriber.publish("ping")
        with pytest.raises(HandlerFailed, match="events of left and right answer each other without end"):
            await clock.advance(days=1)


async def test_repeats_count_once_and_bad_messages_are_set_aside(running, send, store_url):
    billing, heard = Subscriber("billing", zone="UTC", store=store_url), []
    billing.on_event("sold", name="book")(heard.append)
    await running(billing)  # and no clock runs
    bad = [
        b"",
        b"\xff\0",
        b"[" * 5000,
        b"x" * 200_000,
        {"id": 5},
        {"id": "\0"},
        {"id": "v", "haspassedversion": 2},
    ]
    bad += [{"id": "t", "time": "0001-01-01T00:00:00Z"}, {"id": "s", "haspassedsimulated": True}]
    for body in {"id": "1"}, *bad, {"id": "1"}, {"id": "1", "source": "/other"}, {"id": "\U0001f600" * 200}:
        await send(body)
    await until(lambda: len(heard) == 3)
    await send({"id": "1"})
    await send({"id": "2", "time": "2020-01-01T01:00:00+01:00", "data": [1]})
    await until(lambda: len(heard) == 4)
    assert [(each.source, each.id[0]) for each in heard[:2]] == [("/shop", "1"), ("/other", "1")]
    assert (heard[3].time.isoformat(), heard[3].data) == ("2020-01-01T00:00:00+00:00", [1])
    assert billing._runtime.checks.dropped == {
        "malformed event": 7,
        "oversized event": 1,
        "simulated event": 1,
    }
    assert await count_events(billing) == ({}, len(bad))


async def test_a_replica_with_no_handler_keeps_the_event_for_one_that_has(
    haspassed_exchange, running, send, channel, sqlite_url
):
    old, new, heard = *(Subscriber("billing", zone="UTC", store=sqlite_url) for _ in range(2)), []
    for each in old, new:
        each.on_event("sold", name="book")(heard.append)
    new.on_event("refunded", name="refund")(heard.append)
    await running(old)
    queue = await channel.get_queue(f"{haspassed_exchange.exchange}.billing:events")
    await queue.bind(f"{haspassed_exchange.exchange}:events", "refunded")
    await send({"id": "1"}, "refunded")
    overview = Operator(old).overview

    async def is_kept():
        return (await overview())["undeclared"] == ["unhandled:refunded"]

    await until(is_kept)
    await running(new)
    assert [event.type for event in await until(lambda: heard)] == ["refunded"]
    assert not await is_kept()


async def test_events_that_waited_in_the_queue_through_a_deploy_come_before_later_timers(
    haspassed_exchange, send, store_url
):
    own, fined, now = haspassed_exchange, [], int(time.time())
    billing = Subscriber("billing", zone="UTC", store=store_url)
    fee = billing.countdown("fee")(lambda due: fined.append(due.key))
    billing.on_event("paid", name="paid")(lambda event: fee.cancel_sync(event.data))
    async with running_clock(own, time.time, units=["second"]):
        async with billing.lifespan(own.url, exchange=own.exchange):
            pass
        await fee.start_many([*map(str, range(100)), "unpaid"], at=datetime.fromtimestamp(now - 2, UTC))
        paid_at = datetime.fromtimestamp(now - 10, UTC).isoformat()
        for number in map(str, range(100)):
            await send({"id": number, "data": number, "time": paid_at}, "paid")
        async with billing.lifespan(own.url, exchange=own.exchange):
            await until(lambda: "unpaid" in fined)
    assert fined == ["unpaid"]


async def test_time_waits_loudly_while_the_event_queue_is_out_of_reach(
    haspassed_exchange, channel, monkeypatch, caplog
):
    monkeypatch.setattr("haspassed.subscriber.events.broker.LONGEST_FLUSH", 0.2)
    monkeypatch.setattr("haspassed.subscriber.events.broker.MARK_AGAIN", 0.2)
    own, fired = haspassed_exchange, []
    billing = Subscriber("billing", zone="UTC", store="memory://")
    billing.on_event("paid", name="paid")(print)
    fee = billing.countdown("fee")(fired.append)
    async with billing.lifespan(own.url, exchange=own.exchange):
        pass
    stranger = await channel.get_queue(f"{own.exchange}.billing:events")
    consumer = await stranger.consume(lambda message: asyncio.sleep(0), no_ack=True)  # it is the active one
    await fee.start("k", at="2020-01-01T00:00:00Z")
    async with (
        running_clock(own, time.time, units=["second"]),
        billing.lifespan(own.url, exchange=own.exchange),
    ):
        await until(lambda: "time waits until the events in the queue of billing are stored" in caplog.text)
        assert fired == []
        await stranger.cancel(consumer)
        await until(lambda: fired)


async def test_a_full_queue_holds_back_only_its_own_events(haspassed_exchange, running, channel):
    shop, heard = Subscriber("shop", zone="UTC", store="memory://"), []
    shop.on_event("sold", name="sold")(heard.append)
    shop.on_event("paid", name="paid")(heard.append)
    await running(shop)
    full = await channel.declare_queue(
        exclusive=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"}
    )
    await full.bind(f"{haspassed_exchange.exchange}:events", "sold")
    for kind, number in ("sold", 1), ("sold", 2), ("paid", 3):
        await shop.publish(kind, number)
    await until(lambda: len(heard) == 3)
    for number in 1, 2:
        assert json.loads((await until(lambda: full.get(no_ack=True, fail=False))).body)["data"] == number
    await shop.publish("paid", 4)
    await until(lambda: len(heard) == 4)
    assert [event.data for event in heard] == [1, 2, 3, 4]


async def test_events_wait_for_a_receiver_that_has_never_run(haspassed_exchange, running, store_url, caplog):
    shop = Subscriber("shop", zone="UTC", store=store_url, simulated=True)
    bank, heard = Subscriber("bank", zone="UTC", store="memory://", simulated=True), []
    for kind in "sold", "paid":
        bank.on_event(kind, name=kind)(lambda event: heard.append(event.data))
    await running(shop)
    async with clock_on(haspassed_exchange, "shop") as clock:
        await shop.publish("sold", "too old")
        await clock.advance(days=3)  # they are not in flight, so time moves on
        for number, kind in enumerate(("sold", "paid", "sold", "sold", "paid")):
            await shop.publish(kind, number)
        await clock.advance(days=4, seconds=1)
        await until(lambda: "shop dropped 1 events of type 'sold'" in caplog.text)
        assert "shop keeps its events of type 'paid' for 7 days, as no receiver" in caplog.text
        assert metric(shop, "events_with_no_receiver", type="sold") == 3
        assert metric(shop, "expired_events_total") == 1
        await running(bank)
        await shop.publish("paid", 5)
        await clock.advance(seconds=1)
        await until(lambda: len(heard) == 6)
    assert (heard, await count_events(shop)) == ([0, 1, 2, 3, 4, 5], ({}, 0))


async def test_nothing_is_declared_until_events_are_used(haspassed_exchange, running, channel):
    shop = Subscriber("shop", zone="UTC", store="memory://", simulated=True)
    await running(shop)
    async with clock_on(haspassed_exchange, "shop") as clock:
        await clock.advance(days=1)
        async with await aio_pika.connect(haspassed_exchange.url) as connection:
            with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                await (await connection.channel()).get_exchange(f"{haspassed_exchange.exchange}:events")
            await shop.publish("nobody-has-bound-this")
            await clock.advance(days=1)
            await channel.get_exchange(f"{haspassed_exchange.exchange}:events")
            queue = f"{haspassed_exchange.exchange}.shop:events"
            assert await topology.count_consumers(connection, queue) is None
    assert await count_events(shop) == ({"nobody-has-bound-this": 1}, 0)


SERVICES = """
import os
from sqlalchemy import text
from haspassed import Subscriber
from haspassed.subscriber.worker import heartbeat
from haspassed.stores.sql.events import Events

heartbeat.INTERVAL = 0.1
shop = Subscriber("shop", zone="UTC", store="sqlite:///shop.db")
billing = Subscriber("billing", zone="UTC", store=os.environ["STORE"])
settle = Events.settle


def die_once(at):
    if not os.path.exists(at):
        open(at, "w").close()
        os.kill(os.getpid(), 9)


def settle_after_a_death(*arguments):
    die_once("sent and not deleted")
    settle(*arguments)


Events.settle = settle_after_a_death


@billing.on_event("sold")
def book(event, db):
    db.execute(text("INSERT INTO books (number) VALUES (:number)"), {"number": event.data})
    if event.data == 20:
        die_once("written and not committed")
"""


@pytest.mark.long
async def test_each_effect_happens_once_and_in_order_through_kills_of_both(
    haspassed_exchange, spawn, tmp_path, postgresql_url
):
    (tmp_path / "services.py").write_text(SERVICES)
    haspassed_exchange.subscribers.add("billing")
    where = "--broker", haspassed_exchange.url, "--exchange", haspassed_exchange.exchange
    engine = create_engine(
        postgresql_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT"
    )
    shop, processes, starts = Subscriber("shop", zone="UTC", store=f"sqlite:///{tmp_path}/shop.db"), {}, []

    def keep_running(*names):
        for name in names:
            if name not in processes or processes[name].popen.poll() is not None:
                command = *HASPASSED, "subscribe", f"services:{name}", *where
                processes[name] = spawn(*command, cwd=tmp_path, env={"STORE": postgresql_url})
                starts.append(name)

    def is_all_done():
        keep_running("billing", "shop")
        with closing(sqlite3.connect(tmp_path / "shop.db")) as outbox:
            unsent = outbox.execute("SELECT count(*) FROM haspassed_outbox").fetchone()[0]
        return not unsent and len(booked()) >= count

    with engine.connect() as db:
        db.execute(text("CREATE TABLE books (id serial, number int)"))
        booked = lambda: db.scalars(text("SELECT number FROM books ORDER BY id")).all()  # noqa: E731
        keep_running("billing")
        await until(lambda: "is listening" in processes["billing"].log, 60)
        for first, count in (0, 60), (60, 61):  # the last comes behind any repeat
            for number in range(first, count):
                await shop.publish("sold", number)
            await until(is_all_done, 90)
        assert booked() == list(range(61))
    assert sorted(starts) == ["billing", "billing", "shop", "shop"]
    await shop._access.store.close()
    engine.dispose()
