"""The worker on PostgreSQL: beside PgQueuer, far from its database, and crowded."""

import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import psycopg

from benchmarks.table import Row, show
from tests.support.pgbouncer import through
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import clean_environment

# Copies of one key: those that wait, those that have failed, and the later work that they block.
CROWD = """
    INSERT INTO haspassed_work (subscriber, name, key, kind, subject, token, firing, started, due, at, state,
        terms, arrival, tried, attempts, expected_errors, extra_errors, deaths, retry_at_ms, blocked)
    SELECT subscriber, name, prefix || n, kind, 'key:' || of_subject || n, n, n, started, instant, instant,
        its_state, terms, 0, false, 0, 0, 0, 0, retry, is_blocked
    FROM (SELECT * FROM haspassed_work LIMIT 1) w, (VALUES
        ('waiting-', 'waiting-', 1000000, 4000000000, 'waiting', NULL, false),
        ('failed-', 'failed-', 100000, 1000, 'deferred', 1000 * extract(epoch FROM now()) + 3000000, false),
        ('blocked-', 'failed-', 100000, 2000, 'waiting', NULL, true)
    ) kinds (prefix, of_subject, count, instant, its_state, retry, is_blocked), generate_series(1, count) n
"""


def process(module, role, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", role, json.dumps(arguments)]
    return subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE)


def result(started):
    output = started.communicate(timeout=1800)[0]
    assert started.returncode == 0
    return json.loads(output)


def milliseconds_each(ends):
    return (max(ends) - min(ends)) / (len(ends) - 1) * 1e3


def backlog(postgres, count, options, prepare=None):
    """The time of each key's end. `prepare` is given a connection, which stays open."""
    with postgres.database() as url, psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE books (key text)")
        result(process("backlogs", "start", url, count))
        prepare and prepare(connection)
        return result(process("backlogs", "serve", url, count, options))


def best(*measurements, turns=3):
    """They take turns, so that other load falls on all."""
    return map(min, zip(*([each() for each in measurements] for _ in range(turns)), strict=True))


@contextmanager
def far_away(port, delay):
    """The port of a proxy that delivers the server's answers `delay` seconds late."""

    async def pump(reader, writer, delay):
        with suppress(OSError):
            while data := await reader.read(65536):
                loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def connect(reader, writer):
        answers, onward = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, onward, 0), pump(answers, writer, delay))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield server.sockets[0].getsockname()[1]
    loop.call_soon_threadsafe(server.close)


def keys_a_second(postgres, port, replicas):
    count = 400 * replicas
    with postgres.database() as url:
        result(process("backlogs", "start", url, count, 6))  # by then all replicas are up
        started = [
            process("backlogs", "serve", through(url, port), 0, {"concurrency": 4}) for _ in range(replicas)
        ]
        ends = [end for each in started for end in result(each)]
    assert len(ends) == count
    return 1e3 / milliseconds_each(ends)


def beside_pgqueuer(postgres):
    def pgqueuer(count, options):
        with postgres.database() as url:
            return milliseconds_each(result(process("backlogs", "pgqueuer", url, count, options)))

    def ours(count, options):
        return milliseconds_each(backlog(postgres, count, options))

    for what, count, options in (
        ("an ordered key", 500, {}),
        ("a quick key, concurrency 20", 5000, {"concurrency": 20}),
        ("a key in a batch of 500", 20_000, {"batch": 500}),
    ):
        figure, theirs = best(partial(ours, count, options), partial(pgqueuer, count, options))
        yield Row(what, figure, "PgQueuer", theirs, "ms")
    with_db, without = best(partial(ours, 500, {"with_db": True}), partial(ours, 500, {}))
    yield Row("an ordered key that writes a row with `db`", with_db, "with no `db`", without, "ms")


def on_replicas(postgres):
    with far_away(postgres.port, 0.01) as port:
        three, one = (keys_a_second(postgres, port, replicas) for replicas in (3, 1))
    what = "concurrency 4 on three replicas, with the database 10 ms away"
    yield Row(what, three, "one replica", one, "/s")


def in_a_crowd(postgres):
    crowded, alone = (
        milliseconds_each(backlog(postgres, 1000, {}, prepare))
        for prepare in (lambda connection: connection.execute(CROWD), None)
    )
    what = "an ordered key, with 1,000,000 waiting, 100,000 failed and 100,000 blocked"
    yield Row(what, crowded, "with none", alone, "ms")


def beside_an_open_transaction(postgres):
    def hold(connection):
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT txid_current()")

    held, free = (
        milliseconds_each(backlog(postgres, 50_000, {"concurrency": 20}, prepare)[-5000:])
        for prepare in (hold, None)
    )
    what = "the last 5,000 of 50,000 keys at concurrency 20, while a transaction stays open"
    yield Row(what, held, "with none open", free, "ms")


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        for each in beside_pgqueuer, on_replicas, in_a_crowd, beside_an_open_transaction:
            yield from each(postgres)


if __name__ == "__main__":
    show(measure())
