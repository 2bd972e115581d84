"""Work that both today's code and the release can do: `python -m benchmarks.workloads NAME ARGUMENTS`.

It uses only what the release exports, and prints its figures as JSON.
"""

import asyncio
import json
import statistics
import sys
import time
import tracemalloc
from contextlib import asynccontextmanager

import haspassed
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


async def idle_ticks(large_url, small_url):
    """With 1,000,000 keys waiting and with 1,000: the median tick in ms, and the peak heap."""
    async with Service().on(large_url) as large, Service().on(small_url) as small:
        await large.expiry.start_many(keys(1_000_000), days=30)
        await small.expiry.start_many(keys(1000), days=30)
        times = [[await timed(each.clock.advance(minutes=1)) for each in (large, small)] for _ in range(300)]
        heaps = [await peak_kilobytes(each.clock.advance(minutes=50)) for each in (large, small)]
    assert (large.ticks, small.ticks, large.fired, small.fired) == (350, 350, 0, 0)
    return [statistics.median(each) * 1e3 for each in zip(*times, strict=True)], heaps


async def backlog_heap(url, count):
    """With one tick owed for each hundred keys."""
    async with Service(batch=500).on(url) as service:
        await service.expiry.start_many(keys(count), minutes=1)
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


async def whence():
    return haspassed.__file__


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))))
