"""Ordinary calls that could lose, double or hurry a firing."""

import asyncio
import itertools
from datetime import UTC, date, datetime, timedelta

import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from prometheus_client import CollectorRegistry
from pydantic import BaseModel

from haspassed import Due, HourHasPassed, Retry, Start
from haspassed.operations import Operator
from haspassed.subscriber.keys import keys
from haspassed.testing import FakeClock
from tests.subscriber.rig import rewriting
from tests.support.processes import until
from tests.support.stores import while_a_key_is_unlocked

NOW = "2027-03-01T15:00:00Z"


class Declined(Exception):
    pass


def day(number, month=3, hour=0):
    return datetime(2027, month, number, hour, tzinfo=UTC)


@pytest.fixture
def billing(subscriber_on, store_url):
    return subscriber_on(store_url, zone="UTC")


@pytest.fixture
def faked(subscriber_on):
    """For a fake clock's own store."""
    return subscriber_on(None, zone="UTC")


@pytest.mark.parametrize(
    "terms",
    [
        {"schedule": "0 9 * * *"},
        {"days": 1, "repeat": 1, "time": "09:00", "since": date(2027, 1, 1)},
        {"at": "2027-03-02T09:00Z", "repeat": timedelta(days=1)},
    ],
)
@pytest.mark.parametrize("move", ["advance", "outage"])
async def test_a_key_that_is_saved_again_each_hour_fires_each_day(faked, terms, move):
    fired = []
    report = faked.countdown("report")(lambda due: fired.append((due.at, due.payload)))

    @faked.on(HourHasPassed)
    async def save(tick):
        await report.start("k", payload=tick.end.hour, **terms)

    async with FakeClock(faked, start=NOW) as clock:
        await getattr(clock, move)(days=7)
        assert fired == [(day(n, hour=9), 9) for n in range(2, 9)]
        await report.extend("k", hours=1)
        await report.pause("k")
        await clock.advance(days=2)
        assert await report.start("k", group="g", **terms) == day(9, hour=10)
        left = await report.get("k")
    assert (len(fired), left.state, left.group, left.payload) == (7, "paused", "g", None)


async def test_new_terms_keep_the_firings_that_are_due(billing, replica, host_time):
    fired = []
    renew = billing.countdown("renew")(lambda due: fired.append((due.at, due.payload)))
    await renew.start("k", days=1, repeat=1, payload="daily", group="old")
    running = await replica(billing)
    host_time.set("2027-03-27T12:00:00Z")  # and no tick comes
    assert await renew.start("k", days=2, repeat=2, payload="every other day") == day(29)
    host_time.set("2027-03-31T12:00:00Z")
    await renew.start("k", days=9, payload="replaced before it is due")
    assert await renew.start("k", months=1, repeat=1, payload="monthly", group="new") == day(30, 4)
    assert await billing.cancel(group="old") == 0
    await running.hear("2027-05-01T00:00:00Z")
    assert fired == [
        *((day(n), "daily") for n in (26, 27)),
        *((day(n), "every other day") for n in (29, 31)),
        (day(30, 4), "monthly"),
    ]
    assert await billing.cancel(group="new") == 1


@while_a_key_is_unlocked
@pytest.mark.parametrize("terms", [{"days": 1, "repeat": 1}, {"days": 1}])
async def test_a_key_that_is_started_behind_a_run_is_in_its_new_group(billing, replica, terms):
    calls, go = [], asyncio.Event()

    @billing.countdown("renew")
    async def renew(due):
        calls.append(due.at)
        await go.wait()

    await renew.start("k", **terms)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear("2027-03-26T00:00:00Z"))
    await until(lambda: calls)
    assert await renew.start("k", days=5, group="g", replace="repeat" in terms) == day(31)
    assert await billing.cancel(group="g") == 1
    go.set()
    await working
    assert await billing.pending() == []


async def test_a_groups_cancel_reaches_countdowns_that_this_process_lacks(subscriber_on, sql_url):
    new, old = subscriber_on(sql_url), subscriber_on(sql_url)
    await new.countdown("survey")(print).start_many([Start("a", group="g"), "b"], days=1)
    await new.counter("age").start("a", group="g")
    assert (await old.cancel(group="g"), await old.cancel(group="g")) == (2, 0)
    assert [each.key for each in await new.pending()] == ["b"]


