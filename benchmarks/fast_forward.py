"""The fake clock in process."""

import asyncio
import time
import tracemalloc
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from celery import Celery
from celery.schedules import crontab
from pydantic import BaseModel

from benchmarks.table import Row, show
from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Subscriber
from haspassed.testing import FakeClock

START = datetime(2027, 1, 1, tzinfo=UTC)
MINUTES = 525_600


class BareTick(BaseModel, frozen=True):
    series: str
    end: datetime
    sequence: int


async def fast_forward(event, days):
    subscriber, calls = Subscriber("bench", zone="Europe/London"), 0

    @subscriber.on(event)
    async def count(tick):
        nonlocal calls
        calls += 1

    async with FakeClock(subscriber, start=START) as clock:
        await clock.advance(days=days)
    return calls


async def bare_loop():
    calls, end, minute = 0, START, timedelta(minutes=1)

    async def count(tick):
        nonlocal calls
        calls += 1

    for sequence in range(MINUTES):
        end += minute
        await count(BareTick(series="minute", end=end, sequence=sequence))
    return calls


async def step_celery_beat():
    app, now, last, calls = Celery(), START, START, 0
    app.conf.timezone = "Europe/London"
    schedule = crontab(minute=0, hour=0, nowfun=lambda: now.astimezone(app.timezone), app=app)
    for _ in range(365 * 24):
        now += timedelta(hours=1)
        if schedule.is_due(last.astimezone(app.timezone)).is_due:
            last, calls = now, calls + 1
    return calls


def best(rounds, expected, *works):
    """The least CPU time of each, taking turns."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = time.process_time()
            assert abs(asyncio.run(work()) - expected) <= 1  # Celery drops or adds one at a clock change
            taken.append(time.process_time() - began)
    return map(min, times)


def peak_kilobytes(years):
    tracemalloc.start()
    asyncio.run(fast_forward(HourHasPassed, 365 * years))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def measure() -> Iterator[Row]:
    ours, bare = (
        t / MINUTES * 1e6 for t in best(3, MINUTES, lambda: fast_forward(MinuteHasPassed, 365), bare_loop)
    )
    yield Row("fake clock: a year of minutes, a tick", ours, "bare loop", bare, "µs", at_most=10)
    ours, beat = (t * 1e3 for t in best(3, 365, lambda: fast_forward(DayHasPassed, 365), step_celery_beat))
    yield Row("fake clock: a year of days", ours, "Celery beat, by the hour", beat, "ms", at_most=1)
    long, short = peak_kilobytes(30), peak_kilobytes(3)  # one year may not fill the record of runs
    yield Row("fake clock: peak heap, 30 years of hours", long, "3 years", short, "kB", at_most=1.5)


if __name__ == "__main__":
    show(measure())
