"""What RabbitMQ passes on, and the client library cannot read."""

import struct
import time

import aio_pika
import pytest
from aiormq import spec

from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.subscription import Subscription
from tests.support.clocks import running_clock, sample
from tests.support.processes import until

NANOSECONDS = struct.pack(">Q", 1_798_761_600 * 10**9)
# Property flags, and then the value.
UNREADABLE = {
    "timestamp": b"\x00\x40" + NANOSECONDS,
    "message_id": b"\x00\x80\x02\xff\xfe",
    "a header's timestamp": b"\x20\x00\x00\x00\x00\x0b\x01tT" + NANOSECONDS,
    "a header's name": b"\x20\x00\x00\x00\x00\x04\x01\xfft\x01",
    "delivery_mode": b"\x10\x00\x07",
}


class RawProperties(spec.Basic.Properties):
    def __init__(self, raw):
        super().__init__()
        self.raw = raw

    def marshal(self):
        return self.raw


class Latin1(str):
    def encode(self, *_):
        return super().encode("latin-1")


async def send(url, exchange, routing_key, *properties):
    async with await aio_pika.connect(url) as connection:
        channel = await (await connection.channel(publisher_confirms=False)).get_underlay_channel()
        for raw in properties:
            await channel.basic_publish(
                b"body", exchange=exchange, routing_key=routing_key, properties=RawProperties(raw)
            )


@pytest.mark.parametrize(
    ("routing_key", "properties"),
    [*(("key", raw) for raw in UNREADABLE.values()), (Latin1("clé"), bytes(2))],
    ids=[*UNREADABLE, "routing key"],
)
async def test_a_subscriber_gets_the_body(haspassed_exchange, routing_key, properties, caplog):
    own = haspassed_exchange
    own.subscribers.add("reader")
    async with Broker(own.url, own.exchange).connect("test") as connection:
        subscription = await Subscription.open(connection, own.exchange, "reader")
        await send(own.url, own.exchange, routing_key, properties)
        assert [message.body for message in await subscription.take(10)] == [b"body"]
    assert caplog.text.count("ignoring a message's unreadable") == 1


async def test_a_clock_counts_them_and_goes_on(haspassed_exchange):
    own = haspassed_exchange
    async with running_clock(own, time.time, units=["year"]) as clock:
        await send(own.url, "", f"{own.exchange}:lease", *UNREADABLE.values())
        await until(lambda: sample(clock, "unreadable_messages_total") == len(UNREADABLE))
        assert (sample(clock, "leader"), sample(clock, "reconnects_total")) == (1, 0)
