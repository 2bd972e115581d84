"""A running subscriber: a worker, and a source of time for it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from haspassed.names import check_name, is_local
from haspassed.signals import stop_task
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.local import LocalCarrier, LocalTime, read_guards
from haspassed.subscriber.ticks.checks import TickChecks
from haspassed.subscriber.worker import Worker

log = logging.getLogger("haspassed.subscriber")


class TimeSource(Protocol):
    attempted: asyncio.Event

    @property
    def trouble(self) -> str | None: ...

    async def run(self) -> None: ...


class Service:
    def __init__(self, worker: Worker, source: TimeSource, grace: float) -> None:
        self._worker = worker
        self._source = source
        self._grace = grace

    def not_ready(self) -> str | None:
        return self._worker.link.trouble or self._source.trouble

    @property
    def attempted(self) -> list[asyncio.Event]:
        """One is set once it listens, or has found the broker or the store out of reach."""
        return [self._source.attempted, self._worker.link.had_trouble]

    async def run(self) -> None:
        try:
            if gone := await self._worker.link.persist(self._worker.open, fatal=ValueError):
                log.warning(
                    "state is kept for names that are no longer declared, and nothing runs for it: %s. "
                    "Declare the handler with its old name=, or use `haspassed manage APP` "
                    "to `rename` its keys or `forget` it",
                    gone,
                )
            await self._listen_and_work()
        finally:
            await self._worker.link.store.close()

    async def _listen_and_work(self) -> None:
        listening, working = (
            asyncio.create_task(self._source.run()),
            asyncio.create_task(self._worker.serve()),
        )
        try:
            await asyncio.wait([listening, working], return_when=asyncio.FIRST_COMPLETED)
            await (listening if listening.done() else working)  # neither ends but by an error
        finally:
            self._worker.stop()
            await asyncio.wait([working], timeout=max(self._grace, 0.1))
            if working.cancel():
                log.warning(
                    "the work in hand did not finish in %g s, and is rolled back unless it has committed",
                    self._grace,
                )
            await self._worker.close()
            await stop_task(listening)  # last, as a replica of 0.1 starts on all work once it has the queue


def make_service(
    name: str, make_worker: Callable[..., Worker], url: str, exchange: str, checks: TickChecks, grace: float
) -> Service:
    """`make_worker` takes the carrier of its events."""
    if is_local(url):
        exchange, guards = check_name("exchange", exchange), read_guards(url)
        worker = make_worker(carrier=LocalCarrier(exchange))
        if worker.simulated:
            raise ValueError(
                f"subscriber {name!r} is simulated, and local:// is the host's own time: "
                "leave simulated off, or give it the RabbitMQ of a fake clock"
            )
        return Service(worker, LocalTime(EventInbox(worker, checks.dropped), exchange, guards), grace)
    from haspassed.rabbitmq.connection import Broker
    from haspassed.subscriber.broker_time import BrokerTime
    from haspassed.subscriber.events.broker import BrokerCarrier

    broker = Broker(url, exchange)
    worker = make_worker(carrier=(carrier := BrokerCarrier(broker, name)))
    return Service(worker, BrokerTime(worker, broker, checks, carrier), grace)
