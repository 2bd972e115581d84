"""Events between services: `python -m benchmarks.events`.

Three services in a ring. Each day each publishes one event, which the next one handles.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from benchmarks.lock_step import DAYS_A_TURN, NAMES, serve, timed
from benchmarks.table import Row, show
from haspassed import DayHasPassed, Event, Subscriber
from haspassed.testing import FakeClock, rabbitmq_broker
from haspassed.testing.exchange import OwnExchange, own_exchange

COMMITS = 100


def service(name: str, heard: list[Event] | None) -> Subscriber:
    """With no `heard` it has the same ticks, and no events."""
    subscriber = Subscriber(name, zone="UTC", store="memory://", simulated=True)

    @subscriber.on(DayHasPassed)
    async def day(tick: DayHasPassed) -> None:
        if heard is not None:
            await subscriber.publish(f"from-{name}", {"date": tick.date})

    if heard is not None:

        @subscriber.on_event(f"from-{NAMES[NAMES.index(name) - 1]}")
        async def hear(event: Event) -> None:
            heard.append(event)

    return subscriber


async def in_process() -> float:
    heard: list[Event] = []
    async with FakeClock(*(service(name, heard) for name in NAMES)) as clock:
        seconds = await timed(clock.advance(days=365))
    assert len(heard) == 3 * 365
    return seconds


async def subscribe(url: str, exchange: str, name: str, role: str) -> None:
    heard: list[Event] = []
    subscriber = service(name, heard if role == "events" else None)
    async with subscriber.lifespan(url, exchange=exchange):
        await serve()
    print(len(heard))


def start(stack: ExitStack, url: str, role: str) -> tuple[OwnExchange, list[subprocess.Popen[str]]]:
    own, processes = stack.enter_context(own_exchange(url)), []
    own.subscribers.update(NAMES)
    for name in NAMES:
        command = [sys.executable, "-m", "benchmarks.events", own.exchange, name, role]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes.append(stack.enter_context(process))
        assert process.stdout
        print(url, file=process.stdin, flush=True)  # not an argument, since it holds a password
        if not process.stdout.readline():
            raise RuntimeError(f"{name} did not start")
    return own, processes


async def race(*exchanges: OwnExchange) -> list[float]:
    """The seconds that a year takes on each. They take turns, so that other load falls on both."""
    ours, theirs = (FakeClock(broker=own.url, exchange=own.exchange, wait_for=NAMES) for own in exchanges)
    async with ours, theirs:
        turns = [
            [await timed(clock.advance(days=DAYS_A_TURN)) for clock in (ours, theirs)]
            for _ in range(365 // DAYS_A_TURN)
        ]
    return [sum(side) for side in zip(*turns, strict=True)]


async def commit_to_handler(own: OwnExchange, folder: str) -> float:
    """The median, in seconds. Both services run in this process, each on a SQLite file of its own."""
    engine, arrivals = create_engine(f"sqlite:///{folder}/shop.db"), asyncio.Queue[float]()
    shop = Subscriber("shop", zone="UTC", store=engine)
    billing = Subscriber("billing", zone="UTC", store=f"sqlite:///{folder}/billing.db")

    @billing.on_event("sold")
    async def book(event: Event) -> None:
        arrivals.put_nowait(time.perf_counter())

    def sell() -> float:
        with Session(engine) as db, db.begin():
            shop.publish_sync("sold", db=db)
            return time.perf_counter()

    delays = []
    async with (
        shop.lifespan(own.url, exchange=own.exchange),
        billing.lifespan(own.url, exchange=own.exchange),
    ):
        for _ in range(COMMITS):
            committing = await asyncio.to_thread(sell)
            delays.append(await asyncio.wait_for(arrivals.get(), 30) - committing)
            await asyncio.sleep(0.05)
    engine.dispose()
    return statistics.median(delays)


def measure() -> Iterator[Row]:
    year = "a year of days, three services with an event each a day"
    seconds = statistics.median(asyncio.run(in_process()) for _ in range(3))
    yield Row(f"{year}, in process", seconds, None, None, "s")
    with rabbitmq_broker() as url:
        with ExitStack() as stack:
            (talking, talkers), (silent, others) = start(stack, url, "events"), start(stack, url, "ticks")
            ours, theirs = asyncio.run(race(talking, silent))
            heard = [int(process.communicate()[0]) for process in talkers + others]
            assert heard == [365] * 3 + [0] * 3
        yield Row(f"{year}, through the broker", ours, "the same without events", theirs, "s")
        with own_exchange(url) as own, TemporaryDirectory() as folder:
            median = 1000 * asyncio.run(commit_to_handler(own, folder))
        yield Row("from a commit to another service's handler, median", median, None, None, "ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(subscribe(input(), *sys.argv[1:]))
    else:
        show(measure())
