"""What an operator does to a subscriber that is running."""

from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry

from haspassed import DayHasPassed, HourHasPassed, Retry
from haspassed.operations import Operator, bulk
from haspassed.stores.records import Progress
from haspassed.subscriber.worker import heartbeat
from haspassed.testing import FakeClock
from tests.subscriber.rig import age_heartbeats, seconds, write


@pytest.fixture
def seen():
    return []


@pytest.fixture
async def shop(subscriber_on, store_url, seen):
    """It is 15:00 on 25 March."""
    shop = subscriber_on(store_url, zone="UTC")
    shop.on(DayHasPassed, name="close")(lambda tick: seen.append(tick.id))
    shop.expire = shop.countdown("expiry")(lambda due: seen.append(due.key))
    return shop


def days(*numbers):
    return [f"day/UTC/2027-03-{number}T00:00:00Z" for number in numbers]


async def statuses(running, name):
    return [(run["status"], run["size"]) for run in await running.operator.runs(name) if not run["attempt"]]


async def test_a_paused_handler_holds_back_nothing_and_catches_up(shop, replica, seen):
    remind, registry = (
        shop.countdown("remind", concurrency=2)(lambda due: seen.append("reminded")),
        CollectorRegistry(),
    )
    registry.register(shop.metrics())
    running = await replica(shop)
    await shop.expire.start("a", days=1)
    await remind.start("a", days=2)
    for name in "close", "expiry", "close":
        await running.operator.pause(name)
    await running.hear("2027-03-27T12:00Z")
    assert seen == ["reminded"]
    labels = {"subscriber": "policies", "handler": "expiry"}
    assert [registry.get_sample_value(f"haspassed_{each}", labels) for each in ("paused", "lag_seconds")] == [
        1,
        0,
    ]
    assert (await running.overview())["handlers"][0]["paused_since"] == "2027-03-25T15:00:00Z"
    for name in "close", "expiry":
        await running.operator.resume(name)
    await running.wait(0)
    assert seen[1:] == [*days(26), "a", *days(27)]
    assert await statuses(running, "close") == [("paused", 1), ("resumed", 1)]
    assert registry.get_sample_value("haspassed_last_success_timestamp_seconds", labels) == seconds(
        "2027-03-27T12:00Z"
    )


async def test_what_was_missed_can_be_skipped(shop, replica, seen, monkeypatch):
    monkeypatch.setattr(bulk, "AT_ONCE", 2)
    shop.every(7, DayHasPassed, name="weekly")(lambda tick: seen.append(f"week to {tick.end:%d}"))
    running = await replica(shop)
    operator = running.operator
    await shop.expire.start_many(["a", "b", "c"], days=1)
    await shop.expire.start("repeats", days=2, repeat=2)
    await shop.expire.start("later", days=31)
    with pytest.raises(ValueError, match="'close' is not paused"):
        await operator.skip_missed("close")
    for name in (names := ["close", "weekly", "expiry"]):
        await operator.pause(name)
    await running.hear("2027-04-24T12:00Z")
    for really in False, True:
        assert [(await operator.skip_missed(name, really=really))["count"] for name in names] == [30, 4, 4]
    for name in names:
        await operator.resume(name)
    await running.hear("2027-04-29T00:00Z")
    assert [each for each in seen if "/" not in each] == ["later", "repeats", "repeats", "week to 29"]
    assert len(seen) == 4 + 5


async def test_a_trigger_is_one_extra_run_that_waits_for_no_tick(shop, replica, seen):
    running = await replica(shop)
    await shop.expire.start("a", days=9)
    await running.operator.pause("close")
    await running.operator.trigger("close")
    await running.operator.trigger("expiry", "a")
    await running.wait(60)
    assert sorted(seen) == ["a", "day/UTC/2027-03-25T15:00:00Z"]
    await running.operator.resume("close")
    await running.hear("2027-03-26T00:00Z")
    assert seen[2:] == days(26)
    assert [row.named for row in await running.store.read("policies", lambda tx: tx.ticks())] == [
        ("close", "")
    ]
    assert [run["status"] for run in await running.operator.runs(key="a")] == ["fired", "successful"]


async def test_a_rerun_repeats_past_ticks_with_their_ids_and_moves_no_position(shop, replica, seen):
    shop.every(2, DayHasPassed, name="other")(lambda tick: seen.append(tick.end.day))
    running = await replica(shop)
    await running.hear("2027-03-30T12:00Z")
    seen.clear()
    span = seconds("2027-03-27T00:00Z"), seconds("2027-04-30T00:00Z")
    planned = await running.operator.rerun("close", *span, really=False)
    assert (planned["count"], await running.operator.extra_runs("close")) == (4, 0)
    for name in "close", "other":
        await running.operator.rerun(name, *span)
    await running.stop()
    await (await replica(shop)).hear("2027-03-31T00:00Z")
    assert seen == [*days(27, 31, 28), 31, *days(29, 30), 27, 29]
    assert await statuses(running, "close") == [("rerun", 4)]
    with pytest.raises(ValueError, match="has no past tick that ends from 2027-04-01"):
        await running.operator.rerun("close", seconds("2027-04-01T00:00Z"), span[1])


