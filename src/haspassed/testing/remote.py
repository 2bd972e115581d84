"""The link to subscribers in other processes, through a real exchange."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar
from uuid import uuid4

from haspassed.events.encoding import BadMessage, Encoded, decode, encode_question, encode_tick
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.events.ticks import Tick
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import LOST, Broker, BrokerRefused, describe
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import BATCH, publish
from haspassed.recurrence import format_instant, to_datetime, to_seconds
from haspassed.testing.link import HandlerFailed

_Result = TypeVar("_Result")

# A subscriber that is still starting has no queue yet, so a question is repeated until it is answered.
ASK_AGAIN = 0.25


class RemoteLink:
    def __init__(self, broker: Broker, wait_for: Sequence[str], timeout: float) -> None:
        self._broker = broker
        self._wait_for = wait_for
        self._timeout = timeout
        self._stack = AsyncExitStack()
        self._unsent: list[Encoded] = []

    async def open(self) -> dict[str, int]:
        self._loop = asyncio.get_running_loop()
        exchange = self._broker.exchange
        connection = await self._stack.enter_async_context(self._broker.connect("fake clock"))
        if await topology.count_consumers(connection, topology.lease_queue(exchange)) is not None:
            raise BrokerRefused(
                f"exchange {exchange!r} belongs to a real clock, whose lease queue is there: "
                "give the fake clock an exchange of its own"
            )
        await topology.declare_exchange(connection, exchange)
        channel = await connection.channel()
        answers = await topology.declare_private(channel)
        self._reply_to = answers.name
        self._inbox = await Inbox.consume(answers, no_ack=True)
        self._channel = await channel.get_underlay_channel()
        found = await self._ask(TimeHasReached(end=None)) if self._wait_for else []
        return {answer.subscriber: to_seconds(answer.reached) for answer in found if answer.reached}

    async def send(self, tick: Tick) -> None:
        self._unsent.append(encode_tick(tick))
        if len(self._unsent) >= BATCH:
            await self._on_own_loop(self._publish())

    async def reach(self, instant: int, retry: bool) -> tuple[int | None, bool]:
        answers = await self._on_own_loop(self._ask(TimeHasReached(end=to_datetime(instant), retry=retry)))
        for answer in answers:
            if answer.failure:
                raise HandlerFailed(f"{answer.subscriber}: {answer.failure}")
            if answer.next_due and not answer.worked and to_seconds(answer.next_due) <= instant:
                raise ValueError(
                    f"{answer.subscriber} answered before its work through {format_instant(instant)}"
                )
        dues = [to_seconds(answer.next_due) for answer in answers if answer.next_due]
        return min(dues, default=None), any(answer.worked for answer in answers)

    async def rest(self) -> None:
        pass

    async def close(self) -> None:
        await self._on_own_loop(self._stack.aclose())

    async def _ask(self, question: TimeHasReached) -> list[Finished]:
        message, answers = encode_question(question, uuid4().hex), dict[str, Finished]()
        deadline = self._loop.time() + self._timeout
        await self._publish(message)
        while silent := [name for name in self._wait_for if name not in answers]:
            if self._loop.time() > deadline:
                raise TimeoutError(
                    f"no answer in {self._timeout:g} s from {', '.join(silent)} on exchange "
                    f"{self._broker.exchange!r}: is it running there, and with --simulated?"
                )
            arrived = await self._inbox.take(ASK_AGAIN)
            if not arrived:
                await self._publish(message)
            for reply in arrived:
                with suppress(BadMessage):
                    if reply.correlation_id == message.id and isinstance(
                        answer := decode(reply.body), Finished
                    ):
                        answers.setdefault(answer.subscriber, answer)
        return [answers[name] for name in self._wait_for]

    async def _publish(self, question: Encoded | None = None) -> None:
        ticks, self._unsent = self._unsent, []
        sending = [publish(self._channel, self._broker.exchange, tick) for tick in ticks]
        if question:
            sending.append(publish(self._channel, self._broker.exchange, question, reply_to=self._reply_to))
        try:
            await asyncio.wait_for(asyncio.gather(*sending), self._timeout)
        except LOST as error:
            raise ConnectionError(f"{self._broker} did not take the messages: {describe(error)}") from None

    async def _on_own_loop(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        """A clock entered by a plain `with`, as in a fixture, may be awaited on a test's loop."""
        if asyncio.get_running_loop() is self._loop:
            return await coroutine
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))
