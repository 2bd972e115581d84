"""Answers that are lost, workers that are gone, and calls that meet a running handler."""

import asyncio
import threading

import pytest
from prometheus_client import CollectorRegistry
from sqlalchemy import text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, Retry
from haspassed.subscriber import access
from tests.chaos.proxy import Proxy
from tests.subscriber.rig import age_heartbeats, write
from tests.support.pgbouncer import through
from tests.support.processes import until
from tests.support.stores import while_a_key_is_unlocked

MIDNIGHT = "2027-03-26T00:00:00Z"

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


@on_postgresql
@pytest.mark.parametrize("outcome", ["expected error", "own key changed"])
async def test_an_outcome_whose_answer_is_lost_counts_once(subscriber_on, replica, sql_url, engine, outcome):
    go, calls = asyncio.Event(), []
    async with Proxy([engine.url.port]) as proxy:
        billing = subscriber_on(through(sql_url, proxy.port), zone="UTC")
        remind = billing.countdown("remind")(print)

        @billing.countdown("charge", retry=Retry(after=["1d"], on=KeyError))
        async def charge(due):
            with Session(engine) as other, other.begin():
                if outcome == "own key changed":
                    await charge.start("k", days=30, db=other)
            await remind.extend("k", days=1)
            calls.append(due)
            await go.wait()
            if outcome == "expected error":
                raise KeyError

        def is_written():
            with engine.connect() as db:
                return db.scalar(text("SELECT count(*) FROM haspassed_history"))

        await charge.start("k", days=1)
        await remind.start("k", days=10)
        running = await replica(billing)
        running.stop_beating()
        await running.store_time(MIDNIGHT)
        await running.worker._step(0)
        await until(lambda: calls)
        with proxy.black_hole_after(b"COMMIT\0"):
            go.set()
            await until(is_written)
            proxy.cut()
        await running.wait(0)
        assert running.worker.link.had_trouble.is_set()
        left = [(each.countdown, each.at.day, each.attempts, each.state) for each in await billing.pending()]
        assert (
            left
            == {
                "expected error": [("charge", 26, 1, "failing"), ("remind", 4, 0, "waiting")],
                "own key changed": [("remind", 5, 0, "waiting"), ("charge", 25, 0, "waiting")],
            }[outcome]
        )
        assert is_written() == len(calls) == 1
        await running.stop()


@on_postgresql
async def test_a_handler_and_a_request_that_both_cancel_first_do_not_deadlock(subscriber_on, replica, engine):
    billing, has_cancelled, update = (
        subscriber_on(engine),
        threading.Event(),
        "UPDATE books SET line = line || ",
    )
    remind = billing.countdown("remind")(print)

    def is_the_request_waiting():
        with engine.connect() as db:
            return db.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    @billing.countdown("charge")
    def charge(due, db):
        remind.cancel_sync("k", db=db)
        has_cancelled.set()
        asyncio.run(until(is_the_request_waiting))
        db.execute(text(f"{update}' handler'"))

    def request():
        has_cancelled.wait(30)
        with Session(engine) as db, db.begin():
            remind.cancel_sync("k", db=db)
            return db.scalar(text(f"{update}' request' RETURNING line"))

    with engine.begin() as db:
        write(db, "by")
    await charge.start("k", days=1)
    await remind.start("k", days=9)
    running = await replica(billing)
    line, _ = await asyncio.gather(asyncio.to_thread(request), running.hear(MIDNIGHT))
    assert (line, await billing.pending()) == ("by handler request", [])


async def test_a_web_threads_cancel_waits_for_a_slow_handler_of_its_process(
    subscriber_on, replica, sql_url, monkeypatch, caplog
):
    monkeypatch.setattr(access, "WARN_AFTER", 0.05)
    billing, began, go = subscriber_on(sql_url), threading.Event(), threading.Event()
    charge = billing.countdown("charge")(lambda due, db: (began.set(), go.wait(30)))
    await charge.start("k", days=1, repeat=1)
    working = asyncio.ensure_future((await replica(billing)).hear(MIDNIGHT))
    await until(began.is_set)
    cancelling = asyncio.ensure_future(asyncio.to_thread(charge.cancel_sync, "k"))
    await until(lambda: "is locked by its running handler" in caplog.text)
    go.set()
    await asyncio.gather(working, cancelling)
    assert await billing.pending() == []


