"""A year of days through the broker, in step: `python -m benchmarks.lock_step`.

Three subscriber processes beside three bare aio-pika processes that only answer, on the same kind of queue.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack

import aio_pika
from aio_pika.abc import AbstractIncomingMessage

from benchmarks.table import Row, show
from haspassed import DayHasPassed, Subscriber
from haspassed.rabbitmq.topology import SUBSCRIBER_ARGUMENTS, subscriber_queue
from haspassed.testing import FakeClock, rabbitmq_broker
from haspassed.testing.exchange import OwnExchange, own_exchange

NAMES = ["first", "second", "third"]
DAYS_A_TURN = 73
ROUNDS = 3
BODY = bytes(250)  # about the size of a question or an answer


async def subscribe(url: str, exchange: str, name: str) -> None:
    subscriber = Subscriber(name, zone="UTC", store="memory://", simulated=True)

    @subscriber.on(DayHasPassed)
    async def day(tick: DayHasPassed) -> None:
        pass

    async with subscriber.lifespan(url, exchange=exchange):
        await serve()


async def answer(url: str, exchange: str, name: str) -> None:
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel(publisher_confirms=False)
        await channel.set_qos(prefetch_count=200)
        queue = await channel.declare_queue(
            subscriber_queue(exchange, name), durable=True, arguments=SUBSCRIBER_ARGUMENTS
        )
        await queue.bind(await channel.declare_exchange(exchange, "topic", durable=True), "#")

        async def reply(question: AbstractIncomingMessage) -> None:
            await channel.default_exchange.publish(aio_pika.Message(BODY), str(question.reply_to))
            await question.ack()

        await queue.consume(reply)
        await serve()


async def serve() -> None:
    """Say that this process is ready, and return when its parent closes the pipe."""
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def race(ours: OwnExchange, bare: OwnExchange) -> tuple[float, float]:
    """The seconds that a year takes on each side. They take turns, so that other load falls on both."""
    async with (
        FakeClock(broker=ours.url, exchange=ours.exchange, wait_for=NAMES) as clock,
        await aio_pika.connect(bare.url) as connection,
    ):
        channel = await connection.channel()
        exchange = await channel.get_exchange(bare.exchange)
        queue, answers = await channel.declare_queue(exclusive=True), asyncio.Queue[object]()
        await queue.consume(answers.put, no_ack=True)

        async def ask() -> None:
            for _ in range(DAYS_A_TURN):
                await exchange.publish(aio_pika.Message(BODY, delivery_mode=2, reply_to=queue.name), "ask")
                for _ in NAMES:
                    await answers.get()

        turns = [
            (await timed(clock.advance(days=DAYS_A_TURN)), await timed(ask()))
            for _ in range(365 // DAYS_A_TURN)
        ]
    return sum(turn[0] for turn in turns), sum(turn[1] for turn in turns)


async def timed(job: Awaitable[None]) -> float:
    began = time.perf_counter()
    await job
    return time.perf_counter() - began


def start(stack: ExitStack, url: str, role: str) -> OwnExchange:
    own = stack.enter_context(own_exchange(url))
    own.subscribers.update(NAMES)
    for name in NAMES:
        command = [sys.executable, "-m", "benchmarks.lock_step", role, own.exchange, name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        assert process.stdin
        assert process.stdout
        print(url, file=process.stdin, flush=True)  # not an argument, since it holds a password
        if not process.stdout.readline():
            raise RuntimeError(f"{role} {name} did not start")
    return own


def measure() -> Iterator[Row]:
    with rabbitmq_broker() as url, ExitStack() as stack:
        subscribers, bare = start(stack, url, "subscribe"), start(stack, url, "answer")
        rounds = [asyncio.run(race(subscribers, bare)) for _ in range(ROUNDS)]
    ours, theirs = sorted(rounds, key=lambda times: times[0] / times[1])[ROUNDS // 2]
    what = "a year of days through the broker, three subscribers"
    yield Row(what, ours, "bare aio-pika request and answer", theirs, "s")


if __name__ == "__main__":
    if sys.argv[1:]:
        role, exchange, name = sys.argv[1:]
        asyncio.run({"subscribe": subscribe, "answer": answer}[role](input(), exchange, name))
    else:
        show(measure())
