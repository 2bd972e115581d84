"""The link to subscribers in this process: their own workers, on a store that is lent to them."""

import warnings
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from difflib import get_close_matches
from tempfile import TemporaryDirectory
from typing import Any

from haspassed.events.domain import Event, decode_event
from haspassed.events.encoding import Encoded
from haspassed.events.ticks import Tick
from haspassed.masking import shown_error
from haspassed.names import suggest
from haspassed.recurrence import FIRST_INSTANT, UNITS, to_datetime, to_seconds
from haspassed.stepping.link import Answer, HandlerFailed, Question, first
from haspassed.stores import MEMORY, StoreSetting, django_alias, make_store
from haspassed.stores.store import Store
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.handlers import Handler, Handlers
from haspassed.subscriber.keys.countdowns import Countdown
from haspassed.subscriber.progress.stored import Peers
from haspassed.subscriber.runtime import Runtime
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.time.time import FakeTime
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.subscriber.worker.slots import OneSlot
from haspassed.subscriber.worker.worker import Drained, Worker
from haspassed.testing.history import LONGEST_HISTORY, Ran, ran_in

Only = Sequence[Countdown | Callable[..., object] | str]  # handlers


class Carrier:
    trouble = None

    def __init__(self) -> None:
        self.inboxes: list[EventInbox] = []
        self.published: list[Event] = []

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        await self.deliver(messages)
        self.published += [decode_event(each.body).event(to_datetime(0)) for each in messages]
        return [None] * len(messages)

    async def deliver(self, messages: Sequence[Encoded]) -> None:
        for inbox in self.inboxes:
            types = inbox.types
            if bodies := [each.body for each in messages if each.routing_key in types]:
                await inbox.take(bodies)


