"""Importing and reading keys on PostgreSQL, and counting in a calendar's terms."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import holidays
import psycopg
from procrastinate import App, PsycopgConnector

from benchmarks.table import Row, show
from benchmarks.workloads import START, keys, timed
from haspassed import Start, Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres

IMPORTED = 200_000
LOOPED = 2000
PAGE = 100
FIRST_SIGNUP = datetime(2024, 1, 1, tzinfo=UTC)


@asynccontextmanager
async def billing(url=None):
    subscriber = Subscriber("bench", zone="Europe/London")

    @subscriber.countdown("renew")
    async def renew(due):
        pass

    async with FakeClock(subscriber, start=START, store=url):
        yield subscriber, renew


def customers(count):
    """A key, a signup and a payload. No two signed up at the same moment."""
    for number, key in enumerate(keys(count)):
        yield key, FIRST_SIGNUP + timedelta(seconds=457 * number), {"plan": number % 5, "cents": number}


def renewals(count):
    return (Start(key, months=1, repeat=1, since=at, payload=plan) for key, at, plan in customers(count))


def rows_in(url, table):
    with psycopg.connect(url) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def import_keys(url):
    """Keys a second."""

    def broken():
        yield from renewals(IMPORTED // 10)
        raise EOFError

    async with billing(url) as (subscriber, renew):
        with suppress(EOFError):
            await renew.start_many(broken())
        assert not await subscriber.pending()
        taken = await timed(renew.start_many(renewals(IMPORTED)))
        assert (await renew.get("policy-7")).payload == {"plan": 2, "cents": 7}
    assert rows_in(url, "haspassed_work") == IMPORTED
    return IMPORTED / taken


async def loop_of_starts(url):
    async with billing(url) as (_, renew):
        began = time.perf_counter()
        for key, at, plan in customers(LOOPED):
            await renew.start(key, months=1, repeat=1, since=at, payload=plan)
        taken = time.perf_counter() - began
    assert rows_in(url, "haspassed_work") == LOOPED
    return LOOPED / taken


async def batch_defer(url):
    """It takes no instant for each job, so the signup is only an argument."""
    app = App(connector=PsycopgConnector(conninfo=url))

    @app.task(name="renew")
    async def renew(key, since, plan):
        pass

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        began = time.perf_counter()
        jobs = ({"key": key, "since": at.isoformat(), "plan": plan} for key, at, plan in customers(IMPORTED))
        await renew.configure(schedule_in={"days": 30}).batch_defer_async(*jobs)
        taken = time.perf_counter() - began
    assert rows_in(url, "procrastinate_jobs") == IMPORTED
    return IMPORTED / taken


async def reads(subscriber, renew, count):
    """The ms for the first page, for one in the middle, and for a `get`."""
    key = f"policy-{count // 2}"
    began = time.perf_counter()
    first = await subscriber.pending(limit=PAGE)
    paged = time.perf_counter()
    middle = await renew.get(key)
    got = time.perf_counter()
    later = await subscriber.pending(limit=PAGE, after=middle)
    ended = time.perf_counter()
    assert (len(first), middle.key, len(later)) == (PAGE, key, PAGE)
    assert first[-1].key < key < later[0].key
    return [1e3 * seconds for seconds in (paged - began, ended - got, got - paged)]


async def reading(large_url, small_url):
    async with billing(large_url) as large, billing(small_url) as small:
        sizes = [(*large, 1_000_000), (*small, 1000)]
        for _, renew, count in sizes:
            await renew.start_many(keys(count), days=30)
        turns = [[await reads(*size) for size in sizes] for _ in range(100)]
    return [map(statistics.median, zip(*each, strict=True)) for each in zip(*turns, strict=True)]


async def counting(unit, years):
    """The ms for a `start` on a new calendar, whose holidays are not worked out yet."""
    async with billing() as (subscriber, renew):
        england = holidays.country_holidays("GB", subdiv="ENG")
        uk = subscriber.calendar("uk", zone="Europe/London", hours="09:00-17:00", holidays=england)
        began = time.perf_counter()
        due = await renew.start("policy", calendar=uk, **{unit: 10_000})
        taken = time.perf_counter() - began
    assert due.year == 2027 + years, due
    return taken * 1e3


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:

        def run(work):
            with postgres.database() as url:
                return asyncio.run(work(url))

        what, ours = "import 200,000 keys, each with its own terms", run(import_keys)
        yield Row(what, ours, "a loop of `start`", run(loop_of_starts), "/s")
        yield Row(what, ours, "Procrastinate `batch_defer`", run(batch_defer), "/s")

        with postgres.database() as large, postgres.database() as small:
            times = asyncio.run(reading(large, small))
        calls = "the first page of `pending`", "a later page of `pending`", "`get`"
        for call, many, few in zip(calls, *times, strict=True):
            yield Row(f"{call}, 1,000,000 keys", many, "1,000 keys", few, "ms")

    # England has some 253 working days a year, of 8 hours each.
    for unit, years in ("business_days", 10_000 // 253), ("working_hours", 10_000 // 8 // 253):
        taken = statistics.median(asyncio.run(counting(unit, years)) for _ in range(5))
        yield Row(f"10,000 {unit.replace('_', ' ')}", taken, None, None, "ms")


if __name__ == "__main__":
    show(measure())
