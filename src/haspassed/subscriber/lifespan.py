"""A subscriber in the background of an ASGI application."""

import asyncio
import logging
from collections.abc import Callable
from typing import Self

from haspassed.subscriber.runner import Runner

log = logging.getLogger("haspassed.subscriber")

AFTER_REFUSAL = 10


class Lifespan:
    """Start-up fails on a bad setting. It does not wait for a broker or a database that is down."""

    def __init__(self, make_runner: Callable[[], Runner | None]) -> None:
        self._make_runner = make_runner
        self._tasks: list[asyncio.Task[None] | None] = []

    def __call__(self, app: object) -> Self:
        return self

    async def __aenter__(self) -> None:
        runner, task = self._make_runner(), None
        if runner:
            task = asyncio.create_task(self._run(runner))
            attempted = asyncio.create_task(runner.attempted.wait())
            try:
                await asyncio.wait([task, attempted], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                task.cancel()
                raise
            finally:
                attempted.cancel()
            if task.done():
                task.result()
        self._tasks.append(task)

    async def __aexit__(self, *_: object) -> None:
        if task := self._tasks.pop():
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, first: Runner) -> None:
        runner: Runner | None = first
        while runner:
            try:
                await runner.run()
            except Exception as error:
                if not first.attempted.is_set():
                    raise
                # The application is serving by now, and nobody would see this task end.
                log.error("the subscriber stopped, and starts again in %d s: %s", AFTER_REFUSAL, error)
            await asyncio.sleep(AFTER_REFUSAL)
            runner = self._make_runner()
