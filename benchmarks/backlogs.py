"""A backlog on a serving worker, as a process: `python -m benchmarks.backlogs ROLE URL KEYS ...`.

It prints the time of each handler's end, as JSON.
"""

import asyncio
import json
import sys
import time
from datetime import timedelta

import sqlalchemy as sa

from benchmarks.workloads import keys
from haspassed import Subscriber

WRITE = sa.text("INSERT INTO books (key) VALUES (:key)")
PAST = "2020-01-01T00:00:00Z"


def billing(url, ends, with_db=False, **options):
    subscriber = Subscriber("bench", zone="UTC", store=url)

    async def quick(due):
        ends.extend([time.time()] * (len(due) if options.get("batch") else 1))

    async def writing(due, db):
        await db.execute(WRITE, {"key": due.key})
        await quick(due)

    return subscriber, subscriber.countdown("charge", **options)(writing if with_db else quick)


async def start(url, count, in_seconds=None):
    subscriber, charge = billing(url, [])
    at = PAST if in_seconds is None else await subscriber.now() + timedelta(seconds=in_seconds)
    await charge.start_many(keys(count), at=at)


async def serve(url, count, options):
    """Until it has run `count` keys, or else until none is left."""
    subscriber, _ = billing(url, ends := [], **options)
    async with subscriber.lifespan("local://"):
        while len(ends) < count if count else not ends or time.time() < ends[-1] + 2:
            await asyncio.sleep(0.1)
    return ends


async def pgqueuer(url, count, options):
    """On asyncpg. It takes 10 jobs at a time, or `batch`, and one at a time beside ordered keys."""
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries, QueueManager

    queries, ends = Queries(AsyncpgDriver(await asyncpg.connect(url))), []
    await queries.install()
    await queries.enqueue(["charge"] * count, [key.encode() for key in keys(count)], [0] * count)
    manager, size = QueueManager(queries), options.get("batch", 10) if options else 1

    @manager.entrypoint("charge", concurrency_limit=0 if options else 1)
    async def charge(job):
        ends.append(time.time())
        if len(ends) == count:
            manager.shutdown.set()

    await manager.run(batch_size=size, max_concurrent_tasks=2 * size)
    return ends


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))))
