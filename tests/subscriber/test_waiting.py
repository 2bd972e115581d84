"""`Later`, `during=`, and what a Retry does besides waiting."""

import asyncio
from datetime import UTC, date, datetime

import pytest

from haspassed import DayHasPassed, HourHasPassed, Later, Retry
from haspassed.operations import Operator
from haspassed.testing import FakeClock
from tests.subscriber.rig import event, metric, write

NOW, MIDNIGHT = "2027-03-25T15:00:00Z", "2027-03-26T00:00:00Z"


class Declined(Exception):
    pass


def at(text):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=UTC)


@pytest.mark.parametrize("options", [{}, {"concurrency": 3}])
async def test_later_is_no_attempt_and_holds_back_only_its_subject(
    subscriber_on, store_url, replica, options
):
    billing, calls = subscriber_on(store_url, zone="UTC"), []

    @billing.countdown("charge", retry=Retry(after=[], on=Exception), **options)
    async def charge(due):
        calls.append(("charge", due.id, due.attempt, due.idempotency_key))
        await expire.start(f"call {len(calls)}", days=9)
        if len(calls) == 1:
            raise Later(minutes=10)

    expire = billing.countdown("expire")(lambda due: calls.append(due.key))
    await charge.start("c1", days=1)
    await expire.start_many(["c1", "c2"], at="2027-03-26T00:01:00Z")
    running = await replica(billing)
    for minute in 0, 1, 9:
        await running.hear(f"2027-03-26T00:0{minute}:00Z")
    waiting = await charge.get("c1")
    assert (calls[1:], waiting.state, waiting.attempts, waiting.at) == (
        ["c2"],
        "postponed",
        0,
        at("03-26 00:00"),
    )
    assert [metric(billing, name, handler="charge") for name in ("lag_seconds", "failing_work")] == [0, 0]
    assert "postponed until 2027-03-26T00:10:00Z, by Later" in (await running.operator.key("c1"))[0]["why"]
    assert {
        "at": "2027-03-26T00:10:00Z",
        "name": "charge",
        "key": "c1",
        "group": None,
        "state": "postponed",
    } in await running.operator.upcoming(600)
    await running.hear("2027-03-26T00:10:00Z")
    assert calls[2:] == [calls[0], "c1"]
    assert [each.key for each in await billing.pending()] == ["call 3"]
    assert {run["status"] for run in await running.runs()} == {"successful"}


async def test_under_a_fake_clock_any_handlers_wait_passes_in_fake_time(subscriber_on):
    shop, tries = subscriber_on(None, zone="UTC"), {"tick": [], "key": [], "event": []}

    async def twice(kind, later):
        tries[kind].append(await shop.now(actual=True))
        if len(tries[kind]) == 1:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(fail(later))

    async def fail(error):
        raise error

    shop.on(DayHasPassed, name="tick")(lambda tick: twice("tick", Later("2h")))
    shop.on_event("sold", name="event")(lambda event: twice("event", Later(at="2027-03-25T18:00Z")))
    key = shop.countdown("key")(lambda due: twice("key", Later(at="2020-01-01T00:00Z")))
    async with FakeClock(shop, start=NOW) as clock:
        await key.start("k", hours=1)
        await shop.publish("sold")
        await clock.advance(hours=12)
    assert (clock.failures, tries) == (
        [],
        {
            "tick": [at("03-26 00:00"), at("03-26 02:00")],
            "key": [at("03-25 16:00"), at("03-25 16:00:01")],
            "event": [at("03-25 15:00"), at("03-25 18:00")],
        },
    )


async def test_a_postponed_event_needs_no_tick_and_holds_back_no_other_subject(
    subscriber_on, store_url, replica
):
    billing, seen = subscriber_on(store_url, zone="UTC"), []

    @billing.on_event("sold")
    def book(event):
        seen.append((event.data, billing.now_sync()))
        if len(seen) == 1:
            raise Later(seconds=30)

    running = await replica(billing)
    for number, subject in enumerate("aab"):
        await running.receive(event("sold", number, at=NOW, subject=subject))
        await running.wait(5)
    assert [number for number, _ in seen] == [0, 2]
    await running.wait(20)
    assert seen[2:] == [(0, at("03-25 15:00")), (1, at("03-25 15:00"))]


