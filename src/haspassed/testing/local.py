"""The link to subscribers in this process: their own workers, on a store that is lent to them."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

from haspassed.events.domain import Event, decode_event
from haspassed.events.encoding import Encoded
from haspassed.events.ticks import Tick
from haspassed.recurrence import UNITS, to_datetime, to_seconds
from haspassed.stepping.link import HandlerFailed
from haspassed.stores import MEMORY, StoreSetting, django_alias, make_store
from haspassed.stores.store import Store
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.time.time import FakeTime
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.subscriber.worker.slots import OneSlot
from haspassed.subscriber.worker.worker import Worker


class _Carrier:
    trouble = None

    def __init__(self) -> None:
        self.inboxes: list[EventInbox] = []
        self.published: list[Event] = []

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        for inbox in self.inboxes:
            types = inbox.types
            if bodies := [each.body for each in messages if each.routing_key in types]:
                await inbox.take(bodies)
        self.published += [decode_event(each.body).event(to_datetime(0)) for each in messages]
        return [None] * len(messages)


class LocalLink:
    def __init__(self, subscribers: Sequence[Subscriber], store: "StoreSetting | None") -> None:
        self.store = store
        self._runtimes = [runtime_of(each) for each in subscribers]
        self.failures: list[BaseException] = []
        self.publishers: list[str] = []
        self._carrier = _Carrier()
        self.published = self._carrier.published
        self._workers: list[Worker] = []
        self._last_errors: dict[str, BaseException | None] = {}
        self._failed_hook: HandlerFailed | None = None
        self._stack = AsyncExitStack()

    def units(self) -> list[str]:
        """Those that a real clock would have to publish for the tick handlers to be on time."""
        names = {handler.series.name for each in self._runtimes for handler in each.declared.handlers.ticks}
        return ["day", *(name if name in UNITS else "minute" for name in names)]

    async def open(self) -> dict[str, int]:
        scratch = self.store is None
        if self.store is None:
            self.store = MEMORY
            if any(handler.takes_db for each in self._runtimes for handler in each.declared.handlers.all):
                folder = self._stack.enter_context(TemporaryDirectory(prefix="haspassed-"))
                self.store = f"sqlite:///{folder}/store.db"
        stores: dict[tuple[str, str | None], Store] = {}
        for runtime in self._runtimes:
            # A Django store stays, as handlers write to its database. In a test run that is the test's.
            prefix, alias = place = runtime.access.prefix, django_alias(runtime.access.setting)
            if place not in stores:
                setting = f"django://{alias}" if alias else self.store
                stores[place] = make_store(setting, prefix, scratch=scratch, faked=True)
                self._stack.push_async_callback(stores[place].close)
            self._stack.enter_context(runtime.access.borrow(stores[place]))
            worker = runtime.make_worker(FakeTime(), self._carrier, OneSlot, persistent=False)
            worker.on_attempt.append(self._note)
            await worker.open()
            self._stack.push_async_callback(worker.close)
            self._workers.append(worker)
            self._carrier.inboxes.append(runtime.make_inbox(worker))
        reached = {each.declared.subscriber: each.time.reached for each in self._workers}
        return {name: instant for name, instant in reached.items() if instant is not None}

    async def send(self, tick: Tick) -> None:
        for worker in self._workers:
            await worker.hear(to_seconds(tick.end))

    async def reach(self, instant: int, retry: bool) -> tuple[int | None, bool]:
        for worker in self._workers:
            await worker.hear(instant)
        next_due, worked, failure = None, False, None
        sent_before = len(self.published)
        for worker, inbox in zip(self._workers, self._carrier.inboxes, strict=True):
            busy_steps = worker.busy_steps
            if retry:
                await worker.retry_now()
                await worker.do_chores()
            await inbox.end_step()
            last = await worker.drain()
            due = last.next_due
            if due is not None and (next_due is None or due < next_due):
                next_due = due
            worked = worked or worker.busy_steps > busy_steps
            if not failure and (what := last.failure):
                failure = HandlerFailed(f"{worker.declared.subscriber}: {what}")
                failure.__cause__ = self._last_errors.get(worker.declared.subscriber)
        failure, self._failed_hook = failure or self._failed_hook, None
        if failure:
            raise failure
        self.publishers = [event.source for event in self.published[sent_before:]]
        return next_due, worked

    async def rest(self) -> None:
        for worker in self._workers:
            await worker.do_chores()

    async def close(self) -> None:
        await self._stack.aclose()

    def _note(self, attempt: Attempt) -> None:
        if error := attempt.hook_error:
            self._failed_hook = HandlerFailed(
                f"{attempt.run} has committed, and a hook then failed: {error!r}"
            )
            self._failed_hook.__cause__ = error
        elif attempt.was_expected and attempt.error is not None:
            self.failures.append(attempt.error)
        elif attempt.error is not None:
            self._last_errors[attempt.run.subscriber] = attempt.error
