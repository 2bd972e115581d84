"""Faults of RabbitMQ and its queues."""

import asyncio
import json
import time
from asyncio import sleep, to_thread
from contextlib import asynccontextmanager

import aio_pika

from tests.chaos import brokers
from tests.chaos.faults.aiming import BRIEF, down, fault, logged, worst_moment
from tests.chaos.record import Loss
from tests.chaos.world import EXCHANGE, wait_until
from tests.support.processes import haspassed

LEASE, STATUS, SUBSCRIBER_QUEUE = f"{EXCHANGE}:lease", f"{EXCHANGE}:status", f"{EXCHANGE}.ledger"
BROKER = "the broker"
# RabbitMQ can lose a queue that was declared just before it is killed.
QUEUE_IS_SAFE = 3
BASIC_GET = bytes([0, 60, 0, 70])


@asynccontextmanager
async def leaders_node(world, rng):
    async with world.claim(lambda: [BROKER, world.leader() and "a leader"]):
        leader = await worst_moment([world.leader()], rng)
        yield next(node for node in world.nodes if node.port == leader.network.upstream)


async def reboot(world, node, stop):
    world.note(f"stopping {node.name}")
    await stop
    await to_thread(node.start)
    world.note(f"{node.name} is up")
    await sleep(QUEUE_IS_SAFE)


@fault(4)
async def kill_broker(world, rng):
    async with leaders_node(world, rng) as node:
        await reboot(world, node, to_thread(node.kill))


@fault(2)
async def restart_broker(world, rng):
    async with leaders_node(world, rng) as node:
        await reboot(world, node, to_thread(brokers.shut_down, node))


@fault(4, cluster=True)
async def kill_a_queues_node(world, rng):
    async with world.claim(lambda: [BROKER]):
        queue = rng.choice([LEASE, LEASE, SUBSCRIBER_QUEUE, "recorder"])
        node = await to_thread(brokers.node_that_leads, world.nodes, queue)
        await reboot(world, node, to_thread(node.kill))


async def partition(world, node, others, rng):
    noticed = rng.random() < 0.5
    world.note(f"parting {node.name} from {len(others)} nodes, {'with a reset' if noticed else 'in silence'}")
    with world.links.partition(node, others, noticed=noticed):
        await sleep(rng.choice([3, 8, 2 * brokers.NET_TICKTIME]))
    await sleep(QUEUE_IS_SAFE)


@fault(5, cluster=True)
async def partition_the_leaders_node(world, rng):
    """The leading clock stays connected to a node that is in the minority."""
    async with leaders_node(world, rng) as node:
        await partition(world, node, [each for each in world.nodes if each is not node], rng)


@fault(5, cluster=True)
async def partition_a_queues_node(world, rng):
    async with world.claim(lambda: [BROKER]):
        queue = rng.choice([LEASE, LEASE, STATUS, SUBSCRIBER_QUEUE, "recorder"])
        node = await to_thread(brokers.node_that_leads, world.nodes, queue)
        await partition(world, node, [each for each in world.nodes if each is not node], rng)


@fault(2, cluster=True)
async def partition_two_nodes(world, rng):
    """Both still reach the third."""
    async with world.claim(lambda: [BROKER]):
        node, other = rng.sample(world.nodes, 2)
        await partition(world, node, [other], rng)


async def set_policy(world, definition):
    """On all of haspassed's queues. It stands, under all other faults, until the next one replaces it."""
    world.note(f"the policy is {definition}")
    arguments = "hosted", f"^{EXCHANGE}[:.]", json.dumps(definition), "--apply-to", "quorum_queues"
    await to_thread(world.nodes[0].control, "set_policy", *arguments)


@fault(2)
async def policy_that_rejects(world, rng):
    async with world.claim(lambda: [BROKER]):
        await set_policy(world, {"overflow": "reject-publish"} | rng.choice([{}, {"delivery-limit": 5}]))


