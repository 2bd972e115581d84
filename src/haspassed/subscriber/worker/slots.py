"""What a worker is running, and how much more it can start."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterable, Sequence
from time import monotonic
from typing import Any

from haspassed.stores.records import Named, WorkRow
from haspassed.stores.store import Store
from haspassed.subscriber.handlers import Handler
from haspassed.subscriber.keys.retries import DEATHS_BEFORE_ALONE
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.subscriber.worker.batches import BatchSize

log = logging.getLogger("haspassed.subscriber")

MOST_HUNG = 8  # of one handler's calls that have overrun their timeout and go on
MOST_STUCK = 100  # of one handler's runs that wait for a lock
MOST_ORDERED_STUCK = 2  # of the ordered runs that wait for a lock in their own transaction
LONG_RUN = 60

Job = Coroutine[Any, Any, None]


class Slots:
    """A worker's running attempts. Each job runs in its own task."""

    is_inline = False

    def __init__(self, store: Store, on_end: Callable[[], object]) -> None:
        self.store = store
        self.attempts: set[Attempt] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self.broken: BaseException | None = None  # the error of a task, for the worker to raise
        self._on_end = on_end
        self._sizes: dict[str, BatchSize] = {}
        self._reported: dict[Attempt, float] = {}

    async def start(self, job: Job) -> None:
        self.tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._end)

    def batch_size(self, handler: Handler) -> BatchSize | None:
        if handler.batch and handler.name not in self._sizes:
            self._sizes[handler.name] = BatchSize(handler.batch)
        return self._sizes.get(handler.name)

    def keep_until_it_ends(self, attempt: Attempt) -> None:
        """Keep tracking a call that overran its timeout, so that its key never runs twice at once."""
        assert attempt.unfinished
        self.attempts.add(attempt)
        attempt.unfinished.add_done_callback(lambda _: self.attempts.discard(attempt))
        handler = attempt.work.handler
        if sum(each.work.handler is handler and bool(each.unfinished) for each in self.attempts) >= MOST_HUNG:
            log.error("%r starts nothing more until one of its %d hung calls ends", handler.name, MOST_HUNG)

    def may_mark_stuck(self, attempt: Attempt) -> bool:
        """Return whether later work may start while this run waits for a lock.

        A waiting run keeps its connection, so only a few ordered runs may wait like this at once.
        """
        stuck = [
            each for each in self.attempts if each.is_locked_out and each.run.session and each.is_ordered
        ]
        return not attempt.is_ordered or len(stuck) < MOST_ORDERED_STUCK

    async def cut_off(self) -> None:
        await asyncio.gather(*(each.run.session.cut_off() for each in self.attempts if each.run.session))

    def report_long_runs(self) -> None:
        """Log each run after a minute, and again each time that its age has doubled."""
        now, earlier = monotonic(), self._reported
        self._reported = {attempt: earlier.get(attempt, LONG_RUN) for attempt in self.attempts}
        for attempt, limit in self._reported.items():
            if (age := now - attempt.since) >= limit:
                log.warning("%s has been running for %.0f s", attempt.run, age)
                self._reported[attempt] = 2 * age

    def gauges(self, locked_rows: Iterable[Named]) -> tuple[Counter[str], dict[str, float]]:
        """Return, by handler, how many keys wait for a lock, and the oldest run's age.

        This is thread-safe.
        """
        attempts, now = sorted(self.attempts.copy(), key=lambda each: -each.since), monotonic()
        locked = Counter(name for name, _ in locked_rows)
        locked.update(attempt.work.handler.name for attempt in attempts if attempt.is_locked_out)
        return locked, {attempt.work.handler.name: now - attempt.since for attempt in attempts}

    def _end(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.broken = task.exception()
            self._on_end()


class OneSlot(Slots):
    """For a fake clock in process: all work is ordered, and runs in the task that moves the clock."""

    is_inline = True

    async def start(self, job: Job) -> None:
        await job


class Room:
    """A snapshot of the free slots, for a step to use in another thread."""

    def __init__(self, slots: Slots, concurrent: frozenset[str]) -> None:
        self.concurrent = frozenset() if slots.is_inline else concurrent
        self.is_empty, self.order_is_taken = True, False
        self._slots = slots
        self._is_closed = False
        self._running: list[Handler] = []
        self._stuck: list[Handler] = []
        self._hung: list[Handler] = []
        for attempt in slots.attempts:
            handler = attempt.work.handler
            if attempt.unfinished:
                self._hung.append(handler)
            elif attempt.is_locked_out:  # with a session it has a connection, and so keeps its slot
                (self._running if attempt.run.session else self._stuck).append(handler)
            else:
                self._running.append(handler)
                self.is_empty = False
                self.order_is_taken |= attempt.is_ordered
                self._is_closed |= attempt.work.rows[0].deaths >= DEATHS_BEFORE_ALONE

    def free(self, handler: Handler, chosen: Sequence[Handler] = ()) -> int:
        """Return how many more runs of a handler may start, besides those already `chosen`."""
        if (
            self._is_closed
            or self._hung.count(handler) >= MOST_HUNG
            or self._stuck.count(handler) >= MOST_STUCK
        ):
            return 0
        if handler.name not in self.concurrent:
            return 1
        others, store = [each for each in (*self._running, *chosen) if each.concurrency], self._slots.store
        free = (handler.concurrency or 0) - others.count(handler)
        if (store.is_ambient or handler.takes_db) and (
            room := store.room(asynchronous=handler.function.is_async)
        ):
            free = min(free, room - sum(store.is_ambient or other.takes_db for other in others))
        return max(0, free)

    def size(self, handler: Handler) -> int:
        sizes = self._slots.batch_size(handler)
        return sizes.wanted() if sizes else 1

    def batches(self, handler: Handler, rows: Sequence[WorkRow]) -> list[list[WorkRow]]:
        """Split rows into batches. Keys that go to a Retry's `then` are batched apart from the others."""
        size, sizes = self.size(handler), self._slots.batch_size(handler)
        if sizes and (sample := sizes.sample(len(rows))) is not None:
            return [[rows[sample]]]
        alike: defaultdict[bool, list[WorkRow]] = defaultdict(list)
        for row in rows:
            alike[bool(row.last_expected)].append(row)
        return [each[start : start + size] for each in alike.values() for start in range(0, len(each), size)]
