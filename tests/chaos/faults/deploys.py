"""What a team does to its own subscriber: a deploy, its rollback, and a key that kills the process."""

import sys
import time
from asyncio import sleep, to_thread
from subprocess import run

from tests.chaos.expected import DEADLY, EDITIONS
from tests.chaos.faults.aiming import fault
from tests.chaos.record import Deploy
from tests.chaos.replica import ROOT
from tests.chaos.work_checker import DEATHS_BEFORE_A_FAILURE
from tests.chaos.world import APP, Stuck, wait_until
from tests.support.processes import HASPASSED, clean_environment


async def command(world, *arguments):
    environment = clean_environment(**world.operators_environment)
    done = await to_thread(run, arguments, env=environment, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise Stuck(f"{' '.join(arguments[1:])} failed: {done.stderr}")


async def replace(world, replica, edition, rng):
    async with world.claim(lambda: [replica]):
        world.note(f"{replica.name} gets the {edition} edition")
        await replica.terminate()
        await replica.start(CHAOS_EDITION=edition)
        await wait_until(f"{replica.name} is back", lambda: replica.state == "connected")
    await sleep(rng.uniform(1, 5))


async def roll(world, rng, *, back_after=None):
    async with world.claim(lambda: ["a deploy"]):
        was = world.record.deploys[-1].edition if world.record.deploys else "old"
        [other], some = EDITIONS.keys() - {was}, rng.sample(world.subscribers, back_after or 3)
        steps = [(replica, other) for replica in some] + [(replica, was) for replica in some if back_after]
        world.record.deploys.append(Deploy(time.time(), float("inf"), steps[-1][1]))
        for replica, edition in steps:
            await replace(world, replica, edition, rng)
        world.record.deploys[-1] = world.record.deploys[-1]._replace(ended=time.time())


@fault(3)
async def rolling_deploy(world, rng):
    """To the other edition of a schedule, so every second one is a whole rollback."""
    await roll(world, rng)


@fault(2)
async def abandoned_deploy(world, rng):
    await roll(world, rng, back_after=rng.randint(1, 2))


def deadly_key(name):
    async def inject(world, rng):
        key, deaths = f"d{int(time.time())}", []

        async def restart_the_dead():
            for replica in world.subscribers:
                if replica.state == "down":
                    deaths.append(replica)
                    await replica.start()
            return len(deaths) >= DEATHS_BEFORE_A_FAILURE

        await command(world, sys.executable, "-m", "tests.chaos.application", "deadly", name, key)
        await wait_until(f"{name}/{key} has ended three processes", restart_the_dead)
        await world.recovery()
        await command(world, *HASPASSED, "inspect", APP, "--skip", name, "--key", key)

    inject.__name__ = f"{name}_key"
    return inject


for each in DEADLY:
    fault(0.3, alone=True)(deadly_key(each))
