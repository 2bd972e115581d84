"""What an entry of the history costs on disk, and what pruning costs a worker."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from random import Random
from tempfile import TemporaryDirectory
from uuid import UUID

import psycopg

from benchmarks.table import Row, show
from benchmarks.worker import backlog, best, milliseconds_each
from benchmarks.workloads import START
from haspassed import Start, Subscriber
from haspassed.testing import FakeClock
from tests.support.postgres import Postgres, find_postgres

KEYS, DAYS = 10_000, 5
OLD_ENTRIES = """
    INSERT INTO haspassed_history (subscriber, name, key, subject, due, attempt, size, status, began_us,
        ended, early, of_an_event)
    SELECT 'bench', 'charge', 'old-' || n, 'key:old-' || n, n, 1, 1, 'successful', n, n, false, false
    FROM generate_series(1, 200000) n
"""


async def fire_daily(url):
    """Each key and each group is a UUID."""
    billing, random = Subscriber("billing", zone="UTC"), Random(0)
    charge = billing.countdown("charge", batch=500)(len)
    async with FakeClock(billing, start=START, store=url) as clock:
        names = ([str(UUID(int=random.getrandbits(128))) for _ in "12"] for _ in range(KEYS))
        await charge.start_many((Start(key, group=group) for key, group in names), days=1, repeat=1)
        await clock.advance(days=DAYS)


def bytes_each(postgres):
    with postgres.database() as url, psycopg.connect(url) as connection:
        asyncio.run(fire_daily(url))
        query = "SELECT pg_total_relation_size('haspassed_history') / count(*) FROM haspassed_history"
        yield Row(
            "an entry with its indexes, PostgreSQL", *connection.execute(query).fetchone(), None, None, "B"
        )
    with TemporaryDirectory() as folder:
        asyncio.run(fire_daily(f"sqlite:///{folder}/store.db"))
        with closing(sqlite3.connect(f"{folder}/store.db")) as database:
            query = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'haspassed_history%'"
            size = database.execute(query).fetchone()[0] / (KEYS * DAYS)
    yield Row("an entry with its indexes, SQLite", size, None, None, "B")


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        yield from bytes_each(postgres)
        pruning, idle = best(
            lambda: milliseconds_each(backlog(postgres, 1000, {}, lambda db: db.execute(OLD_ENTRIES))),
            lambda: milliseconds_each(backlog(postgres, 1000, {})),
            turns=2,
        )
    yield Row("an ordered key, while 200,000 old entries are being deleted", pruning, "with none", idle, "ms")


if __name__ == "__main__":
    show(measure())