async def test_a_rerun_that_fails_holds_back_no_tick_and_can_be_skipped_or_called_off(
    subscriber_on, replica, sql_url, books
):
    shop, bad = subscriber_on(sql_url, zone="UTC"), set()

    @shop.on(DayHasPassed)
    def close(tick, db):
        write(db, tick.end.day)
        assert tick.end.day not in bad

    running = await replica(shop)
    await running.hear("2027-03-29T00:00Z")
    bad |= {27, 29}
    await running.operator.rerun("close", seconds("2027-03-26T00:00Z"), seconds("2027-03-29T00:00Z"))
    await running.wait(0)
    await running.hear("2027-03-30T00:00Z")
    [row] = (await running.overview())["handlers"]
    assert (row["extra_runs"], row["failure"]["instant"]) == (3, "2027-03-27T00:00:00Z")
    await running.operate("skip", "close")
    await running.wait(0)
    assert (await running.operator.pause("close"))["called_off"] == 1
    bad.clear()
    await running.wait(600)
    assert books() == ["26", "27", "28", "29", "26", "30", "28"]


async def test_a_death_in_a_rerun_is_counted_against_the_rerun(shop, replica):
    running = await replica(shop)
    await running.hear("2027-03-27T00:00Z")
    await running.operator.rerun("close", seconds("2027-03-26T00:00Z"), seconds("2027-03-26T00:00Z"))
    await running.claim_and_die()
    await running.worker.link.once(
        lambda tx: heartbeat.remove(running.worker.link.worker, int(running.host_time()), tx, has_died=True)
    )
    await running.wait(0)
    last_two = [(run["instant"], run["attempt"], run["status"]) for run in await running.runs()][-2:]
    assert sorted(last_two) == [
        ("2027-03-26T00:00:00Z", 1, "failed"),
        ("2027-03-26T00:00:00Z", 2, "successful"),
    ]


async def test_keys_move_to_a_new_name_and_the_rest_is_forgotten(
    subscriber_on, replica, sql_url, monkeypatch
):
    monkeypatch.setattr(bulk, "AT_ONCE", 2)
    old, new, fired, steps = subscriber_on(sql_url), subscriber_on(sql_url), [], []
    old.on(DayHasPassed, name="close")(print)
    await old.countdown("expire")(print).start_many(list("abcde"), days=1, payload=7)
    await old.counter("age").start("a")
    await (await replica(old)).stop()
    await new.countdown("expiry")(lambda due: fired.append((due.key, due.payload))).start(
        "c", days=1, payload=8
    )
    running = await replica(new)
    operator = running.operator
    for wrong, message in [
        (("close", "expiry"), "declare it with name='close'"),
        (("age", "expiry"), "'age' holds the keys of a counter"),
        (("expier", "expiry"), "did you mean 'expire'"),
        (("expire", "nothing"), "use one of expiry"),
    ]:
        with pytest.raises(ValueError, match=message):
            await operator.rename(*wrong)
    moved = await operator.rename("expire", "expiry", progress=steps.append)
    assert (moved["moved"], moved["left"], steps) == (4, 1, [2, 2, 1])
    await running.hear("2027-03-26T00:00Z")
    assert fired == list(zip("abcde", [7, 7, 8, 7, 7], strict=True))
    with pytest.raises(ValueError, match="'expiry' is declared"):
        await operator.forget("expiry")
    assert (await operator.forget("expire", really=False))["keys"] == 1
    for name in (await running.overview())["undeclared"]:
        await operator.forget(name)
    assert (await running.overview())["undeclared"] == []
    new.on(DayHasPassed, name="close")(fired.append)
    await running.hear("2027-04-26T12:00Z")
    assert len(fired) == 5


