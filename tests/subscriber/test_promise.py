"""An outage changes when things happen, and not what happens.

A seed makes a service and two days of keys and events for it. They are run calmly, and then with outages,
crashes and passing errors, by replicas that serve as in production. Every run publishes what it saw, so the
events that have committed are each subject's history.
"""

import asyncio
import json
import os
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from random import Random

import psycopg
import pytest
import sqlalchemy as sa

from haspassed import HourHasPassed, Subscriber
from haspassed.stores.store import blocking
from haspassed.subscriber.worker import heartbeat, link, worker
from tests.subscriber.rig import Replica, event

HOUR, HOURS = 3600, 36
KEYS = "abcde"
SEEDS = {"memory": 10, "sqlite": 1, "postgresql": 1}
MORE = int(os.environ.get("HASPASSED_MORE_SEEDS", 1))  # times as many


@pytest.fixture(autouse=True)
def with_short_waits(monkeypatch):
    monkeypatch.setattr(link, "FIRST_DELAY", 0.001)
    monkeypatch.setattr(worker, "QUICK_POLL", 0.002)


class Troubles:
    """With `whole_order` there are only those after which even work of different subjects keeps its order."""

    def __init__(self, seed, whole_order):
        self.random = Random(f"troubles {seed}")
        self.whole_order = whole_order
        self.are_on = False
        self.count = defaultdict(int)
        self.crash = threading.Event()

    def strikes(self, kind, chance):
        is_allowed = not self.whole_order or kind == "outage" or (kind == "crash" and self.count[kind] < 2)
        strikes = self.are_on and is_allowed and self.random.random() < chance
        self.count[kind] += strikes
        return strikes

    def after_a_handler(self):
        if self.strikes("error", 0.15):
            raise ConnectionError("a passing error")
        if self.strikes("crash", 0.05):
            self.crash.set()
            return 0.02  # for which it goes on running
        return 0

    def cut_connections_of(self, engine):
        """Before a commit, or when a statement or a commit has been carried out and not yet answered."""

        def cut(connection, chance):
            if threading.current_thread() is not threading.main_thread() and self.strikes("cut", chance):
                connection.close() if engine.name == "postgresql" else None
                raise engine.dialect.loaded_dbapi.OperationalError("the connection is lost")

        def commit(connection, commit=engine.dialect.do_commit):
            cut(connection.dbapi_connection, 0.02)
            commit(connection)
            cut(connection.dbapi_connection, 0.02)

        engine.dialect.do_commit = commit
        sa.event.listen(
            engine, "after_cursor_execute", lambda each, *_: cut(each.connection.dbapi_connection, 0.005)
        )


class Service:
    def __init__(self, seed, store, troubles):
        self.seed, self.troubles, choose = seed, troubles, Random(seed).choice
        self.subscriber = subscriber = Subscriber("service", zone="UTC", store=store)
        concurrencies = [None] if troubles.whole_order else [None, 3]
        self.countdowns = [
            subscriber.countdown(name, concurrency=choose(concurrencies))(self._handler(name, choose, store))
            for name in ("first", "second", "third")
        ]
        self.batched = subscriber.countdown("batched", batch=3, concurrency=choose(concurrencies))(
            self._batch
        )
        subscriber.every(5, HourHasPassed, name="tick")(self._handler("tick", choose, store))
        for name, kind in ("paid", "paid"), ("also paid", "paid"), ("left", "left"):
            subscriber.on_event(kind, name=name)(self._handler(name, choose, store))

    def _handler(self, name, choose, store):
        async def without_db(work):
            await self._handle(name, work)
            await asyncio.sleep(self.troubles.after_a_handler())

        def with_db(work, db):
            blocking(self._handle)(name, work)
            time.sleep(self.troubles.after_a_handler())

        return without_db if choose([True, False]) or store == "memory://" else with_db

    async def _batch(self, dues):
        for due in dues:
            await self.subscriber.publish("saw", ["batched", due.id], subject=due.key)
        await asyncio.sleep(self.troubles.after_a_handler())

    async def _handle(self, name, work):
        """What it does depends on all that it sees, so any change of order shows."""
        subject = getattr(work, "key", None) or getattr(work, "subject", None)
        key = Random(work.id).choice(KEYS) if self.troubles.whole_order else subject
        keys = [await each.get(key) for each in self.countdowns] if key else []
        seen = [name, work.id, str(await self.subscriber.now())]
        seen += [each and (str(each.at), each.state == "paused", each.payload) for each in keys]
        await self.subscriber.publish("saw", seen, subject=subject or getattr(work, "source", name))
        random = Random(f"{self.seed} {seen}")
        for _ in range(random.randrange(3) if key else 0):
            countdown, hours = random.choice(self.countdowns), random.randint(1, 9)
            await random.choice(
                [
                    partial(countdown.start, key, hours=hours, payload=work.id),
                    partial(countdown.start, key, hours=hours, repeat=7, replace=False),
                    partial(self.batched.start, key, hours=hours),
                    partial(countdown.cancel, key),
                    partial(countdown.extend, key, hours=hours),
                    partial(random.choice([countdown.pause, countdown.resume, countdown.skip]), key),
                ]
            )()


