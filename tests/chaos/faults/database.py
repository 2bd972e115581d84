"""Faults of PostgreSQL, and of the way to it."""

import time
from asyncio import sleep, to_thread
from contextlib import ExitStack, contextmanager

from tests.chaos.faults.aiming import ABSENCE, BRIEF, aim, at_work, fault, until_replaced, worst_moment
from tests.chaos.world import wait_until

DATABASE = "the database"


@contextmanager
def cut_off(replicas, *, silently=False):
    with ExitStack() as stack:
        for replica in replicas:
            stack.enter_context(replica.spell("cut off"))
            if silently:
                stack.enter_context(replica.database.black_hole())
        yield


@fault(4)
async def restart_database(world, rng):
    async with world.claim(lambda: [DATABASE]):
        await worst_moment(world.workers, rng)
        with cut_off(world.workers):
            await to_thread(world.postgres.crash)
            await sleep(rng.uniform(*BRIEF))
            await to_thread(world.postgres.start)


@fault(4)
async def kill_pooler(world, rng):
    async with world.claim(lambda: [DATABASE]):
        await worst_moment(world.pooled, rng)
        with cut_off(world.pooled):
            world.pooler.close()
            await sleep(rng.random())
            await to_thread(world.start_pooler)


@fault(12)
async def cut_database(world, rng):
    async with aim(world, at_work, rng) as replica:
        with cut_off([replica]):
            replica.database.cut()


@fault(5)
async def black_hole_database(world, rng):
    async with aim(world, at_work, rng) as replica:
        with cut_off([replica], silently=True):
            await sleep(rng.uniform(*BRIEF))


@fault(2)
async def silence_database_for_one(world, rng):
    async with world.claim(lambda: [ABSENCE]), aim(world, at_work, rng) as replica:
        with cut_off([replica], silently=True):
            await until_replaced(world, replica, rng)


@fault(1)
async def silence_database_for_all(world, rng):
    """For longer than a worker's lease, and than its deadline for a statement."""
    async with world.claim(lambda: [ABSENCE, *world.workers]):
        await worst_moment(world.workers, rng)
        with cut_off(world.workers, silently=True):
            await sleep(rng.uniform(11, 16))


@fault(1, alone=True)
async def strand_database_connections(world, rng):
    """As when a firewall forgets them: the open ones are silent for good, at both ends, and new ones work."""
    async with aim(world, at_work, rng) as replica:
        since = time.time()
        with cut_off([replica]), replica.database.stranded():
            await world.recovery()
            await wait_until(f"{replica.name} works again", lambda: replica.worked_at > since + 5)
