"""Faults of one process, or of its network."""

import signal
from asyncio import sleep

from tests.chaos.faults.aiming import BRIEF, aim, down, fault

PAST_THE_HEARTBEAT = 18, 22


async def kill(replica, rng):
    async with down([replica]):
        await sleep(rng.random())


async def terminate(replica, rng):
    await replica.terminate()
    await replica.start()


async def freeze(replica, rng, span=BRIEF):
    replica.signal(signal.SIGSTOP)
    await sleep(rng.uniform(*span))
    replica.signal(signal.SIGCONT)


async def long_freeze(replica, rng):
    await freeze(replica, rng, PAST_THE_HEARTBEAT)


async def cut(replica, rng):
    replica.network.cut()
    await sleep(0.2)


async def black_hole(replica, rng, span=BRIEF):
    with replica.network.black_hole():
        await sleep(rng.uniform(*span))
        if rng.random() < 0.3:
            replica.network.cut()


async def long_black_hole(replica, rng):
    await black_hole(replica, rng, PAST_THE_HEARTBEAT)


def on_the_active_replica(harm, weight):
    for role, group in ("leader", "clocks"), ("subscriber", "subscribers"):

        async def inject(world, rng, group=group):
            async with aim(world, getattr(world, group), rng) as replica:
                await harm(replica, rng)

        inject.__name__ = f"{harm.__name__}_{role}"
        fault(weight)(inject)


on_the_active_replica(kill, 20)
on_the_active_replica(terminate, 3)
on_the_active_replica(freeze, 10)
on_the_active_replica(long_freeze, 2)
on_the_active_replica(cut, 12)
on_the_active_replica(black_hole, 7)
on_the_active_replica(long_black_hole, 2)


@fault(8)
async def harm_any_replica(world, rng):
    replica = rng.choice(world.clocks + world.subscribers)
    async with world.claim(lambda: [replica]):
        await rng.choice([kill, freeze, cut, black_hole])(replica, rng)


@fault(3)
async def kill_every_clock(world, rng):
    async with world.claim(lambda: world.clocks), down(world.clocks):
        await sleep(rng.uniform(*BRIEF))
