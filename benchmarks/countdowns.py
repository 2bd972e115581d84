"""Countdowns on PostgreSQL, with fsync on, beside APScheduler 3 and its SQLAlchemy job store."""

import asyncio
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.base import BaseScheduler

from benchmarks.table import Row, show
from benchmarks.workloads import DUE, backlog_heap, keys, start_and_fire
from tests.support.postgres import Postgres, find_postgres

fired = [0]


def job():
    fired[0] += 1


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


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:

        def run(workload, *arguments):
            with postgres.database() as url:
                return asyncio.run(workload(url, *arguments))

        turns = [
            (
                *apscheduler_add_and_fire(postgres),
                *run(start_and_fire, 500, False),
                run(start_and_fire, 500, True)[1],
            )
            for _ in range(2)
        ]
        adding, peer, starting, batched, shared = map(min, zip(*turns, strict=True))
        yield Row("`start_many` of 10,000", starting, "APScheduler `add_job`", adding, "s")
        yield Row("fire 10,000, in batches of 500", batched, "APScheduler", peer, "s")
        yield Row("fire 10,000, in batches with `db`", shared, "APScheduler", peer, "s")
        yield Row("fire 10,000, one at a time", run(start_and_fire, None, False)[1], "APScheduler", peer, "s")

        long, short = run(backlog_heap, 100_000), run(backlog_heap, 10_000)
        what = "peak heap, backlog of 100,000 keys and 1,000 ticks"
        yield Row(what, long, "a tenth of it", short, "kB")


if __name__ == "__main__":
    show(measure())
