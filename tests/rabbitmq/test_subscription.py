"""What a subscriber's queue hands to the next replica."""

import aio_pika
import pytest

from haspassed.rabbitmq.subscription import Subscription


@pytest.fixture
def own(haspassed_exchange):
    haspassed_exchange.subscribers.add("acks")
    return haspassed_exchange


async def send(connection, own, *bodies):
    exchange = await (await connection.channel()).get_exchange(own.exchange)
    for body in bodies:
        await exchange.publish(aio_pika.Message(body.encode()), "any")


async def receive(subscription, count):
    messages = []
    while len(messages) < count:
        arrived = await subscription.take(30)
        assert arrived
        messages += arrived
    return messages


async def handed_on(own):
    async with await aio_pika.connect(own.url) as connection:
        subscription = await Subscription.open(connection, own.exchange, "acks")
        await send(connection, own, "end")
        bodies = []
        while "end" not in bodies:
            bodies += [message.body.decode() for message in await receive(subscription, 1)]
    return bodies[:-1]


@pytest.mark.parametrize(("kept", "owed"), [(0, "abc"), (2, "c"), (None, "")])
async def test_what_is_not_acknowledged_is_handed_on(own, kept, owed):
    async with await aio_pika.connect(own.url) as connection:
        subscription = await Subscription.open(connection, own.exchange, "acks")
        await send(connection, own, *"abc")
        messages = await receive(subscription, 3)
        await subscription.acknowledge(before=None if kept is None else messages[kept])
        await subscription.close()
        assert await handed_on(own) == list(owed)
