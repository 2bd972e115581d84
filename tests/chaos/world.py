"""The system under test: three clocks, two services, an application and a recorder."""

import asyncio
import inspect
import json
import sys
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from subprocess import DEVNULL

import aio_pika
import psycopg

from haspassed.testing.node import free_port
from tests.chaos.checker import ACCEPT_LEAP_AFTER, MAX_CATCH_UP
from tests.chaos.expected import EDITIONS, HANDLERS
from tests.chaos.partitions import Links
from tests.chaos.proxy import Proxy
from tests.chaos.record import Effect, Line
from tests.chaos.recorder import Recorder
from tests.chaos.replica import Host, Replica
from tests.support.pgbouncer import find_pgbouncer, pgbouncer
from tests.support.processes import HASPASSED

EXCHANGE = "haspassed"
PATIENCE = 90
CATCHING_UP = 180  # work that was running at three kills in a row backs off for a minute
CLOCK = [
    *("run", "--units", "second,minute", "--max-catch-up", f"{MAX_CATCH_UP}s"),
    *("--series", "fifth=*/5 * * * * *", "--series", "seventh=Every 7s"),
    *("--accept-leap-after", f"{ACCEPT_LEAP_AFTER}s"),
]
APP, RECEIVER = "tests.chaos.app:ledger", "tests.chaos.app:audit"
APPLICATION = [sys.executable, "-m", "tests.chaos.application", "race"]
EFFECTS = """
    CREATE TABLE effects (
        number bigserial, written float8 DEFAULT extract(epoch FROM clock_timestamp()),
        handler text, key text, instant bigint, verb text DEFAULT 'run'
    );
    CREATE INDEX ON effects (key)
"""
WAITING = """
    SELECT key FROM haspassed_work WHERE kind = 'key' AND due <= {0} AND name NOT LIKE 'deadly%'
    UNION (
        SELECT key FROM effects WHERE verb = 'publish' AND written <= {0}
        EXCEPT SELECT key FROM effects WHERE verb = 'run' AND handler = 'audited'
    )
"""


class Stuck(Exception):
    """Something that must happen did not."""


