"""The link to subscribers in other processes, through a real exchange."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeVar
from uuid import uuid4

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage

from haspassed.events.encoding import ANSWER, Encoded, decode, encode_question, encode_tick
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.events.ticks import Tick
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import LOST, Broker, BrokerRefused, describe, plain_errors
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.publishing import BATCH, publish
from haspassed.recurrence import FIRST_INSTANT, format_instant, to_datetime, to_seconds
from haspassed.stepping.link import Answer, HandlerFailed, Question, first

_Result = TypeVar("_Result")

# A subscriber that is still starting has no queue yet, so a question is repeated until it is answered.
ASK_AGAIN = 0.25
LONGEST_PAUSE = 5


class RemoteLink:
    def __init__(self, broker: Broker, wait_for: Sequence[str], timeout: float) -> None:
        self._broker = broker
        self._wait_for = wait_for
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._stack = AsyncExitStack()
        self._unsent: list[Encoded] = []

    async def open(self) -> dict[str, int]:
        exchange = self._broker.exchange
        async with AsyncExitStack() as stack:  # so that the connection sees a refusal, and words it
            connection = await stack.enter_async_context(self._broker.connect("fake clock"))
            await topology.refuse_real_exchange(connection, exchange)
            if await topology.count_simulators(connection, exchange):
                raise BrokerRefused(
                    f"`haspassed simulate` or `advance` is moving the time of exchange {exchange!r}: "
                    "stop that first, or give this clock an exchange of its own"
                )
            await self._join(connection)
            self._stack = stack.pop_all()
        found = await self._ask(TimeHasReached(end=None)) if self._wait_for else []
        return {answer.subscriber: to_seconds(answer.reached) for answer in found if answer.reached}

    async def send(self, tick: Tick) -> None:
        self._unsent.append(encode_tick(tick))
        if len(self._unsent) >= BATCH:
            await self._on_own_loop(self._publish())

    async def reach(self, question: Question) -> Answer:
        instant, names = question.instant, self._awaited() if self._awaited()[1:] else ()
        limit = question.limit if names else instant  # one that is alone waits for nobody
        message = TimeHasReached(
            end=to_datetime(instant),
            retry=question.retry,
            limit=to_datetime(limit) if names else None,
            all_done_before={
                name: to_datetime(question.all_done_before.get(name, FIRST_INSTANT)) for name in names
            },
        )
        answers = await self._on_own_loop(self._ask(message))
        for answer in answers:
            if answer.failure:
                raise HandlerFailed(f"{answer.subscriber}: {answer.failure}")
        dues = {answer.subscriber: to_seconds(answer.next_due) for answer in answers if answer.next_due}
        publishers = [answer.subscriber for answer in answers if answer.published]
        worked = bool(publishers) or any(answer.worked for answer in answers)
        for name, due in dues.items():
            if due <= limit and not worked:  # the clock would stop here for ever
                raise ValueError(
                    f"{name} says that it has finished through {format_instant(limit)}, and that its "
                    f"next work is due at {format_instant(due)}: next_due must be later, or null"
                )
        all_done_before = {
            each.subscriber: to_seconds(each.all_done_before) if each.all_done_before else instant + 1
            for each in answers
        }
        waiting = first(to_seconds(each.waiting_from) for each in answers if each.waiting_from)
        return Answer(first(dues.values()), worked, publishers, all_done_before, waiting)

    async def rest(self) -> None:
        if self._unsent:  # the call ended in an error
            await self._on_own_loop(self._publish())

    async def close(self) -> None:
        await self._on_own_loop(self._stack.aclose())

    async def _join(self, connection: AbstractConnection) -> None:
        await topology.declare_exchange(connection, self._broker.exchange)
        channel = await connection.channel()
        answers = await topology.declare_private(channel)
        self._reply_to = answers.name
        self._inbox = await Inbox.consume(answers, no_ack=True)
        self._channel = await channel.get_underlay_channel()

    async def _ask(self, question: TimeHasReached) -> list[Finished]:
        message = encode_question(question, uuid4().hex)
        answers: dict[str, Finished] = {}
        ignored = None
        began = asked = self._loop.time()
        await self._publish(message)
        while silent := [name for name in self._awaited() if name not in answers]:
            await self._keep_waiting(silent, self._loop.time() - began, ignored)
            arrived = await self._take(ASK_AGAIN)
            if not arrived and self._loop.time() - asked > min((asked - began) / 10, LONGEST_PAUSE):
                asked = self._loop.time()
                await self._publish(message)
            for reply in arrived:
                try:
                    if reply.correlation_id in (message.id, None):  # the rest answer earlier questions
                        answer = _read_answer(reply, question)
                        answers.setdefault(answer.subscriber, answer)
                except ValueError as error:
                    ignored = f"an answer came and did not count: {error}"
        return [answers[name] for name in self._awaited()]

    def _awaited(self) -> Sequence[str]:
        return self._wait_for

    async def _keep_waiting(self, silent: list[str], seconds: float, ignored: str | None) -> None:
        if seconds > self._timeout:
            raise TimeoutError(self._no_answer(silent, self._timeout, ignored))

    def _no_answer(self, silent: list[str], seconds: float, advice: str | None) -> str:
        advice = (
            advice or "is it running there, with --simulated, and is the timeout long enough for its work?"
        )
        names, exchange = ", ".join(silent), self._broker.exchange
        return f"no answer in {seconds:g} s from {names} on exchange {exchange!r}: {advice}"

    async def _take(self, seconds: float) -> list[AbstractIncomingMessage]:
        try:
            return await self._inbox.take(seconds)
        except ConnectionError as error:
            raise ConnectionError(f"lost {self._broker}: {error}") from None

    async def _publish(self, question: Encoded | None = None) -> None:
        ticks, self._unsent = self._unsent, []
        sending = [publish(self._channel, self._broker.exchange, tick) for tick in ticks]
        if question:
            sending.append(publish(self._channel, self._broker.exchange, question, reply_to=self._reply_to))
        try:
            async with asyncio.timeout(self._timeout):  # Python 3.11's wait_for can swallow a Ctrl-C
                with plain_errors():
                    await asyncio.gather(*sending)
        except LOST as error:
            raise ConnectionError(f"{self._broker} did not take the messages: {describe(error)}") from None

    async def _on_own_loop(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        """A clock entered by a plain `with`, as in a fixture, may be awaited on a test's loop."""
        if asyncio.get_running_loop() is self._loop:
            return await coroutine
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))


def _read_answer(reply: AbstractIncomingMessage, question: TimeHasReached) -> Finished:
    """The answer, or a ValueError for whoever is writing a subscriber without the SDK."""
    answer = decode(reply.body)
    if not isinstance(answer, Finished):
        raise ValueError(f"its type is not {ANSWER}")
    if reply.correlation_id is None:
        raise ValueError("its correlation_id is not the question's message_id")
    if question.end and (answer.reached is None or answer.reached < question.end):
        raise ValueError(f"{answer.subscriber} had not reached {format_instant(to_seconds(question.end))}")
    return answer