async def test_a_cancel_in_a_handler_counts_what_the_handler_has_done(billing, replica):
    counts, remind = [], billing.countdown("remind")(print)

    @billing.countdown("close")
    async def close(due):
        await remind.start("new", days=1, group="g")
        await remind.start("moved", days=1, group="other")
        counts.extend([await remind.cancel("a"), await remind.cancel("a"), await close.cancel(due.key)])
        counts.extend([await billing.cancel(group="g"), await remind.cancel(group="g")])

    await remind.start_many(["a", "b", "moved"], days=9, group="g")
    await close.start("k", days=1, group="g")
    await (await replica(billing)).hear("2027-03-26T00:00:00Z")
    assert (counts, [each.key for each in await billing.pending()]) == ([1, 0, 0, 2, 0], ["moved"])


@pytest.mark.parametrize("by", ["fire", "inspect --retry", "fire during a pause"])
async def test_an_attempt_during_a_delay_uses_up_no_delay(faked, by):
    tries, closed = [], []
    dunning = Retry(after=["1d", "3d", "7d"], on=Declined, then=lambda due: closed.append(clock.now))

    @faked.countdown("charge", retry=dunning)
    async def charge(due):
        tries.append(due.idempotency_key)
        raise Declined

    async with FakeClock(faked, start=NOW) as clock:
        await charge.start("k", days=1)
        await clock.advance_to(day(2))
        if is_paused := "pause" in by:
            await charge.pause("k")
        for _ in range(3):
            operator = Operator(faked)
            await (
                operator.retry("charge", await operator.failed("charge"))
                if "retry" in by
                else charge.fire("k")
            )
            await clock.advance(minutes=1)
        assert (len(tries), (await charge.get("k")).state) == (4, "paused" if is_paused else "failing")
        await charge.resume("k")
        await clock.advance(days=20)
    assert (len({*tries}), closed) == (7, [day(13) + timedelta(minutes=3 * is_paused)])


async def test_the_idempotency_key_charges_once_after_a_decline_and_a_lost_answer(billing, replica):
    answers, charges, seen = {}, [], []

    @billing.countdown("charge", retry=Retry(after=["1d"], on=Declined))
    async def charge(due):
        seen.append((due.id, due.idempotency_key))
        if due.idempotency_key not in answers:  # the provider replays its first answer
            answers[due.idempotency_key] = due.attempt > 1
            charges.extend([due.key] * (due.attempt > 1))
        if not answers[due.idempotency_key]:
            raise Declined
        if due.attempt == 2:
            raise TimeoutError

    await charge.start("k", days=1)
    running = await replica(billing)
    await running.hear("2027-03-26T00:00:00Z")
    await running.hear("2027-03-27T00:00:00Z")
    await running.wait(5)
    its_id = "policies/charge/k/2027-03-26T00:00:00Z"
    assert (charges, await charge.get("k")) == (["k"], None)
    assert seen == [(its_id, its_id), *[(its_id, f"{its_id}/retry-1")] * 2]
    assert Due("made in a test", "k", day(1)).idempotency_key == "made in a test"


async def test_a_key_that_was_fired_early_and_is_due_at_that_instant_again_has_a_new_id(
    subscriber_on, store_url, replica
):
    billing, ids = subscriber_on(store_url, zone="UTC", history="0s"), []

    @billing.countdown("renew")
    async def renew(due):
        ids.append(due.id.removeprefix("policies/renew/k/"))
        if len(ids) == 3:
            raise KeyError
        await renew.start("k", months=1)

    await renew.start("k", months=1)
    running = await replica(billing)
    for _ in range(2):
        await renew.fire("k")
        await running.wait(100)
    await running.hear("2027-04-25T00:00:00Z")
    await running.wait(2 * 86400)
    await running.hear("2027-05-25T00:00:00Z")
    april = "2027-04-25T00:00:00Z"
    assert ids == [april, f"{april}/2", f"{april}/3", f"{april}/3", "2027-05-25T00:00:00Z"]


