"""The exchange and the queues.

RabbitMQ refuses to declare an existing queue with other arguments, so these are a stored format:
changing one takes a migration. It compares only the arguments that it knows, and AMQP cannot read them
back, so `x-haspassed-version` is a label for people and refuses nothing.
"""

from contextlib import suppress

from aio_pika import ExchangeType
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractQueue
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity, ChannelPreconditionFailed
from pamqp.commands import Queue
from pamqp.common import FieldTable

from haspassed.rabbitmq.connection import BrokerRefused, describe

_QUORUM: FieldTable = {
    "x-haspassed-version": 1,
    "x-queue-type": "quorum",
    # RabbitMQ 4 drops a message after 20 deliveries, and 3.10 reads -1 as "at once".
    "x-delivery-limit": 1_000_000_000,
}
LEASE_ARGUMENTS: FieldTable = {**_QUORUM, "x-single-active-consumer": True}
STATUS_ARGUMENTS: FieldTable = {**_QUORUM, "x-max-length": 1}
# Always empty, and consumed by every replica: RabbitMQ 4 counts only the lease's active consumer.
REPLICAS_ARGUMENTS = STATUS_ARGUMENTS
# The oldest messages are dropped, which loses nothing: the newest says all that they did.
SUBSCRIBER_ARGUMENTS: FieldTable = {**LEASE_ARGUMENTS, "x-max-length": 1000, "x-overflow": "drop-head"}
# No event says what another did, so this one has no limit, and under a policy's limit it refuses.
EVENTS_ARGUMENTS: FieldTable = {**LEASE_ARGUMENTS, "x-overflow": "reject-publish"}

# Deleting the exchange deletes a binding and tells nobody, so a queue this long silent is bound again.
REBIND_AFTER = 5.0


# No exchange or subscriber has a colon in its name, so the clock's queues collide with none.
def lease_queue(exchange: str) -> str:
    return f"{exchange}:lease"


def status_queue(exchange: str) -> str:
    return f"{exchange}:status"


def replicas_queue(exchange: str) -> str:
    return f"{exchange}:replicas"


def clock_queues(exchange: str) -> list[str]:
    return [lease_queue(exchange), status_queue(exchange), replicas_queue(exchange)]


def simulation(exchange: str) -> str:
    """The staging clock's lease, and the stem of its status and replicas queues."""
    return f"{exchange}:simulation"


def simulation_queues(exchange: str) -> list[str]:
    return [stem := simulation(exchange), status_queue(stem), replicas_queue(stem)]


def subscriber_queue(exchange: str, subscriber: str) -> str:
    return f"{exchange}.{subscriber}"


def events_exchange(exchange: str) -> str:
    return f"{exchange}:events"


def events_queue(exchange: str, subscriber: str) -> str:
    return f"{subscriber_queue(exchange, subscriber)}:events"


async def declare_exchange(connection: AbstractConnection, name: str) -> None:
    channel = await connection.channel()
    try:
        await channel.declare_exchange(name, ExchangeType.TOPIC, durable=True)
    except ChannelPreconditionFailed as error:
        raise BrokerRefused(
            f"exchange {name!r} exists and is not a durable topic exchange: "
            f"delete it or choose another name ({describe(error)})"
        ) from None
    await channel.close()


async def declare_clock_queues(
    channel: AbstractChannel, stem: str, lease: str | None = None
) -> tuple[AbstractQueue, AbstractQueue]:
    """Make and give the two that a replica consumes: the replicas queue and the lease."""
    return (
        await channel.declare_queue(replicas_queue(stem), durable=True, arguments=REPLICAS_ARGUMENTS),
        await channel.declare_queue(lease or lease_queue(stem), durable=True, arguments=LEASE_ARGUMENTS),
    )


async def listen_to_all(connection: AbstractConnection, queue: AbstractQueue, exchange: str) -> None:
    """Bind a queue to every message. A listener may lack the right to make the exchange."""
    with suppress(ChannelAccessRefused):
        await declare_exchange(connection, exchange)
    await queue.bind(exchange, "#")


async def declare_private(channel: AbstractChannel) -> AbstractQueue:
    return await channel.declare_queue(exclusive=True)


async def refuse_real_exchange(connection: AbstractConnection, exchange: str) -> None:
    for kind, queue in ("lease", lease_queue(exchange)), ("status", status_queue(exchange)):
        if await count_consumers(connection, queue) is not None:
            raise BrokerRefused(
                f"exchange {exchange!r} belongs to a real clock, whose {kind} queue is there: "
                "give simulated time an exchange of its own. If that clock ran there by mistake, delete the "
                f"queues {lease_queue(exchange)} and {status_queue(exchange)}"
            )


async def refuse_staging_exchange(connection: AbstractConnection, exchange: str) -> None:
    """Where a real clock has run too, it is the staging clock that gives way."""
    if await count_simulators(connection, exchange) is None:
        return
    if await count_consumers(connection, lease_queue(exchange)) is None:
        raise BrokerRefused(
            f"exchange {exchange!r} belongs to a staging clock, whose queues are there: give the real clock "
            "an exchange of its own. If that clock ran there by mistake, delete the queues "
            f"{', '.join(simulation_queues(exchange))}"
        )


async def count_simulators(connection: AbstractConnection, exchange: str) -> int | None:
    """None when no staging clock has run there. A user with no rights to one is told the same."""
    with suppress(ChannelAccessRefused):
        return await count_consumers(connection, replicas_queue(simulation(exchange)))
    return None


async def count_consumers(connection: AbstractConnection, queue: str) -> int | None:
    """How many consume a queue; None when there is no such queue."""
    found = await find_queue(connection, queue)
    return None if found is None else found.consumer_count


async def find_queue(connection: AbstractConnection, queue: str) -> Queue.DeclareOk | None:
    channel = await connection.channel()
    try:
        found = await channel.declare_queue(queue, passive=True)
    except ChannelNotFoundEntity:
        return None
    await channel.close()
    return found.declaration_result
