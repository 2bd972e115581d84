"""Work that several benchmarks share."""

import time
import tracemalloc
from contextlib import asynccontextmanager
from unittest.mock import patch

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Subscriber
from haspassed.testing import FakeClock

START = "2027-01-01T00:00:00Z"
DUE = 10_000
UNITS = {"minute": (MinuteHasPassed, 1440), "hour": (HourHasPassed, 24), "day": (DayHasPassed, 1)}


class Service:
    """A handler of minutes and a countdown, which count their calls."""

    def __init__(self, batch=None, with_db=False):
        self.subscriber, self.ticks, self.fired = Subscriber("bench", zone="UTC"), 0, 0

        @self.subscriber.on(MinuteHasPassed)
        async def minute(tick):
            self.ticks += 1

        async def expire(due):
            self.fired += len(due) if batch else 1

        async def expire_with_db(due, db):
            await expire(due)

        self.expiry = self.subscriber.countdown("expiry", batch=batch)(expire_with_db if with_db else expire)

    @asynccontextmanager
    async def on(self, url):
        async with FakeClock(self.subscriber, start=START, store=url) as self.clock:
            yield self


def keys(count):
    return (f"policy-{number}" for number in range(count))


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def peak_kilobytes(awaitable):
    tracemalloc.start()
    await awaitable
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


async def start_and_fire(url, batch, with_db):
    """The seconds for each."""
    async with Service(batch, with_db).on(url) as service:
        starting = await timed(service.expiry.start_many(keys(DUE), minutes=1))
        firing = await timed(service.clock.advance(minutes=1))
    assert service.fired == DUE
    return starting, firing


async def backlog_heap(url, count):
    """With one tick due for each hundred keys. The fake clock's own list of runs is left out."""
    async with Service(batch=500).on(url) as service:
        await service.expiry.start_many(keys(count), minutes=1)
        with patch("haspassed.testing.local.ran_in", lambda attempt: []):
            peak = await peak_kilobytes(service.clock.outage(minutes=count // 100))
    assert (service.fired, service.ticks) == (count, count // 100)
    return peak


async def fast_forward(unit, days):
    """The CPU seconds, in memory."""
    (event, each_day), calls, began = UNITS[unit], 0, time.process_time()
    subscriber = Subscriber("bench", zone="Europe/London")

    @subscriber.on(event)
    async def count(tick):
        nonlocal calls
        calls += 1

    async with FakeClock(subscriber, start=START) as clock:
        await clock.advance(days=days)
    assert calls == days * each_day
    return time.process_time() - began


async def year_of_days():
    return min([await fast_forward("day", 365) for _ in range(10)])
