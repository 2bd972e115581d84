"""A host's clock was wrong, and has been put right."""

import asyncio

import pytest

from haspassed import DayHasPassed, Retry
from tests.subscriber.rig import event, seconds


@pytest.mark.parametrize("clock_is_rewound", [True, False])
async def test_what_is_started_after_early_ticks_waits_its_full_time(
    subscriber_on, replica, store_url, host_time, caplog, clock_is_rewound
):
    policies, fired, days = subscriber_on(store_url, zone="UTC"), [], []
    policies.on(DayHasPassed, name="close")(days.append)
    expire = policies.countdown("expiry")(lambda due: fired.append(due.key))
    running = await replica(policies)
    await running.hear("2027-04-14T15:00:00Z")
    host_time.set("2027-03-25T15:01:00Z")
    await expire.start("five days", days=5)
    await expire.start("last minute", at="2027-04-14T14:59:00Z")
    for instant, count in ("03-25T15:02", 0), ("03-29T23:59", 0), ("03-30T00:00", 1), ("04-14T14:58", 1):
        host_time.set(f"2027-{instant}Z")
        await (running.hear(f"2027-{instant}Z") if clock_is_rewound else running.wait(0))
        assert len(fired) == count
        if instant == "03-30T00:00":
            assert (await running.overview())["handlers"][0]["ahead_seconds"] == 15 * 86400
    assert caplog.text.count("handler 'close' has run through 2027-04-14T00:00:00Z, which is in the") == 1
    await running.hear("2027-04-15T00:00:00Z")
    assert (len(fired), len(days), len(set(days))) == (2, 21, 21)


async def test_retries_and_new_positions_come_back_from_the_future(
    subscriber_on, replica, store_url, host_time
):
    policies, seen, broken = subscriber_on(store_url, zone="UTC"), [], [True]

    def work(due):
        if broken:
            raise {"declined": KeyError}.get(getattr(due, "key", None), OSError)
        seen.append(getattr(due, "key", "failing tick"))

    policies.schedule("1 15 25 3 *", name="yearly")(work)
    expire = policies.countdown("expiry", retry=Retry(after=["1d", "7d"], on=KeyError))(work)
    await expire.start_many(["backed off", "declined"], minutes=1)
    running = await replica(policies)
    await running.store_time("2027-03-25T15:01:00Z")
    host_time.set("2029-03-25T15:01:00Z")
    policies.on(DayHasPassed, name="new")(lambda tick: seen.append(str(tick.date)))
    await running.wait(0)
    broken.clear()
    host_time.set("2027-03-25T15:01:05Z")
    await running.wait(0)
    assert sorted(seen) == ["backed off", "failing tick"]
    await running.hear("2027-03-26T15:01:00Z")
    assert seen[2:] == ["2027-03-25"]
    await running.hear("2027-03-26T15:02:00Z")
    assert seen[3:] == ["declined"]


async def test_a_host_that_is_behind_makes_nothing_early(subscriber_on, replica, host_time):
    policies, seen = subscriber_on("memory://", zone="UTC"), []
    policies.on(DayHasPassed, name="close")(seen.append)
    expire = policies.countdown("expiry", retry=Retry(after=["7d"], on=KeyError))(lambda due: {}[due.key])
    await expire.start("declined", minutes=1)
    running = await replica(policies)
    await running.hear("2027-03-25T15:01:00Z")
    host_time.set("2025-03-25T15:01:00Z")
    await running.wait(0)
    await running.hear("2027-03-25T15:02:00Z")
    assert (seen, (await expire.get("declined")).attempts) == ([], 1)


async def test_a_handler_that_is_deployed_on_a_slow_host_is_owed_no_past(
    subscriber_on, replica, sqlite_url, host_time
):
    await (await replica(subscriber_on(sqlite_url))).hear("2027-03-25T15:01:00Z")
    host_time.set("2027-03-05T15:01:00Z")
    policies, seen = subscriber_on(sqlite_url), []
    policies.on(DayHasPassed, name="new")(lambda tick: seen.append(str(tick.date)))
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert seen == ["2027-03-25"]


async def test_ticks_that_were_only_minutes_early_are_forgotten_too(subscriber_on, replica, host_time):
    policies, fired = subscriber_on("memory://"), []
    expire, running = policies.countdown("expiry")(fired.append), await replica(policies)
    await running.worker.hear(seconds("2027-03-25T15:04:00Z"))
    await running.hear("2027-03-25T15:01:00Z")
    await expire.start("k", minutes=2)
    await running.hear("2027-03-25T15:02:00Z")
    assert fired == []
    await running.hear("2027-03-25T15:03:00Z")
    assert len(fired) == 1


async def test_an_outage_of_the_store_is_not_taken_for_a_wrong_clock(
    subscriber_on, replica, host_time, tmp_path
):
    (folder := tmp_path / "store").mkdir()
    policies, seen = subscriber_on(f"sqlite:///{folder}/store.db"), []
    policies.on_event("paid", name="paid")(lambda event: seen.append(policies.now_sync().hour))
    running = await replica(policies)
    await running.worker.drain()
    await running.store.close()
    folder.rename(tmp_path / "away")
    chores = asyncio.ensure_future(running.worker.do_chores())
    await running.worker.link.had_trouble.wait()
    host_time.set("2027-03-25T18:00:00Z")
    (tmp_path / "away").rename(folder)
    await running.receive(event("paid", at=host_time()))
    await chores
    await running.wait(0)
    assert seen == [18]