@pytest.mark.parametrize("options", [{}, {"concurrency": 2}, {"batch": 5}])
async def test_a_repeating_key_that_is_given_up_goes_on_at_its_next_repeat(billing, replica, options):
    done, registry = [], CollectorRegistry()
    registry.register(billing.metrics())

    @billing.countdown("report", retry=Retry(after=["1h"], on=Declined), **options)
    async def report(due):
        at = (due[0] if "batch" in options else due).at
        if at == day(27):
            raise Declined("no data")
        done.append(at.day)

    await report.start("k", days=1, repeat=1)
    running = await replica(billing)
    for instant in "27T00:00", "27T01:00", "27T23:59":
        await running.hear(f"2027-03-{instant}:00Z")
    assert (await report.get("k")).state == "given_up"
    await running.hear("2027-03-30T00:00:00Z")
    assert done == [26, 28, 29, 30]
    [dropped] = [run for run in await running.runs() if run["status"] == "given up"]
    assert (dropped["key"], dropped["instant"]) == ("k", "2027-03-27T00:00:00Z")
    assert "no data" in dropped["error"]
    labels = {"subscriber": "policies", "handler": "report"}
    assert registry.get_sample_value("haspassed_given_up_firings_total", labels) == 1


@pytest.mark.parametrize(("errors", "is_expected"), [([Declined] * 2, True), ([Declined, KeyError], False)])
async def test_a_group_of_errors_is_expected_if_all_in_it_are(subscriber_on, replica, errors, is_expected):
    billing, reasons = subscriber_on("memory://"), []

    async def fail(error):
        raise error("no funds")

    @billing.countdown(
        "charge", retry=Retry(after=[], on=Declined, then=lambda due: reasons.append(due.error))
    )
    async def charge(due):
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(fail(error))

    await charge.start("k", days=1)
    await (await replica(billing)).hear("2027-03-26T00:00:00Z")
    assert reasons == ["Declined: no funds; Declined: no funds"] * is_expected
    assert (await charge.get("k") is None) == is_expected


class Anything(BaseModel):
    value: object


def nested(depth):
    return [inner := nested(depth - 1), inner] if depth else [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {17: 2}, "the key 17.*payload_type="),
        (lambda: [{"a": {1: "a", "1": "b"}}], "the key 1,.*payload_type="),
        (lambda: {None: 1}, "the key None.*payload_type="),
        (lambda: nested(40), "limit of 65536 bytes"),
        pytest.param(lambda: Anything(value=nested(40)), "limit of 65536 bytes", marks=pytest.mark.long),
        (lambda: ["x" * 60_000] * 60_000, "limit of 65536 bytes"),
        (lambda: range(10**15), "limit of 65536 bytes"),
        (lambda: {"all": itertools.count()}, "may never end"),
    ],
)
async def test_data_that_would_change_or_never_end_is_refused(faked, make, message):
    plain, typed = faked.countdown("plain")(print), faked.countdown("typed", payload_type=object)(print)
    async with FakeClock(faked, start=NOW) as clock:
        with pytest.raises((TypeError, ValueError), match=message):
            await plain.start("k", days=1, payload=make())
        with pytest.raises((TypeError, ValueError), match=message):
            await faked.publish("happened", make())
        with pytest.raises((TypeError, ValueError), match=f"{message}|would not come back"):
            await typed.start("k", days=1, payload=make())
        await clock.advance(minutes=1)
        assert (await faked.pending(), clock.published) == ([], [])


async def test_endless_input_is_refused_at_its_limit(faked, monkeypatch):
    monkeypatch.setattr(keys, "MOST_STARTED", 5000)
    remind, age = faked.countdown("remind")(print), faked.counter("age")
    async with FakeClock(faked, start=NOW):
        for endless in map(str, itertools.count()), (Start(str(n), payload=n) for n in itertools.count()):
            with pytest.raises(ValueError, match="more than 5,000 keys, the limit"):
                await remind.start_many(endless, days=1)
        with pytest.raises(ValueError, match="more than 5,000 keys, the limit"):
            await age.start_many(map(str, itertools.count()))
        assert await faked.pending() == []
    with pytest.raises(ValueError, match="more than 100,000 delays, the limit"):
        faked.countdown("charge", retry=Retry(after=itertools.repeat(timedelta(1)), on=Declined))(print)


