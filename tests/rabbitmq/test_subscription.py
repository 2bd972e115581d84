"""What a subscriber's queue hands to the next replica."""

import aio_pika
import pytest

from haspassed.rabbitmq import subscription as module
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


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize(
    ("arrivals", "owed"),
    [(["a"], "a"), (["ab"], "ab"), (["abc"], "c"), (["ab", "c"], "c"), (["a", "bc"], "c")],
)
async def test_the_newest_message_is_handed_on_until_the_work_is_done(own, arrivals, owed, finished):
    async with await aio_pika.connect(own.url) as connection:
        subscription = await Subscription.open(connection, own.exchange, "acks")
        for bodies in arrivals:
            await send(connection, own, *bodies)
            await subscription.hold(await receive(subscription, len(bodies)))
        subscription.begin_work()
        if finished:
            await subscription.release()
    assert await handed_on(own) == ([] if finished else list(owed))


async def test_all_that_is_held_for_too_long_goes_back_and_comes_again(own, monkeypatch):
    async with await aio_pika.connect(own.url) as connection:
        subscription = await Subscription.open(connection, own.exchange, "acks")
        await send(connection, own, "a", "b")
        await subscription.hold(await receive(subscription, 2))
        monkeypatch.setattr(module, "LONGEST_HOLD", 0)
        assert await subscription.take(0) == []
        assert sorted(message.body for message in await receive(subscription, 2)) == [b"a", b"b"]
