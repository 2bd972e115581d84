"""Calling a handler: in its transaction, in a thread if it is plain, and within its timeout."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any

from haspassed.signals import is_cancelling
from haspassed.stores.records import FAILED, PENDING, TERMINATED, Conflict
from haspassed.stores.store import BLOCKING, Action, HandlerSession, blocking
from haspassed.subscriber.run import CURRENT, IN_TRANSACTION, Run
from haspassed.threads import HANDLERS

log = logging.getLogger("haspassed.subscriber")

_TIME_TO_UNWIND = 1


class Overran(TimeoutError):
    """A handler ran past its timeout."""


def not_plain(name: str) -> str:
    return (
        f"handler {name!r} is async, and a django:// store takes plain ones, which run inside atomic(): "
        "write it with def, and call async code through async_to_sync"
    )


class HandlerCall:
    """One call of a handler.

    A plain handler begins, runs and commits on one thread. An async handler uses the same code in a task.
    """

    def __init__(
        self,
        run: Run,
        argument: object,
        first: Action[object],
        last: Action[object],
        around: AbstractContextManager[None],
        *,
        in_a_test: bool,
    ) -> None:
        """`first` and `last` are the store's statements in the handler's transaction, if it has one.

        With `in_a_test`, the call runs in the task that moves the fake clock, which anybody may cancel.
        """
        self._first, self._last = first, last
        self._around = around
        self._in_a_test = in_a_test
        self.unfinished: asyncio.Future[Any] | None = None  # an abandoned call that is still running
        self._run = run
        self._argument = argument
        self._began: float | None = None
        self._returned = False
        self._awaiting: asyncio.Future[Any] | None = None  # what a plain handler returned
        self._deciding = threading.Lock()

    async def make(self) -> BaseException | None:
        """Call the handler, and return its error or None. A store error from before the call is raised."""
        function, timeout = self._run.work.function, self._run.work.handler.timeout
        if function.is_async and timeout is None:
            return await self._transact(None)
        loop = asyncio.get_running_loop()
        if function.is_async:
            running: asyncio.Future[BaseException | None] = asyncio.create_task(self._transact(None))
        else:
            in_thread = self._run.session.in_thread if self._run.session else HANDLERS.run
            running = in_thread(lambda: blocking(self._transact)(loop))
        try:
            while not running.done():
                left = timeout
                if timeout and self._began is not None and not self._returned:
                    left = self._began + timeout - monotonic()
                    if left <= 0 and await self._give_up(running, TERMINATED):
                        return Overran(f"{self._run.work.handler.name} ran past its timeout of {timeout:g} s")
                elif timeout and self._run.has_committed and monotonic() > (self._began or 0) + timeout:
                    log.error(
                        "%s has committed, and a hook runs past its timeout; later work goes on", self._run
                    )
                    self.unfinished = running
                    return None
                await asyncio.wait([running], timeout=left)
        except asyncio.CancelledError:
            await self._give_up(running, FAILED)
            raise
        return running.result()

    async def _give_up(self, running: asyncio.Future[Any], status: str) -> bool:
        with self._deciding:
            if self._returned:
                return False
            self._run.status = status
        task = running if self._run.work.function.is_async else self._awaiting
        if task:
            task.cancel()
        if self._run.session:
            await self._run.session.cut_off()
        if task:
            await asyncio.wait([running], timeout=_TIME_TO_UNWIND)
        self.unfinished = None if running.done() else running
        return True

    async def _transact(self, loop: asyncio.AbstractEventLoop | None) -> BaseException | None:
        run, session = self._run, self._run.session
        if session is None:
            return await self._call(loop, None)
        run.unlocked, run.thread = threading.Event(), threading.get_ident()
        IN_TRANSACTION.add(run)
        try:
            await session.begin(self._first)
            return await self._call(loop, session)
        finally:
            try:
                await session.close()
            finally:
                IN_TRANSACTION.discard(run)
                run.unlocked.set()

    async def _call(
        self, loop: asyncio.AbstractEventLoop | None, session: HandlerSession | None
    ) -> BaseException | None:
        run, call = self._run, self._run.work.function.call
        keywords = {"db": session.db} if session and run.work.function.takes_db else {}
        if run.status != PENDING:
            return None
        if run.work.slot and run.work.slot.is_missed():
            raise Conflict
        self._began = monotonic()
        token = CURRENT.set(run)
        try:
            with self._around:
                if loop is None:
                    await self._call_in_this_task(call, keywords)
                else:
                    self._call_plainly(loop, call, keywords)
                if run.status == TERMINATED:  # so that no `around` takes it for a success
                    raise Overran(f"{run.work.handler.name} ran past its timeout")
            with self._deciding:
                self._returned = run.status == PENDING
            if session and self._returned:
                await session.commit(self._last)  # which can fail for what the handler wrote
        except BaseException as error:
            is_interruption = self._is_interruption(error, in_loop=loop is None)
            if run.status != TERMINATED:
                run.status = FAILED
            if is_interruption:
                # These frames may hold an interrupted cursor, for which SQLite keeps its write lock.
                traceback.clear_frames(error.__traceback__)
                raise
            return error
        finally:
            CURRENT.reset(token)
        return None

    async def _call_in_this_task(self, call: Any, keywords: dict[str, Any]) -> None:
        task = asyncio.current_task()
        assert task
        before = task.cancelling()
        try:
            try:
                result = call(self._argument, **keywords)
                if inspect.isawaitable(result):
                    await result
            finally:
                if task.cancelling() > before:
                    # Receive a cancellation that is still on its way. From Python 3.13, `uncancel` drops it.
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            before = task.cancelling() if self._in_a_test else before
            raise
        finally:
            if self._was_stopped():  # even if the handler has swallowed its cancellation
                raise asyncio.CancelledError
            while task.cancelling() > before:  # on Python 3.11 a TaskGroup whose child failed leaves one
                task.uncancel()

    def _was_stopped(self) -> bool:
        return self._run.is_stopped or self._run.status in (FAILED, TERMINATED)

    def _is_interruption(self, error: BaseException, *, in_loop: bool) -> bool:
        """Return whether an error should stop the worker.

        A handler's stray exit or cancellation should not.
        """
        if isinstance(error, asyncio.CancelledError):
            return in_loop and (self._was_stopped() or (self._in_a_test and is_cancelling()))
        if self._in_a_test:
            return not isinstance(error, Exception | SystemExit)
        return isinstance(error, KeyboardInterrupt | GeneratorExit)

    def _call_plainly(self, loop: asyncio.AbstractEventLoop, call: Any, keywords: dict[str, Any]) -> None:
        token = BLOCKING.set(False)  # the handler may run a loop of its own
        try:
            result = call(self._argument, **keywords)
            if inspect.isawaitable(result):  # as from a plain decorator around an `async def`
                if self._run.session and not keywords:
                    getattr(result, "close", list)()
                    raise TypeError(not_plain(self._run.work.handler.name))
                asyncio.run_coroutine_threadsafe(self._await(result), loop).result()
        except SystemExit as exited:  # as a management command ends. In a thread, no signal can raise it.
            if exited.code not in (0, None):
                raise
        finally:
            BLOCKING.reset(token)

    async def _await(self, awaitable: Awaitable[object]) -> None:
        self._awaiting = asyncio.ensure_future(awaitable)
        if self._run.status != PENDING:
            self._awaiting.cancel()
        await self._awaiting
