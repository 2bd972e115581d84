"""Publishing with many confirms in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from aiormq import spec
from aiormq.abc import AbstractChannel
from aiormq.exceptions import DeliveryError, PublishError

from haspassed.events.encoding import CONTENT_TYPE, Encoded

BATCH = 500
PATIENCE = 2.0

CONFIRMED, NACKED, UNCONFIRMED, RETURNED = "confirmed", "nacked", "unconfirmed", "returned"


async def publish(
    channel: AbstractChannel,
    exchange: str,
    message: Encoded,
    *,
    reply_to: str | None = None,
    correlation_id: str | None = None,
    mandatory: bool = False,
) -> str:
    """CONFIRMED, or NACKED when some queue refused it, though the others have it.

    A `mandatory` message that no queue is bound for is RETURNED. Its channel needs `on_return_raises`.
    """
    properties = spec.Basic.Properties(
        content_type=CONTENT_TYPE,
        delivery_mode=2,
        message_id=message.id,
        reply_to=reply_to,
        correlation_id=correlation_id,
    )
    try:
        # wait=False: the confirm is waited for, so the socket need not drain after each message.
        await channel.basic_publish(  # type: ignore[call-arg]
            message.body,
            exchange=exchange,
            routing_key=message.routing_key,
            properties=properties,
            mandatory=mandatory,
            wait=False,
        )
    except PublishError:
        return RETURNED
    except DeliveryError:
        return NACKED
    return CONFIRMED


async def publish_all(
    channel: AbstractChannel,
    exchange: str,
    messages: Iterable[Encoded],
    probe: Callable[[], Awaitable[None]],
    *,
    mandatory: bool = False,
) -> list[str]:
    """Publish in order, and give each message's outcome.

    Silence has two causes. A blocked broker has read nothing, and must be waited for. A queue that
    has lost its majority never confirms, and must not stop time for the rest. `probe` tells them
    apart: it returns once the broker has confirmed a later message on the same channel.
    """
    tasks = [
        asyncio.ensure_future(publish(channel, exchange, message, mandatory=mandatory))
        for message in messages
    ]
    try:
        pending, probed = set(tasks), False
        while pending:
            done, pending = await asyncio.wait(pending, timeout=PATIENCE)
            if probed and not done:
                break
            probed = not done
            if probed:
                await probe()
        return [task.result() if task.done() else UNCONFIRMED for task in tasks]
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # one lost connection fails them all, and is reported once