async def test_a_postponed_firing_outlasts_a_pause_and_new_terms_and_can_be_fired(subscriber_on):
    billing, fired = subscriber_on(None, zone="UTC"), []

    @billing.countdown("charge")
    async def charge(due):
        if (now := await billing.now(actual=True)) == at("03-26 00:00"):
            raise Later(hours=10)
        fired.append((due.key, due.at, now))

    async with FakeClock(billing, start=NOW) as clock:
        await charge.start_many(["paused", "started", "fired"], days=1, repeat=30)
        await clock.advance_to(at("03-26 01:00"))
        await charge.pause("paused")
        await charge.resume("paused")
        await charge.start("started", days=9)
        await charge.fire("fired")
        await clock.advance(days=1)
    ends = {"fired": "01:00", "paused": "10:00", "started": "10:00"}
    assert fired == [(key, at("03-26 00:00"), at(f"03-26 {end}")) for key, end in ends.items()]


async def test_work_waits_for_the_hours_of_its_own_zone_and_keeps_its_id(subscriber_on):
    shop, sent = subscriber_on(None, zone="UTC"), []
    office = shop.calendar("office", hours="09:00-17:00", holidays={date(2027, 3, 26)})

    async def note(what, its_id):
        sent.append((what, its_id[-20:], await shop.now(actual=True)))

    @shop.countdown("mail", during="08:00-21:00", batch=5)
    async def mail(dues):
        for due in dues:
            await note(due.key, due.id)

    shop.on(DayHasPassed, name="report", during=office, missed="latest")(
        lambda tick: note("report", f"{tick.end:%FT%TZ}")
    )
    async with FakeClock(shop, start=NOW) as clock:
        for zone in "UTC", "Asia/Tokyo", "America/New_York":
            await mail.start(zone, at="2027-03-25T22:00:00Z", zone=zone)
        await clock.advance(days=5)
    assert sent == [
        ("America/New_York", "2027-03-25T22:00:00Z", at("03-25 22:00")),
        ("Asia/Tokyo", "2027-03-25T22:00:00Z", at("03-25 23:00")),
        ("UTC", "2027-03-25T22:00:00Z", at("03-26 08:00")),
        ("report", "2027-03-29T00:00:00Z", at("03-29 09:00")),
        ("report", "2027-03-30T00:00:00Z", at("03-30 09:00")),
    ]


@pytest.mark.parametrize("down_until", ["03-25 15:00", "03-25 23:00", "03-26 12:00"])
async def test_an_outage_moves_no_work_into_the_night_and_keeps_each_subjects_order(
    subscriber_on, store_url, replica, down_until, host_time
):
    shop, done = subscriber_on(store_url, zone="UTC"), {"evening": [], "night": []}

    def note(what, due):
        assert what != "mail" or 8 <= datetime.fromtimestamp(host_time(), UTC).hour < 21
        done[due.key].append(what)

    mail = shop.countdown("mail", during="8am-9pm")(lambda due: note("mail", due))
    close = shop.countdown("close")(lambda due: note("close", due))
    await mail.start("evening", at=at("03-25 20:00"))
    await mail.start("night", at=at("03-25 22:00"))
    await close.start_many(done, at=at("03-26 02:00"))
    running = await replica(shop)
    for hour in "03-25 20:00", "03-25 22:00", "03-25 23:00", "03-26 02:00", "03-26 08:00", "03-26 12:00":
        if hour >= down_until:
            await running.hear(at(hour).isoformat())
    assert done == {"evening": ["mail", "close"], "night": ["close", "mail"]}
    assert {run["status"] for run in await running.runs()} == {"successful"}


