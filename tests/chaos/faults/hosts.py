"""Steps in the time of a host."""

import time
from asyncio import sleep, to_thread
from contextlib import asynccontextmanager

from tests.chaos.checker import ACCEPT_LEAP_AFTER, LEAP, MAX_CATCH_UP, SETTLING, SUBSCRIBERS_REFUSE_BEYOND
from tests.chaos.faults.aiming import fault, logged
from tests.chaos.record import Step
from tests.chaos.replica import Host
from tests.chaos.world import Stuck, wait_until
from tests.support.processes import haspassed

FAR = 2 * SUBSCRIBERS_REFUSE_BEYOND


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
        hit = [clock for clock in world.clocks + world.subscribers if clock.host in claimed]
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
            world.record.steps.append(Step(began, time.time(), error, hit[-1] in world.subscribers))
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


async def rewind(world, since):
    await logged(world, "clock", "haspassed rewind", since)
    done = await to_thread(haspassed, "rewind", "--broker", world.nodes[0].url)
    if done.returncode:
        raise Stuck(f"haspassed rewind failed: {done.stderr}")
    world.record.rewinds.append(time.time())
    await sleep(3)


@fault(0, alone=True)
async def step_far_and_rewind(world, rng):
    """A leap of the clocks' hosts that stands until it is believed."""
    await world.application.kill()
    since = time.time()
    async with wrong_time(world, FAR, world.clocks):
        await wait_until("the wrong clock publishes", lambda: world.recorder.furthest >= since + FAR)
        await logged(world, "subscriber", "ahead of this host", since)
    await rewind(world, since)


@fault(0, alone=True)
async def leap_every_host_and_rewind(world, rng):
    """The subscriber believes it too. Keys that are started once the hosts are right must wait their time."""
    await world.application.kill()
    for replica in world.subscribers:
        await replica.terminate()
        replica.host = Host(world.folder / replica.name)
        await replica.start(CHAOS_HOST_ERROR=str(replica.host.file))
    await world.recovery()
    since = time.time()
    async with wrong_time(world, FAR, world.clocks + world.subscribers):
        await wait_until("the subscriber hears the wrong time", lambda: world.has_heard(since + FAR))
    await world.application.start()
    settled = time.time() + SETTLING
    await wait_until("a key is started", lambda: world.has_started_a_key(settled))
    await sleep(3)
    await rewind(world, since)
    # Until the correction has stood too, the clocks would take the same leap for a return to the right time.
    await sleep(world.record.steps[-1].ended + ACCEPT_LEAP_AFTER + 5 - time.time())
