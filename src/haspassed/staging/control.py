"""Reading an exchange's simulated time and asking for changes to it, from any process."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from aio_pika.abc import AbstractConnection
from aiormq import spec
from aiormq.abc import AbstractChannel
from aiormq.exceptions import DeliveryError

from haspassed.events.series import choose_series
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import LOST, Broker, describe, is_refusal, plain_errors
from haspassed.rabbitmq.cursor_copy import read_copy
from haspassed.rabbitmq.inbox import Inbox
from haspassed.signals import stop_task
from haspassed.staging.clock import Settings, StagingClock
from haspassed.staging.messages import ORDER, Jump, Order, Reply, State
from haspassed.stepping.link import HandlerFailed

log = logging.getLogger("haspassed.clock")

REPEAT_AFTER = 0.5
MENTION_AFTER = 10
_ERRORS = {"refused": ValueError, "silent": TimeoutError, "failed": HandlerFailed}


@dataclass(frozen=True)
class Simulation:
    """The state of an exchange's simulated time. Instants are seconds since the epoch."""

    now: int | None  # None until time has begun
    running: bool  # whether `haspassed simulate` is running
    speed: float  # simulated seconds for each real one
    jump: Jump | None  # the jump that is under way
    trouble: str | None  # why time cannot move
    subscribers: list[str]
    clocks: int
    series: dict[str, str]

    @classmethod
    def of(cls, state: State, clocks: int) -> "Simulation":
        running = state.paced and clocks > 0
        trouble = "`haspassed simulate` is no longer running" if state.paced else None
        return cls(
            state.now,
            running,
            state.speed if running else 0,
            state.jump if clocks and state.jumping else None,
            state.holding if clocks else trouble,
            state.subscribers,
            clocks,
            state.declarations,
        )

    @property
    def progress(self) -> float | None:
        """How much of the jump is done, from 0 to 1."""
        if self.jump is None or self.now is None:
            return None
        return (self.now - self.jump.start) / max(1, self.jump.end - self.jump.start)


async def read(broker: Broker) -> Simulation | None:
    """Return the simulation's state, which may be a second old.

    Return None on a real clock's exchange, and where no staging clock has run.
    """
    return await broker.once("status", lambda connection: read_on(connection, broker.exchange))


async def read_on(connection: AbstractConnection, exchange: str) -> Simulation | None:
    clocks = await topology.count_simulators(connection, exchange)
    if (
        clocks is None
        or await topology.count_consumers(connection, topology.status_queue(exchange)) is not None
    ):
        return None
    state = await read_copy(connection, topology.simulation(exchange), State, renew=not clocks)
    return Simulation.of(state if isinstance(state, State) else State(), clocks)


async def ask(broker: Broker, order: Order, watch: Callable[[Simulation], None] = lambda _: None) -> State:
    """Carry out an order, through the running `simulate` or else in this process. Return the new state.

    `watch` is called as a jump progresses. Cancelling this call stops the jump where it is. It raises
    ValueError for a refusal, TimeoutError for a silent subscriber, HandlerFailed, or ConnectionError.
    """
    own = Settings(units=order.units or ["day"], zones=order.zones or ["UTC"])
    choose_series(own.units, own.zones)
    async with broker.connect("advance") as connection:
        # Queue for the lease too, so that the order is carried out even if no other clock is running.
        leading = asyncio.create_task(StagingClock(broker, own, only=order.id).serve(connection))
        asking = asyncio.create_task(_follow(connection, broker.exchange, order, watch))
        try:
            await asyncio.wait([leading, asking], return_when=asyncio.FIRST_COMPLETED)
            with plain_errors():
                if not asking.done():
                    await leading  # it ends only by an error
                reply = await asking
        except LOST as error:
            if is_refusal(error):
                raise
            raise ConnectionError(f"lost {broker}: {describe(error)}") from None
        finally:
            for task in asking, leading:
                await stop_task(task)
                with suppress(asyncio.CancelledError):
                    task.exception()  # one lost connection fails both, and is reported once
    if reply.outcome != "done":
        raise _ERRORS[reply.outcome](reply.error)
    return reply.state


async def _follow(
    connection: AbstractConnection, exchange: str, order: Order, watch: Callable[[Simulation], None]
) -> Reply:
    """Send an order and wait for its final reply.

    Resend after each silence, in case a new clock took over.
    """
    await topology.refuse_real_exchange(connection, exchange)
    channel = await connection.channel()
    queue = await topology.declare_private(channel)
    inbox, underlay = await Inbox.consume(queue, no_ack=True), await channel.get_underlay_channel()
    heard, mentioned = monotonic(), False
    while True:
        is_queued = await _send(underlay, topology.simulation(exchange), order, queue.name)
        while messages := await inbox.take(REPEAT_AFTER if is_queued else 0.05):
            heard = monotonic()
            for reply in (Reply.model_validate_json(message.body) for message in messages):
                if reply.outcome not in ("queued", "moving"):
                    return reply
                if reply.state.jump and reply.state.jump.id == order.id:
                    watch(Simulation.of(reply.state, 1))
        if not mentioned and monotonic() - heard > MENTION_AFTER:
            mentioned = True
            log.warning("waiting for the clock of exchange %r, which is busy with another jump", exchange)


async def _send(channel: AbstractChannel, queue: str, order: Order, reply_to: str) -> bool:
    """Publish an order.

    Return False if the broker rejects it, as it does until the clock's queue is ready.
    """
    body, properties = (
        order.model_dump_json().encode(),
        spec.Basic.Properties(message_type=ORDER, reply_to=reply_to),
    )
    try:
        async with asyncio.timeout(order.timeout + MENTION_AFTER):
            outcome = await channel.basic_publish(
                body, routing_key=queue, properties=properties, mandatory=True
            )
    except DeliveryError:
        return False
    except TimeoutError:
        raise ConnectionError("the broker accepts no messages: look for a memory or disk alarm") from None
    return isinstance(outcome, spec.Basic.Ack)
