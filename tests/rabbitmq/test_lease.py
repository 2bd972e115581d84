"""What the clock relies on RabbitMQ to do."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiormq.exceptions import ChannelNotFoundEntity

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq.checkpoint import Checkpoint
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.cursor_copy import read_copy
from haspassed.rabbitmq.lease import Lease
from haspassed.rabbitmq.publishing import CONFIRMED
from haspassed.rabbitmq.topology import count_consumers, lease_queue, replicas_queue
from tests.support.listener import open_channel
from tests.support.processes import until

MESSAGE = Encoded("id", "key", b"body")


@pytest.fixture
def broker(haspassed_exchange):
    return Broker(haspassed_exchange.url, haspassed_exchange.exchange)


@asynccontextmanager
async def leading(broker):
    async with broker.connect("test") as connection:
        lease = await Lease.join(connection, broker.exchange)
        await lease.acquire()
        yield lease


async def test_a_standby_gets_nothing_until_the_leader_goes_and_then_its_newest_checkpoint(broker):
    async with broker.connect("standby") as connection:
        async with leading(broker) as leader:
            assert leader.checkpoint is None
            standby = await Lease.join(connection, broker.exchange)
            acquired = asyncio.create_task(standby.acquire())
            saved = Checkpoint(cursor=0)
            for cursor in range(120):  # more than the prefetch
                saved = await leader.save(saved.model_copy(update={"cursor": cursor}))
            assert not acquired.done()
            assert await count_consumers(connection, replicas_queue(broker.exchange)) == 2
        await acquired
        assert standby.checkpoint == saved == await read_copy(connection, broker.exchange)


async def test_a_checkpoint_outlasts_the_default_limit_of_20_deliveries(broker):
    async with leading(broker) as lease:
        saved = await lease.save(Checkpoint(cursor=7))
    for _ in range(22):
        async with leading(broker) as lease:
            assert (
                lease.checkpoint
                == saved
                == await broker.once("test", lambda c: read_copy(c, broker.exchange))
            )


async def test_readers_of_the_copy_do_not_hide_it_from_each_other(broker):
    async with leading(broker) as lease:
        saved = await lease.save(Checkpoint(cursor=7))
    readers = [broker.once("test", lambda link: read_copy(link, broker.exchange)) for _ in range(8)]
    assert await asyncio.gather(*readers) == [saved] * 8


async def test_a_deleted_lease_queue_is_not_silence(broker, haspassed_exchange):
    async with leading(broker) as lease, open_channel(haspassed_exchange.url) as channel:
        await channel.queue_delete(lease_queue(broker.exchange))
        with pytest.raises(ConnectionError, match="was deleted"):
            await lease.listen(30)
        with pytest.raises(ConnectionError, match="was deleted"):
            await lease.save(Checkpoint(cursor=7))


async def test_a_message_for_nobody_is_confirmed_and_one_for_no_exchange_is_not(broker, haspassed_exchange):
    async with leading(broker) as lease, open_channel(haspassed_exchange.url) as channel:
        assert await lease.publish([MESSAGE]) == [CONFIRMED]
        await channel.exchange_delete(broker.exchange)
        with pytest.raises(ChannelNotFoundEntity):
            await lease.publish([MESSAGE])


async def test_the_heartbeat_is_short_enough_to_replace_a_frozen_leader_in_20_seconds(broker):
    async with broker.connect("test") as connection:
        assert 0 < connection.transport.connection.connection_tune.heartbeat * 3 < 20


async def test_a_stop_that_surfaces_as_a_lost_connection_is_still_a_stop(broker):
    sessions = []

    async def session(connection):
        sessions.append(connection)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if len(sessions) > 1:
                raise
            raise ConnectionError from None

    task = asyncio.create_task(broker.stay_connected("test", session))
    await until(lambda: sessions)
    task.cancel()
    await until(lambda: task.done() or len(sessions) > 1)
    assert task.cancelled()
