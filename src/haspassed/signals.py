"""Stopping: by a signal, and by cancellation."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from haspassed.threads import Threads

_DEFAULT_EXECUTOR = Threads("asyncio")


def run_until_signal(service: Coroutine[Any, Any, object]) -> None:
    """Run a coroutine. SIGTERM and SIGINT cancel it, and that is a clean end.

    Unlike `asyncio.run` it then returns, also if a thread is stuck or a task ignores its cancellation.
    """

    async def main() -> None:
        task = asyncio.ensure_future(service)
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGINT:
                # A terminal and a supervisor may both signal; the second must not cut the clean-up short.
                loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DEFAULT_EXECUTOR)
    try:
        loop.run_until_complete(main())
    finally:
        if left := [task for task in asyncio.all_tasks(loop) if task.cancel()]:
            loop.run_until_complete(asyncio.wait(left, timeout=1))
        loop.run_until_complete(asyncio.wait([loop.create_task(loop.shutdown_asyncgens())], timeout=1))
        loop.close()


async def stop_task(task: asyncio.Task[Any]) -> None:
    """End a task that talks to a broker. On Python 3.11, aiormq's wait_for can swallow a cancellation."""
    while task.cancel():
        await asyncio.wait([task], timeout=4)


def is_cancelling() -> bool:
    """Whether this task is being cancelled, as against something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
