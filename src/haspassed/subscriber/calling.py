"""Calling a handler, within its timeout."""

import asyncio
import contextvars
import inspect
import threading
import traceback
from concurrent.futures import Future
from typing import Any

from haspassed.stores.interface import Transaction
from haspassed.subscriber.handlers import Handler


class Overran(TimeoutError):
    """A handler ran past its timeout."""

    def __init__(self, handler: Handler) -> None:
        super().__init__(f"{handler.name} ran past its timeout of {handler.timeout:g} s")


async def call_within_timeout(
    handler: Handler, argument: object, keywords: dict[str, Any], transaction: Transaction | None
) -> None:
    async def interrupt() -> None:
        await asyncio.sleep(handler.timeout or 0)
        if transaction:
            await transaction.interrupt()

    limit, interrupting = asyncio.timeout(handler.timeout), asyncio.create_task(interrupt())
    try:
        async with limit:
            await handler.function(argument, **keywords)
    except Exception as error:
        if limit.expired():
            # These frames hold the interrupted cursor, and SQLite keeps its write lock while that lives.
            traceback.clear_frames((error.__cause__ or error).__traceback__)
            raise Overran(handler) from error.__cause__
        raise
    finally:
        interrupting.cancel()
    if limit.expired():  # it swallowed the cancellation
        raise Overran(handler)


def start_thread(
    handler: Handler, argument: object, keywords: dict[str, Any]
) -> Future[BaseException | None]:
    """Call a plain function. Its thread is a daemon, so that one that hangs cannot keep the process alive."""
    ended: Future[BaseException | None] = Future()
    ended.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result = handler.function(argument, **keywords)
            if inspect.isawaitable(result):
                raise TypeError(f"{handler.name} returned an awaitable: declare it with `async def`")
        except BaseException as error:
            ended.set_result(error)
        else:
            ended.set_result(None)

    name = f"haspassed {handler.name}"
    threading.Thread(target=contextvars.copy_context().run, args=[call], name=name, daemon=True).start()
    return ended


async def wait_for_thread(handler: Handler, thread: Future[BaseException | None]) -> None:
    try:
        async with asyncio.timeout(handler.timeout):
            error = await asyncio.wrap_future(thread)
    except TimeoutError:
        raise Overran(handler) from None
    if error is not None:
        raise error
