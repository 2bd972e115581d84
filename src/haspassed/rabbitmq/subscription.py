"""A subscriber's queue, which its replicas share and one of them is given."""

import time
from typing import NamedTuple, Self
from uuid import uuid4

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue

from haspassed.events.encoding import encode_answer
from haspassed.events.stepping import Finished
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import publish


class Question(NamedTuple):
    id: str
    reply_to: str
    retry: bool


class Subscription:
    def __init__(self, exchange: str, queue: AbstractQueue, inbox: Inbox) -> None:
        self.alone = not queue.declaration_result.consumer_count
        self._exchange = exchange
        self._queue = queue
        self._inbox = inbox
        self._unacknowledged: list[AbstractIncomingMessage] = []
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
        self._unacknowledged += messages
        if messages:
            self._since = time.monotonic()
        elif time.monotonic() - self._since > topology.REBIND_AFTER:
            self._since = time.monotonic()
            await self._queue.bind(self._exchange, "#")
        return messages

    async def acknowledge(self, before: AbstractIncomingMessage | None = None) -> None:
        """All that was taken, or all that came before one message. The rest goes to the next replica."""
        count = self._unacknowledged.index(before) if before is not None else len(self._unacknowledged)
        spent, self._unacknowledged = self._unacknowledged[:count], self._unacknowledged[count:]
        if spent:
            await spent[-1].ack(multiple=True)

    async def close(self) -> None:
        await self._queue.channel.close()

    async def introduce(self, answer: Finished) -> None:
        """Tell the staging clock, where there has been one, before it has asked anything."""
        await self.answer([Question(uuid4().hex, topology.simulation(self._exchange), False)], answer)

    async def answer(self, questions: list[Question], answer: Finished) -> None:
        for question in dict.fromkeys(questions):
            channel = await self._queue.channel.get_underlay_channel()
            message = encode_answer(answer, question.id, question.reply_to)
            await publish(channel, "", message, correlation_id=question.id)
