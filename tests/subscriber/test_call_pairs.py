"""Any two calls on one key at once, and any call beside its running handler, on PostgreSQL.

The result must be that of one of the two orders. Those are found by making the calls in turn, in memory.
"""

import asyncio
from collections import defaultdict
from functools import partial
from itertools import product

import pytest
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from haspassed.threads import Threads
from tests.support.processes import until

MIDNIGHT, LATER = "2027-03-26T00:00:00Z", "2027-05-01T00:00:00Z"
SINCE = {"since": "2027-03-25", "days": 1, "repeat": 10}
CALLS = {
    "start": lambda due, key, db: due.start(key, days=3, payload="new", group=key, db=db),
    "save": lambda due, key, db: due.start(key, **SINCE, payload="saved", group=key, db=db),
    "keep": lambda due, key, db: due.start(key, days=4, payload="kept", replace=False, db=db),
    "cancel": lambda due, key, db: due.cancel(key, db=db),
    "cancel group": lambda due, key, db: due.cancel(group=key, db=db),
    "extend": lambda due, key, db: due.extend(key, days=2, db=db),
    "update": lambda due, key, db: due.update(key, payload="updated", time="09:00", db=db),
    "pause": lambda due, key, db: due.pause(key, db=db),
    "resume": lambda due, key, db: due.resume(key, db=db),
    "fire": lambda due, key, db: due.fire(key, db=db),
    "skip": lambda due, key, db: due.skip(key, db=db),
}
WAITING = text("SELECT count(*) FROM pg_locks WHERE NOT granted")


class Service:
    """Each key's handler waits while the key is in `held`."""

    def __init__(self, subscriber, *, takes_db=False):
        self.subscriber, self.fired, self.held = subscriber, defaultdict(list), {}

        async def note(due):
            self.fired[due.key].append((due.at, due.payload))
            if due.key in self.held:
                await self.held[due.key].wait()

        async def with_db(due, db):
            await note(due)

        self.due = subscriber.countdown("due", concurrency=40)(with_db if takes_db else note)

    async def prepare(self, key, state):
        if state != "absent":
            await self.due.start(key, **{"days": 1} if state == "once" else SINCE, payload="old", group=key)
        if state == "paused":
            await self.due.pause(key)

    async def call(self, name, key, db=None):
        await CALLS[name](self.due, key, db)

    async def outcomes(self, running):
        """By key: all that it has fired some weeks later, and how it stands then."""
        await running.hear(LATER)
        left = {each.key: (each.at, each.state, each.payload) for each in await self.subscriber.pending()}
        return defaultdict(tuple, {key: (self.fired[key], left.get(key)) for key in {*self.fired, *left}})


@pytest.fixture
async def application(postgresql_url):
    engine = create_async_engine(postgresql_url.replace("postgresql:", "postgresql+psycopg:"), pool_size=50)
    yield engine
    await engine.dispose()


async def until_each_is_done_or_waits(application, calls):
    async with application.connect() as db:

        async def is_so():
            return await db.scalar(WAITING) >= sum(not each.done() for each in calls)

        await until(is_so)


@pytest.mark.long
async def test_two_calls_at_once(subscriber_on, replica, postgresql_url, application):
    """The second begins while the first has not committed."""
    real, serial = (Service(subscriber_on(url, zone="UTC")) for url in (postgresql_url, "memory://"))
    running = [await replica(each.subscriber) for each in (real, serial)]
    cases = list(product(["absent", "repeating", "paused"], CALLS, CALLS))
    for state, first in product(["absent", "repeating", "paused"], CALLS):
        keys = {second: str((state, first, second)) for second in CALLS}
        for key, service in product(keys.values(), [real, serial]):
            await service.prepare(key, state)
        async with application.begin() as db:
            for second, key in keys.items():
                await serial.call(first, key)
                await serial.call(second, key)
                await real.call(first, key, db)
            seconds = [asyncio.ensure_future(real.call(second, key)) for second, key in keys.items()]
            await until_each_is_done_or_waits(application, seconds)
        await asyncio.gather(*seconds)
    got, wanted = await real.outcomes(running[0]), await serial.outcomes(running[1])
    assert len({str(each) for each in got.values()}) > 15
    assert [
        (state, a, b, outcome)
        for state, a, b in cases
        if (outcome := got[str((state, a, b))])
        not in (wanted[str((state, a, b))], wanted[str((state, b, a))])
    ] == []


@pytest.mark.parametrize("takes_db", [False, True])
async def test_a_call_beside_the_running_handler(
    subscriber_on, replica, postgresql_url, application, host_time, takes_db
):
    real = Service(subscriber_on(postgresql_url, zone="UTC"), takes_db=takes_db)
    before, after = (Service(subscriber_on("memory://", zone="UTC")) for _ in range(2))
    running = {each: await replica(each.subscriber) for each in (real, before, after)}
    cases = {str(case): case for case in product(["once", "repeating"], CALLS)}
    for service, (key, (state, _)) in product(running, cases.items()):
        await service.prepare(key, state)
    await running[after].hear(MIDNIGHT)
    for service, (key, (_, name)) in product([before, after], cases.items()):
        await service.call(name, key)

    real.held = dict.fromkeys(cases, go := asyncio.Event())
    working = asyncio.ensure_future(running[real].hear(MIDNIGHT))
    await until(lambda: len(real.fired) == len(cases))

    def call(name, key):
        """In a thread, or it would wait for this loop's handlers and not for the database."""
        with web.begin() as db:
            asyncio.run(real.call(name, key, db))

    web, threads = create_engine(application.url, poolclass=NullPool), Threads("web")
    calls = [threads.run(partial(call, name, key)) for key, (_, name) in cases.items()]
    await until_each_is_done_or_waits(application, calls)
    go.set()
    await asyncio.gather(working, *calls)
    got, *orders = [await service.outcomes(its) for service, its in running.items()]
    assert [(key, got[key]) for key in cases if all(got[key] != order[key] for order in orders)] == []
