"""Steps in the time of a clock's host."""

import time
from asyncio import sleep, to_thread
from contextlib import asynccontextmanager

from tests.chaos.checker import ACCEPT_LEAP_AFTER, LEAP, MAX_CATCH_UP, SUBSCRIBERS_REFUSE_BEYOND
from tests.chaos.faults.aiming import fault, logged
from tests.chaos.record import Step
from tests.chaos.world import Stuck, wait_until
from tests.support.processes import haspassed


@asynccontextmanager
async def wrong_time(world, error, clocks=None):
    """The host of the leader, or those of `clocks`, are wrong.

    Other faults may still hit their processes, but not in a leap: one that starts after it cannot see it.
    """

    def choose():
        chosen = clocks or [world.leader()]
        hosts = [getattr(clock, "host", None) for clock in chosen]
        return hosts + chosen if LEAP < error <= MAX_CATCH_UP else hosts

    async with world.claim(choose) as claimed:
        hit = [clock for clock in world.clocks if clock.host in claimed]
        if LEAP < error <= MAX_CATCH_UP:
            await wait_until(
                "the clocks have started", lambda: all(clock.state != "starting" for clock in hit)
            )
        began = time.time()
        for clock in hit:
            world.note(f"stepping {clock.name} by {error:+d} s")
            clock.host.set_error(error)
        try:
            yield
        finally:
            for clock in hit:
                clock.host.set_error(0)
            world.record.steps.append(Step(began, time.time(), error))
        await sleep(2)  # a clock looks at its host every second, and must see that this step is over


@fault(4)
async def step_forwards(world, rng):
    async with wrong_time(world, rng.randint(1, 6)):
        await sleep(rng.uniform(1.5, 4))


@fault(5)
async def step_backwards(world, rng):
    async with wrong_time(world, -rng.choice([1, 2, 5, 60, 86400])):
        await sleep(rng.uniform(1.5, 4))


@fault(4)
async def leap_leader(world, rng):
    async with wrong_time(world, rng.randint(LEAP + 5, MAX_CATCH_UP - 100)):
        await sleep(rng.uniform(1.5, ACCEPT_LEAP_AFTER / 2))


@fault(2)
async def leap_every_clock(world, rng):
    async with wrong_time(world, rng.randint(LEAP + 5, MAX_CATCH_UP - 100), world.clocks):
        await sleep(rng.uniform(1.5, ACCEPT_LEAP_AFTER * 0.75))


@fault(2)
async def step_past_max_catch_up(world, rng):
    async with wrong_time(world, MAX_CATCH_UP * rng.choice([2, 24 * 365])):
        await sleep(rng.uniform(1.5, 4))


@fault(0, alone=True)
async def step_far_and_rewind(world, rng):
    """A leap that stands until it is believed. It comes last, as it leaves the subscribers far ahead."""
    await world.application.kill()
    since, error = time.time(), 2 * SUBSCRIBERS_REFUSE_BEYOND
    async with wrong_time(world, error, world.clocks):
        await wait_until("the wrong clock publishes", lambda: world.recorder.furthest >= since + error)
        await logged(world, "subscriber", "ahead of this host", since)
    await logged(world, "clock", "haspassed rewind", since)
    done = await to_thread(haspassed, "rewind", "--broker", world.nodes[0].url)
    if done.returncode:
        raise Stuck(f"haspassed rewind failed: {done.stderr}")
    world.record.rewinds.append(time.time())
    await sleep(3)
