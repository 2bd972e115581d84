"""The dashboard, in a process of its own, on PostgreSQL with a million keys and their history."""

import asyncio
import os
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager

import aiohttp
import psycopg

from benchmarks.table import Row, show
from benchmarks.workloads import START, keys, timed
from haspassed import MinuteHasPassed, Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, Process, until

shop = Subscriber("shop", zone="UTC", store=os.environ.get("BENCH_STORE"))


async def nothing(due):
    pass


shop.on(MinuteHasPassed, name="minute")(nothing)
countdowns = [shop.countdown(f"countdown-{number}")(nothing) for number in range(4)]

VIEWS = {
    "time line": [
        *(f"span={span}" for span in ("hour", "day", "week", "month", "year")),
        "span=year&row=shop/countdown-1&start=2027-02-01&end=2027-02-16",
    ],
    "search": [f"q={text}" for text in ("key-77", "team-77", "everyone", "nobody")],
}

# Copies of one key, in no order over half a year. Half are in one group, and one in 21 is given up.
FILL = """
    INSERT INTO haspassed_work (subscriber, name, key, kind, subject, token, firing, started, due, at, state,
        terms, payload, group_name, arrival, tried, attempts, expected_errors, extra_errors, deaths, error,
        blocked)
    SELECT subscriber, 'countdown-' || n %% 4, 'key-' || n, kind, 'key:key-' || n, n, n, started, instant,
        CASE WHEN is_given_up THEN 1000000000000 ELSE instant END,
        CASE WHEN is_given_up THEN 'given_up' ELSE state END, terms, payload,
        CASE WHEN n %% 8 < 4 THEN 'everyone' ELSE 'team-' || n %% 5000 END, 0, is_given_up,
        CASE WHEN is_given_up THEN 4 ELSE 0 END, 0, 0, 0, CASE WHEN is_given_up THEN 'Declined' END, false
    FROM haspassed_work, generate_series(1, %s::bigint) n,
        LATERAL (SELECT due + n * 7919 %% (180 * 86400), n %% 21 = 0) its (instant, is_given_up)
    WHERE kind = 'key'
"""

# Ten entries for each key, over the last 90 days. One in 50 is a failure.
FILL_HISTORY = """
    INSERT INTO haspassed_history (subscriber, name, key, subject, group_name, due, attempt, size, status,
        began_us, ended, duration_us, error, early, work_id, of_an_event)
    SELECT 'shop', 'countdown-' || k %% 4, 'key-' || k, 'key:key-' || k,
        CASE WHEN k %% 8 < 4 THEN 'everyone' ELSE 'team-' || k %% 5000 END, instant, 1, 1,
        CASE WHEN n %% 50 = 0 THEN 'failed' ELSE 'successful' END, instant * 1000000, instant, 2500,
        CASE WHEN n %% 50 = 0 THEN 'Declined' END, false,
        'shop/countdown-' || k %% 4 || '/key-' || k || '/2026-12-01T00:00:00Z', false
    FROM generate_series(1, 10 * %(keys)s::bigint) n, LATERAL (
        SELECT n * 7919 %% %(keys)s + 1, %(now)s::bigint - 90 * 86400 + n * 90 * 8640 / %(keys)s
    ) its (k, instant)
"""
INDEXES = """SELECT indexname, indexdef FROM pg_indexes
    WHERE tablename = 'haspassed_history' AND indexname NOT LIKE '%pkey'"""


@asynccontextmanager
async def filled(postgres, count):
    """Gives the clock, and a call that fetches a view."""
    with postgres.database() as url:
        async with FakeClock(shop, start=START, store=url) as clock, aiohttp.ClientSession() as session:
            await countdowns[0].start("first", hours=1, repeat=24 * 7, payload={"plan": "gold"})
            with psycopg.connect(url) as connection:
                connection.execute(FILL, [count])
                indexes = connection.execute(INDEXES).fetchall()  # which are quicker to build afterwards
                connection.execute(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
                connection.execute(FILL_HISTORY, {"keys": count, "now": int(clock.now.timestamp())})
                connection.execute(";".join(definition for _, definition in indexes))
                connection.execute("ALTER TABLE haspassed_work SET (autovacuum_enabled = false)")
                connection.execute("ANALYZE")  # but not vacuumed, so counting must visit the rows
            command = *HASPASSED, "dashboard", "benchmarks.dashboard:shop", "--http", "0"
            with Process(*command, env={"BENCH_STORE": url}) as process:
                address = (await until(lambda: re.search(r"http://\S+", process.output)))[0]

                async def fetch(view):
                    async with session.get(f"{address}?{view}") as response:
                        page = await response.text()
                    assert "given up" in page
                    assert "cannot be read" not in page

                yield clock, fetch


async def slowest_views(fetch):
    async def median(view):
        return statistics.median([await timed(fetch(view)) for _ in range(5)])

    return {kind: max([await median(view) for view in views]) for kind, views in VIEWS.items()}


async def calls():
    """The median milliseconds of each."""
    wanted = {
        "`history(key=)`": lambda number: shop.history(key=f"key-{number}"),
        "`upcoming()`, the first 1,000": lambda number: shop.upcoming(),
        "`erase(key=)`": lambda number: shop.erase(key=f"key-{number}"),
    }
    return {
        what: 1e3 * statistics.median([await timed(call(number)) for number in range(1, 6)])
        for what, call in wanted.items()
    }


async def firing(clock, fetch=None):
    async def watch():
        while fetch:
            await asyncio.gather(fetch("span=year"), asyncio.sleep(5))  # as an open page does

    await countdowns[0].start_many(keys(500), minutes=1)
    watching = asyncio.create_task(watch())
    began = time.perf_counter()
    await clock.advance(minutes=1)
    watching.cancel()
    return time.perf_counter() - began


async def figures(postgres):
    async with filled(postgres, 1000) as (_, fetch):
        small, few = await slowest_views(fetch), await calls()
    async with filled(postgres, 1_000_000) as (clock, fetch):
        large, many = await slowest_views(fetch), await calls()
        turns = [(await firing(clock, fetch), await firing(clock)) for _ in range(3)]
    watched, alone = map(statistics.median, zip(*turns, strict=True))
    what = "the dashboard's slowest {}, 1,000,000 keys"
    return [
        *(Row(what.format(kind), large[kind], "1,000 keys", small[kind], "s") for kind in VIEWS),
        *(Row(f"{call}, 1,000,000 keys", many[call], "1,000 keys", few[call], "ms") for call in many),
        Row("fire 500 among 1,000,000, with a page open", watched, "none open", alone, "s"),
    ]


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        yield from asyncio.run(figures(postgres))


if __name__ == "__main__":
    show(measure())
