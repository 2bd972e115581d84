"""One single-active-consumer queue as both the clock's lock and its cursor.

Every replica consumes the queue, and whoever receives anything leads. The leader always keeps one
message unacknowledged, the newest checkpoint, so the broker hands it to the next leader. Ticks go
out on the channel that holds the lease: a replica that has lost the lease has lost that channel.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self
from uuid import uuid4

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aiormq.abc import AbstractChannel

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.checkpoint import MESSAGE_TYPE, Checkpoint, send_checkpoint, send_to_queue
from haspassed.rabbitmq.cursor_copy import CopyWriter
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import PATIENCE, publish_all

log = logging.getLogger("haspassed.clock")

# A purge can take a marker away, so one that is waited for is sent again.
MARK_AGAIN = 5.0
BLOCKED = "the broker is not confirming messages: look for a memory or disk alarm, or an overload"


async def _ignore(_: AbstractIncomingMessage) -> None:
    pass


class Lease:
    def __init__(
        self,
        channel: AbstractChannel,
        inbox: Inbox,
        copy: CopyWriter,
        exchange: str,
        queue: str,
        model: type[Checkpoint],
        on_letter: Callable[[AbstractIncomingMessage], None],
    ) -> None:
        self._queue = queue
        self._model = model
        self._on_letter = on_letter
        self._channel = channel
        self._inbox = inbox
        self._copy = copy
        self._exchange = exchange
        self._held: AbstractIncomingMessage | None = None
        self._held_age = (-1, -1)
        self.blocked = False
        self.checkpoint: Checkpoint | None = None

    @classmethod
    async def join(
        cls,
        connection: AbstractConnection,
        exchange: str,
        *,
        simulated: type[Checkpoint] | None = None,
        on_letter: Callable[[AbstractIncomingMessage], None] = lambda message: None,
    ) -> Self:
        """With `simulated`, the model of its checkpoints, it is the staging clock's lease.

        `on_letter` gets whatever else is sent to the queue, which is how others reach the leader.
        """
        stem = topology.simulation(exchange) if simulated else exchange
        name = stem if simulated else topology.lease_queue(exchange)
        await topology.declare_exchange(connection, exchange)
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=100)
        replicas, queue = await topology.declare_clock_queues(channel, stem, name)
        await replicas.consume(_ignore, no_ack=True)
        inbox = await Inbox.consume(queue)
        underlay, copy = await channel.get_underlay_channel(), CopyWriter(connection, stem)
        return cls(underlay, inbox, copy, exchange, name, simulated or Checkpoint, on_letter)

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
                arrived = self._model.read(message.body)
                age = arrived.age
                if self.checkpoint is None or age > self.checkpoint.age:
                    self.checkpoint = arrived
            elif message.type != "marker":
                self._on_letter(message)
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

    async def save(self, checkpoint: Checkpoint) -> Checkpoint:
        """Store a checkpoint and see it come back, which proves that this replica still leads.

        A cluster that heals from a partition may have moved the lease without closing this channel.
        """
        self.checkpoint = saved = checkpoint.model_copy(update={"serial": checkpoint.serial + 1})
        with self._watching_for_a_block():
            await send_checkpoint(self._channel, self._queue, saved)
        while self._held_age < saved.age:
            if not await self.listen(MARK_AGAIN):
                raise ConnectionError("the lease is no longer this replica's")
        await self._copy.keep(saved)
        return saved

    async def idle(self, seconds: float) -> None:
        """Wait for news, having put back a copy that the broker has dropped."""
        until = asyncio.get_running_loop().time() + seconds
        if self.checkpoint:
            await self._copy.keep(self.checkpoint)
        await self.listen(max(0, until - asyncio.get_running_loop().time()))

    async def leave(self) -> None:
        """The broker hands the lease, with the newest checkpoint, to the replica that has waited longest."""
        await self._channel.close()
        await self._copy.close()

    async def _mark(self) -> bytes:
        marker = uuid4().hex.encode()
        with self._watching_for_a_block():
            await send_to_queue(self._channel, self._queue, "marker", marker)
        return marker

    @contextmanager
    def _watching_for_a_block(self) -> Iterator[None]:
        def report() -> None:
            log.warning(BLOCKED)
            self.blocked = True

        timer = asyncio.get_running_loop().call_later(PATIENCE, report)
        try:
            yield
        finally:
            timer.cancel()
        if self.blocked:
            log.info("the broker is confirming again")
            self.blocked = False
