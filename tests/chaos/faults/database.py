"""Faults of PostgreSQL, and of the way to it."""

from asyncio import sleep, to_thread

from tests.chaos.faults.aiming import BRIEF, aim, fault, worst_moment


@fault(4)
async def restart_database(world, rng):
    async with world.claim(lambda: ["the database", world.leader(world.subscribers) and "a worker"]):
        await worst_moment(world.leader(world.subscribers), rng)
        await to_thread(world.postgres.crash)
        await sleep(rng.uniform(*BRIEF))
        await to_thread(world.postgres.start)


@fault(8)
async def cut_database(world, rng):
    async with aim(world, world.subscribers, rng) as replica:
        replica.database.cut()


@fault(3)
async def black_hole_database(world, rng):
    async with aim(world, world.subscribers, rng) as replica:
        with replica.database.black_hole():
            await sleep(rng.uniform(*BRIEF))
