"""A real subscriber with no broker, on a host whose time the test sets."""

import asyncio
import json
from datetime import UTC, datetime
from itertools import count, islice
from uuid import uuid4

from prometheus_client import CollectorRegistry
from sqlalchemy import text

from haspassed.operations import Operator
from haspassed.subscriber.subscriber import runtime_of
from haspassed.subscriber.time.time import FakeTime, RealTime
from haspassed.subscriber.worker.heartbeat import LEASE
from haspassed.subscriber.worker.slots import Room


def seconds(instant):
    return int(datetime.fromisoformat(instant).timestamp())


def write(db, line):
    return db.execute(text("INSERT INTO books VALUES (:line)"), {"line": str(line)})


def metric(subscriber, name, **labels):
    registry = CollectorRegistry()
    registry.register(subscriber.metrics())
    return registry.get_sample_value(f"haspassed_{name}", {"subscriber": subscriber.name, **labels})


def age_heartbeats(engine, by=15):
    """As if so many seconds had passed since any worker last beat."""
    with engine.begin() as connection:
        connection.execute(text(f"UPDATE haspassed_heartbeats SET seen_at = seen_at - {by}"))


def rewriting(key, change, name="expiry"):
    """A change to a stored key, for a store's `write`."""
    return lambda tx: tx.put([change(tx.find([(name, key)])[name, key])])


def event(type, data=None, *, at, subject=None, source="shop", id=None):
    """The body of a CloudEvent."""
    time = at if isinstance(at, str) else datetime.fromtimestamp(at, UTC).isoformat()
    fields = {"specversion": "1.0", "id": id or str(uuid4()), "source": source, "type": type, "time": time}
    return json.dumps(fields | {"data": data} | ({"subject": subject} if subject else {})).encode()


class Sent:
    """A carrier that keeps what it is given."""

    trouble = None
    _count = count()

    def __init__(self):
        self.bodies = []
        self.numbers = []  # of the bodies, in one order over all replicas

    async def send(self, messages):
        self.bodies += [message.body for message in messages]
        self.numbers += islice(self._count, len(messages))
        return [None] * len(messages)


class HostTime:
    def __init__(self, instant):
        self.set(instant)

    def __call__(self):
        return self.seconds

    def set(self, instant):
        self.seconds = datetime.fromisoformat(instant).timestamp()


class Replica:
    """The tests' one way to a worker. As in production, it tries again after an error of its store."""

    def __init__(self, subscriber, host_time, *, persistent=True):
        runtime = runtime_of(subscriber)
        self.host_time = host_time
        self.name = subscriber.name
        self.operator = Operator(subscriber, "ada")
        self.declared = runtime.declared
        self.store = runtime.access.store
        self.sent = Sent()
        time = FakeTime() if runtime.access.simulated else RealTime()
        self.worker = runtime.make_worker(time, self.sent, persistent=persistent)
        self.inbox = runtime.make_inbox(self.worker)

    async def open(self):
        self.undeclared = await self.worker.open()
        return self

    async def hear(self, instant):
        """The time comes, and a tick says so."""
        await self.store_time(instant)
        await self.wait(0)

    async def store_time(self, instant):
        self.host_time.seconds = max(self.host_time.seconds, seconds(instant))
        await self.worker.hear(seconds(instant))

    async def wait(self, duration):
        """The host's time moves on, and all that is due is done."""
        self.host_time.seconds += duration
        await self.worker.do_chores()
        await self.worker.drain()
        await self.worker.do_chores()

    async def receive(self, *bodies):
        await self.inbox.take(bodies)

    async def claim_and_die(self):
        """Claim what is due, and never run it."""
        worker = self.worker
        await worker.heartbeat.beat()
        deployed = await worker._deploy()
        room = Room(worker._slots, deployed.handlers.concurrent)
        return (await worker.link.once(lambda tx: worker._steps.take(deployed, room, 10**15, tx))).claimed

    async def stop(self):
        await self.worker.close()

    async def die(self, *tasks):
        """End it, and the tasks that drive it, with no word to the store."""
        for attempt in self.worker._slots.attempts:
            attempt.run.is_stopped = True
        tasks = [each for each in (*tasks, *self.worker._slots.tasks, self.worker._beating) if each]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def stop_beating(self):
        self.worker._keep_beating()
        self.worker._beating.cancel()

    async def outlive(self):
        """Beat for as long as it takes to find that a silent replica is dead."""
        self.stop_beating()
        for _ in range(LEASE + 1):
            await self.worker.heartbeat.beat()
            await self.worker.heartbeat.rescue()

    async def runs(self):
        return await self.operator.runs()

    async def overview(self):
        return await self.operator.overview()

    async def operate(self, verb, name, key=None):
        if verb in ("retry", "skip"):
            key = await self.operator.failed(name, key)
        return await getattr(self.operator, verb)(name, key)
