"""A seeded plan of faults, and carrying it out."""

import asyncio
import logging
import random
import tempfile
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tests.chaos import brokers
from tests.chaos.faults import KINDS
from tests.chaos.record import Record
from tests.chaos.world import Stuck, World, wait_until
from tests.support.postgres import Postgres

LAST = ["leap_every_host_and_rewind", "step_far_and_rewind"]  # they leave handlers far ahead
AT_ONCE = 5
LONGEST_PAUSE = 1.5
# The system must recover unaided this often, so that a later kill cannot hide a replica that is stuck.
ROUND = 25


def plan(seed, count, kinds):
    """Each kind once if there is room, and the rest by weight."""
    rng = random.Random(seed)
    names = rng.sample(kinds, min(count, len(kinds)))
    names += rng.choices(kinds, [KINDS[kind].weight or 1e-9 for kind in kinds], k=count - len(names))
    rng.shuffle(names)
    return sorted(names, key=lambda name: LAST.index(name) if name in LAST else -1)


def run(server, postgres_programs, names, *, seed, nodes=1, flaws=(), until=None, report=lambda text: None):
    """The record of a run of these faults, on servers of its own. It goes on `until` that suffices."""
    record = Record()
    with ExitStack() as stack:
        for library in map(logging.getLogger, ["aiormq", "aio_pika"]):  # each lost connection is a traceback
            stack.callback(library.setLevel, library.level)
            library.setLevel(logging.CRITICAL)
        cluster = stack.enter_context(brokers.start_nodes(server, nodes))
        postgres = stack.enter_context(Postgres(postgres_programs))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="haspassed-chaos-")))
        world = World(cluster, postgres, folder, record, flaws)
        try:
            asyncio.run(_run(world, names, random.Random(seed), until, report))
        except* Stuck as stuck:
            record.incidents += map(str, stuck.exceptions)
        record.broker_logs = {node.name: brokers.read_log(node) for node in cluster}
    return record


async def _run(world, names, rng, until, report):
    record, room = world.record, asyncio.Semaphore(AT_ONCE)

    async def inject(name, own_rng):
        world.note(f"{name} begins")
        await KINDS[name](world, own_rng)
        world.note(f"{name} is over")
        record.faults.append(name)
        report(f"{len(record.faults):4}/{len(names)} {name}")
        room.release()

    async def suffices():
        record.through, record.effects = await world.recovery(), await world.effects()
        return until(record)

    async with world.running(), _reading_effects_at_the_end(world):
        await world.recovery()
        for together in _rounds(names):
            async with asyncio.TaskGroup() as group:
                for name in together:
                    await room.acquire()
                    group.create_task(inject(name, random.Random(rng.random())))
                    await asyncio.sleep(rng.uniform(0, LONGEST_PAUSE))
            record.through = await world.recovery()  # a run that gets stuck is still judged this far
        if until:
            await wait_until("the record has what is looked for", suffices)
        await asyncio.gather(*(replica.terminate() for replica in world.clocks + world.workers))


@asynccontextmanager
async def _reading_effects_at_the_end(world):
    try:
        yield
    finally:
        await asyncio.gather(*(replica.kill() for replica in [world.application, *world.workers]))
        world.record.effects = await world.effects()


def _rounds(names):
    """Faults that may overlap. One that needs a healthy system waits for the end of its round."""
    for start in range(0, len(names), ROUND):
        some = names[start : start + ROUND]
        if together := [name for name in some if not KINDS[name].alone]:
            yield together
        yield from ([name] for name in some if KINDS[name].alone)