async def test_the_history_has_each_key_and_keeps_a_live_keys_latest_run(subscriber_on, replica, store_url):
    shop = subscriber_on(store_url, kept_runs=3, history="7d")
    expire = shop.countdown("expiry", batch=2)(lambda dues: None)
    running = await replica(shop)
    await expire.start_many(list("bcdefghijkl"), days=1)
    await expire.start("a", days=1, repeat=100)
    await running.hear("2027-03-26T00:00Z")
    assert len(await running.runs()) == 3
    for key in "b", "k", "l":
        [run] = await running.operator.runs(key=key)
        assert (run["key"], run["status"], run["size"]) == (key, "successful", 2)
    assert await running.operator.runs(since=seconds("2027-03-26T00:01Z")) == []
    await expire.start("z", days=7)
    await running.hear("2027-04-02T00:00Z")
    assert len(await running.operator.runs(since=0)) == 13
    await running.hear("2027-04-02T00:01Z")
    assert [run["key"] for run in await running.operator.runs(since=0)] == ["a", "z"]
    with pytest.raises(ValueError, match="did you mean 'expiry'"):
        await running.operator.runs("expiy")


async def test_what_comes_next(shop, replica):
    shop.every(10, HourHasPassed, name="sync")(repr)
    charge = shop.countdown("charge", retry=Retry(after=["12h"], on=KeyError))(lambda due: {}[due.key])
    running = await replica(shop)
    await charge.start("declined", minutes=1, group="g")
    await shop.expire.start("soon", hours=2, group="g")
    await shop.expire.start_many(["paused", "far"], days=9, repeat=timedelta(days=1))
    await shop.expire.pause("paused")
    await running.hear("2027-03-25T15:01Z")
    await running.operator.pause("close")
    rows = await running.operator.upcoming(86400)
    assert [(row["at"][8:16], row["name"], row["key"], row["state"]) for row in rows] == [
        ("25T17:00", "expiry", "soon", "waiting"),
        ("26T00:00", "close", None, "paused"),
        ("26T01:00", "sync", None, "waiting"),
        ("26T03:01", "charge", "declined", "failing"),
        ("26T11:00", "sync", None, "waiting"),
    ]
    assert await running.operator.upcoming(86400, group="g") == [rows[0], rows[3]]
    assert await running.operator.upcoming(86400, limit=2) == rows[:2]


async def test_a_store_is_erased_for_one_subscriber_alone(shop, replica):
    running = await replica(shop)
    await shop.expire.start_many(["a"], days=9)
    await running.hear("2027-03-26T00:00Z")
    await running.store.write("other", lambda tx: tx.follow(False))
    await running.store.write("policies", lambda tx: tx.erase())

    def all_of(tx):
        return (
            tx.progress(),
            tx.ticks(),
            tx.names(),
            tx.history_names(),
            tx.handlers(),
            tx.of("other").progress(),
        )

    assert await running.store.read("policies", all_of) == (None, [], [], [], {}, Progress(False))


async def test_keys_that_a_dead_replica_claimed_are_skipped_too(subscriber_on, replica, sql_url, engine):
    shop = subscriber_on(sql_url)
    await shop.countdown("expiry", batch=2)(print).start_many(list("abc"), days=1)
    running = await replica(shop)
    await running.store_time("2027-03-26T00:00Z")
    assert await running.claim_and_die()
    age_heartbeats(engine)
    await running.operator.pause("expiry")
    assert (await running.operator.skip_missed("expiry"))["count"] == 3


async def test_state_under_a_name_that_another_kind_has_taken(subscriber_on, replica, sqlite_url, seen):
    old, new = subscriber_on(sqlite_url), subscriber_on(sqlite_url)
    old.on(DayHasPassed, name="was ticks")(print)
    await old.countdown("was keys")(print).start("old", days=1)
    await (await replica(old)).stop()
    new.on(DayHasPassed, name="was keys")(lambda tick: seen.append("tick"))
    await new.countdown("was ticks")(lambda due: seen.append(due.key)).start("new", days=1)
    running = await replica(new)
    assert running.undeclared == ["was keys", "was ticks"]
    assert [(await running.operator.forget(name))["keys"] for name in running.undeclared] == [1, 0]
    await running.hear("2027-03-26T00:00Z")
    assert (seen, (await running.overview())["undeclared"]) == (["tick", "new"], [])


async def test_waiting_events_move_only_to_an_event_handler(subscriber_on, sqlite_url, seen):
    old, new = subscriber_on(None), subscriber_on(None)
    old.on_event("paid", name="on_paid")(print)
    new.on_event("paid", name="record")(lambda event: seen.append(event.data))
    new.countdown("remind")(print)
    async with FakeClock(old, store=sqlite_url) as clock:
        await Operator(old).pause("on_paid")
        await old.publish("paid", 7)
        await clock.advance(days=1)
    async with FakeClock(new, store=sqlite_url) as clock:
        with pytest.raises(
            ValueError, match="holds the keys of an event handler, and 'remind' is a countdown"
        ):
            await Operator(new).rename("on_paid", "remind")
        await Operator(new).rename("on_paid", "record")
        await clock.advance(days=1)
    assert seen == [7]
