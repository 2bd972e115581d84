"""Expected errors, and work whose process dies."""

import asyncio
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry

from haspassed import DayHasPassed, Retry
from haspassed.operations import Operator
from haspassed.testing import FakeClock, HandlerFailed
from tests.subscriber.rig import write
from tests.support.processes import until

START, MIDNIGHT = "2027-01-01T00:00:00Z", "2027-03-26T00:00:00Z"


class Declined(Exception):
    pass


@pytest.mark.parametrize("batch", [None, 10])
async def test_the_delays_pass_in_fake_time_and_then_completes_the_work(subscriber_on, store_url, batch):
    billing, tries, suspended = subscriber_on(None), [], []

    def suspend(due):
        due = due[0] if batch else due
        suspended.append((billing.now_sync(actual=True).day, due.error, due.id))

    @billing.countdown(
        "charge", batch=batch, retry=Retry(after=["1d", timedelta(3)], on=Declined, then=suspend)
    )
    async def charge(due):
        due = due[0] if batch else due
        tries.append(((await billing.now(actual=True)).day, (await billing.now()).day, due.attempt, due.id))
        raise Declined("no funds")

    async with FakeClock(billing, start=START, store=store_url) as clock:
        await charge.start("k", days=1, repeat=30)
        await clock.advance(days=20)
        assert await charge.remaining("k") == 11
        entries = await billing.history(key="k")
        assert (await Operator(billing).overview())["countdowns"][0]["last_success"] is None
    assert [entry.status for entry in entries] == ["failed", "failed", "failed", "given up"]
    assert entries[-1].error == "Declined: no funds"
    same = "policies/charge/k/2027-01-02T00:00:00Z"
    assert tries == [(2, 2, 1, same), (3, 2, 2, same), (6, 2, 3, same)]
    assert suspended == [(6, "Declined: no funds", same)]
    assert [type(error) for error in clock.failures] == [Declined] * 3


async def test_a_firing_that_ran_early_and_ended_in_then_shares_no_id(subscriber_on, store_url):
    billing, closed = subscriber_on(None), []

    @billing.countdown("charge", retry=Retry(after=[], on=Declined, then=lambda due: closed.append(due.id)))
    def charge(due):
        raise Declined

    async with FakeClock(billing, start=START, store=store_url) as clock:
        for _ in range(2):
            await charge.start("k", days=5)
            await charge.fire("k")
            await clock.advance()
    assert len(set(closed)) == 2


async def test_an_outage_never_shortens_the_delays(subscriber_on):
    billing, days = subscriber_on(None), []

    @billing.countdown("charge", retry=Retry(after=["1d", "3d"], on=Declined))
    async def charge(due):
        days.append((await billing.now(actual=True)).day)
        raise Declined

    async with FakeClock(billing, start=START) as clock:
        await charge.start("k", days=1)
        await clock.outage(days=10)
        await clock.advance(days=10)
    assert days == [11, 12, 15]


async def test_only_expected_errors_use_up_delays_and_a_failing_then_backs_off(subscriber_on):
    billing, errors = subscriber_on(None), [KeyError, Declined, KeyError, Declined, KeyError]

    def fail(due):
        if errors:
            raise errors.pop(0)

    charge = billing.countdown("charge", retry=Retry(after="1d", on=[Declined], then=fail))(fail)
    async with FakeClock(billing, start=START) as clock:
        await charge.start("k", days=1)
        for day in 2, 3, 3:
            with pytest.raises(HandlerFailed, match="KeyError"):
                await clock.advance(days=5)
            assert clock.now.day == day
        await clock.advance(days=5)
        assert (errors, await charge.remaining("k")) == ([], None)


