"""Sending and receiving events through the broker. Neither side connects until it is needed.

Each side has its own connection, because a broker that is short of memory stops reading from a connection
that publishes.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller
from time import monotonic

from aio_pika.abc import AbstractChannel, AbstractConnection

from haspassed.events.encoding import Encoded
from haspassed.rabbitmq import event_queue
from haspassed.rabbitmq.connection import LOST, Broker, BrokerRefused, describe, plain_errors
from haspassed.rabbitmq.event_queue import EventQueue
from haspassed.rabbitmq.topology import REBIND_AFTER
from haspassed.stores.records import new_token
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.worker.link import describe_trouble

log = logging.getLogger("haspassed.subscriber")

AFTER_REFUSAL = 5
LOOK_FOR_MARKER = 0.05
MARK_AGAIN = 2
LONGEST_FLUSH = 10  # seconds, before it is reported


class EventsOutOfReach(ConnectionError):
    """This replica cannot confirm that the queued events are stored, so it leaves the ticks to another."""


class BrokerCarrier:
    """Publishes a subscriber's outbox to the broker."""

    def __init__(self, broker: Broker, subscriber: str) -> None:
        self.trouble: str | None = None
        self._broker = broker
        self._name = subscriber
        self._channel: AbstractChannel | None = None
        self._needed, self._attempted, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._refusal: Exception | None = None

    async def run(self) -> None:
        """Stay connected once there is something to send.

        If the broker refuses access, this keeps trying: ticks and keys go on, and events stay in the outbox.
        """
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
        await asyncio.sleep(0.05)  # lets an interrupted `send` record its error
        if self._refusal:
            raise self._refusal

    def _lose(self, reason: str) -> None:
        self._channel, self.trouble = None, reason
        self._attempted.set()
        self._ended.set()


class BrokerEvents:
    """Receives events.

    The broker delivers a subscriber's events to one replica, which stores them for all.
    """

    def __init__(self, broker: Broker, inbox: EventInbox, carrier: BrokerCarrier) -> None:
        self.attempted = asyncio.Event()  # set once the event types are bound, or the broker is unreachable
        self._lost: str | None = None
        self._slow: str | None = None
        self._broker = broker
        self.inbox = inbox
        self.carrier = carrier
        self._link = inbox.link
        self._bound: set[str] = set()
        self._markers: dict[int, asyncio.Event] = {}
        self._unstored: list[bytes] = []

    @property
    def trouble(self) -> str | None:
        return self._lost or self._slow

    async def run(self) -> None:
        while not self.inbox.types:
            self.attempted.set()
            await asyncio.sleep(1)  # a handler may be declared later
        await self._broker.stay_connected(f"inbox of {self._link.subscriber}", self._listen, self._lose)

    async def flush(self) -> None:
        """Return once every event that the broker has confirmed so far is in the store.

        This sends a marker through the event queue, and waits for the marker to arrive behind those events.
        """
        number, began = new_token(), monotonic()
        self._markers[number] = asyncio.Event()
        try:
            while self.inbox.types and not await self._has_passed(number):
                if monotonic() > began + LONGEST_FLUSH:
                    self._report_the_wait()
        finally:
            self._slow = None
            del self._markers[number]

    async def _has_passed(self, number: int) -> bool:
        if self._bound != self.inbox.types and not self._lost:  # a handler has just been declared
            await asyncio.sleep(LOOK_FOR_MARKER)
            return False
        # Do not wait for the marker's confirm: somebody else's queue could delay it.
        sending = asyncio.create_task(self.carrier.send([event_queue.marker(self._link.subscriber, number)]))
        sending.add_done_callback(lambda task: task.cancelled() or task.exception())
        deadline = monotonic() + MARK_AGAIN
        while monotonic() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_FOR_MARKER):
                    return await self._markers[number].wait()
            if (
                progress := await self._link.once(lambda tx: tx.progress(), "each")
            ) and progress.marker == number:
                return True  # another replica has the queue
        sending.cancel()
        return False

    def _report_the_wait(self) -> None:
        why = self.carrier.trouble or self._lost
        trouble = f"time waits until the events in the queue of {self._link.subscriber} are stored"
        if why:
            raise EventsOutOfReach(f"{trouble}, and that queue is out of reach: {why}")
        if not self._slow:
            log.error("%s, which has taken %d s so far", trouble, LONGEST_FLUSH)
        self._slow = trouble

    def _lose(self, reason: str) -> None:
        self._lost = reason
        self.attempted.set()

    async def _listen(self, connection: AbstractConnection) -> None:
        if self._unstored:  # store these first: each redelivery counts against a policy's `delivery-limit`
            await self._link.persist(partial(self.inbox.take, self._unstored))
            self._unstored = []
        queue = await EventQueue.open(connection, self._broker.exchange, self._link.subscriber)
        bind_at = 0.0
        while True:
            if (types := self.inbox.types) != self._bound or monotonic() > bind_at:
                await queue.bind(types)
                self._bound, self._lost = types, None
                self.attempted.set()
                bind_at = monotonic() + REBIND_AFTER
            if not (messages := await queue.take(1)):
                continue
            markers = [event_queue.marker_in(message) for message in messages]
            bodies = [each.body for each, marker in zip(messages, markers, strict=True) if marker is None]
            try:
                await self._store(bodies, [each for each in markers if each is not None])
            except Exception as error:
                self._unstored = bodies
                # Disconnecting hands the queue to another replica, which may be able to reach the store.
                raise ConnectionError(f"its events were left there, as {describe_trouble(error)}") from error
            await messages[-1].ack(multiple=True)

    async def _store(self, bodies: list[bytes], markers: list[int]) -> None:
        if bodies:
            await self.inbox.take(bodies)
        for marker in markers:
            if marker in self._markers:
                self._markers[marker].set()
            else:
                await self._link.once(methodcaller("set_progress", "marker", marker), "each")
