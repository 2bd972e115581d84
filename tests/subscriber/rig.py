"""A real subscriber with no broker, on a host whose time the test sets."""

from datetime import datetime

from sqlalchemy import text

from haspassed.operations import Operator
from haspassed.subscriber.heartbeat import LEASE


def seconds(instant):
    return int(datetime.fromisoformat(instant).timestamp())


def write(db, line):
    return db.execute(text("INSERT INTO books VALUES (:line)"), {"line": str(line)})


def rewriting(key, change, name="expiry"):
    """A change to a stored key, for a store's `write`."""
    return lambda tx: tx.put(name, [(key, change(tx.entries([(name, key)])[name, key]))])


class HostTime:
    def __init__(self, instant):
        self.set(instant)

    def __call__(self):
        return self.seconds

    def set(self, instant):
        self.seconds = datetime.fromisoformat(instant).timestamp()


class Replica:
    """The tests' one way to a worker."""

    def __init__(self, subscriber, host_time):
        self.host_time = host_time
        self.name = subscriber.name
        self.operator = Operator(subscriber)
        self.declared = subscriber._declared
        self.store = subscriber._access.store
        self.worker = subscriber._worker(simulated=subscriber._access.simulated)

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
        """The host's time moves on, and all that is owed is done."""
        self.host_time.seconds += duration
        await self.worker.drain()
        await self.worker.rest()

    async def stop(self):
        await self.worker.close()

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
        return await getattr(self.operator, verb)(name, key)
