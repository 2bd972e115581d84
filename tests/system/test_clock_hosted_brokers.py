"""The policies and limits that a hosted broker comes with."""

import asyncio
import json
import re
import shlex
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aio_pika
import pytest

from haspassed import Subscriber
from haspassed.clock.status import read_status, rewind_cursor
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.subscription import Subscription
from haspassed.rabbitmq.topology import count_consumers, replicas_queue
from tests.chaos.proxy import Proxy
from tests.subscriber.rig import metric
from tests.support.clocks import SetTime, running_clock, sample
from tests.support.listener import open_channel, seconds
from tests.support.pgbouncer import through
from tests.support.processes import until

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/rabbitmq.md"
STRICT = {"overflow": "reject-publish", "max-length": 8_000_000, "delivery-limit": 2}


@pytest.fixture
def control(private_node):
    return lambda *arguments: asyncio.to_thread(private_node.control, *arguments)


@pytest.fixture
def set_policy(control, own):
    return lambda keys: control("set_policy", own.exchange, f"^{own.exchange}[:.]", json.dumps(keys))


@pytest.fixture
def now():
    return SetTime("2027-01-01T00:00:59.9Z")


async def pass_a_minute(now, listener):
    now.seconds += 60
    await listener.hear_through(now.seconds - 60)


def ask(own, errand, *arguments):
    return Broker(own.url, own.exchange).once("test", lambda link: errand(link, own.exchange, *arguments))


async def copied_cursor(own):
    return (await ask(own, read_status)).checkpoint.cursor


async def test_the_copy_outlasts_reject_publish_and_a_delivery_limit(set_policy, own, listener, now, caplog):
    async def is_up_to_date():
        return await copied_cursor(own) == int(now.seconds)

    async def has_no_clock():
        return not await ask(own, lambda link, exchange: count_consumers(link, replicas_queue(exchange)))

    await set_policy(STRICT)
    async with running_clock(own, now) as clock:
        for _ in range(5):
            await pass_a_minute(now, listener)
        await until(is_up_to_date)
        assert [await is_up_to_date() for _ in range(7)] == [True] * 7
        assert sample(clock, "reconnects_total") == 0
        # Those reads may have used the copy up, and a clock that stops does not write it again.
        await pass_a_minute(now, listener)
        await until(is_up_to_date)
    await until(has_no_clock)
    assert [await is_up_to_date() for _ in range(7)] == [True] * 7
    assert await ask(own, rewind_cursor, int(now.seconds) - 60) == (int(now.seconds), True)
    assert await copied_cursor(own) == int(now.seconds) - 60
    listener.assert_tiled()
    assert "cannot write" not in caplog.text


async def test_the_cursor_outlasts_a_delivery_limit_through_restarts_and_refusals(
    set_policy, own, listener, now
):
    await set_policy(STRICT)
    for _ in range(4):
        async with running_clock(own, now, named=[("payroll", "0 9 25 * *")]):
            pass
    for _ in range(8):
        with pytest.raises(ValueError, match="was declared as"):
            async with running_clock(own, now, named=[("payroll", "0 9 26 * *")]):
                pass
    now.seconds += 120
    async with running_clock(own, now):
        await pass_a_minute(now, listener)
    assert listener.ids[0] == "minute/UTC/2027-01-01T00:01:00Z"


async def test_a_subscribers_queue_that_refused_ticks_takes_them_once_it_is_read(
    set_policy, own, listener, now
):
    async def read_through(instant):
        if messages := await subscription.take(1):
            await messages[-1].ack(multiple=True)
            return seconds(json.loads(messages[-1].body)["time"]) >= instant
        now.seconds += 60
        return False

    await set_policy(STRICT | {"max-length": 2})
    own.subscribers.add("away")
    broker = Broker(own.url, own.exchange)
    await ask(own, Subscription.open, "away")
    async with running_clock(own, now) as clock:
        for _ in range(6):
            await pass_a_minute(now, listener)
        assert sample(clock, "nacks_total") > 0
        async with broker.connect("test") as connection:
            subscription = await Subscription.open(connection, own.exchange, "away")
            returned = now.seconds
            await until(lambda: read_through(returned))
    listener.assert_tiled()


async def test_events_outlast_a_delivery_limit_while_their_receivers_store_is_down(
    set_policy, own, postgres, postgresql_url, caplog
):
    await set_policy(STRICT | {"delivery-limit": 1})
    own.subscribers.update(["shop", "billing"])
    shop, ports, heard = Subscriber("shop", zone="UTC", store="memory://"), [postgres.port], []
    async with Proxy(ports) as database:
        billing = Subscriber("billing", zone="UTC", store=through(postgresql_url, database.port))
        billing.on_event("sold", name="bill")(lambda event: heard.append(event.data))
        async with billing.lifespan(own.url, exchange=own.exchange):
            ports.clear()
            async with shop.lifespan(own.url, exchange=own.exchange):
                database.cut()
                for number in range(3):
                    await shop.publish("sold", number)
                await until(lambda: "its events were left there" in caplog.text)
                await asyncio.sleep(1.5)  # in which it could connect three more times
                ports.append(postgres.port)
                await until(lambda: len(heard) == 3)
    assert heard == [0, 1, 2]


async def set_the_manuals_policies(control, own):
    lines = re.findall(r"^rabbitmqctl (set_policy .*)", PAGE.read_text("utf-8"), re.MULTILINE)
    await asyncio.gather(*(control(*shlex.split(line.replace("haspassed", own.exchange))) for line in lines))


