"""One single-active-consumer queue as both the clock's lock and its cursor.

Every replica consumes the queue, and whoever receives anything leads. The leader always keeps one
message unacknowledged, the newest checkpoint, so the broker hands it to the next leader. Ticks go
out on the channel that holds the lease: a replica that has lost the lease has lost that channel.
"""

import time
from collections.abc import Iterable
from typing import Self
from uuid import uuid4

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aiormq.abc import AbstractChannel

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.checkpoint import MESSAGE_TYPE, Checkpoint, send_to_queue, write_checkpoint
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import publish_all

# A purge can take a marker away, so one that is waited for is sent again.
MARK_AGAIN = 5.0


async def _ignore(_: AbstractIncomingMessage) -> None:
    pass


class Lease:
    def __init__(self, channel: AbstractChannel, inbox: Inbox, exchange: str) -> None:
        self._channel = channel
        self._inbox = inbox
        self._exchange = exchange
        self._held: AbstractIncomingMessage | None = None
        self._held_age = (-1, -1)
        self._waiting_since: float | None = None
        self.checkpoint: Checkpoint | None = None

    @classmethod
    async def join(cls, connection: AbstractConnection, exchange: str) -> Self:
        await topology.declare_exchange(connection, exchange)
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=100)
        await channel.declare_queue(
            topology.status_queue(exchange), durable=True, arguments=topology.STATUS_ARGUMENTS
        )
        replicas = await channel.declare_queue(
            topology.replicas_queue(exchange), durable=True, arguments=topology.REPLICAS_ARGUMENTS
        )
        await replicas.consume(_ignore, no_ack=True)
        queue = await channel.declare_queue(
            topology.lease_queue(exchange), durable=True, arguments=topology.LEASE_ARGUMENTS
        )
        return cls(await channel.get_underlay_channel(), await Inbox.consume(queue), exchange)

    @property
    def unanswered_for(self) -> float:
        """For how many seconds the broker has owed a confirm for the lease queue."""
        return 0.0 if self._waiting_since is None else time.monotonic() - self._waiting_since

    async def acquire(self) -> None:
        """Return as the leader, with `checkpoint` the newest that any leader before wrote."""
        await self._mark()
        while not await self.listen(MARK_AGAIN):
            await self._mark()
        marker = await self._mark()
        while marker not in (bodies := await self.listen(MARK_AGAIN)):
            if not bodies:
                marker = await self._mark()

    async def listen(self, timeout: float) -> list[bytes]:
        """Take in what has arrived. A checkpoint newer than ours, such as a rewind, replaces it."""
        messages = await self._inbox.take(timeout)
        for message in messages:
            age = (-1, -1)
            if message.type == MESSAGE_TYPE:
                arrived = Checkpoint.read(message.body)
                age = arrived.age
                if self.checkpoint is None or age > self.checkpoint.age:
                    self.checkpoint = arrived
            spent: AbstractIncomingMessage | None = message
            if age >= self._held_age:
                spent, self._held, self._held_age = self._held, message, age
            if spent:
                await spent.ack()
        return [message.body for message in messages]

    async def publish(self, messages: Iterable[Encoded]) -> list[str]:
        async def probe() -> None:
            await self._mark()

        return await publish_all(self._channel, self._exchange, messages, probe)

    async def save(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint.model_copy(update={"serial": checkpoint.serial + 1})
        self._waiting_since = time.monotonic()
        await write_checkpoint(self._channel, self._exchange, self.checkpoint)
        self._waiting_since = None

    async def _mark(self) -> bytes:
        marker = uuid4().hex.encode()
        self._waiting_since = time.monotonic()
        await send_to_queue(self._channel, topology.lease_queue(self._exchange), "marker", marker)
        self._waiting_since = None
        return marker
