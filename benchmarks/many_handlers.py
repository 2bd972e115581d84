"""A subscriber with 500 handlers beside one with 50, on PostgreSQL. Ten times the work is a ratio of 10."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.table import Row, show
from benchmarks.workloads import START
from haspassed import MinuteHasPassed, Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres

MINUTES = 2


async def cpu_seconds(url, kind, count):
    """Each handler runs once a minute."""
    subscriber, calls, countdowns = Subscriber("bench", zone="UTC"), Counter(), []
    for name in (f"handler-{number}" for number in range(count)):

        async def handle(_, name=name):
            calls[name] += 1

        if kind == "tick handlers":
            subscriber.on(MinuteHasPassed, name=name)(handle)
        else:
            countdowns.append(subscriber.countdown(name)(handle))
    async with FakeClock(subscriber, start=START, store=url) as clock:
        for number, countdown in enumerate(countdowns):
            await countdown.start(f"policy-{number}", minutes=1, repeat=1)
        await clock.advance(minutes=1)  # which compiles the statements
        began = time.process_time()
        await clock.advance(minutes=MINUTES)
        taken = time.process_time() - began
    assert list(calls.values()) == [1 + MINUTES] * count
    return taken


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:

        def run(kind, count):
            with postgres.database() as url:
                return asyncio.run(cpu_seconds(url, kind, count))

        for kind in "tick handlers", "countdowns":
            before, many, after = run(kind, 50), run(kind, 500), run(kind, 50)
            yield Row(f"CPU for 500 {kind}", many, "50 of them", (before + after) / 2, "s")


if __name__ == "__main__":
    show(measure())
