"""Events through the broker. Neither direction connects until it is needed.

Each has a connection of its own: a broker that is short of memory stops reading from one that publishes.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from uuid import uuid4

from aio_pika.abc import AbstractChannel, AbstractConnection

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import event_queue
from haspassed.rabbitmq.connection import LOST, Broker, BrokerRefused, describe, plain_errors
from haspassed.rabbitmq.event_queue import EventQueue
from haspassed.rabbitmq.topology import REBIND_AFTER
from haspassed.subscriber.events import rows
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.store_link import describe_trouble

log = logging.getLogger("haspassed.subscriber")

AFTER_REFUSAL = 5
LOOK_FOR_MARKER = 0.05
MARK_AGAIN = 2


class BrokerCarrier:
    def __init__(self, broker: Broker, subscriber: str) -> None:
        self.trouble: str | None = None
        self._broker = broker
        self._name = subscriber
        self._channel: AbstractChannel | None = None
        self._needed, self._attempted, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._refusal: Exception | None = None

    async def run(self) -> None:
        """A refusal does not end it: ticks and keys go on, and the events wait for their permission."""
        await self._needed.wait()
        while True:
            try:
                await self._broker.stay_connected(f"outbox of {self._name}", self._hold, self._lose)
            except BrokerRefused as error:
                if str(error) != self.trouble:
                    log.error("the events of %s stay in its outbox, as %s", self._name, error)
                self._lose(str(error))
            await asyncio.sleep(AFTER_REFUSAL)

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        self._needed.set()
        await self._attempted.wait()
        if self._channel is None:
            raise ConnectionError(self.trouble)
        try:
            with plain_errors():
                return await event_queue.send_events(self._channel, self._broker.exchange, messages)
        except LOST as error:
            self._refusal = error
            self._lose(f"lost {self._broker}: {describe(error)}")
            raise ConnectionError(self.trouble) from None

    async def _hold(self, connection: AbstractConnection) -> None:
        channel = await event_queue.open_channel(connection, self._broker.exchange)
        self._ended = ended = asyncio.Event()
        channel.close_callbacks.add(lambda *_: ended.set())
        self._channel, self.trouble, self._refusal = channel, None, None
        self._attempted.set()
        await ended.wait()
        await asyncio.sleep(0.05)  # for a `send` that was cut short to tell why
        if self._refusal:
            raise self._refusal

    def _lose(self, reason: str) -> None:
        self._channel, self.trouble = None, reason
        self._attempted.set()
        self._ended.set()


class BrokerEvents:
    """The broker gives a subscriber's events to one replica, which stores them for all."""

    def __init__(self, broker: Broker, inbox: EventInbox) -> None:
        self.attempted = asyncio.Event()  # its types are bound, or the broker is out of reach
        self.trouble: str | None = None
        self._broker = broker
        self._inbox = inbox
        self._link = inbox.worker.link
        self._queue: EventQueue | None = None
        self._bound: set[str] = set()
        self._markers: dict[str, asyncio.Event] = {}
        self._unstored: list[bytes] = []

    async def run(self) -> None:
        while not self._inbox.types:
            self.attempted.set()
            await asyncio.sleep(1)  # a handler may be declared later
        await self._broker.stay_connected(f"inbox of {self._link.subscriber}", self._listen, self._lose)

    async def flush(self) -> None:
        """Return once every event that the broker has confirmed so far is in the store."""
        while self._inbox.types and not await self._pass_marker():
            await asyncio.sleep(LOOK_FOR_MARKER)

    async def _pass_marker(self) -> bool:
        if self._queue is None or self._bound != self._inbox.types:
            return False
        marker = event_queue.marker(unique := uuid4().hex)
        self._markers[marker] = passed = asyncio.Event()
        try:
            with suppress(*LOST), plain_errors():
                await self._queue.send_marker(unique)
                deadline = monotonic() + MARK_AGAIN
                while monotonic() < deadline:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LOOK_FOR_MARKER):
                            return await passed.wait()
                    if await self._link.work(partial(rows.take_marker, marker)):
                        return True  # another replica has the queue
            return False
        finally:
            del self._markers[marker]

    def _lose(self, reason: str) -> None:
        self._queue, self.trouble = None, reason
        self.attempted.set()

    async def _listen(self, connection: AbstractConnection) -> None:
        if self._unstored:  # to take the queue sooner would use up a policy's `delivery-limit`
            await self._link.persist(partial(self._inbox.take, self._unstored))
            self._unstored = []
        queue = await EventQueue.open(connection, self._broker.exchange, self._link.subscriber)
        bind_at = 0.0
        while True:
            if (types := self._inbox.types) != self._bound or monotonic() > bind_at:
                await queue.bind(types)
                self._queue, self._bound, self.trouble = queue, types, None
                self.attempted.set()
                bind_at = monotonic() + REBIND_AFTER
            if not (messages := await queue.take(1)):
                continue
            markers = [event_queue.marker_in(message) for message in messages]
            bodies = [each.body for each, marker in zip(messages, markers, strict=True) if not marker]
            try:
                await self._store(bodies, list(filter(None, markers)))
            except Exception as error:
                self._unstored = bodies
                # Leaving gives the queue to a replica whose store may be in reach.
                raise ConnectionError(f"its events were left there, as {describe_trouble(error)}") from error
            await messages[-1].ack(multiple=True)

    async def _store(self, bodies: list[bytes], markers: list[str]) -> None:
        if bodies:
            await self._inbox.take(bodies)
        for marker in markers:
            if marker in self._markers:
                self._markers[marker].set()
            else:
                await self._link.once(partial(rows.note_marker, marker, self._inbox.now))