@fault(1)
async def policy_that_limits_deliveries(world, rng):
    """Each `status` is a delivery of the cursor's copy, which is then all that is left."""
    async with world.claim(lambda: [BROKER, *world.clocks]):
        await set_policy(world, {"delivery-limit": 5})
        async with down(world.clocks):
            for _ in range(7):
                await to_thread(haspassed, "status", "--broker", world.nodes[0].url)
            await delete(world, LEASE)
        await sleep(QUEUE_IS_SAFE)


@fault(1)
async def policy_that_changes_nothing(world, rng):
    async with world.claim(lambda: [BROKER]):
        await set_policy(world, {"overflow": "drop-head"})


@fault(2)
async def memory_alarm(world, rng):
    node = rng.choice(world.nodes)

    def alarms():
        return brokers.read_log(node).count("memory resource limit alarm set")

    async with world.claim(lambda: [BROKER]):
        before = alarms()
        await to_thread(node.control, "set_vm_memory_high_watermark", "absolute", "1MB")
        await wait_until("the broker raises its alarm", lambda: alarms() > before)
        await sleep(rng.choice([2, 6, 18]))
        await to_thread(node.control, "set_vm_memory_high_watermark", "0.6")


async def delete(world, queue):
    await world.administer(lambda channel: channel.queue_delete(queue))


async def purge(world, queue):
    async def action(channel):
        await (await channel.get_queue(queue)).purge()

    await world.administer(action)


@fault(3)
async def full_queue_that_refuses(world, rng):
    """Another team's queue, which makes the broker nack every tick."""

    async def bind(channel):
        limits = {"x-max-length": 0, "x-overflow": "reject-publish"}
        await (await channel.declare_queue("full", durable=True, arguments=limits)).bind(EXCHANGE, "#")

    async with world.claim(lambda: [BROKER]):
        await world.administer(bind)
        since = time.time()
        await logged(world, "clock", "nacked", since)
        await sleep(rng.uniform(*BRIEF))
        await delete(world, "full")


@fault(2)
async def full_subscriber_queue(world, rng):
    """Old ticks push the waiting ones out of the subscriber's bounded queue."""

    async def flood(channel):
        old = aio_pika.Message(world.record.deliveries[0].body.encode())
        publishes = (channel.default_exchange.publish(old, SUBSCRIBER_QUEUE) for _ in range(1100))
        await asyncio.gather(*publishes, return_exceptions=True)  # a policy may have the last ones refused

    async with world.claim(lambda: [BROKER, *world.subscribers]), down(world.subscribers):
        await sleep(2)
        await world.administer(flood)


@fault(2)
async def delete_subscriber_queue(world, rng):
    async with world.claim(lambda: [BROKER]):
        await delete(world, SUBSCRIBER_QUEUE)
        await sleep(QUEUE_IS_SAFE)


@fault(4)
async def purge_lease(world, rng):
    async with leaders_node(world, rng):
        await purge(world, LEASE)


@fault(2)
async def purge_unheld_lease(world, rng):
    """With no leader to hold the checkpoint, a purge really takes it."""
    async with world.claim(lambda: [BROKER, *world.clocks, world.leader()]), down(world.clocks):
        await sleep(1)
        await purge(world, LEASE)


@fault(5)
async def delete_lease(world, rng):
    async with leaders_node(world, rng):
        await delete(world, LEASE)
        await sleep(QUEUE_IS_SAFE)


@fault(1)
async def delete_lease_while_the_copy_is_read(world, rng):
    """The status queue looks empty while a reader holds its message, and this reader stalls."""
    reader, *others = world.clocks
    async with world.claim(lambda: [BROKER, *world.clocks]):
        await asyncio.gather(*(clock.kill() for clock in world.clocks))
        await delete(world, LEASE)
        await reader.start()
        await reader.network.has_sent(BASIC_GET, seconds=15)
        with reader.network.black_hole():
            for clock in others:
                await clock.start()
            await sleep(8)


@fault(1, alone=True)
async def destroy_cursor(world, rng):
    after = world.recorder.reached
    async with down(world.clocks):
        await delete(world, LEASE)
        await delete(world, STATUS)
        await sleep(2)
    await world.recovery()
    world.record.losses.append(Loss(after, time.time()))
    await sleep(QUEUE_IS_SAFE)
