"""A black hole or a cut at an exact moment, which a random run seldom hits."""

import asyncio

import aio_pika
import pytest
from aiormq.base import FutureStore
from yarl import URL

from haspassed import Subscriber
from haspassed.events.encoding import ANSWER, encode_question
from haspassed.events.stepping import TimeHasReached
from haspassed.rabbitmq.connection import Broker
from tests.chaos.proxy import Proxy
from tests.support.processes import until


async def test_a_subscriber_outlives_a_broker_that_goes_silent_after_an_answer(haspassed_exchange, caplog):
    caplog.set_level("INFO", "haspassed")
    url, exchange = URL(haspassed_exchange.url), haspassed_exchange.exchange
    subscriber = Subscriber("silenced", zone="UTC", store="memory://", simulated=True)
    async with Proxy([url.port], host=url.host) as proxy, await aio_pika.connect(url) as connection:
        near = url.with_host("127.0.0.1").with_port(proxy.port).with_query(heartbeat=1)
        running = asyncio.create_task(subscriber.run(str(near), exchange=exchange))
        try:
            await until(lambda: "is listening" in caplog.text)
            question = aio_pika.Message(
                encode_question(TimeHasReached(end=None), "1").body, reply_to="nobody"
            )
            target = await (await connection.channel()).get_exchange(exchange)
            asking = asyncio.create_task(target.publish(question, "question"))
            await proxy.has_sent(ANSWER.encode(), seconds=30)
            with proxy.black_hole():
                await asking
                await until(lambda: running.done() or "trying again" in caplog.text)
            await until(lambda: running.done() or caplog.text.count("is listening") > 1)
            assert not running.done()
        finally:
            running.cancel()
            await asyncio.wait([running])


async def test_a_connection_that_ends_with_no_reason_is_a_lost_one(haspassed_broker):
    """aiormq rejects waiters with no reason when the last frame and the end of the stream come together."""

    async def errand(connection):
        waiters = FutureStore(asyncio.get_running_loop())
        waiting = waiters.create_future()
        await waiters.reject_all(None)
        await waiting

    with pytest.raises(ConnectionError, match="the connection was cut"):
        await Broker(haspassed_broker, "unused").once("test", errand)
