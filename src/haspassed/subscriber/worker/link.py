"""A worker's access to its store, with retries and limits on connections."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic

from haspassed.masking import printable
from haspassed.stores.records import Change, HistoryRow, Locked, Named
from haspassed.stores.store import Action, Commit, Result, Store
from haspassed.subscriber.worker.write_gaps import WriteGaps

log = logging.getLogger("haspassed.subscriber")

CONNECTIONS = 6  # and one for the heartbeat
OUTCOMES_AT_ONCE = 3  # and one more for outcomes that have had to wait for a lock
FIRST_DELAY = 0.1  # after an error of the store. It doubles, up to a second.
LONGEST_FINISH = 60  # for one statement, which may be a handler's cancel of a large group


class CallFailed(Exception):
    """A handler's call, or its calendar, has raised at the commit. The cause is that error."""


@dataclass
class _Finished:
    changes: Sequence[Change]
    runs: Sequence[HistoryRow]
    done: set[Named] | None = None


class StoreLink:
    """Runs a worker's statements. With `persistent`, `work` and `persist` retry until the store succeeds."""

    def __init__(self, subscriber: str, store: Store, *, persistent: bool) -> None:
        self.subscriber = subscriber
        self.store = store
        self.worker = secrets.randbits(62) + 1
        self.had_trouble = asyncio.Event()
        self.was_silent = False  # until the heartbeat has dealt with it
        self.write_gaps = WriteGaps()
        self._persistent = persistent
        self._troubles: dict[object, str] = {}
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._outcomes = {False: asyncio.Semaphore(OUTCOMES_AT_ONCE), True: asyncio.Semaphore(1)}
        self._finishing = asyncio.Lock()
        self._finished: list[_Finished] = []
        self._logged = "", 0.0

    @property
    def trouble(self) -> str | None:
        """The store error that some call is currently retrying, or None."""
        return next(iter(self._troubles.values()), None)

    async def at_once(
        self, action: Action[Result], commit: Commit = "together", seconds: float = 10
    ) -> Result:
        """Try an action once, without waiting for this worker's limit on connections."""
        try:
            return await self.store.work(self.subscriber, self.worker, action, commit, seconds)
        except TimeoutError:
            self.was_silent = True
            raise

    async def once(self, action: Action[Result], commit: Commit = "together", seconds: float = 10) -> Result:
        async with self._connections:
            return await self.at_once(action, commit, seconds)

    def work(self, action: Action[Result], commit: Commit = "together") -> Awaitable[Result]:
        return self.persist(partial(self.once, action, commit))

    async def end_transactions(self) -> None:
        """End this worker's transactions that the database still has open after a timeout."""
        await self.at_once(lambda tx: tx.end_transactions(self.worker), "each")
        self.was_silent = False

    async def finish(self, changes: Sequence[Change], runs: Sequence[HistoryRow]) -> set[Named]:
        """Call `Transaction.finish`. Runs that end while one such call is under way share the next call."""
        self._finished.append(own := _Finished(changes, runs))
        async with self._finishing:
            if own.done is None:
                ready = self._finished[:]
                changes, runs = (
                    [c for each in ready for c in each.changes],
                    [r for each in ready for r in each.runs],
                )
                own.done = await self.work(lambda tx: tx.finish(changes, runs, self.worker), "each")
                for each in ready:
                    each.done = own.done
                del self._finished[: len(ready)]
        return own.done

    def write_outcome(self, change: Action[Result], *, has_waited: bool) -> Awaitable[Result]:
        """Write a run's outcome, or raise Locked or CallFailed.

        Those that have waited share one connection.
        """

        async def write() -> Result:
            async with self._outcomes[has_waited]:
                return await self.once(change, "outcome", LONGEST_FINISH)

        return self.persist(write, fatal=(Locked, CallFailed))

    def persist(
        self, call: Callable[[], Awaitable[Result]], fatal: type[Exception] | tuple[type[Exception], ...] = ()
    ) -> Awaitable[Result]:
        return self._keep_trying(call, fatal) if self._persistent else call()

    async def _keep_trying(
        self, call: Callable[[], Awaitable[Result]], fatal: type[Exception] | tuple[type[Exception], ...]
    ) -> Result:
        delay = FIRST_DELAY
        try:
            while True:
                try:
                    return await call()
                except fatal:
                    raise
                except Exception as error:
                    self._note(call, error)
                await asyncio.sleep(delay)
                delay = min(2 * delay, 1)
        finally:
            self._troubles.pop(call, None)

    def _note(self, call: object, error: Exception) -> None:
        trouble = describe_trouble(error)
        if trouble != self._logged[0] or monotonic() > self._logged[1] + 60:
            log.error("%s; trying again", trouble)
            self._logged = trouble, monotonic()
        self._troubles[call] = trouble
        self.had_trouble.set()


def describe_trouble(error: BaseException) -> str:
    cause = getattr(error, "orig", error)
    return f"the store failed: {printable(' '.join(str(cause).split())) or type(cause).__name__}"
