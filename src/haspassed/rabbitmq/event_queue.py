"""The exchange of events between services, and a subscriber's queue on it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aiormq.exceptions import ChannelAccessRefused

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import CONFIRMED, NACKED, publish, publish_all

_MARKER = b"haspassed marker "


async def open_channel(connection: AbstractConnection, exchange: str) -> AbstractChannel:
    with suppress(ChannelAccessRefused):  # an operator may have made it
        await topology.declare_exchange(connection, topology.events_exchange(exchange))
    return await connection.channel()


async def send_events(channel: AbstractChannel, exchange: str, events: Sequence[Encoded]) -> list[str | None]:
    """For each, why it must be sent again, or None."""
    underlay = await channel.get_underlay_channel()

    async def probe() -> None:
        await underlay.basic_qos(prefetch_count=0)

    reasons = {CONFIRMED: None, NACKED: "a receiver's queue refused it"}
    outcomes = await publish_all(underlay, topology.events_exchange(exchange), events, probe)
    return [reasons.get(outcome, "a receiver's queue did not confirm it") for outcome in outcomes]


def marker_in(message: AbstractIncomingMessage) -> str | None:
    is_marker = not message.exchange and message.body.startswith(_MARKER) and len(message.body) < 100
    return message.body.decode("ascii", "replace").replace("\0", "") if is_marker else None


class EventQueue:
    def __init__(self, exchange: str, queue: AbstractQueue, inbox: Inbox) -> None:
        self.take = inbox.take
        self._exchange = exchange
        self._queue = queue

    @classmethod
    async def open(cls, connection: AbstractConnection, exchange: str, subscriber: str) -> Self:
        channel = await open_channel(connection, exchange)
        await channel.set_qos(prefetch_count=200)
        name = topology.events_queue(exchange, subscriber)
        queue = await channel.declare_queue(name, durable=True, arguments=topology.EVENTS_ARGUMENTS)
        return cls(exchange, queue, await Inbox.consume(queue))

    async def bind(self, types: Iterable[str]) -> None:
        for event_type in types:
            await self._queue.bind(topology.events_exchange(self._exchange), event_type)

    async def send_marker(self, unique: str) -> None:
        """It comes out behind every event that the broker has confirmed so far."""
        channel = await self._queue.channel.get_underlay_channel()
        await publish(channel, "", Encoded(unique, self._queue.name, marker(unique).encode()))


def marker(unique: str) -> str:
    return _MARKER.decode() + unique
