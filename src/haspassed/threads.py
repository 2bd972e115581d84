"""Threads of haspassed's own: reused, never in the way of an exit, and made anew after a fork."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from haspassed import forks

_Result = TypeVar("_Result")
_Job = tuple[Future[Any], Callable[[], Any]]


class Threads(ThreadPoolExecutor):
    """Python waits at exit for the threads of its own pool, so one call that hangs keeps a process alive.

    Nothing of the base class is used: asyncio takes no other type as a loop's default executor.
    """

    def __init__(self, name: str, limit: int | None = None) -> None:
        self._name = name
        self._limit = limit
        self._forget_threads()
        forks.after_a_fork(self._forget_threads)

    def run(self, call: Callable[[], _Result]) -> asyncio.Future[_Result]:
        """Call a function in a thread, with this task's context variables."""
        return asyncio.wrap_future(self.submit(contextvars.copy_context().run, call))

    def submit(self, call: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        job: _Job = Future(), partial(call, *args, **kwargs)
        forks.notice()
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._count == self._limit:
                self._waiting.append(job)
            else:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                inbox.put(job)
                threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
                self._count += 1
        return job[0]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        pass

    def _forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._idle: list[SimpleQueue[_Job]] = []
        self._waiting: deque[_Job] = deque()

    def _serve(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            self._do(*inbox.get(), inbox)

    def _do(self, future: Future[Any], call: Callable[[], Any], inbox: SimpleQueue[_Job]) -> None:
        report: Callable[[], object] = future.cancel
        if future.set_running_or_notify_cancel():
            try:
                report = partial(future.set_result, call())
            except BaseException as error:
                report = partial(future.set_exception, error)
        with self._lock:  # before the report, so that the caller's next job finds this thread free
            if self._waiting:
                inbox.put(self._waiting.popleft())
            else:
                self._idle.append(inbox)
        report()


HANDLERS = Threads("haspassed handler")
WORKERS = Threads("haspassed worker")


class Caller:
    """A thread that waits for a coroutine on another's loop, and meanwhile does what only it can do."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()

    def run(self, call: Callable[[], _Result]) -> asyncio.Future[_Result]:
        future, context = Future[_Result](), contextvars.copy_context()
        context.run(CALLER.set, None)  # the call must not wait for the thread that it is on
        self._jobs.put((future, partial(context.run, call)))
        return asyncio.wrap_future(future)

    def wait(self, coroutine: Coroutine[Any, Any, _Result], loop: asyncio.AbstractEventLoop) -> _Result:
        context = contextvars.copy_context()
        # Django refuses a query on a thread that has a running loop, as an async test's has.
        context.run(CALLER.set, None if asyncio._get_running_loop() else self)
        awaited = context.run(asyncio.run_coroutine_threadsafe, coroutine, loop)
        awaited.add_done_callback(lambda _: self._jobs.put(None))
        try:
            while not awaited.done():
                if (job := self._jobs.get()) and job[0].set_running_or_notify_cancel():
                    self._do(*job)
            return awaited.result()
        finally:
            awaited.cancel()  # after Ctrl-C

    def _do(self, future: Future[Any], call: Callable[[], Any]) -> None:
        try:
            future.set_result(call())
        except KeyboardInterrupt:
            future.set_exception(CancelledError())  # the interrupt itself would end the loop's thread
            raise
        except BaseException as error:
            future.set_exception(error)


CALLER: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("caller", default=None)