async def test_a_length_limit_loses_no_event_under_the_manuals_policies(control, own):
    limit = "set_operator_policy", own.exchange, f"^{own.exchange}[.]", '{"max-length": 10}'
    await asyncio.gather(set_the_manuals_policies(control, own), control(*limit))
    own.subscribers.update(["shop", "billing"])
    shop, billing = (Subscriber(name, zone="UTC", store="memory://") for name in ("shop", "billing"))
    heard = []
    billing.on_event("sold", name="bill")(lambda event: heard.append(event.data))
    async with billing.lifespan(own.url, exchange=own.exchange):
        pass
    async with shop.lifespan(own.url, exchange=own.exchange):
        for number in range(30):
            await shop.publish("sold", number)
            if number == 24:  # a queue takes a burst past its limit, and refuses what comes later
                await until(lambda: metric(shop, "failing_work", handler="haspassed:outbox") != 0)
        await until(lambda: metric(shop, "failing_work", handler="haspassed:outbox"))
        async with billing.lifespan(own.url, exchange=own.exchange):
            await until(lambda: len(heard) == 30)
    assert sorted(heard) == list(range(30))


async def test_the_manuals_policy_lets_a_full_queue_drop_its_oldest_again(control, set_policy, own):
    await asyncio.gather(set_policy(STRICT), set_the_manuals_policies(control, own))
    async with running_clock(own, time.time), open_channel(own.url) as channel:
        for _ in range(5):
            confirm = await channel.default_exchange.publish(aio_pika.Message(b""), f"{own.exchange}:status")
            assert confirm.name == "Basic.Ack"


@pytest.mark.long
async def test_time_goes_on_while_the_copys_queue_is_down(control, own, listener, now, caplog):
    queue = f'rabbit_misc:r(<<"/">>, queue, <<"{own.exchange}:status">>)'
    member = f"amqqueue:get_pid(element(2, rabbit_amqqueue:lookup({queue})))"
    async with running_clock(own, now):
        await pass_a_minute(now, listener)
    await control("eval", f"ra:stop_server(quorum_queues, {member}).")
    try:
        async with running_clock(own, now) as clock:
            for _ in range(2):
                await pass_a_minute(now, listener)
            assert (clock.not_ready(), sample(clock, "reconnects_total")) == (None, 0)
    finally:
        await control("eval", f"ra:restart_server(quorum_queues, {member}).")
    listener.assert_tiled()
    assert caplog.text.count("cannot write the cursor's copy") == 1


async def test_time_goes_on_when_the_copys_queue_is_another_kind_with_junk_in_it(own, listener, now, caplog):
    caplog.set_level("INFO", "haspassed")
    name, channel = f"{own.exchange}:status", listener.channel
    async with running_clock(own, now):
        pass
    await channel.queue_delete(name)
    await channel.declare_queue(name, durable=True)
    await channel.default_exchange.publish(aio_pika.Message(b"junk", type="checkpoint"), name)
    async with running_clock(own, now) as clock:
        await pass_a_minute(now, listener)
        assert "inequivalent arg" in caplog.text
        await channel.queue_delete(name)
        await pass_a_minute(now, listener)
        await until(lambda: "the cursor's copy is written again" in caplog.text)
        assert sample(clock, "reconnects_total") == 0
    listener.assert_tiled()


@pytest.mark.long
async def test_an_alarm_that_outlasts_the_consumer_timeout_is_waited_out(
    private_node, control, own, listener
):
    def configure(timeout, looked_at_every, watermark):
        return control(
            "eval",
            f"application:set_env(rabbit, consumer_timeout, {timeout}), "
            f"application:set_env(rabbit, channel_tick_interval, {looked_at_every}), "
            f"vm_memory_monitor:set_vm_memory_high_watermark({watermark}).",
        )

    log = private_node.folder / "log" / f"{private_node.name}.log"
    async with AsyncExitStack() as stack:
        try:
            await configure(1500, 100, 0.6)  # a channel reads its timeout as it opens
            clock = await stack.enter_async_context(running_clock(own, time.time, units=["second"]))
            await configure(1500, 100, 0)
            await until(lambda: "precondition_failed: delivery acknowledgement" in log.read_text())
        finally:
            await configure(1_800_000, 60_000, 0.6)
        await listener.hear_the_present()
        await until(lambda: clock.not_ready() is None)
        assert sample(clock, "reconnects_total") >= 1  # once for each timeout that the alarm lasted
    listener.assert_tiled(repeats=True)


async def test_a_deleted_replicas_queue_is_made_again(own, listener):
    async def is_held():
        return (await ask(own, read_status)).held

    async with running_clock(own, time.time) as clock:
        await listener.channel.queue_delete(f"{own.exchange}:replicas")
        await until(is_held)
        assert sample(clock, "reconnects_total") == 1


@pytest.mark.long
async def test_a_connection_limit_is_waited_for(control, own, listener, now, caplog):
    await control("set_vhost_limits", '{"max-connections": 0}')

    async def lift():
        try:
            await until(lambda: "takes no connection now" in caplog.text)
        finally:
            await control("clear_vhost_limits")

    lifting = asyncio.create_task(lift())
    async with running_clock(own, now):
        await pass_a_minute(now, listener)
    await lifting
    assert "connection limit (0) is reached; trying again" in caplog.text
