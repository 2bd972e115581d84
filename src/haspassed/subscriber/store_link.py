"""A worker's way to its store, through any trouble with it."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from haspassed.masking import printable
from haspassed.stores.records import Conflict, Locked
from haspassed.stores.store import Action, Result, Store

log = logging.getLogger("haspassed.subscriber")

FINISHING_AT_ONCE = 4
LONGEST_FINISH = 60  # for one statement, which may be a handler's cancel of a large group


class StoreLink:
    """With `persistent` it tries until the store lets something through. Otherwise errors are raised."""

    def __init__(self, subscriber: str, store: Store, *, persistent: bool) -> None:
        self.subscriber = subscriber
        self.store = store
        self.worker = secrets.randbits(62) + 1
        self.had_trouble = asyncio.Event()
        self.was_silent = False  # until the heartbeat has dealt with it
        self._persistent = persistent
        self._troubles: dict[object, str] = {}
        self._finishing = asyncio.Semaphore(FINISHING_AT_ONCE)
        self._logged = "", 0.0

    @property
    def trouble(self) -> str | None:
        """Why some call has not got through yet."""
        return next(iter(self._troubles.values()), None)

    async def once(self, action: Action[Result]) -> Result:
        try:
            return await self.store.work(self.subscriber, self.worker, action)
        except TimeoutError:
            self.was_silent = True
            raise

    async def end_transactions(self) -> None:
        """Those of this worker's that a silent database still has open."""
        await self.once(lambda tx: tx.end_transactions(self.worker))
        self.was_silent = False

    def work(self, action: Action[Result]) -> Awaitable[Result]:
        return self.persist(partial(self.once, action))

    def finish(self, change: Action[Result]) -> Awaitable[Result]:
        """Write the outcome of a run. It is a compare-and-set, so it is safe to make twice."""

        async def write() -> Result:
            async with self._finishing:
                return await self.store.work(self.subscriber, self.worker, change, LONGEST_FINISH)

        return self.persist(write, fatal=(Conflict, Locked))

    def persist(
        self, call: Callable[[], Awaitable[Result]], fatal: type[Exception] | tuple[type[Exception], ...] = ()
    ) -> Awaitable[Result]:
        return self._keep_trying(call, fatal) if self._persistent else call()

    async def _keep_trying(
        self, call: Callable[[], Awaitable[Result]], fatal: type[Exception] | tuple[type[Exception], ...]
    ) -> Result:
        delay = 0.1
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