class LocalLink:
    def __init__(
        self, subscribers: Sequence[Subscriber], store: "StoreSetting | None", only: Only | None
    ) -> None:
        self.store = store
        self.failures: list[BaseException] = []
        self.history: deque[Ran] = deque(maxlen=LONGEST_HISTORY)
        self.down: Collection[str] = ()  # the subscribers that hear and do nothing
        runtimes = [runtime_of(each) for each in subscribers]
        chosen = None if only is None else _chosen(runtimes, only)
        self._runtimes = [self._with_handlers(each, chosen) for each in runtimes]
        _warn_of_misspellings(runtimes)
        self.is_alone = len(runtimes) == 1
        self._carrier = Carrier()
        self._workers: list[Worker] = []
        self._away: dict[str, int] = {}  # those that have been down, and the last instant that each heard
        self._told: tuple[int | None, Mapping[str, int]] = None, {}
        self._is_to_retry = False
        self._last_errors: dict[str, BaseException | None] = {}
        self._failed_hook: HandlerFailed | None = None
        self._stack = AsyncExitStack()

    @property
    def published(self) -> list[Event]:
        return self._carrier.published

    def units(self) -> list[str]:
        """Those that a real clock would have to publish for the tick handlers to be on time."""
        names = {handler.series.name for each in self._runtimes for handler in each.declared.handlers.ticks}
        if any(handler.during for each in self._runtimes for handler in each.declared.handlers.all):
            names.add("minute")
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
            await self._prepare(runtime.declared.subscriber, stores[place])
            worker = runtime.make_worker(FakeTime(), self._carrier, OneSlot, persistent=False)
            worker.on_attempt.append(self._note)
            await worker.open()
            self._stack.push_async_callback(worker.close)
            self._workers.append(worker)
            if worker.peers != Peers():  # an earlier clock was left in the middle of a catch-up
                await worker.hear_limit(None, {})
            self._carrier.inboxes.append(runtime.make_inbox(worker))
        reached = {each.declared.subscriber: each.time.reached for each in self._workers}
        return {name: instant for name, instant in reached.items() if instant is not None}

    async def send(self, tick: Tick) -> None:
        await self._hear(to_seconds(tick.end), {*self.down, *self._away})

    async def reach(self, question: Question) -> Answer:
        answer, failure = await self._round(question)
        if failure:
            raise failure
        return answer

    async def rest(self) -> None:
        for worker in self._workers:
            await worker.do_chores()

    async def close(self) -> None:
        await self._stack.aclose()

    async def _round(self, question: Question) -> tuple[Answer, HandlerFailed | None]:
        """Let each subscriber do the work that it may. Return the answer, and the first failure if any."""
        down, workers = self._down(question), {each.declared.subscriber: each for each in self._workers}
        back = [self._away.pop(name) for name in [*self._away] if name not in down]
        self._is_to_retry |= question.retry
        if back:  # all go back to where these were, before any of them works
            return Answer(min(back), all_done_before=question.all_done_before), None
        self._away = {name: workers[name].time.through for name in down}
        awaited = [
            name for name in workers if any(name in w.declared.handlers.awaited for w in self._workers)
        ]
        await self._tell_the_limit(question, awaited)
        await self._hear(question.instant, down)
        retry, self._is_to_retry = self._is_to_retry, False
        drained, sent_before, worked = dict[str, Drained](), len(self.published), False
        for (name, worker), inbox in zip(workers.items(), self._carrier.inboxes, strict=True):
            if name not in down:
                busy_steps = worker.busy_steps
                if retry:
                    await worker.retry_now()
                    await worker.do_chores()
                await inbox.end_step()
                drained[name] = await worker.drain()
                worked = worked or worker.busy_steps > busy_steps
        answer = Answer(
            first(each.next_due for each in drained.values()),
            worked,
            [event.source for event in self.published[sent_before:]],
            {} if worked else {name: await workers[name].all_done_before() for name in awaited},
            first(each.waiting_from for each in drained.values()),
        )
        if failed_hook := self._failed_hook:
            self._failed_hook = None
            raise failed_hook
        for name, each in drained.items():
            if each.failure:
                failure = HandlerFailed(f"{name}: {each.failure}")
                failure.__cause__ = self._last_errors.get(name)
                return answer, failure
        return answer, None

    async def _tell_the_limit(self, question: Question, awaited: list[str]) -> None:
        """One that is alone waits for nobody, unless it handles events of its own."""
        is_free = self.is_alone and not self._workers[0].declared.handlers.events
        limit = None if is_free or question.limit == question.instant else question.limit
        told = limit, {name: question.all_done_before.get(name, FIRST_INSTANT) for name in awaited}
        for worker in self._workers:
            if limit != self._told[0] or (told != self._told and worker.declared.handlers.awaited):
                await worker.hear_limit(*told)
        self._told = told

    async def _hear(self, instant: int, down: Collection[str]) -> None:
        for worker in self._workers:
            if worker.declared.subscriber not in down and worker.time.reached != instant:
                await worker.hear(instant)

    def _down(self, question: Question) -> Collection[str]:
        return self.down

    async def _prepare(self, subscriber: str, store: Store) -> None:
        """Before its worker opens the store."""

    def _as_run(self, subscriber: str, handler: Handler) -> Handler:
        return handler

    def _with_handlers(self, runtime: Runtime, chosen: Collection[Handler] | None) -> Runtime:
        name, own = runtime.declared.subscriber, runtime.declared.handlers
        kinds: list[Any] = [
            tuple(self._as_run(name, each) for each in kind if chosen is None or each in chosen)
            for kind in (own.ticks, own.countdowns, own.events)
        ]
        handlers = Handlers(*kinds)
        return runtime if handlers.all == own.all else runtime.with_handlers(handlers)

    def _note(self, attempt: Attempt) -> None:
        self.history += ran_in(attempt)
        if error := attempt.hook_error:
            self._failed_hook = HandlerFailed(
                f"{attempt.run} has committed, and a hook then failed: {shown_error(error)}"
            )
            self._failed_hook.__cause__ = error
        elif attempt.was_expected and attempt.error is not None:
            self.failures.append(attempt.error)
        elif attempt.error is not None:
            self._last_errors[attempt.run.subscriber] = attempt.error


def _chosen(runtimes: list[Runtime], only: Only) -> list[Handler]:
    handlers, chosen = [each for runtime in runtimes for each in runtime.declared.handlers.all], []
    for wanted in only:
        own = wanted._handler if isinstance(wanted, Countdown) else wanted
        if not (found := [each for each in handlers if own in (each, each.name, each.function.call)]):
            if isinstance(wanted, Subscriber):
                raise TypeError(f"only= takes handlers: name those of {wanted.name!r} that are to run")
            name = own.name if isinstance(own, Handler) else str(getattr(own, "__name__", own))
            hint = suggest(name, [each.name for each in handlers])
            raise ValueError(f"only= names {name!r}, which is no handler of these subscribers: {hint}")
        chosen += found
    return chosen


def _warn_of_misspellings(runtimes: list[Runtime]) -> None:
    """Here a subscriber that is not under the clock is not waited for. In production it is, for ever."""
    present = [each.declared.subscriber for each in runtimes]
    for declared in (each.declared for each in runtimes):
        for name in sorted(declared.handlers.awaited - {*present}):
            others = [each for each in (*present, *declared.handlers.by_name) if each != declared.subscriber]
            if near := get_close_matches(name, others, 1, 0.85):
                message = f"after= of {declared.subscriber!r} names {name!r}: did you mean {near[0]!r}?"
                warnings.warn(message, stacklevel=2)
