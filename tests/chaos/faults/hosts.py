"""Steps in the time of a clock's host."""

import time
from asyncio import sleep, to_thread
from contextlib import asynccontextmanager

from tests.chaos.checker import MAX_CATCH_UP, SUBSCRIBERS_REFUSE_BEYOND
from tests.chaos.faults.aiming import fault, logged
from tests.chaos.record import Step
from tests.chaos.world import Stuck, wait_until
from tests.support.processes import haspassed


@asynccontextmanager
async def wrong_time(world, error):
    """The leader's host is wrong. Other faults may still hit its process."""
    async with world.claim(lambda: [getattr(world.leader(world.clocks), "host", None)]) as [host]:
        began = time.time()
        world.note(f"stepping {world.leader(world.clocks).name} by {error:+d} s")
        host.set_error(error)
        try:
            yield
        finally:
            host.set_error(0)
            world.record.steps.append(Step(began, time.time(), error))


@fault(4)
async def step_forwards(world, rng):
    async with wrong_time(world, rng.randint(1, 6)):
        await sleep(rng.uniform(1.5, 4))


@fault(5)
async def step_backwards(world, rng):
    async with wrong_time(world, -rng.choice([1, 2, 5, 60, 86400])):
        await sleep(rng.uniform(1.5, 4))


@fault(2)
async def step_past_max_catch_up(world, rng):
    async with wrong_time(world, MAX_CATCH_UP * rng.choice([2, 24 * 365])):
        await sleep(rng.uniform(1.5, 4))


@fault(0, alone=True)
async def step_far_and_rewind(world, rng):
    """Comes last: it leaves the subscribers five minutes ahead, with nothing to do."""
    since, error = time.time(), 2 * SUBSCRIBERS_REFUSE_BEYOND
    async with wrong_time(world, error):
        await wait_until("the wrong clock publishes", lambda: world.recorder.furthest >= since + error)
        await logged(world, "subscriber", "ahead of this host", since)
    await logged(world, "clock", "haspassed rewind", since)
    done = await to_thread(haspassed, "rewind", "--broker", world.nodes[0].url)
    if done.returncode:
        raise Stuck(f"haspassed rewind failed: {done.stderr}")
    world.record.rewinds.append(time.time())
    await sleep(3)
