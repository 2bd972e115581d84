"""What all faults share: the list of kinds, and finding a victim and its worst moment."""

import asyncio
from asyncio import sleep
from contextlib import asynccontextmanager

from tests.chaos.world import wait_until

BRIEF = 0.3, 4

KINDS = {}


def fault(weight, *, alone=False, cluster=False):
    """`weight` is its share of a run. One that is `alone` starts from a healthy system."""

    def register(function):
        function.weight, function.alone, function.cluster = weight, alone, cluster
        KINDS[function.__name__] = function
        return function

    return register


async def worst_moment(replica, rng):
    """Mostly wait for a clock to be between a publish and its confirm, or a subscriber in a transaction."""
    if rng.random() < 0.25:
        await sleep(rng.random())
    elif replica.host:
        await replica.network.has_sent(rng.choice([b"has-passed", b"has-passed", b"checkpoint"]))
    elif rng.random() < 0.3:  # any transaction, such as one of the subscriber's own
        await replica.database.has_sent(b"BEGIN")
        for _ in range(rng.randint(1, 3)):
            await replica.database.has_sent(b"")
    else:
        await replica.is_in_a_transaction()
        if rng.random() < 0.3:
            await replica.database.has_sent(b"COMMIT")


@asynccontextmanager
async def aim(world, replicas, rng):
    async with world.claim(lambda: [world.leader(replicas)]) as [replica]:
        await worst_moment(replica, rng)
        world.note(f"hitting {replica.name}")
        yield replica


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
