"""Calls and handlers in Django's transactions, with a real worker."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.db import IntegrityError, connections, transaction

from haspassed import DayHasPassed, Later, Retry
from tests.django.rig import MIDNIGHT, books, with_no_pool, write
from tests.subscriber.rig import metric
from tests.support.processes import until


@pytest.fixture
def policies(alias, subscriber_on):
    return subscriber_on(f"django://{alias}")


@with_no_pool
@pytest.mark.parametrize("awaited", [False, True])
def test_every_call_joins_the_current_atomic_and_its_savepoints(alias, policies, awaited):
    expire, age = policies.countdown("expiry")(print), policies.counter("age")

    def call(owner, verb, *arguments, **options):
        method = async_to_sync(getattr(owner, verb)) if awaited else getattr(owner, f"{verb}_sync")
        return method(*arguments, **options)

    def change_all():
        call(expire, "start", "new", days=1)
        call(expire, "cancel", "cancelled")
        call(expire, "extend", "extended", days=1)
        call(age, "start", "k")
        call(policies, "publish", "sold")

    def state():
        events = async_to_sync(policies._access.store.read)("policies", lambda tx: tx.outbox(9))
        keys = {each.key: each.at.day for each in call(policies, "pending")}
        return keys, call(age, "count", "k", DayHasPassed), len(events)

    call(expire, "start_many", ["cancelled", "extended"], days=1)
    before, after = state(), ({"new": 26, "extended": 27}, 0, 1)
    for commits in False, True:
        with transaction.atomic(alias):
            with suppress(KeyError), transaction.atomic(alias):
                change_all()
                raise KeyError
            assert state() == before
            change_all()
            assert state() == after
            transaction.set_rollback(not commits, alias)
        assert state() == (after if commits else before)


async def test_a_handlers_writes_calls_and_hooks_go_with_its_progress(alias, policies, replica, caplog):
    hooks, remind = [], policies.countdown("reminder")(print)

    def hook(due):
        hooks.append((due.attempt, connections[alias].in_atomic_block, asyncio.run(books(alias))))
        expire.start_sync(due.key, days=50)

    @policies.countdown("expiry")
    def expire(due):
        write(alias, due.attempt)
        remind.start_sync(f"attempt {due.attempt}", days=9)
        transaction.on_commit(lambda: 1 / 0, alias)
        transaction.on_commit(lambda: hook(due), alias)
        with suppress(IntegrityError), transaction.atomic(alias):
            remind.start_sync("undone", days=9)
            transaction.on_commit(hooks.clear, alias)
            write(alias, due.attempt)
        if due.attempt == 1:
            raise KeyError

    await expire.start("k", days=1)
    await (running := await replica(policies)).hear(MIDNIGHT)
    assert (await books(alias), hooks, await policies.pending(countdown=remind)) == ([], [], [])
    await running.wait(1)
    assert hooks == [(2, False, ["2"])]
    assert [each.key for each in await policies.pending()] == ["attempt 2", "k"]
    assert [run["status"] for run in await running.runs()] == ["failed", "successful", "hook failed"]
    assert "an on_commit hook failed" in caplog.text
    assert metric(policies, "failed_hooks_total", handler="expiry") == 1


@with_no_pool
@pytest.mark.parametrize(("status", "outcome"), [(0, "successful"), (None, "successful"), (1, "failed")])
async def test_a_management_command_that_exits(alias, policies, replica, status, outcome):
    await policies.countdown("expiry")(lambda due: (write(alias, "done"), sys.exit(status))).start(
        "k", days=1
    )
    await (running := await replica(policies)).hear(MIDNIGHT)
    assert [run["status"] for run in await running.runs()] == [outcome]
    assert await books(alias) == (["done"] if outcome == "successful" else [])


async def test_a_transaction_that_django_would_drop_in_silence_is_a_failure(alias, policies, replica):
    def swallow():
        with suppress(IntegrityError), connections[alias].cursor() as cursor:
            conflict = "OR ROLLBACK" if connections[alias].vendor == "sqlite" else ""
            cursor.execute(f"INSERT {conflict} INTO books VALUES ('same'), ('same')")

    ways = {
        "swallow": swallow,
        "mark": lambda: transaction.set_rollback(True, alias),
        "close": lambda: connections[alias].close(),
    }
    expire = policies.countdown("expiry")(lambda due: (write(alias, due.key), ways.get(due.key, list)()))
    await expire.start_many([*ways, "well"], days=1)
    await (await replica(policies)).hear(MIDNIGHT)
    assert await books(alias) == ["well"]
    assert {each.key for each in await policies.pending() if "was spoilt" in each.error} == set(ways)


async def test_a_handler_that_overruns_lets_go_and_can_write_no_more(alias, policies, replica):
    go, refusals = threading.Event(), []

    @policies.countdown("expiry", timeout=0.3)
    def expire(due):
        write(alias, due.key)
        if due.key == "hangs":
            go.wait(30)
            with pytest.raises(Exception) as refused:  # noqa: PT011
                write(alias, "late")
            refusals.append(refused)
        if due.key == "loops":
            with connections[alias].cursor() as cursor:
                cursor.execute(
                    "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
                )

    await expire.start_many(["hangs", "loops", "works"], days=1)
    await (running := await replica(policies)).hear(MIDNIGHT)
    await expire.cancel("hangs")
    go.set()
    await until(lambda: refusals)
    assert await books(alias) == ["works"]
    assert [run["status"] for run in await running.runs()] == ["terminated", "terminated", "successful"]


@with_no_pool
async def test_what_this_store_does_not_take_is_explained(alias, subscriber_on, replica):
    async def is_async(due):
        pass

    for handler, message in (is_async, "write it with def"), (lambda due, db: None, "gets no db"):
        policies = subscriber_on(f"django://{alias}")
        policies.countdown("expiry")(handler)
        with pytest.raises(ValueError, match=message):
            await replica(policies)
    policies = subscriber_on(f"django://{alias}")
    expire = policies.countdown("expiry")(lambda due: is_async(due))
    with pytest.raises(TypeError, match="takes no db="):
        await expire.start("k", days=1, db=connections[alias])
    with pytest.raises(SynchronousOnlyOperation):
        expire.start_sync("k", days=1)
    await sync_to_async(expire.start_sync)("k", days=1)
    await (await replica(policies)).hear(MIDNIGHT)
    assert "write it with def" in (await expire.get("k")).error


@pytest.mark.parametrize("alias", ["postgresql"], indirect=True)
async def test_a_snapshot_sees_one_moment(alias, policies):
    expire = policies.countdown("expiry")(print)

    def look(tx):
        before = [row.key for row in tx.by_key("expiry", "", 9)]
        with ThreadPoolExecutor() as elsewhere:
            elsewhere.submit(lambda: (expire.start_sync("b", days=1), connections[alias].close())).result()
        return before, [row.key for row in tx.by_key("expiry", "", 9)]

    await expire.start("a", days=1)
    assert await policies._access.store.snapshot("policies", look) == (["a"], ["a"])
    assert await expire.remaining("b") == 1


@with_no_pool
async def test_a_calendar_an_update_later_and_each_go_with_djangos_transactions(alias, policies, replica):
    def charge(due):
        write(alias, "charged")
        raise Later(hours=1) if policies.now_sync(actual=True).hour == 0 else KeyError

    retry = Retry(after=[], on=KeyError, each=lambda due: write(alias, f"declined {due.payload}"))
    due = policies.countdown("charge", retry=retry)(charge)

    def edit():
        policies.set_calendar_sync("t7")
        due.start_sync("k", business_days=1, calendar="t7", payload="kept")
        with transaction.atomic(alias):
            policies.set_calendar_sync("t7", holidays=["2027-03-26"])
            assert due.update_sync("k", payload="undone").at.day == 28  # midnight in London's summer
            transaction.set_rollback(True, alias)

    await asyncio.to_thread(edit)
    running = await replica(policies)
    for instant in MIDNIGHT, "2027-03-26T01:00:00Z":
        await running.hear(instant)
    assert await books(alias) == ["declined kept"]
