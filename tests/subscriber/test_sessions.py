"""A handler's `db`, used as people use any session."""

import asyncio
import threading
from contextlib import suppress

import pytest
from sqlalchemy import event

from haspassed import DayHasPassed
from tests.subscriber.rig import write
from tests.support.processes import until

MIDNIGHT = "2027-03-26T00:00:00Z"


async def test_calls_on_its_connection_keep_their_order(subscriber_on, replica, sql_url):
    policies = subscriber_on(sql_url)
    expire = policies.countdown("expiry")(print)

    @policies.on(DayHasPassed)
    def plain(tick, db):
        expire.cancel_sync("plain")
        expire.start_sync("plain", days=3, db=db.connection())

    @policies.on(DayHasPassed)
    async def awaited(tick, db):
        await expire.cancel("async")
        await expire.start("async", days=3, db=await db.connection())

    await (await replica(policies)).hear(MIDNIGHT)
    assert (await expire.remaining("plain"), await expire.remaining("async")) == (3, 3)


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_after_commit_listeners_run_after_the_real_commit_and_only_then(
    subscriber_on, replica, sql_url, books, kind
):
    policies, seen = subscriber_on(sql_url), []

    def plain(due, db):
        event.listen(db, "after_commit", lambda _: seen.append((due.attempt, books())))
        write(db, "line")
        db.commit()
        assert due.attempt == 2

    async def awaited(due, db):
        await db.run_sync(lambda session: plain(due, session))

    await policies.countdown("expiry")(plain if kind == "plain" else awaited).start("k", days=1)
    await (running := await replica(policies)).hear(MIDNIGHT)
    await running.wait(1)
    assert seen == [(2, ["line"])]


async def test_writes_count_when_it_is_closed_or_used_in_a_with(subscriber_on, replica, sql_url, books):
    policies = subscriber_on(sql_url)

    @policies.on(DayHasPassed)
    def plain(tick, db):
        with db:
            write(db, "with")
        with db.begin():
            write(db, "begin")
        with suppress(KeyError), db:
            write(db, "undone")
            raise KeyError
        write(db, "close")
        db.close()

    @policies.on(DayHasPassed)
    async def awaited(tick, db):
        async with db:
            await write(db, "async with")
        await write(db, "async close")
        await db.close()

    await (await replica(policies)).hear(MIDNIGHT)
    assert books() == ["with", "begin", "close", "async with", "async close"]


@pytest.mark.parametrize("timeout", [0.1, None])
async def test_a_hook_that_hangs_is_left_at_a_timeout_or_a_stop(
    subscriber_on, replica, sqlite_url, caplog, timeout
):
    policies, began, go = subscriber_on(sqlite_url), threading.Event(), threading.Event()

    @policies.on(DayHasPassed, timeout=timeout)
    def close(tick, db):
        event.listen(db, "after_commit", lambda _: (began.set(), go.wait()))

    running = await replica(policies)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    await until(working.done if timeout else began.is_set)
    await running.stop()
    go.set()
    await working
    assert [run["status"] for run in await running.runs()] == ["successful"]
    assert f"has committed, and {'a hook runs past' if timeout else 'the stop loses'}" in caplog.text
