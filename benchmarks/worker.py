"""The worker on PostgreSQL: beside release 0.2 and PgQueuer, far from its database, and crowded."""

import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from benchmarks.table import Row, show
from tests.support.pgbouncer import through
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import clean_environment
from tests.support.release import unpack_release

TODAY = Path(__file__).parents[1] / "src"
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


def process(code, module, role, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", role, json.dumps(arguments)]
    return subprocess.Popen(command, env=clean_environment(PYTHONPATH=code), stdout=subprocess.PIPE)


def result(started):
    output = started.communicate(timeout=1800)[0]
    assert started.returncode == 0
    return json.loads(output)


def milliseconds_each(ends):
    return (max(ends) - min(ends)) / (len(ends) - 1) * 1e3


def backlog(postgres, code, count, options, prepare=None):
    """The time of each key's end. `prepare` is given a connection, which stays open."""
    with postgres.database() as url, psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE books (key text)")
        result(process(code, "backlogs", "start", url, count))
        prepare and prepare(connection)
        return result(process(code, "backlogs", "serve", url, count, options))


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
        result(process(TODAY, "backlogs", "start", url, count, 6))  # by then all replicas are up
        started = [
            process(TODAY, "backlogs", "serve", through(url, port), 0, {"concurrency": 4})
            for _ in range(replicas)
        ]
        ends = [end for each in started for end in result(each)]
    assert len(ends) == count
    return 1e3 / milliseconds_each(ends)


def beside_the_release(postgres, release):
    for what, count, options, target in (
        ("an ordered key", 500, {}, 0.5),
        ("an ordered key that writes a row with `db`", 500, {"with_db": True}, 0.65),
        ("a key in a batch of 500", 20_000, {"batch": 500}, 0.5),
    ):
        both = (partial(backlog, postgres, code, count, options) for code in (TODAY, release))
        ours, theirs = best(*(lambda each=each: milliseconds_each(each()) for each in both))
        yield Row(what, ours, "release 0.2", theirs, "ms", at_most=target)
    ours, theirs = (
        result(process(code, "workloads", "fast_forward", "minute", 365)) for code in (TODAY, release)
    )
    yield Row("a fake year of minutes", ours, "release 0.2", theirs, "s", at_most=1 / 2.4)


def beside_pgqueuer(postgres):
    count, options = 5000, {"concurrency": 20}

    def pgqueuer():
        with postgres.database() as url:
            return milliseconds_each(result(process(TODAY, "backlogs", "pgqueuer", url, count, options)))

    ours, theirs = best(lambda: milliseconds_each(backlog(postgres, TODAY, count, options)), pgqueuer)
    yield Row("a quick key with no `db`, concurrency 20", ours, "PgQueuer", theirs, "ms", at_most=1)


def on_replicas(postgres):
    with far_away(postgres.port, 0.01) as port:
        three, one = (keys_a_second(postgres, port, replicas) for replicas in (3, 1))
    what = "concurrency 4 on three replicas, with the database 10 ms away"
    yield Row(what, three, "one replica", one, "/s", at_least=2.2)


def in_a_crowd(postgres):
    crowded, alone = (
        milliseconds_each(backlog(postgres, TODAY, 1000, {}, prepare))
        for prepare in (lambda connection: connection.execute(CROWD), None)
    )
    what = "an ordered key, with 1,000,000 waiting, 100,000 failed and 100,000 blocked"
    yield Row(what, crowded, "with none", alone, "ms", at_most=1.5)


def beside_an_open_transaction(postgres):
    def hold(connection):
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT txid_current()")

    held, free = (
        milliseconds_each(backlog(postgres, TODAY, 100_000, {"concurrency": 20}, prepare)[-5000:])
        for prepare in (hold, None)
    )
    what = "the last 5,000 of 100,000 keys at concurrency 20, while a transaction stays open"
    yield Row(what, held, "with none open", free, "ms")


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder, Postgres(find_postgres(), fsync=True) as postgres:
        yield from beside_the_release(postgres, unpack_release("0.2", folder))
        for each in beside_pgqueuer, on_replicas, in_a_crowd, beside_an_open_transaction:
            yield from each(postgres)


if __name__ == "__main__":
    show(measure())
