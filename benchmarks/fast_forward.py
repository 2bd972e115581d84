"""The fake clock in process. worker.py has its year of minutes."""

import asyncio
import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from celery import Celery
from celery.schedules import crontab

from benchmarks.table import Row, show
from benchmarks.workloads import START, fast_forward, peak_kilobytes, year_of_days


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


def measure() -> Iterator[Row]:
    ours, beat = asyncio.run(year_of_days()), min(step_celery_beat() for _ in range(10))
    yield Row(
        "fake clock: a year of days", ours * 1e3, "Celery beat, by the hour", beat * 1e3, "ms", at_most=1
    )
    # One year may not fill the record of runs.
    long, short = (asyncio.run(peak_kilobytes(fast_forward("hour", 365 * years))) for years in (30, 3))
    yield Row("fake clock: peak heap, 30 years of hours", long, "3 years", short, "kB", at_most=1.5)


if __name__ == "__main__":
    show(measure())