async def wait_until(what, condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if time.monotonic() > deadline:
            raise Stuck(f"not within {seconds} s: {what}")
        await asyncio.sleep(0.1)


def amqp_url(port):
    return f"amqp://guest:guest@127.0.0.1:{port}/"


def store_url(port):
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


class World:
    def __init__(self, nodes, postgres, folder, record, flaws):
        self.nodes = nodes
        self.postgres = postgres
        self.pooler = ExitStack()  # closing it kills PgBouncer
        self._pooler_port = free_port()
        self.links = Links()
        self.operators_environment = {"CHAOS_STORE": store_url(postgres.port)}
        self.record = record
        self.clocks = []
        self.subscribers = []
        self.receivers = []  # the replicas of the second service
        self.folder = folder
        self._command = [sys.executable, "-m", "tests.chaos.broken", ",".join(flaws)] if flaws else HASPASSED
        self._claimed = set()
        self._stack = AsyncExitStack()

    @asynccontextmanager
    async def running(self):
        async with self._stack:
            await self.links.join(self.nodes, self._stack)
            await self._query(EFFECTS)
            self._stack.enter_context(self.pooler)
            self.start_pooler()
            self.recorder = Recorder(amqp_url((await self._network(0)).port), self.record.deliveries)
            await self.recorder.bind(EXCHANGE)
            self._stack.callback(asyncio.create_task(self.recorder.run()).cancel)
            pooled, direct = self._pooler_port, self.postgres.port
            for n, port in enumerate([pooled, direct]):
                self.receivers.append(await self._subscribe(f"receiver{n}", n, RECEIVER, port))
            for n, port in enumerate([pooled, pooled, direct]):
                self.subscribers.append(await self._subscribe(f"subscriber{n}", n + 1, APP, port))
            # Time begins only then, since an event that nobody has bound goes nowhere.
            await wait_until("the second service listens", lambda: self.receivers[0].state == "connected")
            for n in range(3):
                host = Host(self.folder / f"time{n}")
                self.clocks.append(await self._start(f"clock{n}", n, CLOCK, host.environment, host=host))
            self.workers = self.subscribers + self.receivers
            self.pooled = self.subscribers[:2] + self.receivers[:1]
            await wait_until("every replica is connected, and one clock leads", self._is_whole)
            self.record.began = int(time.time()) + 1
            store = {"CHAOS_STORE": store_url(self._pooler_port)}
            self.application = Replica("application", APPLICATION, store, self.record)
            self._stack.push_async_callback(self.application.kill)
            await self.application.start()
            yield self

    def start_pooler(self):
        url = store_url(self.postgres.port)
        self.pooler.enter_context(
            pgbouncer(find_pgbouncer(), url, size=40, port=self._pooler_port, log=DEVNULL)
        )

    def note(self, text):
        self.record.log.append(Line(time.time(), "run", text))

    def leader(self):
        """The clock that leads, by its own latest word."""
        latest = max(self.clocks, key=lambda replica: replica.led_at)
        return latest if latest.state == "leading" else None

    def unclaimed(self, replicas):
        return [replica for replica in replicas if replica not in self._claimed]

    @asynccontextmanager
    async def claim(self, choose):
        """Wait until all that `choose` lists is there and under no other fault, and keep it so."""

        def free():
            chosen = choose()
            return all(chosen) and self._claimed.isdisjoint(chosen) and chosen

        chosen = await wait_until("something to aim at", free, 4 * PATIENCE)
        self._claimed.update(chosen)
        try:
            yield chosen
        finally:
            self._claimed.difference_update(chosen)

    async def recovery(self):
        """Wait until every replica is back and all work is done through now. Gives that instant."""
        now = int(time.time())
        await wait_until("every replica is connected, and one clock leads", self._is_whole)
        await wait_until("ticks reach the present", lambda: self.recorder.reached > now)
        await wait_until("handlers reach the present", lambda: self._has_worked_through(now), CATCHING_UP)
        return now

    async def effects(self):
        rows = await self._query("SELECT written, handler, key, instant, verb FROM effects ORDER BY number")
        return [Effect(*row) for row in rows]

    async def has_heard(self, instant):
        return await self._query(
            f"SELECT 1 FROM haspassed_progress WHERE subscriber = 'ledger' AND reached >= {instant}"
        )

    async def is_in_step(self):
        [[text]] = await self._query("SELECT peers FROM haspassed_progress WHERE subscriber = 'audit'")
        return (peers := json.loads(text or "{}")).get("reports") and not peers["behind"]

    async def has_closed(self, instant):
        return await self._query(f"SELECT 1 FROM effects WHERE verb = 'close' AND instant >= {instant}")

    async def has_started_a_key(self, since):
        return await self._query(f"SELECT 1 FROM effects WHERE verb = 'start' AND written > {since}")

    async def administer(self, action):
        """Do something on a channel of one's own. A node that has just booted may refuse at first."""

        async def attempt():
            async with asyncio.timeout(20), await aio_pika.connect(self.nodes[0].url) as connection:
                await action(await connection.channel())

        async def done():
            [error] = await asyncio.gather(attempt(), return_exceptions=True)
            if error:
                self.note(f"the broker refused an operator: {error!r}")
            return not error

        await wait_until("the broker obeys an operator", done)

    async def _network(self, n):
        ports = [node.port for node in self.nodes]
        first = n % len(ports)
        return await self._stack.enter_async_context(Proxy(ports[first:] + ports[:first]))

    async def _start(self, name, n, arguments, environment, **parts):
        network = await self._network(n)
        command = [*self._command, *arguments, "--broker", amqp_url(network.port)]
        replica = Replica(name, command, environment, self.record, network=network, **parts)
        self._stack.push_async_callback(replica.kill)
        await replica.start()
        return replica

    async def _subscribe(self, name, n, target, port):
        database = await self._stack.enter_async_context(Proxy([port]))
        store = {"CHAOS_STORE": store_url(database.port)}
        return await self._start(name, n, ["subscribe", target], store, database=database)

    def _is_whole(self):
        connected = all(
            each.state in ("connected", "leading") and not each.lost for each in self.clocks + self.workers
        )
        return connected and sum(clock.state == "leading" for clock in self.clocks) == 1

    async def _has_worked_through(self, instant):
        latest = dict(await self._query("SELECT name, started FROM haspassed_work WHERE kind = 'tick'"))
        edition = self.record.deploys[-1].edition if self.record.deploys else "old"
        periods = HANDLERS | {"edited": EDITIONS[edition]}
        if any(
            latest.get(name, 0) < instant - (2 if name == "every_third" else instant % period)
            for name, period in periods.items()
        ):
            return False
        return not await self._query(WAITING.format(instant))

    async def _query(self, statement):
        url = store_url(self.postgres.port)
        async with await psycopg.AsyncConnection.connect(url) as connection:
            cursor = await connection.execute(statement)
            return await cursor.fetchall() if cursor.description else None