class System:
    def __init__(self, service, host_time, size):
        self.service, self.host_time, self.size = service, host_time, size
        self.live, self.dead = {}, []

    async def start(self):
        while len(self.live) < self.size:
            replica = await self.persist(Replica(self.service.subscriber, self.host_time).open)
            self.live[replica] = asyncio.create_task(replica.worker.serve())

    async def kill(self):
        for replica, serving in list(self.live.items()):
            await replica.die(serving)
            self.dead.append(replica)
        self.live.clear()

    async def persist(self, call):
        """As the broker does, it delivers again what a replica could not store."""
        while True:
            with suppress(sa.exc.DBAPIError, sqlite3.Error, psycopg.Error):
                return await call()

    async def deliver(self, bodies, instant):
        await self.start()
        replica = self.service.troubles.random.choice(list(self.live))
        for _ in range(1 + self.service.troubles.strikes("repeat", 0.2)):
            await self.persist(partial(replica.receive, *bodies))
        await self.persist(partial(replica.worker.hear, instant))
        for each in self.live:
            each.worker.wake()

    async def settle(self):
        """Wait until nothing more can be done now. Returns whether failed work waits for a retry."""
        crash, drained = self.service.troubles.crash, None
        while not (drained and drained.done()) or crash.is_set():
            if crash.is_set():
                await self.kill()
                crash.clear()
                drained = None
            await self.start()
            first = next(iter(self.live)).worker
            drained = drained or first.drained()
            for number in (await first.link.work(lambda tx: tx.workers(), "each")).keys() & {
                each.worker.link.worker for each in self.dead
            }:
                await first.link.work(partial(heartbeat.remove, number, 0, has_died=True))
            await asyncio.wait([drained, *self.live.values()], timeout=0.01, return_when="FIRST_COMPLETED")
            assert [serving.result() for serving in self.live.values() if serving.done()] == []
        return drained.result().failure


async def live_two_days(seed, store, host_time, troubles, replicas):
    """Returns each subject's history, and the keys that are left."""
    random, start = Random(seed), int(host_time.seconds)
    system = System(service := Service(seed, store, troubles), host_time, replicas)
    for key in KEYS:
        for countdown in random.sample([*service.countdowns, service.batched], 2):
            await countdown.start(key, hours=random.randint(1, 12), repeat=random.choice([None, 6, 11]))
    await system.start()
    troubles.are_on, queue, is_down = replicas > 1, [], False
    for now in range(start + HOUR, start + (HOURS + 1) * HOUR, HOUR):
        host_time.seconds = now
        for number in range(random.choice([0, 0, 1, 2])):
            kind, source = random.choice(["paid", "left"]), random.choice(["shop", "bank"])
            subject = random.choice([*KEYS, None])
            queue.append(event(kind, at=now, subject=subject, source=source, id=f"{now}-{number}"))
        is_down = troubles.strikes("outage", 0.85 if is_down else 0.12)
        if not is_down:
            await system.deliver(queue, now)
            queue.clear()
            if not troubles.strikes("haste", 0.3):
                await system.settle()
    await system.deliver(queue, now)
    await system.settle()
    troubles.are_on = False
    while await system.settle():
        host_time.seconds += HOUR
    left = [(each.countdown, each.key, each.at, each.state) for each in await service.subscriber.pending()]
    await system.kill()
    host_time.seconds = start
    return histories(system.dead), left


def histories(replicas):
    """An event may be sent twice, as a receiver knows its id."""
    sent = sorted(
        each for replica in replicas for each in zip(replica.sent.numbers, replica.sent.bodies, strict=True)
    )
    by_subject = defaultdict(list)
    for each in {each["id"]: each for each in (json.loads(body) for _, body in sent)}.values():
        by_subject[each["subject"]].append(each["data"])
    return dict(by_subject)


@pytest.mark.parametrize(
    ("store_url", "seed"),
    [(store, seed) for store, count in SEEDS.items() for seed in range(count * MORE)],
    indirect=["store_url"],
)
async def test_troubles_leave_each_subjects_history_as_it_is(store_url, seed, host_time):
    whole_order = seed % 4 == 1
    calm, left = await live_two_days(seed, "memory://", host_time, Troubles(seed, whole_order), 1)
    troubles, store = Troubles(seed, whole_order), store_url
    if store_url != "memory://":
        store = sa.create_engine(store_url.replace("postgresql:", "postgresql+psycopg:"), pool_size=0)
        troubles.cut_connections_of(store)
    try:
        troubled, troubled_left = await live_two_days(seed, store, host_time, troubles, 2)
    finally:
        getattr(store, "dispose", list)()
    parted = [
        next(
            pair
            for pair in zip_longest(calm.get(subject, []), troubled.get(subject, []))
            if pair[0] != pair[1]
        )
        for subject in calm | troubled
        if calm.get(subject) != troubled.get(subject)
    ]
    assert (parted, troubled_left) == ([], left), parted
    assert sum(map(len, calm.values())) > 40
    assert sum(troubles.count.values()) > 1
