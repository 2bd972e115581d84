"""One job on haspassed and its peers, each as a process: wait, and then write a row.

Each prints the instant from which its work could start. side_by_side.py runs them.
"""

import asyncio
import os
import sys
import time
from datetime import UTC, datetime

import sqlalchemy as sa

from benchmarks.workloads import keys

WRITE = sa.text("INSERT INTO books (key, pid) VALUES (:key, :pid)")
NOTICE = 2  # seconds from the keys' start to their instant


def billing(url, concurrency, wait):
    from haspassed import Subscriber

    subscriber = Subscriber("bench", zone="UTC", store=url)

    @subscriber.countdown("charge", concurrency=concurrency)
    async def charge(due, db):
        await asyncio.sleep(wait)
        await db.execute(WRITE, {"key": due.key, "pid": os.getpid()})

    return subscriber, charge


async def replica(url, count, concurrency, wait):
    """It starts no keys. With TICKS set, an ordered handler prints each second and how late it is."""
    subscriber, _ = billing(url, concurrency, wait)

    async def report(tick):
        print(tick.end.timestamp(), time.time() - tick.end.timestamp(), flush=True)

    if os.environ["TICKS"]:
        subscriber.schedule("* * * * * *")(report)
    async with subscriber.lifespan():
        print("listening", flush=True)
        await asyncio.Event().wait()


async def start(url, count, concurrency, wait):
    _, charge = billing(url, concurrency, wait)
    due = int(time.time()) + 1 + NOTICE
    await charge.start_many(keys(count), at=datetime.fromtimestamp(due, UTC))
    assert time.time() < due
    print(due, flush=True)


async def procrastinate(url, count, concurrency, wait):
    """An async task on one worker. It writes through the connector's own pool, which has room for all."""
    from procrastinate import App, PsycopgConnector

    connector = PsycopgConnector(conninfo=url, min_size=concurrency + 2, max_size=concurrency + 2)
    app = App(connector=connector)

    @app.task(name="charge")
    async def charge(key):
        await asyncio.sleep(wait)
        async with connector.pool.connection() as connection:
            await connection.execute("INSERT INTO books (key, pid) VALUES (%s, %s)", [key, os.getpid()])

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await charge.batch_defer_async(*({"key": key} for key in keys(count)))
        print(time.time(), flush=True)
        await app.run_worker_async(concurrency=concurrency)


async def pgqueuer(url, count, concurrency, wait):
    """On asyncpg, with its default batch size. It writes through a pool that has room for all."""
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries, QueueManager

    queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
    pool = await asyncpg.create_pool(url, min_size=concurrency, max_size=concurrency)
    await queries.install()
    await queries.enqueue(["charge"] * count, [key.encode() for key in keys(count)], [0] * count)
    manager = QueueManager(queries)

    @manager.entrypoint("charge")
    async def charge(job):
        await asyncio.sleep(wait)
        await pool.execute("INSERT INTO books (key, pid) VALUES ($1, $2)", job.payload.decode(), os.getpid())

    print(time.time(), flush=True)
    await manager.run(max_concurrent_tasks=concurrency)


async def dbos(url, count, concurrency, wait):
    """An async workflow of one transaction. Its queue is registered once it is full, and polls often."""
    from dbos import DBOS, AsyncSQLAlchemyDatasource

    url = url.replace("postgresql:", "postgresql+psycopg:")
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    books = await AsyncSQLAlchemyDatasource.create(url)

    @books.transaction(isolation_level="READ COMMITTED")
    async def write(key):
        await books.sql_session().execute(WRITE, {"key": key, "pid": os.getpid()})

    @DBOS.workflow()
    async def charge(key):
        await asyncio.sleep(wait)
        await write(key)

    DBOS.launch()
    for key in keys(count):
        await DBOS.enqueue_workflow_async("charges", charge, key)
    await DBOS.register_queue_async("charges", worker_concurrency=concurrency, polling_interval_sec=0.05)
    print(time.time(), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    role, url, count, concurrency, wait = sys.argv[1:]
    asyncio.run(globals()[role](url, int(count), int(concurrency), float(wait)))
