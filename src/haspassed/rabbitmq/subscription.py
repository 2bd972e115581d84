"""A subscriber's queue, which its replicas share and one of them is given."""

import time
from typing import NamedTuple, Self

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue

from haspassed.events.encoding import encode_answer
from haspassed.events.stepping import Finished
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import publish

# The broker closes a channel that holds one message for its consumer_timeout.
LONGEST_HOLD = 30.0


class Question(NamedTuple):
    id: str
    reply_to: str
    retry: bool


class Subscription:
    """The newest message is left unacknowledged while work is owed.

    If this replica dies the broker hands that message on, and so the next one starts at once.
    """

    def __init__(self, exchange: str, queue: AbstractQueue, inbox: Inbox) -> None:
        self.alone = not queue.declaration_result.consumer_count
        self._exchange = exchange
        self._queue = queue
        self._inbox = inbox
        self._held: AbstractIncomingMessage | None = None
        self._in_hand = False  # whether work has begun on all that is held
        self._since = time.monotonic()

    @classmethod
    async def open(cls, connection: AbstractConnection, exchange: str, subscriber: str) -> Self:
        channel = await connection.channel(publisher_confirms=False)  # a lost answer is asked for again
        await channel.set_qos(prefetch_count=200)
        name = topology.subscriber_queue(exchange, subscriber)
        queue = await channel.declare_queue(name, durable=True, arguments=topology.SUBSCRIBER_ARGUMENTS)
        await topology.listen_to_all(connection, queue, exchange)
        return cls(exchange, queue, await Inbox.consume(queue))

    async def take(self, timeout: float) -> list[AbstractIncomingMessage]:
        messages = await self._inbox.take(timeout)
        quiet = time.monotonic() - self._since
        if messages:
            self._since, self._in_hand = time.monotonic(), False
        elif self._held and quiet > LONGEST_HOLD:
            held, self._held = self._held, None
            await held.nack(multiple=True, requeue=True)  # it comes straight back
        elif not self._held and quiet > topology.REBIND_AFTER:
            self._since = time.monotonic()
            await self._queue.bind(self._exchange, "#")
        return messages

    async def hold(self, messages: list[AbstractIncomingMessage]) -> None:
        """Acknowledge all but the last. What they say must be stored by now."""
        # A fake clock's tick and question come as a pair, and the one ack of `release` does for both.
        spent = [self._held, *messages][-2] if self._held or len(messages) > 2 else None
        self._held = messages[-1]
        if spent:
            await spent.ack(multiple=True)

    def begin_work(self) -> None:
        self._in_hand = True

    async def release(self) -> None:
        if self._held and self._in_hand:
            held, self._held = self._held, None
            await held.ack(multiple=True)

    async def answer(self, questions: list[Question], answer: Finished) -> None:
        for question in dict.fromkeys(questions):
            channel = await self._queue.channel.get_underlay_channel()
            message = encode_answer(answer, question.id, question.reply_to)
            await publish(channel, "", message, correlation_id=question.id)
