"""A queue's deliveries, in order, for one reader."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Self

from aio_pika.abc import AbstractIncomingMessage, AbstractQueue

from haspassed.rabbitmq.connection import describe


class Inbox:
    """Raises ConnectionError once the channel has closed or the queue is gone."""

    def __init__(self) -> None:
        self._messages: deque[AbstractIncomingMessage] = deque()
        self._changed = asyncio.Event()
        self._lost: str | None = None

    @classmethod
    async def consume(cls, queue: AbstractQueue, *, no_ack: bool = False) -> Self:
        inbox = cls()
        queue.channel.close_callbacks.add(lambda _, error: inbox._lose(describe(error)))
        underlay = await queue.channel.get_underlay_channel()
        cancelled = f"the broker stopped delivering {queue.name!r}: a queue was deleted, or it timed out"
        underlay.on_consumer_cancel_callbacks.add(lambda _: inbox._lose(cancelled))
        await queue.consume(inbox._receive, no_ack=no_ack)
        return inbox

    async def take(self, timeout: float | None) -> list[AbstractIncomingMessage]:
        """All that has arrived, waiting up to `timeout` seconds for the first."""
        if not self._messages and self._lost is None and timeout != 0:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._changed.wait()
        if self._lost is not None:
            raise ConnectionError(self._lost)
        messages = list(self._messages)
        self._messages.clear()
        return messages

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        self._messages.append(message)
        self._changed.set()

    def _lose(self, reason: str) -> None:
        self._lost = self._lost or reason
        self._changed.set()
