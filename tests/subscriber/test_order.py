"""One order for ticks, keys and events, and what a failure holds back. It is 15:00 on 25 March."""

import asyncio
import json
from datetime import date

import pytest

from haspassed import DayHasPassed, MonthHasPassed, Retry
from haspassed.stepping.link import Question
from haspassed.testing import FakeClock
from tests.subscriber.rig import event
from tests.support.processes import until

START, MIDNIGHT = "2027-03-25T15:00:00Z", "2027-03-26T00:00:00Z"


@pytest.fixture
def billing(subscriber_on, store_url):
    return subscriber_on(store_url, "billing", zone="UTC")


@pytest.fixture
def log():
    return []


def fails_once(log, what):
    log.append(what)
    if log.count(what) == 1:
        raise ConnectionError


async def test_at_one_instant_ticks_come_first_then_keys_and_then_events(billing, replica, host_time, log):
    billing.on_event("paid", name="paid")(lambda event: log.append(event.id))
    countdowns = [billing.countdown(name)(lambda due, name=name: log.append(name + due.key)) for name in "zy"]
    billing.on(DayHasPassed, name="close")(lambda tick: log.append("tick"))
    for countdown in countdowns:
        await countdown.start_many(["2", "1"], days=1)
    running = await replica(billing)
    host_time.set("2027-03-26T09:00:00Z")
    await running.receive(
        event("paid", at=MIDNIGHT, id="first", source="z"),
        event("paid", at="2027-03-26T00:00:00.9Z", id="second", source="y"),
        event("paid", at="2027-03-25T23:59:59Z", id="earlier", source="x"),
    )
    await running.wait(0)
    assert log == ["earlier"]  # the others wait for the tick, as earlier ordered work does
    await running.hear(MIDNIGHT)
    assert log[1:] == ["tick", "z1", "z2", "y1", "y2", "first", "second"]


async def test_an_events_instant_is_no_later_than_its_arrival_and_keeps_its_publishers_order(
    billing, replica, log
):
    billing.on_event("paid", name="paid")(lambda event: log.append((event.id, f"{billing.now_sync():%F %R}")))
    running = await replica(billing)
    await running.receive(
        event("paid", at="2030-01-01T00:00:00Z", id="future", source="fast"),
        event("paid", at="2027-03-25T14:00:00Z", id="first"),
        event("paid", at="2027-03-25T13:00:00Z", id="second"),
    )
    await running.wait(0)
    assert log == [
        ("first", "2027-03-25 14:00"),
        ("second", "2027-03-25 14:00"),
        ("future", "2027-03-25 15:00"),
    ]


async def test_an_event_waits_for_a_concurrent_key_only_if_that_is_of_its_subject(
    billing, replica, host_time, log
):
    charge = billing.countdown("charge", concurrency=2)(lambda due: log.append("charge"))
    billing.on_event("paid", name="paid")(lambda event: log.append(event.subject))
    await charge.start("ann", hours=1)
    running = await replica(billing)
    host_time.set("2027-03-25T17:00:00Z")
    await running.receive(*(event("paid", at=host_time(), subject=each) for each in ("ann", "bob")))
    await running.wait(0)
    assert log == ["bob"]
    await running.hear("2027-03-25T17:00:00Z")
    assert log == ["bob", "charge", "ann"]


async def test_a_payment_and_a_fee_that_both_wait_behind_a_long_job_keep_their_order(
    subscriber_on, replica, host_time, log
):
    billing, go = subscriber_on("memory://"), asyncio.Event()
    fee = billing.countdown("fee")(lambda due: log.append("fined"))
    billing.on_event("paid", name="paid")(lambda event: fee.cancel_sync(event.data))

    @billing.countdown("job")
    async def job(due):
        log.append("job")
        await go.wait()

    await job.start("long", at=START)
    await fee.start("ann", at="2027-03-25T15:00:08Z")
    working = asyncio.ensure_future((running := await replica(billing)).hear(START))
    await until(lambda: log)
    host_time.seconds += 2
    await running.receive(event("paid", "ann", at=host_time()))
    await running.store_time("2027-03-25T15:00:10Z")
    go.set()
    await working
    assert (log, await billing.pending()) == (["job"], [])


