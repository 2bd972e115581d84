"""Stopping: by a signal, and by cancellation."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def run_until_signal(service: Coroutine[Any, Any, object]) -> None:
    """Run a coroutine. SIGTERM and SIGINT cancel it, and that is a clean end."""

    async def main() -> None:
        task = asyncio.ensure_future(service)
        if threading.current_thread() is threading.main_thread():
            loop = asyncio.get_running_loop()
            for number in signal.SIGTERM, signal.SIGINT:
                # A terminal and a supervisor may both signal; the second must not cut the clean-up short.
                loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())


def is_cancelling() -> bool:
    """Whether this task is being cancelled, as against something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
