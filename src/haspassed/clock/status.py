"""Looking at a clock from outside, and rewinding it."""

import asyncio
from dataclasses import dataclass

from aio_pika.abc import AbstractConnection

from haspassed.clock.rules import LONGEST_RENEWAL
from haspassed.leaps import TOLERATED_SKEW
from haspassed.rabbitmq.checkpoint import Checkpoint, send_checkpoint
from haspassed.rabbitmq.cursor_copy import read_copy, write_copy
from haspassed.rabbitmq.topology import (
    count_consumers,
    declare_clock_queues,
    lease_queue,
    replicas_queue,
    status_queue,
)
from haspassed.recurrence import Recurrence, format_instant, instants_of

# A failover after a freeze takes up to this long.
OVERDUE = 20


@dataclass(frozen=True)
class Status:
    held: bool
    standbys: int
    checkpoint: Checkpoint | None

    def stopped(self, now: float) -> str | None:
        """Why time has stopped; None while it runs."""
        if not self.held:
            return "no clock holds the lease"
        if self.checkpoint is None:
            return "the clock has not written a checkpoint"
        if self.checkpoint.holding:
            return f"the leader is holding, because {self.checkpoint.holding}"
        cursor = self.checkpoint.cursor
        if cursor > now + TOLERATED_SKEW:
            return "the cursor is in the future"
        for key in self.checkpoint.series:
            due = instants_of(Recurrence.parse(self.checkpoint.declarations[key])).after(cursor)
            if due is not None and due < now - OVERDUE:
                return f"{key}/{format_instant(due)} is overdue"
        if cursor < now - LONGEST_RENEWAL - OVERDUE:
            return "the leader is not moving the cursor"
        return None


async def read_status(connection: AbstractConnection, exchange: str) -> Status:
    # Every replica consumes both queues. Asking the lease would take a right to it from RabbitMQ 4.2.6 on.
    replicas = await count_consumers(connection, replicas_queue(exchange)) or 0
    # A leader renews the copy by itself, and an older one written here could displace its newest.
    checkpoint = await read_copy(connection, exchange, renew=not replicas)
    return Status(replicas > 0, max(0, replicas - 1), checkpoint)


async def rewind_cursor(
    connection: AbstractConnection, exchange: str, now: int, patience: int = 4
) -> tuple[int, bool]:
    """The cursor as it was, and whether it was in the future and is now `now`.

    The new checkpoint outranks the leader's own, so a running clock takes it at once.
    """
    status = await read_status(connection, exchange)
    checkpoint = status.checkpoint
    if checkpoint is None:
        raise ValueError(
            f"there is no cursor to rewind: no clock has run on exchange {exchange!r}, "
            "or the cursor's copy is lost until one leads again"
        )
    if checkpoint.cursor <= now + TOLERATED_SKEW:
        return checkpoint.cursor, False
    if not checkpoint.holding and status.held:
        if patience:  # a leader that has just started has yet to say that it holds
            await asyncio.sleep(0.5)
            return await rewind_cursor(connection, exchange, now, patience - 1)
        raise ValueError(
            f"the leader's host and this one disagree: by the leader's time the cursor "
            f"{format_instant(checkpoint.cursor)} is not in the future. Correct the wrong one first"
        )
    channel = await connection.channel()
    await declare_clock_queues(channel, exchange)
    rewound = checkpoint.model_copy(
        update={"cursor": now, "holding": None, "rewinds": checkpoint.rewinds + 1}
    )
    await send_checkpoint(await channel.get_underlay_channel(), lease_queue(exchange), rewound)
    await write_copy(await channel.get_queue(status_queue(exchange), ensure=False), rewound)
    return checkpoint.cursor, True
