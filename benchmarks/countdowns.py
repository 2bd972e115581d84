"""Countdowns on PostgreSQL, with fsync on, beside APScheduler 3 and its SQLAlchemy job store."""

import asyncio
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.base import BaseScheduler

from benchmarks.table import Row, show
from haspassed import MinuteHasPassed, Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres

DUE = 10_000
fired = [0]


def job():
    fired[0] += 1


async def one(due):
    fired[0] += 1


async def many(dues):
    fired[0] += len(dues)


async def one_with_db(due, db):
    fired[0] += 1


async def many_with_db(dues, db):
    fired[0] += len(dues)


@asynccontextmanager
async def service(postgres, handler=one):
    subscriber = Subscriber("bench", zone="UTC")
    subscriber.on(MinuteHasPassed)(one)
    countdown = subscriber.countdown("expiry", batch=500 if handler in (many, many_with_db) else None)(
        handler
    )
    with postgres.database() as url:
        async with FakeClock(subscriber, start="2027-01-01T00:00:00Z", store=url) as clock:
            yield clock, countdown


def keys(count):
    return (f"policy-{number}" for number in range(count))


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def start_and_fire(postgres, handler):
    async with service(postgres, handler) as (clock, countdown):
        starting = await timed(countdown.start_many(keys(DUE), minutes=1))
        fired[0] = -1
        firing = await timed(clock.advance(minutes=1))
        assert fired[0] == DUE
    return starting, firing


class SteppedScheduler(BaseScheduler):
    """APScheduler with no thread, and with its cheapest executor."""

    def shutdown(self, wait=True):
        super().shutdown(wait)

    def wakeup(self):
        pass


def apscheduler_add_and_fire(postgres):
    with postgres.database() as url:
        store = SQLAlchemyJobStore(url.replace("postgresql:", "postgresql+psycopg:"))
        scheduler = SteppedScheduler(jobstores={"default": store}, executors={"default": DebugExecutor()})
        scheduler.start()
        due, began = datetime.now(UTC) - timedelta(seconds=1), time.perf_counter()
        for key in keys(DUE):
            scheduler.add_job(job, "date", run_date=due, id=key, misfire_grace_time=None)
        added, fired[0] = time.perf_counter(), 0
        scheduler._process_jobs()
        ended = time.perf_counter()
        scheduler.shutdown()
        assert fired[0] == DUE
    return added - began, ended - added


async def peak_kilobytes(awaitable):
    tracemalloc.start()
    await awaitable
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


async def idle_ticks(postgres):
    """For 1,000,000 and 1,000 waiting: the median tick in ms, and the peak heap."""
    async with service(postgres) as (large, countdown), service(postgres) as (small, few):
        await countdown.start_many(keys(1_000_000), days=30)
        await few.start_many(keys(1000), days=30)
        times = [[await timed(clock.advance(minutes=1)) for clock in (large, small)] for _ in range(300)]
        heaps = [await peak_kilobytes(clock.advance(minutes=50)) for clock in (large, small)]
    return [statistics.median(each) * 1e3 for each in zip(*times, strict=True)], heaps


async def backlog_heap(postgres, count):
    async with service(postgres, many) as (clock, countdown):
        await countdown.start_many(keys(count), minutes=1)
        return await peak_kilobytes(clock.outage(minutes=count // 100))


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        (large, small), (large_heap, small_heap) = asyncio.run(idle_ticks(postgres))
        yield Row("a tick, 1,000,000 waiting", large, "1,000 waiting", small, "ms", at_most=1.5)
        yield Row("peak heap, 1,000,000 waiting", large_heap, "1,000 waiting", small_heap, "kB", at_most=1.5)
        # The smaller one is 200 batches, so that the record of runs is full in both.
        long, short = (asyncio.run(backlog_heap(postgres, count)) for count in (1_000_000, 100_000))
        what = "peak heap, backlog of 1,000,000 keys and 10,000 ticks"
        yield Row(what, long, "a tenth of it", short, "kB", at_most=1.5)

        rounds = [
            (
                *apscheduler_add_and_fire(postgres),
                *asyncio.run(start_and_fire(postgres, one)),
                asyncio.run(start_and_fire(postgres, many))[1],
                asyncio.run(start_and_fire(postgres, one_with_db))[1],
                asyncio.run(start_and_fire(postgres, many_with_db))[1],
            )
            for _ in range(2)
        ]
        adding, peer, starting, singly, batched, exactly, shared = map(min, zip(*rounds, strict=True))
        yield Row("fire 10,000, one at a time", singly, "APScheduler", peer, "s", at_most=1)
        yield Row("fire 10,000, one at a time with `db`", exactly, "APScheduler", peer, "s", at_most=1)
        yield Row("fire 10,000, in batches of 500", batched, "APScheduler", peer, "s", at_most=1 / 10)
        yield Row("fire 10,000, in batches with `db`", shared, "APScheduler", peer, "s", at_most=1 / 10)
        yield Row("`start_many` of 10,000", starting, "APScheduler `add_job`", adding, "s", at_most=1 / 10)


if __name__ == "__main__":
    show(measure())
