"""The fake clock in process."""

import asyncio
import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from celery import Celery
from celery.schedules import crontab

from benchmarks.table import Row, show
from benchmarks.workloads import START, fast_forward, peak_kilobytes, timed, year_of_days
from haspassed import Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres


def step_celery_beat():
    """The CPU seconds for a year."""
    began, app, calls = time.process_time(), Celery(), 0
    now = last = datetime.fromisoformat(START)
    app.conf.timezone = "Europe/London"
    schedule = crontab(minute=0, hour=0, nowfun=lambda: now.astimezone(app.timezone), app=app)
    for _ in range(365 * 24):
        now += timedelta(hours=1)
        if schedule.is_due(last.astimezone(app.timezone)).is_due:
            last, calls = now, calls + 1
    assert abs(calls - 365) <= 1  # it drops or adds one at a clock change
    return time.process_time() - began


async def a_year_of_renewals(store):
    """The seconds that 200 monthly keys take."""
    billing, charged = Subscriber("billing", zone="Europe/London"), []

    @billing.countdown("renewal")
    async def renew(due):
        charged.append(due.key)

    async with FakeClock(billing, store=store, start=START) as clock:
        for number in range(200):
            await renew.start(f"c{number}", schedule=f"0 9 {1 + number % 28} * *")
        taken = await timed(clock.advance(days=365))
    assert len(charged) == 2400
    return taken


def measure() -> Iterator[Row]:
    ours, beat = asyncio.run(year_of_days()), min(step_celery_beat() for _ in range(10))
    yield Row("a year of days", ours * 1e3, "Celery beat, by the hour", beat * 1e3, "ms")
    yield Row("30 days of minutes", asyncio.run(fast_forward("minute", 30)), None, None, "s")
    with Postgres(find_postgres(), fsync=True) as postgres, postgres.database() as url:
        stored, in_memory = (asyncio.run(a_year_of_renewals(store)) for store in (url, None))
    yield Row("a year of 200 monthly keys, on PostgreSQL", stored, "in memory", in_memory, "s")
    # One year may not fill the record of runs.
    long, short = (asyncio.run(peak_kilobytes(fast_forward("hour", 365 * years))) for years in (10, 2))
    yield Row("peak heap, 10 years of hours", long, "2 years", short, "kB")


if __name__ == "__main__":
    show(measure())
