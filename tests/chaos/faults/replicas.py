"""Faults of one process, or of its network."""

import signal
from asyncio import sleep

from tests.chaos.faults.aiming import (
    ABSENCE,
    BRIEF,
    aim,
    at_work,
    down,
    fault,
    leading,
    listening,
    until_replaced,
)


async def briefly(world, replica, rng):
    await sleep(rng.uniform(*BRIEF))


async def kill(world, replica, rng):
    async with down([replica]):
        await sleep(rng.random())


async def terminate(world, replica, rng):
    await replica.terminate()
    await replica.start()


async def terminate_starting(world, replica, rng):
    """It is still importing, or has just sent its first words to the database or the broker."""
    await replica.kill()
    await replica.start()
    way = rng.choice([None, replica.network, replica.database or replica.network])
    await (way.has_sent(b"", seconds=20) if way else sleep(rng.uniform(0, 2)))
    for _ in range(rng.randrange(12) if way else 0):
        await way.has_sent(b"", seconds=0.3)
    await terminate(world, replica, rng)


async def freeze(world, replica, rng, last=briefly):
    with replica.spell("frozen"):
        replica.signal(signal.SIGSTOP)
        await last(world, replica, rng)
        replica.signal(signal.SIGCONT)


async def long_freeze(world, replica, rng):
    await freeze(world, replica, rng, until_replaced)


async def cut(world, replica, rng):
    replica.network.cut()
    await sleep(0.2)


async def black_hole(world, replica, rng, last=briefly):
    with replica.network.black_hole():
        await last(world, replica, rng)
        if rng.random() < 0.3:
            replica.network.cut()


async def long_black_hole(world, replica, rng):
    await black_hole(world, replica, rng, until_replaced)


def aimed(harm, weight, *, at, subscribers_weight=None):
    """Two kinds: one for the leading clock, and one for the subscriber that `at` chooses."""
    for role, choose, share in ("leader", leading, weight), ("subscriber", at, subscribers_weight or weight):

        async def inject(world, rng, choose=choose):
            tokens = [ABSENCE] if harm in (long_freeze, long_black_hole) and choose is at else [object()]
            async with world.claim(lambda: tokens), aim(world, choose, rng) as replica:
                await harm(world, replica, rng)

        inject.__name__ = f"{harm.__name__}_{role}"
        fault(share)(inject)


aimed(kill, 20, at=at_work, subscribers_weight=14)
aimed(terminate, 3, at=at_work, subscribers_weight=6)
aimed(terminate_starting, 3, at=at_work, subscribers_weight=6)
aimed(freeze, 10, at=at_work)
aimed(long_freeze, 2, at=at_work, subscribers_weight=4)
aimed(cut, 12, at=listening)
aimed(black_hole, 7, at=listening)
aimed(long_black_hole, 2, at=listening)


@fault(8)
async def harm_any_replica(world, rng):
    replica = rng.choice(world.clocks + world.workers)
    async with world.claim(lambda: [replica]):
        await rng.choice([kill, freeze, cut, black_hole])(world, replica, rng)


@fault(3)
async def kill_every_clock(world, rng):
    async with world.claim(lambda: world.clocks), down(world.clocks):
        await sleep(rng.uniform(*BRIEF))
