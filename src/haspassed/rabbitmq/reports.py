"""Progress reports on the exchange of events.

A receiver takes them in its queue of ticks, which drops the oldest, so they never pile up. All of this goes
over channels of its own, since the broker closes one when it refuses.
"""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity

from haspassed.events.encoding import Encoded
from haspassed.events.progress import report_key
from haspassed.rabbitmq import event_queue, topology
from haspassed.rabbitmq.connection import LOST, describe, plain_errors
from haspassed.rabbitmq.publishing import PATIENCE, RETURNED, publish

# Seconds until the next try. A subscriber that uses no events may well have no right to their exchange.
AFTER_NO_RECEIVER = 10
AFTER_REFUSAL = 3600
AFTER_LOSS = 1
BIND_EVERY = 60  # deleting the exchange deletes the bindings, and tells nobody


class Reports:
    def __init__(self, exchange: str, subscriber: str) -> None:
        self._exchange = exchange
        self._subscriber = subscriber
        self.use(None)

    def use(self, connection: AbstractConnection | None) -> None:
        self._connection = connection
        self._channel: AbstractChannel | None = None
        self._quiet_until = self._bound_at = -math.inf
        self._bound: set[str] = set()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def may_listen(self) -> bool:
        return self.is_connected and monotonic() >= self._quiet_until

    async def tell(self, report: Encoded) -> bool:
        """One that some queue does not confirm counts as told: the others have it."""
        if not (connection := self._connection):
            return False
        try:
            with plain_errors():
                outcome = await self._publish(connection, report)
            pause = AFTER_NO_RECEIVER if outcome == RETURNED else 0
        except ChannelAccessRefused:
            pause = AFTER_REFUSAL
        except LOST as error:
            pause = AFTER_NO_RECEIVER if isinstance(error, ChannelNotFoundEntity) else AFTER_LOSS
        if connection is self._connection:
            self._quiet_until = monotonic() + pause
        return not pause

    async def follow(self, names: Collection[str]) -> str | None:
        """Ask for these subscribers' reports. Returns why the broker has refused, if it has."""
        is_fresh = monotonic() < self._bound_at + BIND_EVERY
        if not (self._connection and names) or (is_fresh and self._bound.issuperset(names)):
            return None
        self._bound, self._bound_at = {*names}, monotonic()
        queue = topology.subscriber_queue(self._exchange, self._subscriber)
        channel = await event_queue.open_channel(self._connection, self._exchange)
        try:
            underlay = await channel.get_underlay_channel()
            for name in names:
                await underlay.queue_bind(queue, topology.events_exchange(self._exchange), report_key(name))
        except (ChannelAccessRefused, ChannelNotFoundEntity) as error:
            return describe(error)
        await channel.close()
        return None

    async def _publish(self, connection: AbstractConnection, report: Encoded) -> str | None:
        if not self._channel or self._channel.is_closed:
            async with asyncio.timeout(PATIENCE):
                self._channel = await event_queue.open_channel(connection, self._exchange)
        underlay, exchange = await self._channel.get_underlay_channel(), self._exchange
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                return await publish(underlay, topology.events_exchange(exchange), report, mandatory=True)
        return None
