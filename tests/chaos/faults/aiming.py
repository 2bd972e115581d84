"""What all faults share: the list of kinds, and finding a victim and its worst moment."""

import asyncio
import time
from asyncio import sleep
from contextlib import asynccontextmanager

from tests.chaos.world import CATCHING_UP, PATIENCE, wait_until

BRIEF = 0.3, 4
ABSENCE = "a subscriber's long absence"  # one at a time, so that there is always another to carry on
BASIC_ACK = bytes([0, 60, 0, 80])
LEASE = 10

KINDS = {}


def fault(weight, *, alone=False, cluster=False):
    """`weight` is its share of a run. One that is `alone` starts from a healthy system."""

    def register(function):
        function.weight, function.alone, function.cluster = weight, alone, cluster
        KINDS[function.__name__] = function
        return function

    return register


async def _first(replicas, moment, rng):
    """The replica whose moment comes first; or any, after a while."""
    tasks = {asyncio.create_task(moment(replica)): replica for replica in replicas}
    done, _ = await asyncio.wait(tasks, timeout=3, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    return tasks[done.pop()] if done else rng.choice(replicas)


async def worst_moment(replicas, rng):
    """Mostly wait for a clock to be between a publish and its confirm, or a subscriber in a transaction."""
    replica = rng.choice(replicas)
    if rng.random() < 0.2:
        await sleep(rng.random())
    elif replica.host:
        await replica.network.has_sent(rng.choice([b"has-passed", b"has-passed", b"checkpoint"]))
    elif rng.random() < 0.3:  # between a claim and its run
        await replica.database.has_sent(b"INSERT INTO haspassed_claims")
        for _ in range(rng.randint(0, 4)):
            await replica.database.has_sent(b"")
    else:
        replica = await _first(replicas, lambda each: each.is_in_a_handler(), rng)
        if rng.random() < 0.3:
            await replica.database.has_sent(b"COMMIT")
    return replica


async def _unclaimed_subscribers(world):
    return await wait_until("a subscriber to aim at", lambda: world.unclaimed(world.workers), 4 * PATIENCE)


@asynccontextmanager
async def leading(world, rng):
    async with world.claim(lambda: [world.leader()]) as clocks:
        yield await worst_moment(clocks, rng)


@asynccontextmanager
async def at_work(world, rng):
    replica = await worst_moment(await _unclaimed_subscribers(world), rng)
    async with world.claim(lambda: [replica]):
        yield replica


@asynccontextmanager
async def listening(world, rng):
    """The subscriber to which the broker gives the ticks."""
    free = await _unclaimed_subscribers(world)
    replica = await _first(free, lambda each: each.network.has_sent(BASIC_ACK, seconds=5), rng)
    async with world.claim(lambda: [replica]):
        yield replica


@asynccontextmanager
async def aim(world, choose, rng):
    async with choose(world, rng) as replica:
        world.note(f"hitting {replica.name}")
        yield replica


async def until_replaced(world, replica, rng):
    """Past the heartbeat: the fault lasts until the other replicas have carried on without this one."""
    since = time.time()

    def replaced():
        if replica.host:
            return any(peer.led_at > since for peer in world.clocks if peer is not replica)
        recent = [each for each in world.record.visits[-200:] if each.source[:-1] == replica.name[:-1]]
        return any(visit.instant > since and visit.began > since + LEASE for visit in recent)

    await wait_until(f"{replica.name} is replaced", replaced, CATCHING_UP)
    await sleep(rng.uniform(0, 2))


@asynccontextmanager
async def down(replicas):
    await asyncio.gather(*(replica.kill() for replica in replicas))
    yield
    for replica in replicas:
        await replica.start()


async def logged(world, source, words, since):
    def found():
        recent = (line for line in world.record.log if line.read >= since)
        return any(line.source.startswith(source) and words in line.text for line in recent)

    await wait_until(f"a {source} logs {words!r}", found)