async def test_a_retry_waits_for_the_hours_too_and_hours_with_no_tick_are_reported(
    subscriber_on, replica, caplog
):
    shop, tries = subscriber_on("memory://", zone="UTC"), []

    @shop.countdown("mail", during="08:00-21:00", retry=Retry(after=["3h"], on=Declined))
    def mail(due):
        tries.append(due.attempt)
        raise Declined

    await mail.start("k", hours=5)
    running = await replica(shop)
    for hour in "25T20", "25T23", "27T00":
        await running.hear(f"2027-03-{hour}:00:00Z")
    assert (tries, "no tick came in those hours" in caplog.text) == ([1], True)
    await running.hear("2027-03-27T08:00:00Z")
    assert tries == [1, 2]


@pytest.mark.parametrize("batch", [None, 4])
@pytest.mark.parametrize("takes_db", [False, True])
async def test_each_commits_with_the_record_of_its_error(
    subscriber_on, engine, books, replica, takes_db, batch
):
    billing, keys = subscriber_on(engine, zone="UTC"), []

    def record(due, db=None):
        due = due[0] if batch else due
        billing.publish_sync("declined", due.attempt)
        if db:
            write(db, f"{due.attempt}: {due.error}")
        assert due.attempt != 2

    each = record if takes_db else lambda due: record(due)
    retry = Retry(after=["1h"], on=Declined, each=each, then=lambda due, db: write(db, "suspended"))

    @billing.countdown("charge", retry=retry, batch=batch)
    def charge(due, db):
        keys.append((due[0] if batch else due).idempotency_key)
        write(db, "charged")
        raise Declined("no funds")

    await charge.start("k", days=1)
    await (running := await replica(billing)).hear(MIDNIGHT)
    assert ((await charge.get("k")).state, len(running.sent.bodies)) == ("failing", 1)
    await running.hear("2027-03-26T01:00:00Z")
    assert len(running.sent.bodies) == 1  # `each` has failed, so that decline is not recorded
    await running.wait(1)
    declines = ["1: Declined: no funds", "3: Declined: no funds"]
    assert (books(), len(running.sent.bodies)) == ([*declines * takes_db, "suspended"], 2)
    assert keys[0] != keys[1] == keys[2]
    assert [run["status"] for run in await running.runs()] == ["failed"] * 3 + ["given up"]


@pytest.mark.parametrize("has_then", [False, True])
async def test_a_tick_is_given_up_after_its_delays_and_the_next_ones_run(subscriber_on, has_then):
    shop, calls = subscriber_on(None, zone="UTC"), []
    then = (lambda tick: calls.append(f"then {tick.end:%H}")) if has_then else None
    retry = Retry(after=["30m", "1h"], on=Declined, each=lambda tick: calls.append("each"), then=then)

    @shop.on(HourHasPassed, retry=retry)
    async def sync(tick):
        calls.append(f"{tick.end:%H} at {await shop.now(actual=True):%R}")
        if tick.end.hour == 16:
            raise Declined

    async with FakeClock(shop, start=NOW) as clock:
        await clock.advance(hours=3)
        statuses = [run["status"] for run in await Operator(shop).runs()]
    tries = ["16 at 16:00", "each", "16 at 16:30", "each", "16 at 17:30", "each"]
    assert calls == [*tries, *["then 16"] * has_then, "17 at 17:30", "18 at 18:00"]
    assert (len(clock.failures), statuses.count("given up")) == (3, 1)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda shop: shop.countdown("k", rate="25", concurrency=5), "write it as '25/s'"),
        (lambda shop: shop.countdown("k", rate="0/s", concurrency=5), "1 to 1,000,000"),
        (lambda shop: shop.countdown("k", rate=25, concurrency=5), "write it as '25/s'"),
        (lambda shop: shop.countdown("k", rate="25/s"), "give it concurrency= too"),
        (lambda shop: shop.countdown("k", during="09:00-09:00"), "never open"),
        (lambda shop: shop.countdown("k", during=""), "never open"),
        (lambda shop: shop.on(DayHasPassed, during="office"), "or a declared calendar"),
        (lambda shop: Later(30), "has no unit"),
        (lambda shop: Later(seconds=-1), "from 0 seconds"),
        (lambda shop: Later(days=1, at=NOW), "not both"),
    ],
)
def test_what_makes_no_sense_is_refused(subscriber_on, declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare(subscriber_on(None))(print)
