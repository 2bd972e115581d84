"""The copy of the latest checkpoint, in the status queue. The lease queue itself cannot be peeked at.

A policy outranks the queue's own arguments. With `overflow: reject-publish` the queue refuses a new copy
instead of dropping the old one, and with `delivery-limit` it drops a copy that has been read a few times.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aiormq.exceptions import DeliveryError

from haspassed.rabbitmq.checkpoint import MESSAGE_TYPE, Checkpoint, Damaged, send_checkpoint
from haspassed.rabbitmq.connection import LOST, describe, plain_errors
from haspassed.rabbitmq.publishing import PATIENCE
from haspassed.rabbitmq.topology import STATUS_ARGUMENTS, count_consumers, status_queue

log = logging.getLogger("haspassed.clock")

PAUSE = 0.05
TRIES = 40

_Result = TypeVar("_Result")


async def read_copy(
    connection: AbstractConnection,
    exchange: str,
    model: type[Checkpoint] = Checkpoint,
    *,
    tries: int = TRIES,
    renew: bool = False,
) -> Checkpoint | None:
    """`renew` puts it back as a new message, which no reading has counted against, if this user may write."""
    if await count_consumers(connection, status_queue(exchange)) is None:
        return None
    channel = await connection.channel()
    queue = await channel.get_queue(status_queue(exchange), ensure=False)
    taken: list[AbstractIncomingMessage] = []
    newest = None

    async def put_back() -> None:
        with suppress(*LOST), plain_errors():
            async with channel:  # closing it returns whatever is not acknowledged
                if newest and renew:
                    await write_copy(queue, newest)
                    await taken[-1].ack(multiple=True)

    try:
        for _ in range(tries):
            taken += await _take_all(queue)
            if found := [model.read(each.body) for each in taken if each.type == MESSAGE_TYPE]:
                newest = max(found, key=lambda checkpoint: checkpoint.age)
                break
            await asyncio.sleep(PAUSE)  # it looks empty while another reader holds the message
    finally:
        await _briefly(put_back())
    return newest


async def glance_at_copy(connection: AbstractConnection, exchange: str) -> Checkpoint | None:
    """The copy, if it can be had at once."""

    async def read() -> Checkpoint | None:
        with suppress(Damaged, *LOST), plain_errors():
            async with connection.channel() as channel:
                if await _has_messages(channel, status_queue(exchange)):
                    return await read_copy(connection, exchange, tries=1)
        return None

    reading = await _briefly(read())
    return reading.result() if reading.done() else None


async def write_copy(queue: AbstractQueue, checkpoint: Checkpoint) -> None:
    """Messages that are taken leave room in a full queue, and are given up only once the new one is in."""
    channel = await queue.channel.get_underlay_channel()
    old: list[AbstractIncomingMessage] = []
    for attempt in range(TRIES):
        with suppress(DeliveryError):
            await send_checkpoint(channel, queue.name, checkpoint)
            break
        await asyncio.sleep(PAUSE if attempt else 0)
        if await _has_messages(queue.channel, queue.name):
            old += await _take_all(queue)
    else:
        raise ConnectionError(f"queue {queue.name!r} is down, or refuses every message")
    for message in old:
        await message.ack()


class CopyWriter:
    """The leader's care of the copy. It has its own channel and never raises: time goes on without a copy."""

    def __init__(self, connection: AbstractConnection, exchange: str) -> None:
        self._connection = connection
        self._name = status_queue(exchange)
        self._channel: AbstractChannel | None = None
        self._writing: asyncio.Task[None] | None = None
        self._latest: Checkpoint | None = None
        self._failing = False

    async def keep(self, checkpoint: Checkpoint) -> None:
        """Write the copy if it is out of date or gone."""
        if self._writing and not self._writing.done():
            return
        is_new, self._latest = checkpoint is not self._latest, checkpoint
        if not self._failing:
            self._writing = await _briefly(self._write(checkpoint, is_new))
            if not self._writing.done():
                self._fail("the broker does not answer")
        elif is_new:  # not waited for, so that it makes no tick late
            self._writing = asyncio.create_task(self._write(checkpoint, is_new))

    async def close(self) -> None:
        """Closing the channel returns whatever was taken from the queue."""
        if self._channel:
            await _briefly(_close(self._channel))

    async def _write(self, checkpoint: Checkpoint, is_new: bool) -> None:
        try:
            with plain_errors():
                if self._channel is None or self._channel.is_closed:
                    self._channel = await self._connection.channel()
                # It is made no sooner than this, so that its being there means there has been a copy.
                queue = await self._channel.declare_queue(
                    self._name, durable=True, arguments=STATUS_ARGUMENTS
                )
                if is_new or not queue.declaration_result.message_count:
                    await write_copy(queue, checkpoint)
        except LOST as error:
            self._fail(describe(error))
            await self.close()
        else:
            if self._failing:
                log.info("the cursor's copy is written again")
            self._failing = False

    def _fail(self, reason: str) -> None:
        if not self._failing:
            log.warning(
                "cannot write the cursor's copy to %r, so `haspassed status` will be out of date: %s",
                self._name,
                reason,
            )
        self._failing = True


async def _close(channel: AbstractChannel) -> None:
    with suppress(*LOST), plain_errors():
        await channel.close()


async def _has_messages(channel: AbstractChannel, queue: str) -> bool:
    """A queue that is down says no. Taking from it would close the connection, and the lease with that."""
    return bool((await channel.declare_queue(queue, passive=True)).declaration_result.message_count)


async def _take_all(queue: AbstractQueue) -> list[AbstractIncomingMessage]:
    taken = []
    while message := await queue.get(fail=False, timeout=None):
        taken.append(message)
    return taken


async def _briefly(errand: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
    """Wait a little for an errand. One that is stuck ends with its connection; cancelling would wait too."""
    task = asyncio.create_task(errand)
    await asyncio.wait([task], timeout=PATIENCE)
    return task