@pytest.mark.parametrize(("data", "heard"), [(b'{"sum": 5}', [{"sum": 5}]), (b"\x89PNG", [])])
async def test_an_event_whose_data_are_bytes(billing, replica, data, heard):
    got = []
    billing.on_event("sold", name="book")(got.append)
    attributes = {"type": "sold", "source": "/shop/1", "id": "7", "time": day(25)}
    body = JSONFormat().write(CloudEvent(attributes, data))
    assert b"data_base64" in body
    await (running := await replica(billing)).receive(body)
    await running.wait(0)
    assert [(each.data, each.idempotency_key) for each in got] == [(each, "%2Fshop%2F1/7") for each in heard]
    assert (await running.overview())["events_set_aside"] == 1 - len(heard)


async def test_a_key_with_no_working_time_left_whose_instant_passes_in_a_pause_fires_at_the_resume(faked):
    office, fired = faked.calendar("office", hours="09:00-17:00"), []
    breach = faked.countdown("breach")(lambda due: fired.append(due.at))
    async with FakeClock(faked, start=NOW) as clock:
        await breach.start("k", working_hours=1, calendar=office)
        await breach.extend("k", hours=4)
        await clock.advance(hours=3)
        await breach.pause("k")
        await clock.advance(hours=3)
        await breach.resume("k")
        await clock.advance()
    assert fired == [day(1, hour=21)]


@pytest.mark.parametrize(("repeat", "later"), [(None, []), (timedelta(days=7), [day(2, 4, 9)])])
async def test_an_instant_that_the_old_and_the_new_terms_both_have_fires_once(
    billing, replica, host_time, repeat, later
):
    fired = []
    renew = billing.countdown("renew")(lambda due: fired.append(due.at))
    await renew.start("k", at=day(26, hour=9), repeat=timedelta(days=1))
    host_time.set("2027-03-27T09:00:20Z")
    await renew.start("k", at=day(26, hour=9), repeat=repeat)
    await (await replica(billing)).hear("2027-04-03T00:00:00Z")
    assert fired == [day(26, hour=9), day(27, hour=9), *later]


async def test_new_terms_keep_the_untried_firings_behind_one_that_fails(billing, replica):
    fired = []
    report = billing.countdown("report")(lambda due: fired.append(due.at) if due.at.day > 26 else 1 / 0)
    await report.start("k", schedule="0 9 * * *")
    await (running := await replica(billing)).hear("2027-03-28T10:00:00Z")
    await report.start("k", schedule="0 11 * * *")
    await running.hear("2027-03-28T12:00:00Z")
    assert fired == [day(27, hour=9), day(28, hour=9), day(28, hour=11)]


async def test_a_paused_key_that_is_fired_and_declined_waits_for_its_resume(faked):
    tried = []

    @faked.countdown("charge", retry=Retry(after=["1d", "3d"], on=Declined))
    async def charge(due):
        tried.append(await faked.now(actual=True))
        raise Declined

    async with FakeClock(faked, start=NOW) as clock:
        await charge.start("k", days=2, repeat=50)
        await charge.pause("k")
        await clock.advance(days=5)
        await charge.fire("k")
        await clock.advance(days=10)
        assert (await charge.resume("k")).state == "failing"
        await clock.advance(days=2)
    assert tried == [day(6, hour=15), day(17, hour=15)]


async def test_a_key_of_0_2_that_is_saved_again_does_not_fire_again(billing, replica):
    fired, terms = [], {"at": day(20), "repeat": timedelta(days=30)}
    renew = billing.countdown("renew")(fired.append)
    await renew.start("k", **terms)
    await (running := await replica(billing)).hear("2027-03-26T00:00:00Z")
    old = '{"zone": "UTC", "repeat_seconds": 2592000, "version": 2}'
    await running.store.write("policies", rewriting("k", lambda row: row._replace(terms=old), "renew"))
    assert await renew.start("k", **terms) == day(19, 4)
    await running.wait(0)
    assert len(fired) == 1
