"""A real subscriber with no broker, on a host whose time the test sets."""

from datetime import datetime

from sqlalchemy import text

from haspassed.subscriber import reports


def seconds(instant):
    return int(datetime.fromisoformat(instant).timestamp())


def write(db, line):
    return db.execute(text("INSERT INTO books VALUES (:line)"), {"line": str(line)})


class HostTime:
    def __init__(self, instant):
        self.set(instant)

    def __call__(self):
        return self.seconds

    def set(self, instant):
        self.seconds = datetime.fromisoformat(instant).timestamp()


class Replica:
    @classmethod
    async def open(cls, subscriber, host_time):
        replica = cls()
        replica.host_time = host_time
        replica.store = subscriber._keeper.store
        replica.dispatcher = subscriber._dispatcher(simulated=subscriber._keeper.simulated)
        replica.undeclared = await replica.dispatcher.open()
        await replica.dispatcher.take_over()
        return replica

    async def hear(self, instant):
        """The time comes, and a tick says so."""
        self.host_time.seconds = max(self.host_time.seconds, seconds(instant))
        await self.dispatcher.hear(seconds(instant))
        await self.wait(0)

    async def wait(self, duration):
        self.host_time.seconds += duration
        await self.dispatcher.work()
        await self.dispatcher.history.write()

    async def runs(self):
        return await self.store.read(lambda view: reports.list_runs(self.dispatcher.declared, view))
