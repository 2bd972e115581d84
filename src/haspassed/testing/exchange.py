"""An exchange for one test."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from aio_pika.abc import AbstractConnection

from haspassed.names import SUBSCRIBERS
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import Broker
from haspassed.testing.portal import Portal


@dataclass(frozen=True)
class OwnExchange:
    """`subscribers` takes the names of those that run elsewhere and that no FakeClock waits for."""

    url: str = field(repr=False)
    exchange: str
    subscribers: set[str] = field(default_factory=set)


@contextmanager
def own_exchange(url: str) -> Iterator[OwnExchange]:
    own = OwnExchange(url, f"test-{uuid4().hex[:12]}")

    async def remove(connection: AbstractConnection) -> None:
        channel = await connection.channel()
        kinds = topology.subscriber_queue, topology.events_queue
        queues = [kind(own.exchange, name) for name in SUBSCRIBERS | own.subscribers for kind in kinds]
        for queue in *queues, *topology.clock_queues(own.exchange), *topology.simulation_queues(own.exchange):
            await channel.queue_delete(queue)
        for exchange in own.exchange, topology.events_exchange(own.exchange):
            await channel.exchange_delete(exchange)

    try:
        yield own
    finally:
        portal = Portal()
        try:
            portal.call(Broker(url, own.exchange).once("test", remove))
        finally:
            portal.close()
