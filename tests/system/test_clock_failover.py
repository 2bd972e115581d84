"""Replicas as real processes, which are stopped, killed and frozen."""

import asyncio
import json
import time

import pytest

from tests.support.clocks import command, get, scrape
from tests.support.listener import seconds
from tests.support.processes import until


@pytest.fixture
def start_replicas(start_clock):
    async def start(count, **options):
        """The leader first."""
        replicas = [start_clock(**options) for _ in range(count)]
        await until(lambda: all("standing by" in each.log for each in replicas))
        leader = await leader_of(replicas)
        return sorted(replicas, key=lambda each: each is not leader)

    return start


async def leader_of(replicas):
    (leader,) = await until(lambda: [each for each in replicas if "leading" in each.log])
    return leader


async def test_one_of_three_publishes_and_sigterm_hands_over_with_no_duplicate(start_replicas, listener, own):
    leader, *standbys = await start_replicas(3)
    report = await command("status", own, "--json")
    assert (report.returncode, json.loads(report.stdout)["standbys"]) == (0, 2)
    await listener.hear_the_present()
    for standby in standbys:
        assert await get(standby.port, "/readyz") == (200, "ok\n")
        metrics = await scrape(standby.port)
        assert (metrics["haspassed_leader"].value, metrics["haspassed_ticks_total"].value) == (0, 0)

    assert leader.terminate() == 0
    second = await leader_of(standbys)
    await listener.hear_the_present()
    standbys.remove(second)
    assert standbys[0].terminate() == 0
    assert second.terminate() == 0

    await listener.flush()
    listener.assert_tiled()
    listener.assert_none_early()
    assert all("Traceback" not in each.log for each in [leader, second, *standbys])


async def test_no_tick_is_lost_when_the_leader_is_killed_and_then_every_replica(
    start_replicas, start_clock, listener
):
    leader, standby = await start_replicas(2)
    await listener.hear_the_present()
    leader.kill()
    await listener.hear_the_present()
    standby.kill()
    await asyncio.sleep(2)
    start_clock()
    await listener.hear_the_present()
    listener.assert_tiled(repeats=True)
    listener.assert_none_early()


@pytest.mark.long
async def test_a_frozen_leader_is_replaced_and_publishes_nothing_when_it_wakes(start_replicas, listener, own):
    frozen, standby = await start_replicas(2, url=f"{own.url}?heartbeat=2")
    await listener.hear_the_present()
    frozen.freeze()
    await leader_of([standby])
    await listener.hear_the_present()
    before = len(listener.events)

    frozen.thaw()
    await until(lambda: frozen.log.count("standing by") == 2)
    await listener.hear_the_present()

    listener.assert_tiled(repeats=True)
    assert all(listener.ids.count(each) == 1 for each in listener.ids[before:])
    assert frozen.log.count("leading") == 1
    assert (await scrape(frozen.port))["haspassed_leader"].value == 0


@pytest.mark.long
async def test_a_clock_outlives_a_killed_broker_and_waits_for_one_that_is_not_up(
    private_node, start_clock, listener
):
    first = start_clock()
    await listener.hear_the_present()
    await asyncio.sleep(3)  # a queue that was declared a moment before a kill can come back empty
    private_node.kill()
    try:
        late = start_clock()
        await until(lambda: "cannot reach" in first.log and "cannot reach" in late.log)
        status, reason = await get(late.port, "/readyz")
        assert (status, reason.startswith("cannot reach amqp://guest@127.0.0.1")) == (503, True)
        assert await get(late.port, "/healthz") == (200, "ok\n")
    finally:
        down_until = time.time()
        await asyncio.to_thread(private_node.start)
    await listener.connect()
    await listener.hear_the_present()
    await until(lambda: "standing by" in late.log and first.log.count("standing by") > 1)

    listener.assert_tiled(repeats=True)
    assert seconds(listener.events[0]["time"]) < down_until - 3
    assert (await scrape(first.port))["haspassed_reconnects_total"].value > 1
    assert "Traceback" not in first.log + late.log
