"""Resetting simulated subscribers: their stores, their queues and, once none is left, the time."""

import logging
from collections.abc import Sequence

from aio_pika.abc import AbstractConnection

from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import Broker
from haspassed.staging import control
from haspassed.staging.mailbox import refuse_running
from haspassed.staging.messages import Order, State
from haspassed.stores.store import Transaction
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.worker.link import describe_trouble

log = logging.getLogger("haspassed.clock")


async def check(broker: Broker, subscribers: Sequence[Subscriber]) -> None:
    """Raise if the reset would be refused. This changes nothing."""

    async def look(connection: AbstractConnection) -> None:
        await topology.refuse_real_exchange(connection, broker.exchange)
        await refuse_running(connection, broker.exchange, [each.name for each in subscribers])

    await broker.once("reset", look)
    for subscriber in subscribers:
        await _visit(subscriber, erase=False)


async def reset(broker: Broker, subscribers: Sequence[Subscriber]) -> State:
    """Reset subscribers' queues and stores. If this is interrupted, it is safe to run it again."""
    await check(broker, subscribers)
    # The queues go first: an empty store beside a queue of old ticks would run them all.
    state = await control.ask(broker, Order(reset=[each.name for each in subscribers]))
    for subscriber in subscribers:
        await _visit(subscriber, erase=True)
    return state


async def _visit(subscriber: Subscriber, *, erase: bool) -> None:
    name, store = subscriber.name, runtime_of(subscriber).access.store

    def has_begun(tx: Transaction) -> bool:
        progress = tx.progress()
        # Keys can be started before a worker has marked the store, but only on the real clock.
        is_real = not progress.simulated if progress else bool(tx.names() or tx.outbox(1))
        if is_real:
            raise ValueError(f"the store of {name!r} follows the real clock, and is never reset")
        return progress is not None

    def begin_anew(tx: Transaction) -> None:
        has_begun(tx)
        tx.erase()
        tx.follow(True)

    try:
        if await store.read(name, has_begun):
            if erase:
                await store.write(name, begin_anew)
        elif erase:
            log.warning("the store of %r was empty: if the subscriber has run, it used another store", name)
    except ValueError:
        raise
    except Exception as error:
        raise OSError(f"{name} was not reset, as {describe_trouble(error)}") from None
    finally:
        await store.close()