@while_a_key_is_unlocked
async def test_a_key_that_is_started_unless_live_during_its_last_run_is_started(
    subscriber_on, replica, store_url
):
    billing, calls, go = subscriber_on(store_url, zone="UTC"), [], asyncio.Event()

    @billing.countdown("charge")
    async def charge(due):
        calls.append((due.at.day, due.payload))
        await go.wait()

    await charge.start("k", days=1)
    working = asyncio.ensure_future((running := await replica(billing)).hear(MIDNIGHT))
    await until(lambda: calls)
    assert (await charge.start("k", days=3, payload="new", replace=False)).day == 29
    go.set()
    await working
    await running.hear("2027-04-30T00:00:00Z")
    assert calls == [(26, None), (29, "new")]


async def test_a_key_whose_worker_was_killed_can_be_extended(subscriber_on, replica, sql_url, engine):
    billing, calls = subscriber_on(sql_url, zone="UTC"), []
    charge = billing.countdown("charge")(lambda due: calls.append(due.at.day))
    await charge.start("k", days=1)
    await (dead := await replica(billing)).store_time(MIDNIGHT)
    await dead.claim_and_die()
    assert (await charge.get("k")).state == "running"
    age_heartbeats(engine)
    assert ((await charge.get("k")).state, (await charge.extend("k", days=2)).at.day) == ("waiting", 28)
    await (running := await replica(billing)).outlive()
    await running.hear("2027-03-27T00:00:00Z")
    assert calls == []
    await running.hear("2027-03-28T00:00:00Z")
    assert calls == [28]


async def test_a_key_that_is_fired_by_hand_is_not_failing(subscriber_on, store_url):
    billing, registry = subscriber_on(store_url), CollectorRegistry()
    charge = billing.countdown("charge")(print)
    registry.register(billing.metrics())
    await charge.start("k", days=1)
    await charge.fire("k")
    labels = {"subscriber": "policies", "handler": "charge"}
    assert await asyncio.to_thread(registry.get_sample_value, "haspassed_failing_work", labels) == 0


@on_postgresql
async def test_a_blocked_key_that_the_application_holds_stops_nothing_else(subscriber_on, replica, engine):
    billing, fired = subscriber_on(engine), []
    await billing.countdown("charge")(lambda due: 1 / 0).start("bad", days=1)
    expire = billing.countdown("expire")(lambda due: fired.append(due.key))
    await expire.start_many(["bad", "other"], days=2)
    await (running := await replica(billing)).hear(MIDNIGHT)
    with Session(engine) as db:
        await expire.cancel("bad", db=db)
        await running.store_time("2027-03-29T00:00:00Z")
        serving = asyncio.ensure_future(running.worker.serve())
        await until(lambda: fired == ["other"])
    await running.die(serving)


@on_postgresql
async def test_a_pause_that_waits_for_a_triggered_run_does_not_stop_time(subscriber_on, replica, engine):
    billing, began, go = subscriber_on(engine), threading.Event(), threading.Event()
    billing.on(DayHasPassed, name="close")(lambda tick, db: (began.set(), go.wait(30)))
    running = await replica(billing)
    await running.operator.trigger("close")
    working = asyncio.ensure_future(running.wait(0))
    await until(began.is_set)
    pausing = asyncio.ensure_future(running.operator.pause("close"))
    with engine.connect() as db:
        await until(lambda: db.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")))
    await running.store_time("2027-03-25T15:01:00Z")
    go.set()
    await asyncio.gather(working, pausing)


async def test_a_call_that_fails_only_at_the_commit_is_its_handlers_failure(
    subscriber_on, replica, sql_url, engine
):
    billing = subscriber_on(sql_url)
    deadline = billing.countdown("deadline")(print)

    @billing.countdown("escalate")
    def escalate(due):
        deadline.extend_sync(due.key, business_days=1)
        with Session(engine) as other, other.begin():
            deadline.start_sync("first", days=9, db=other)  # with no calendar

    await escalate.start_many(["first", "second"], days=1)
    await (await replica(billing)).hear(MIDNIGHT)
    [failed] = await billing.pending(countdown=escalate)
    assert (failed.key, "needs calendar=" in failed.error) == ("first", True)