@pytest.mark.parametrize(("verb", "calls"), [("retry", 3), ("skip", 2)])
async def test_a_key_that_is_given_up_is_kept_and_shown(subscriber_on, replica, store_url, verb, calls):
    billing, tries, registry = subscriber_on(store_url), [], CollectorRegistry()

    @billing.countdown("charge", retry=Retry(after=["1h"], on=Declined))
    def charge(due):
        tries.append(due)
        if len(tries) < 3:
            raise Declined

    registry.register(billing.metrics())
    await charge.start("k", days=1)
    running = await replica(billing)
    await running.hear(MIDNIGHT)
    await running.hear("2027-03-26T00:59:59Z")
    assert len(tries) == 1
    await running.hear("2027-03-26T01:00:00Z")
    await running.hear("2027-04-06T00:00:00Z")
    [failed] = (await running.overview())["failed_keys"]
    assert (len(tries), failed["failure"]["given_up"], failed["failure"]["retry_at"]) == (2, True, None)
    labels = {"subscriber": "policies", "handler": "charge"}
    assert [
        registry.get_sample_value(f"haspassed_{name}", labels) for name in ("given_up_keys", "lag_seconds")
    ] == [1, 0]
    await running.operate(verb, "charge", "k")
    await running.wait(0)
    assert (len(tries), await charge.remaining("k")) == (calls, None)


async def test_then_commits_with_its_own_db(subscriber_on, replica, sql_url, books):
    billing = subscriber_on(sql_url)

    async def suspend(due, db):
        await write(db, due.error)

    @billing.countdown("charge", retry=Retry(after=[], on=Declined, then=suspend))
    def charge(due, db):
        write(db, "undone")
        raise Declined(due.key)

    await charge.start("k", days=1)
    await (await replica(billing)).hear(MIDNIGHT)
    assert books() == ["Declined: k"]


@pytest.mark.parametrize(
    ("retry", "message"),
    [
        (Retry(after=[5], on=Declined), "has no unit"),
        (Retry(after=["99999d"], on=Declined), "3660 days"),
        (Retry(after=["1d"], on="Declined"), "exception's class"),
        (Retry(after=["1d"], on=Declined, then=lambda: None), "must take its event"),
        (3, "must be a Retry"),
    ],
)
def test_a_bad_retry_is_refused(subscriber_on, retry, message):
    with pytest.raises((ValueError, TypeError), match=message):
        subscriber_on(None).countdown("charge", retry=retry)(print)


async def test_work_that_keeps_dying_runs_alone_and_then_backs_off(subscriber_on, replica, sql_url):
    """A replica that stops beating while work is running is, to the others, one that was killed."""
    lives = []

    async def live():
        billing, calls = subscriber_on(sql_url), []

        @billing.countdown("charge", concurrency=5)
        async def charge(due):
            calls.append((due.key, due.attempt))
            if due.key == "deadly" or len(lives) <= 2:
                await asyncio.Event().wait()

        lives.append(calls)
        if len(lives) == 1:
            await charge.start_many(["bystander", "deadly", "later"], days=1)
        running = await replica(billing)
        await running.outlive()
        working = asyncio.ensure_future(running.hear(MIDNIGHT))
        await until(lambda: "deadly" in dict(calls) or working.done())
        working.cancel()
        return running

    for _ in range(4):
        running = await live()
    assert lives == [
        [("bystander", 1), ("deadly", 1), ("later", 1)],
        [("bystander", 2), ("deadly", 2), ("later", 2)],
        [("bystander", 3), ("deadly", 3)],
        [("later", 3)],
    ]
    [failed] = (await running.overview())["failed_keys"]
    assert (failed["failure"]["attempts"], failed["failure"]["retry_at"]) == (3, "2027-03-26T00:01:00Z")
    assert await running.operate("skip", "charge", "deadly") == 1


async def test_a_stop_counts_as_no_attempt_and_frees_the_work_at_once(subscriber_on, replica, sql_url):
    first, second, started, seen = subscriber_on(sql_url), subscriber_on(sql_url), asyncio.Event(), []

    @first.on(DayHasPassed)
    async def close(tick, db):
        started.set()
        await asyncio.Event().wait()

    second.on(DayHasPassed, name="close")(seen.append)
    stopped = await replica(first)
    working = asyncio.ensure_future(stopped.hear(MIDNIGHT))
    await started.wait()
    working.cancel()
    await stopped.stop()
    await (running := await replica(second)).wait(0)
    assert [(run["status"], run["attempt"]) for run in await running.runs()] == [
        ("failed", 1),
        ("successful", 1),
    ]
