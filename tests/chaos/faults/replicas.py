"""Faults of one process, or of its network."""

import signal
import time
from asyncio import sleep

from tests.chaos.faults.aiming import BRIEF, aim, down, fault
from tests.chaos.world import wait_until


async def briefly(world, replica, rng):
    await sleep(rng.uniform(*BRIEF))


async def until_replaced(world, replica, rng):
    """Past the heartbeat: the fault lasts until another replica has carried on without this one."""
    since = time.time()
    peers = [peer for peer in (world.clocks if replica.host else world.subscribers) if peer is not replica]
    await wait_until(f"{replica.name} is replaced", lambda: any(peer.led_at > since for peer in peers))
    await sleep(rng.uniform(0, 2))


async def kill(world, replica, rng):
    async with down([replica]):
        await sleep(rng.random())


async def terminate(world, replica, rng):
    await replica.terminate()
    await replica.start()


async def freeze(world, replica, rng, last=briefly):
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


def on_the_active_replica(harm, weight):
    for role, group in ("leader", "clocks"), ("subscriber", "subscribers"):

        async def inject(world, rng, group=group):
            async with aim(world, getattr(world, group), rng) as replica:
                await harm(world, replica, rng)

        inject.__name__ = f"{harm.__name__}_{role}"
        fault(weight)(inject)


on_the_active_replica(kill, 20)
on_the_active_replica(terminate, 3)
on_the_active_replica(freeze, 10)
on_the_active_replica(long_freeze, 2)
on_the_active_replica(cut, 12)
on_the_active_replica(black_hole, 7)
on_the_active_replica(long_black_hole, 2)


@fault(1)
async def long_freeze_in_the_stores_own_write(world, rng):
    """Outside any handler, as when it stores how far time has reached."""
    async with world.claim(lambda: [world.leader(world.subscribers)]) as [replica]:
        await sleep((0.95 - time.time()) % 1)  # until just before a tick
        await replica.database.has_sent(b"BEGIN")
        await replica.database.has_sent(b"")
        await long_freeze(world, replica, rng)


@fault(8)
async def harm_any_replica(world, rng):
    replica = rng.choice(world.clocks + world.subscribers)
    async with world.claim(lambda: [replica]):
        await rng.choice([kill, freeze, cut, black_hole])(world, replica, rng)


@fault(3)
async def kill_every_clock(world, rng):
    async with world.claim(lambda: world.clocks), down(world.clocks):
        await sleep(rng.uniform(*BRIEF))
