"""Running a subscriber in the background of an ASGI application."""

import asyncio
import logging
from collections.abc import Callable
from typing import Self

from haspassed.subscriber.service import Service

log = logging.getLogger("haspassed.subscriber")

AFTER_REFUSAL = 10


class Lifespan:
    """Runs a subscriber for as long as an ASGI application runs.

    Start-up fails on a bad setting, but does not wait for a broker or a database that is down.
    """

    def __init__(self, make_service: Callable[[], Service | None]) -> None:
        self._make_service = make_service
        self._tasks: list[asyncio.Task[None] | None] = []

    def __call__(self, app: object) -> Self:
        return self

    async def __aenter__(self) -> None:
        service, task = self._make_service(), None
        if service:
            task = asyncio.create_task(self._run(service))
            attempted = [asyncio.create_task(event.wait()) for event in service.attempted]
            try:
                await asyncio.wait([task, *attempted], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                task.cancel()
                raise
            finally:
                for waiting in attempted:
                    waiting.cancel()
            if task.done():
                task.result()
        self._tasks.append(task)

    async def __aexit__(self, *_: object) -> None:
        if task := self._tasks.pop():
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, first: Service) -> None:
        service: Service | None = first
        while service:
            try:
                await service.run()
            except Exception as error:
                if not any(event.is_set() for event in first.attempted):
                    raise
                # The application is serving by now, and nobody would see this task end.
                log.error("the subscriber stopped, and starts again in %d s: %s", AFTER_REFUSAL, error)
            await asyncio.sleep(AFTER_REFUSAL)
            service = self._make_service()
