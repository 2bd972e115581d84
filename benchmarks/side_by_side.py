"""Concurrent keys on PostgreSQL, behind a real clock, beside Procrastinate, PgQueuer and DBOS."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psycopg

from benchmarks.table import Row, show
from haspassed.testing import rabbitmq_broker
from haspassed.testing.exchange import own_exchange
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, Process

BOOKS = "CREATE TABLE books (key text, pid integer, written timestamptz DEFAULT clock_timestamp())"
WRITTEN = "SELECT count(*), count(DISTINCT key), count(DISTINCT pid), max(written) FROM books"


class Job(NamedTuple):
    keys: int
    concurrency: int
    wait: float


def worker(role, url, job, **env):
    return Process(sys.executable, "-m", "benchmarks.workers", role, url, *job, env=env)


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert not process.popen.poll(), process.log
        assert time.monotonic() < deadline, process.log
        time.sleep(0.25)
    return value


def first_line(process):
    return wait_for(lambda: "\n" in process.output and process.output.splitlines()[0], process)


@contextmanager
def books(postgres):
    with postgres.database() as url, psycopg.connect(url, autocommit=True) as connection:
        connection.execute(BOOKS)
        yield url, connection


def last_row(connection, job, processes):
    """When it was written. Each key has one row, and each process has written some."""
    wait_for(lambda: connection.execute("SELECT count(*) FROM books").fetchone()[0] >= job.keys, processes[0])
    *counts, last = connection.execute(WRITTEN).fetchone()
    assert counts == [job.keys, job.keys, len(processes)], counts
    return last.timestamp()


def peer(postgres, name, job):
    with books(postgres) as (url, connection), worker(name, url, job) as process:
        began = float(first_line(process))
        return last_row(connection, job, [process]) - began


def ours(postgres, broker, job, replicas=1, ticks=False):
    """The seconds from the keys' instant to the last row. With `ticks`, the latest tick in that time."""
    with own_exchange(broker) as own, books(postgres) as (url, connection), ExitStack() as stack:
        own.subscribers.add("bench")
        env = {"HASPASSED_BROKER": broker, "HASPASSED_EXCHANGE": own.exchange}
        stack.enter_context(Process(*HASPASSED, "run", "--units", "second", env=env))
        processes = [
            stack.enter_context(worker("replica", url, job, TICKS=ticks or "", **env))
            for _ in range(replicas)
        ]
        for process in processes:
            first_line(process)
        due = float(first_line(stack.enter_context(worker("start", url, job))))
        ended = last_row(connection, job, processes)
        if not ticks:
            return ended - due

        def lateness():
            lines = (line.split() for line in processes[0].output.split("\n")[:-1] if line != "listening")
            return [float(late) for end, late in lines if due <= float(end) <= ended]

        wait_for(lambda: len(lateness()) == int(ended - due) + 1, processes[0])
        return max(lateness())


def measure() -> Iterator[Row]:
    with rabbitmq_broker() as broker, Postgres(find_postgres(), fsync=True) as postgres:
        for what, job in (
            ("1,000 keys that wait 0.2 s and write a row, concurrency 50", Job(1000, 50, 0.2)),
            ("2,000 keys that only write a row, concurrency 20", Job(2000, 20, 0)),
        ):
            turns = [
                (
                    ours(postgres, broker, job),
                    *(peer(postgres, name, job) for name in ("procrastinate", "pgqueuer")),
                )
                for _ in range(2)
            ]
            taken, procrastinate, pgqueuer = map(min, zip(*turns, strict=True))
            yield Row(what, taken, "Procrastinate", procrastinate, "s")
            yield Row(what, taken, "PgQueuer", pgqueuer, "s")
            if job.wait:
                yield Row(what, taken, "DBOS", peer(postgres, "dbos", job), "s")

        job = Job(600, 20, 1)
        three, one = (job.keys / ours(postgres, broker, job, replicas) for replicas in (3, 1))
        yield Row("keys that wait 1 s, on three replicas", three, "one replica", one, "/s")

        late = ours(postgres, broker, Job(5000, 50, 0.2), ticks=True)
        what = "an ordered tick during a backlog of 5,000 concurrent keys, the latest"
        yield Row(what, late, None, None, "s")


if __name__ == "__main__":
    show(measure())