@pytest.mark.parametrize("subject", [None, "ann"])
async def test_an_event_that_fails_once_is_not_overtaken_by_its_subjects_next(billing, replica, log, subject):
    billing.on_event("subscribed", name="subscribed")(lambda event: fails_once(log, "subscribed"))
    billing.on_event("cancelled", name="cancelled")(lambda event: log.append(f"{event.source} cancelled"))
    running = await replica(billing)
    await running.receive(*(event(each, at=START, subject=subject) for each in ("subscribed", "cancelled")))
    await running.receive(event("cancelled", at=START, source="other"))
    await running.wait(0)
    [blocked] = (await running.overview())["blocked"]
    assert (blocked["name"], blocked["waits_for"]["name"]) == ("cancelled", "subscribed")
    assert blocked["subject"] == (subject or "(publisher shop)")
    await running.wait(1)
    assert log == ["subscribed", "other cancelled", "subscribed", "shop cancelled"]


async def test_after_an_outage_a_charge_that_fails_once_still_comes_before_its_expiry(billing, replica, log):
    expire = billing.countdown("expire")(lambda due: log.append(f"{due.key} expired"))
    charge = billing.countdown("charge")(lambda due: (expire.cancel_sync(due.key), fails_once(log, "charge")))
    await charge.start("ann", days=1)
    await expire.start_many(["ann", "bob"], days=3)
    await (running := await replica(billing)).hear("2027-03-30T00:00:00Z")
    await running.wait(1)
    assert (log, await billing.pending()) == (["charge", "bob expired", "charge"], [])


@pytest.mark.parametrize("way", ["skip", "cancel", "pause", "pause the handler", "start again"])
async def test_blocked_work_goes_on_once_the_failure_is_out_of_the_way(billing, replica, log, way):
    charge = billing.countdown("charge")(lambda due: 1 / 0)
    await charge.start("ann", days=1)
    await billing.countdown("expire")(log.append).start("ann", days=2)
    await (running := await replica(billing)).hear("2027-03-30T00:00:00Z")
    assert (await running.operator.key("ann"))[1]["why"].endswith("; blocked by charge ann")
    await {
        "skip": lambda: running.operate("skip", "charge", "ann"),
        "cancel": lambda: charge.cancel("ann"),
        "pause": lambda: charge.pause("ann"),
        "pause the handler": lambda: running.operator.pause("charge"),
        "start again": lambda: charge.start("ann", days=9),
    }[way]()
    await running.wait(0)
    assert len(log) == 1


@pytest.mark.parametrize("delays", [["9d"], []])
async def test_an_expected_error_holds_nothing_back(billing, replica, log, delays):
    charge = billing.countdown("charge", retry=Retry(after=delays, on=KeyError))(lambda due: {}[0])
    await charge.start("ann", days=1)
    await billing.countdown("expire")(log.append).start("ann", days=2)
    await (await replica(billing)).hear("2027-03-30T00:00:00Z")
    assert len(log) == 1


async def test_keys_that_keep_failing_do_not_starve_an_event(subscriber_on, replica, host_time, log):
    billing = subscriber_on("memory://")
    billing.on_event("paid", name="paid")(lambda event: log.append("event"))

    @billing.countdown("charge")
    async def charge(due):
        log.append(due.key)
        host_time.seconds += 20  # so a retry is always due
        if len(log) == 70:
            await running.receive(event("paid", at=host_time()))
        raise TimeoutError

    await charge.start_many(map(str, range(30)), days=1)
    await (running := await replica(billing)).store_time(MIDNIGHT)
    serving = asyncio.ensure_future(running.worker.serve())
    await until(lambda: len(log) > 75)
    await running.die(serving)
    assert log.index("event") == 70


async def test_an_event_has_the_subject_of_the_work_that_published_it(billing, replica):
    charge = billing.countdown("charge")(lambda due: billing.publish_sync("charged"))
    billing.on(DayHasPassed, name="close")(lambda tick: billing.publish_sync("closed"))

    @billing.on_event("paid")
    def paid(event):
        billing.publish_sync("thanked")
        billing.publish_sync("referred", subject="cy")

    await charge.start("ann", days=1)
    await (running := await replica(billing)).receive(event("paid", at=START, subject="bob"))
    await running.hear(MIDNIGHT)
    sent = [(each["type"], each.get("subject")) for each in map(json.loads, running.sent.bodies)]
    assert sent == [("thanked", "bob"), ("referred", "cy"), ("closed", None), ("charged", "ann")]
    for bad in "", "x" * 256, "a\0b", 7:
        with pytest.raises((TypeError, ValueError), match="subject"):
            await billing.publish("sold", subject=bad)


