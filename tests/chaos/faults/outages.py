"""Outages that both services share, after which they must catch up in step."""

import time
from asyncio import gather, sleep
from contextlib import asynccontextmanager

from tests.chaos.faults.aiming import down, fault
from tests.chaos.faults.broker import kill_broker
from tests.chaos.world import wait_until


@asynccontextmanager
async def shared(world):
    await wait_until("the second service follows the first", world.is_in_step)
    began = int(time.time()) + 1
    yield
    ended = int(time.time())
    await wait_until("the second service closes its books", lambda: world.has_closed(ended))
    world.record.shared_outages.append((began, ended))


async def return_in_any_order(world, rng):
    for service in rng.sample([world.subscribers, world.receivers], 2):
        await gather(*(replica.start() for replica in service))
        await sleep(rng.uniform(0, 3))


@fault(2, alone=True)
async def outage_of_both_services(world, rng):
    async with shared(world):
        await gather(*(replica.kill() for replica in world.workers))
        await sleep(rng.uniform(6, 10))
        await return_in_any_order(world, rng)


@fault(1, alone=True)
async def outage_of_the_clock(world, rng):
    async with shared(world), down(world.clocks):
        await sleep(rng.uniform(6, 10))


@fault(1, alone=True)
async def outage_of_the_broker(world, rng):
    async with shared(world):
        await kill_broker(world, rng)
