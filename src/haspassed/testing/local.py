"""The link to subscribers in this process: their own dispatchers, on a store that is lent to them."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

from haspassed.events.ticks import Tick
from haspassed.recurrence import UNITS, to_seconds
from haspassed.stores import MEMORY, StoreSetting, make_store
from haspassed.stores.interface import Store
from haspassed.subscriber.dispatcher import Dispatcher
from haspassed.subscriber.subscriber import Subscriber
from haspassed.testing.link import HandlerFailed


class LocalLink:
    def __init__(self, subscribers: Sequence[Subscriber], store: "StoreSetting | None") -> None:
        self.store = store
        self._subscribers = subscribers
        self._dispatchers: list[Dispatcher] = []
        self._stack = AsyncExitStack()

    def units(self) -> list[str]:
        """Those that a real clock would have to publish for the tick handlers to be on time."""
        names = {handler.series.name for each in self._subscribers for handler in each._declared.ticks}
        return ["day", *(name if name in UNITS else "minute" for name in names)]

    async def open(self) -> dict[str, int]:
        scratch = self.store is None
        if self.store is None:
            self.store = MEMORY
            if any(handler.takes_db for each in self._subscribers for handler in each._declared.handlers):
                folder = self._stack.enter_context(TemporaryDirectory(prefix="haspassed-"))
                self.store = f"sqlite:///{folder}/store.db"
        stores: dict[str, Store] = {}
        for subscriber in self._subscribers:
            prefix = subscriber._keeper.prefix
            if prefix not in stores:
                stores[prefix] = make_store(self.store, prefix, scratch=scratch)
                self._stack.push_async_callback(stores[prefix].close)
            self._stack.enter_context(subscriber._keeper.borrow(stores[prefix]))
            self._dispatchers.append(dispatcher := subscriber._dispatcher(simulated=True))
            await dispatcher.open()
            await dispatcher.take_over()
        return {each.name: each.reached for each in self._dispatchers if each.reached is not None}

    async def send(self, tick: Tick) -> None:
        for dispatcher in self._dispatchers:
            await dispatcher.hear(to_seconds(tick.end))

    async def reach(self, instant: int, retry: bool) -> tuple[int | None, bool]:
        for dispatcher in self._dispatchers:
            await dispatcher.hear(instant)
        next_due, worked, failure = None, False, None
        for dispatcher in self._dispatchers:
            runs = dispatcher.runs
            if retry:
                await dispatcher.retry_now()
            agenda = await dispatcher.work()
            assert agenda
            due = agenda.next_due()
            if due is not None and (next_due is None or due < next_due):
                next_due = due
            worked = worked or dispatcher.runs > runs
            if (retry or dispatcher.last_error) and not failure and (what := agenda.describe_failure()):
                failure = HandlerFailed(f"{dispatcher.name}: {what}")
                failure.__cause__ = dispatcher.last_error
        if failure:
            raise failure
        return next_due, worked

    async def rest(self) -> None:
        for dispatcher in self._dispatchers:
            await dispatcher.history.write()

    async def close(self) -> None:
        await self._stack.aclose()
