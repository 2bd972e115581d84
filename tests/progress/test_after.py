"""`after=`, and catching up in step under a fake clock and under `local://`."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest

from haspassed import DayHasPassed, Later, MonthHasPassed, Subscriber, host
from haspassed.subscriber.progress import waiting
from haspassed.testing import FakeClock
from tests.subscriber.rig import metric
from tests.support.processes import until

START = "2027-03-25T15:00:00Z"


def insurance(log, *, store=None, simulated=None, in_step=True, after=()):
    policies = Subscriber("policies", zone="UTC", store=store, simulated=simulated)
    billing = Subscriber("billing", zone="UTC", store=store, simulated=simulated, in_step=in_step)

    @policies.countdown("expiry")
    async def expire(due):
        await asyncio.sleep(0.01)
        await policies.publish("expired")

    billing.on_event("expired", name="stop")(lambda event: log.append(event.subject))
    billing.on(DayHasPassed, name="invoice", after=after)(lambda tick: log.append("invoice"))
    return billing, policies, expire


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["invoice", "p1", "invoice", "p2", "invoice"]),
        ({"in_step": False, "after": "policies"}, ["invoice", "p1", "invoice", "p2", "invoice"]),
        ({"in_step": False}, ["invoice", "invoice", "invoice", "p1", "p2"]),
    ],
)
@pytest.mark.parametrize("where", ["in process", "through the broker"])
async def test_after_an_outage_of_a_fake_clock(options, expected, where, haspassed_exchange):
    log, own = [], haspassed_exchange
    billing, policies, expire = insurance(log, store="memory://", simulated=True, **options)
    async with AsyncExitStack() as stack:
        clock = FakeClock(billing, policies, start=START)
        if where == "through the broker":
            clock = FakeClock(broker=own.url, exchange=own.exchange, wait_for="billing,policies", start=START)
            for each in billing, policies:
                await stack.enter_async_context(each.lifespan(own.url, exchange=own.exchange))
        await stack.enter_async_context(clock)
        await expire.start("p1", at="2027-03-26T09:00Z")
        await expire.start("p2", at="2027-03-27T09:00Z")
        await clock.outage(days=3)
    assert log == expected


async def test_under_local_a_process_that_returns_catches_up_in_step(sqlite_url, monkeypatch):
    log = []
    billing, policies, expire = insurance(log, store=sqlite_url)
    async with billing.lifespan("local://"), policies.lifespan("local://"):
        await policies.publish("expired", subject="first")
        await until(lambda: metric(billing, "publisher_behind", publisher="policies") == 0)
        for days in 1, 2:
            await expire.start(f"p{days}", at=datetime.now(UTC) + timedelta(days=days))
    since_boot = host.since_boot
    monkeypatch.setattr(host, "now", lambda: time.time() + 3 * 86400)
    monkeypatch.setattr(host, "since_boot", lambda: since_boot() + 3 * 86400)
    async with billing.lifespan("local://"):
        await until(lambda: metric(billing, "waiting_seconds", handler="invoice", waits_for="policies"))
        async with policies.lifespan("local://"):
            await until(lambda: len(log) == 6)
    assert log == ["first", "invoice", "p1", "invoice", "p2", "invoice"]


@pytest.mark.parametrize("concurrency", [None, 1])
async def test_it_waits_for_failed_work_and_says_so(
    subscriber_on, replica, store_url, concurrency, caplog, monkeypatch
):
    monkeypatch.setattr(waiting, "LOGGED_AFTER", 0)
    billing, log, broken = subscriber_on(store_url, "billing", zone="UTC"), [], {"c1"}

    @billing.countdown("renewal", concurrency=2)
    async def renew(due):
        log.append(due.key) if due.key not in broken else 1 / 0

    billing.on(MonthHasPassed, name="close", after=[renew], concurrency=concurrency)(
        lambda _: log.append("close")
    )
    other = billing.countdown("other")(lambda due: log.append("other"))
    await renew.start("c1", at="2027-03-30T00:00Z")
    await renew.start("paused", at="2027-03-30T00:00Z")
    await renew.pause("paused")
    await other.start("later", at="2027-04-02T00:00Z")
    running = await replica(billing)
    await running.hear("2027-04-03T00:00:00Z")
    assert log == (["other"] if concurrency else [])
    assert "billing/close is due at 2027-04-01T00:00:00Z, and has waited 0 s for 'renewal'" in caplog.text
    assert (await running.overview())["waiting"] == [
        {
            "name": "close",
            "due": "2027-04-01T00:00:00Z",
            "waits_for": "renewal",
            "done_before": "2027-03-30T00:00:00Z",
        }
    ]
    broken.clear()
    await running.wait(60)
    assert log == (["other", "c1", "close"] if concurrency else ["c1", "close", "other"])


async def test_a_subscriber_that_has_never_reported_is_waited_for(subscriber_on, replica):
    billing, log = subscriber_on("memory://", "billing"), []
    billing.on(DayHasPassed, name="close", after=" policies ")(log.append)
    await (running := await replica(billing)).hear("2027-03-27T00:00:00Z")
    [wait] = (await running.overview())["waiting"]
    assert (log, wait["waits_for"], wait["done_before"]) == ([], "policies", None)


def test_what_cannot_be_waited_for_is_refused():
    billing, policies = Subscriber("billing", zone="UTC"), Subscriber("policies", zone="UTC")
    expire = policies.countdown("expiry")(print)
    for after, error, words in [
        (expire, ValueError, "of another subscriber"),
        (billing, ValueError, "itself"),
        ("policies, bank", ValueError, "not a usable name"),
        ([print], TypeError, "takes countdowns"),
        (3, TypeError, "takes countdowns"),
    ]:
        with pytest.raises(error, match=words):
            billing.on(DayHasPassed, after=after)
    with pytest.raises(ValueError, match="a handler here has that name too"):
        billing.on(DayHasPassed, name="policies", after=policies)(print)


async def test_a_fake_clock_warns_of_a_misspelt_name():
    billing, policies, _ = insurance([], after="polices")
    with pytest.warns(UserWarning, match="did you mean 'policies'"):
        FakeClock(billing, policies)._link()


async def test_it_does_not_wait_for_ever_for_a_retired_publisher_of_the_one_it_names(monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 0.5)
    old, policies, billing = (Subscriber(name, zone="UTC", store="memory://") for name in ("old", "a", "b"))
    policies.on_event("imported", name="take")(id)
    close = billing.countdown("close", after=policies)((closed := []).append)
    async with policies.lifespan("local://"), billing.lifespan("local://"):
        async with old.lifespan("local://"):
            await old.publish("imported")
            await until(lambda: metric(policies, "publisher_behind", publisher="old") == 0)
        await close.start("k", at=datetime.now(UTC) + timedelta(seconds=2))
        await until(lambda: closed, 10)


async def test_two_services_do_not_wait_for_each_other_over_work_that_has_raised_later():
    (policies, billing), log = (Subscriber(name, zone="UTC", store="memory://") for name in "pb"), []
    policies.on_event("invoiced", name="take")(id)
    close = billing.countdown("close", after=policies)(lambda due: log.append("close"))
    other = policies.countdown("other")(lambda due: log.append("other"))

    @policies.countdown("job")
    async def job(due):
        log.append("job")
        if log == ["job"]:
            raise Later(seconds=2)

    async with policies.lifespan("local://"), billing.lifespan("local://"):
        await billing.publish("invoiced")
        await until(lambda: metric(policies, "publisher_behind", publisher="b") == 0)
        now = datetime.now(UTC)
        for seconds, countdown in enumerate([job, close, other], 1):
            await countdown.start(str(seconds), at=now + timedelta(seconds=seconds))
        await until(lambda: len(log) == 4, 15)
    assert log == ["job", "job", "close", "other"]
