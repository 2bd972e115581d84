"""A running subscriber: a worker, and a source of time for it."""

import asyncio
import logging
from typing import Protocol

from haspassed.signals import stop_task
from haspassed.subscriber.worker.worker import Worker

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
        """One of these events is set once the service listens, or cannot reach the broker or the store."""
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
                    "the running work did not finish in %g s, and is rolled back unless it has committed",
                    self._grace,
                )
            await self._worker.close()
            await stop_task(listening)
