"""The leading staging clock's mailbox: it receives orders and introductions, replies, and saves the state."""

import logging
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, Self

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aiormq.abc import AbstractChannel

from haspassed.clock.rules import LONGEST_RENEWAL
from haspassed.events.encoding import decode
from haspassed.events.stepping import Finished
from haspassed.names import check_name
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.checkpoint import send_to_queue
from haspassed.rabbitmq.cursor_copy import read_copy
from haspassed.rabbitmq.lease import Lease
from haspassed.staging.messages import ORDER, REPLY, Order, Outcome, Reply, State
from haspassed.staging.speeds import format_speed

log = logging.getLogger("haspassed.clock")

SAVE_EVERY = 0.25


class Asked(NamedTuple):
    order: Order
    reply_to: str


class Mailbox:
    """Holds the leading clock's lease and state, and handles its messages.

    With `only`, it serves a single `advance`. It ignores other orders, whose senders will repeat them.
    """

    def __init__(
        self,
        connection: AbstractConnection,
        replies: AbstractChannel,
        exchange: str,
        lease: Lease,
        messages: deque[AbstractIncomingMessage],
        state: State,
        wait_for: list[str],
        only: str | None,
    ) -> None:
        self.state = self._saved = state
        self.orders: deque[Asked] = deque()
        self._connection = connection
        self._replies = replies
        self._exchange = exchange
        self._lease = lease
        self._messages = messages
        self._wait_for = wait_for
        self._only = only
        self._taken: deque[str] = deque(maxlen=1000)
        self._saved_at = self._renewed_at = monotonic()

    @classmethod
    async def open(
        cls, connection: AbstractConnection, exchange: str, wait_for: list[str], only: str | None
    ) -> Self:
        """Wait until this clock is the leader.

        `wait_for` is changed in place when a subscriber is dropped.
        """
        messages = deque[AbstractIncomingMessage]()
        lease = await Lease.join(connection, exchange, simulated=State, on_letter=messages.append)
        await lease.acquire()
        stored = lease.checkpoint or await read_copy(connection, topology.simulation(exchange), State)
        replies = await (await connection.channel()).get_underlay_channel()
        state = stored if isinstance(stored, State) else State()
        return cls(connection, replies, exchange, lease, messages, state, wait_for, only)

    @property
    def is_unsaved(self) -> bool:
        return self.state != self._saved

    @property
    def awaited(self) -> list[str]:
        return sorted({*self._wait_for, *self.state.subscribers})

    def change(self, **fields: Any) -> None:
        self.state = self.state.model_copy(update=fields)

    def note_subscriber(self, body: bytes) -> None:
        """Add the sender of an answer or an introduction to the subscribers that the clock waits for."""
        with suppress(ValueError):
            name = answer.subscriber if isinstance(answer := decode(body), Finished) else ""
            if name not in self.state.subscribers and name == check_name("subscriber", name):
                self.change(subscribers=sorted([*self.state.subscribers, name]))
                log.info("%s follows this clock", name)

    async def attend(self, seconds: float = 0) -> None:
        """Wait up to `seconds` for messages, and handle them. Jumps and resets are queued in `orders`."""
        await self._lease.listen(0 if self._messages else seconds)
        while self._messages:
            message = self._messages.popleft()
            if message.type != ORDER:
                self.note_subscriber(message.body)
            elif message.reply_to:
                await self._take(message.body, message.reply_to)
        if monotonic() - self._renewed_at > LONGEST_RENEWAL:
            self._renewed_at = monotonic()
            await topology.refuse_real_exchange(self._connection, self._exchange)
            await self.save()
        elif self.is_unsaved and monotonic() - self._saved_at > SAVE_EVERY:
            await self.save()

    async def save(self) -> None:
        self.change(serial=(await self._lease.save(self.state)).serial)
        self._saved, self._saved_at = self.state, monotonic()

    async def reply(self, to: str, outcome: Outcome, error: str = "") -> bool:
        """Send a reply. Return False if the asker has disconnected, which deletes its queue."""
        body = Reply(outcome=outcome, state=self.state, error=error).model_dump_json().encode()
        try:
            await send_to_queue(self._replies, to, REPLY, body)
        except ConnectionError:
            if self._replies.is_closed:
                raise
            return False
        return True

    async def is_running(self, name: str) -> bool:
        return await is_running(self._connection, self._exchange, name)

    async def forget(self, names: list[str], *, for_good: bool) -> None:
        """Forget subscribers, and delete their tick queues.

        Their event queues are deleted only `for_good`. Otherwise they are emptied, and keep receiving new
        events.
        """
        await refuse_running(self._connection, self._exchange, names)
        async with self._connection.channel() as channel:
            underlay = await channel.get_underlay_channel()
            for name in names:
                await underlay.queue_delete(topology.subscriber_queue(self._exchange, name))
                events = topology.events_queue(self._exchange, name)
                if await topology.count_consumers(self._connection, events) is not None:
                    await (underlay.queue_delete if for_good else underlay.queue_purge)(events)
        self.change(subscribers=[name for name in self.state.subscribers if name not in names])

    async def _take(self, body: bytes, reply_to: str) -> None:
        try:
            order = Order.model_validate_json(body)
        except ValueError:
            await self.reply(reply_to, "refused", "the staging clock cannot read the order: upgrade it")
            return
        if order.id in self._taken or self._only not in (None, order.id):
            return
        self._taken.append(order.id)
        if not await self.reply(reply_to, "queued"):
            return
        try:
            await self._apply_at_once(order)
        except ValueError as error:
            await self.reply(reply_to, "refused", str(error))
            return
        if order.jumps or order.reset:
            self.orders.append(Asked(order, reply_to))
        else:
            await self.save()
            await self.reply(reply_to, "done")

    async def _apply_at_once(self, order: Order) -> None:
        """Apply an order's drops and speed without waiting for a jump, which may be waiting for that drop."""
        if order.speed is not None and self._only:
            raise ValueError(
                f"no `haspassed simulate` is running on exchange {self._exchange!r}, so time has no speed: "
                "start one, with --speed"
            )
        if unknown := [name for name in order.drop if name not in self.awaited]:
            known = ", ".join(self.awaited) or "none"
            raise ValueError(f"the clock knows no subscriber {unknown[0]!r}: it knows {known}")
        if order.drop:
            await self.forget(order.drop, for_good=True)
            self._wait_for[:] = [name for name in self._wait_for if name not in order.drop]
            self.change(holding=None)
            log.info("dropped %s", ", ".join(order.drop))
        if order.speed is not None:
            self.change(speed=order.speed)
            log.info("the speed is now %s", format_speed(order.speed))


async def is_running(connection: AbstractConnection, exchange: str, name: str) -> bool:
    return bool(await topology.count_consumers(connection, topology.subscriber_queue(exchange, name)))


async def refuse_running(connection: AbstractConnection, exchange: str, names: list[str]) -> None:
    if running := [name for name in names if await is_running(connection, exchange, name)]:
        raise ValueError(f"stop {', '.join(running)} first: it is running on exchange {exchange!r}")
