"""The exchange of events between services, and a subscriber's queue on it."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aiormq.exceptions import ChannelAccessRefused

from haspassed.events.domain import NO_RECEIVER
from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import CONFIRMED, NACKED, RETURNED, publish_all

_MARKER = "haspassed:marker:"  # no event's type has a colon


async def open_channel(connection: AbstractConnection, exchange: str) -> AbstractChannel:
    with suppress(ChannelAccessRefused):  # an operator may have made it
        await topology.declare_exchange(connection, topology.events_exchange(exchange))
    return await connection.channel(on_return_raises=True)


async def send_events(channel: AbstractChannel, exchange: str, events: Sequence[Encoded]) -> list[str | None]:
    """For each, why it must be sent again, or None."""
    underlay = await channel.get_underlay_channel()

    async def probe() -> None:
        await underlay.basic_qos(prefetch_count=0)

    reasons = {CONFIRMED: None, NACKED: "a receiver's queue refused it", RETURNED: NO_RECEIVER}
    outcomes = await publish_all(underlay, topology.events_exchange(exchange), events, probe, mandatory=True)
    return [reasons.get(outcome, "a receiver's queue did not confirm it") for outcome in outcomes]


def marker(subscriber: str, number: int) -> Encoded:
    """A message for one subscriber's own queue. It is a CloudEvent, for whoever has bound a queue to all."""
    body = {"specversion": "1.0", "id": str(number), "source": subscriber, "type": "haspassed:marker"}
    return Encoded(str(number), _MARKER + subscriber, json.dumps(body).encode())


def marker_in(message: AbstractIncomingMessage) -> int | None:
    """The number of a marker, or None for any other message."""
    if not (message.routing_key or "").startswith(_MARKER):
        return None
    return int(found[0]) % 2**63 if (found := re.match(r"[0-9]{1,19}", message.message_id or "")) else 0


class EventQueue:
    def __init__(self, exchange: str, subscriber: str, queue: AbstractQueue, inbox: Inbox) -> None:
        self.take = inbox.take
        self._exchange = exchange
        self._subscriber = subscriber
        self._queue = queue

    @classmethod
    async def open(cls, connection: AbstractConnection, exchange: str, subscriber: str) -> Self:
        channel = await open_channel(connection, exchange)
        await channel.set_qos(prefetch_count=200)
        name = topology.events_queue(exchange, subscriber)
        queue = await channel.declare_queue(name, durable=True, arguments=topology.EVENTS_ARGUMENTS)
        return cls(exchange, subscriber, queue, await Inbox.consume(queue))

    async def bind(self, types: Iterable[str]) -> None:
        for key in *types, _MARKER + self._subscriber:
            await self._queue.bind(topology.events_exchange(self._exchange), key)
