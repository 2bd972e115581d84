"""`rate=` and stored calendars on PostgreSQL."""

import asyncio
import json
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, timedelta

import psycopg

from benchmarks import backlogs
from benchmarks.table import Row, show
from benchmarks.worker import milliseconds_each, process, result
from benchmarks.workloads import keys
from haspassed import Start
from tests.support.postgres import Postgres, find_postgres

OFFICE = {"zone": "Europe/Paris", "hours": "09:00-17:00"}
HOLIDAYS = [date.today() + timedelta(days=30 * number) for number in range(2, 40)]
COPIES = """
    INSERT INTO haspassed_work SELECT copy.* FROM (SELECT h AS original FROM haspassed_work h LIMIT 1) w,
    generate_series(1, %s) n, jsonb_populate_record(original, jsonb_build_object(
        'key', 'copy-' || n, 'subject', 'key:copy-' || n, 'calendar', 'other-' || n %% 100
    )) copy
"""


def at_a_rate(postgres):
    with postgres.database() as url:
        options = {"concurrency": 20, "rate": "100/s"}
        result(process("backlogs", "start", url, 2000, 10))
        replicas = [process("backlogs", "serve", url, 0, options) for _ in range(3)]
        starts = sorted(each for replica in replicas for each in result(replica))
    assert len(starts) == 2000
    most = max(bisect_left(starts, each + 1) - number for number, each in enumerate(starts))
    yield Row(
        '2,000 keys at `rate="100/s"` on three replicas: the most in any second',
        most,
        "the rate",
        100,
        "runs",
    )
    yield Row("the same, from first to last", 1e3 / milliseconds_each(starts), "the rate", 100, "/s")


async def edit(url, others):
    """The seconds that an edit takes, which moves each of 10,000 keys."""
    desk, breach = backlogs.billing(url, [])
    await desk.set_calendar("tenant", **OFFICE, holidays=HOLIDAYS)
    now = await desk.now()
    starts = (Start(key, since=now - timedelta(minutes=number)) for number, key in enumerate(keys(10_000)))
    await breach.start_many(starts, working_hours=80, calendar="tenant")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(COPIES, [others])
        connection.execute("VACUUM ANALYZE")
    first, began = await desk.pending(limit=1), time.perf_counter()
    await desk.set_calendar("tenant", zone="Europe/Paris", hours="09:00-18:00", holidays=HOLIDAYS)
    seconds = time.perf_counter() - began
    assert await desk.pending(limit=1) != first
    return seconds


async def start_on(url, calendars, count):
    """Each key is on another calendar, if there are so many."""
    desk, breach = backlogs.billing(url, [])
    for number in range(calendars):
        holidays = [*HOLIDAYS, date.fromordinal(700_000 + number)]
        await desk.set_calendar(f"tenant-{number}", **OFFICE, holidays=holidays)
    starts = (
        Start(key, calendar=f"tenant-{number * 7 % calendars}") for number, key in enumerate(keys(count))
    )
    await breach.start_many(starts, working_hours=8, since="2020-01-01")


def an_edit(postgres, others):
    with postgres.database() as url:
        return result(process("subscriptions", "edit", url, others))


def a_firing(postgres, calendars):
    with postgres.database() as url:
        result(process("subscriptions", "start_on", url, calendars, 1000))
        return milliseconds_each(result(process("backlogs", "serve", url, 1000, {})))


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        yield from at_a_rate(postgres)
        crowded, alone = an_edit(postgres, 990_000), an_edit(postgres, 0)
        what = "`set_calendar` with 10,000 of 1,000,000 keys on it"
        yield Row(what, crowded, "with no other keys", alone, "s")
        many, one = a_firing(postgres, 10_000), a_firing(postgres, 1)
        yield Row("an ordered key, with 10,000 stored calendars", many, "with one", one, "ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(asyncio.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))))
    else:
        show(measure())
