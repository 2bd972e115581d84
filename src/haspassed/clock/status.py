"""Looking at a clock from outside, and rewinding it."""

import asyncio
from dataclasses import dataclass

from aio_pika.abc import AbstractConnection

from haspassed.clock.rules import LONGEST_RENEWAL, TOLERATED_SKEW
from haspassed.rabbitmq.checkpoint import Checkpoint, read_copy, write_checkpoint
from haspassed.rabbitmq.topology import count_consumers, declare_clock_queues, lease_queue, replicas_queue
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
    held = bool(await count_consumers(connection, lease_queue(exchange)))
    replicas = await count_consumers(connection, replicas_queue(exchange)) or 0
    return Status(held, max(0, replicas - 1), await read_copy(connection, exchange))


async def rewind_cursor(
    connection: AbstractConnection, exchange: str, now: int, patience: int = 4
) -> tuple[int, bool]:
    """The cursor as it was, and whether it was in the future and is now `now`.

    The new checkpoint outranks the leader's own, so a running clock takes it at once.
    """
    checkpoint = await read_copy(connection, exchange)
    if checkpoint is None:
        raise ValueError(f"no clock has run on exchange {exchange!r}, so there is no cursor to rewind")
    if checkpoint.cursor <= now + TOLERATED_SKEW:
        return checkpoint.cursor, False
    if not checkpoint.holding and await count_consumers(connection, lease_queue(exchange)):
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
    await write_checkpoint(await channel.get_underlay_channel(), exchange, rewound)
    return checkpoint.cursor, True