@pytest.mark.parametrize("time", [None, "the host's", "2027-01-02T00:00:00Z"])
async def test_a_foreign_event_that_beats_a_fake_clocks_tick_counts_from_that_step(subscriber_on, log, time):
    billing = subscriber_on(None, zone="UTC")
    expire = billing.countdown("expiry")(lambda due: log.append(due.at.day))
    billing.on_event("sold", name="sold")(lambda event: expire.start_sync("k", days=5))
    body = json.loads(event("sold", at=START)) | ({} if time == "the host's" else {"time": time})
    async with FakeClock(billing, start="2027-01-01T00:00:00Z") as clock:
        await clock._stepper.link._carrier.inboxes[0].take([json.dumps(body).encode()])
        await clock._stepper.link.reach(Question(tomorrow := int(clock.now.timestamp()) + 86400, tomorrow))
        await clock.advance(days=9)
    assert log == [7]


async def test_a_calendar_that_raises_once_does_not_make_a_key_fire_on_a_holiday(billing, replica, log):
    class Holidays(set):
        is_down = False

        def __contains__(self, day):
            if self.is_down:
                raise ConnectionError
            return super().__contains__(day)

    charge = billing.countdown("charge")(lambda due: log.append(due.at.day))
    await charge.start(
        "ann", business_days=1, calendar=billing.calendar("uk", holidays=(holidays := Holidays()))
    )
    holidays.add(date(2027, 3, 26))
    holidays.is_down = True
    await (running := await replica(billing)).hear(MIDNIGHT)
    holidays.is_down = False
    await running.wait(600)
    assert log == []
    await running.hear("2027-03-29T00:00:00Z")
    assert log == [29]


@pytest.mark.parametrize("way", ["cancel", "cancel the group", "start again"])
async def test_one_customers_failure_does_not_reorder_anothers_work(billing, replica, host_time, log, way):
    charge = billing.countdown("charge")(lambda due: 1 / 0)
    remind, expire = (
        billing.countdown(name)(lambda due: log.append(due.at.day)) for name in ("remind", "expire")
    )
    billing.on(MonthHasPassed, name="invoice")(lambda tick: log.append("month end"))
    billing.on_event("paid", name="paid")(
        {
            "cancel": lambda event: remind.cancel_sync("good"),
            "cancel the group": lambda event: billing.cancel_sync(group="g"),
            "start again": lambda event: remind.start_sync("good", days=99),
        }[way]
    )
    await charge.start("bad", days=1)
    await expire.start("bad", days=2)
    await remind.start("good", days=4, group="g")
    await expire.start("good", days=5)
    running = await replica(billing)
    host_time.set("2027-04-02T00:00:00Z")
    await running.receive(event("paid", at="2027-03-28T00:00:00Z"))
    await running.hear("2027-04-02T00:00:00Z")
    assert log == [30, "month end"]


async def test_a_failed_event_moves_only_its_own_subjects_later_events(billing, replica, log):
    billing.on_event("bad", name="bad")(lambda event: fails_once(log, "bad"))
    billing.on_event("paid", name="paid")(
        lambda event: log.append(f"{event.subject} {billing.now_sync():%R}")
    )
    await (running := await replica(billing)).receive(event("bad", at=START, subject="ann"))
    await running.wait(0)
    await running.receive(
        *(event("paid", at="2027-03-25T14:00:00Z", subject=each) for each in ("ann", "bob"))
    )
    await running.wait(0)
    await running.wait(1)
    assert log == ["bad", "bob 14:00", "bad", "ann 15:00"]


async def test_a_concurrent_handlers_tick_and_trigger_never_overlap(billing, replica, log):
    @billing.on(DayHasPassed, concurrency=1)
    async def export(tick):
        log.append("begins")
        await asyncio.sleep(0.01)
        log.append("ends")

    await (running := await replica(billing)).store_time("2027-03-26T00:00:05Z")
    await running.operator.trigger("export")
    await running.wait(0)
    assert log == ["begins", "ends"] * 2
