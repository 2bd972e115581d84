"""The link to subscribers in this process, with troubles. The workers are production's, and unchanged."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any

from haspassed.events.domain import decode_event
from haspassed.events.encoding import Encoded
from haspassed.stepping.link import Answer, Question, first
from haspassed.stores import StoreSetting
from haspassed.stores.records import NEVER, Range, State
from haspassed.stores.store import Store, Transaction
from haspassed.subscriber.handlers import Function, Handler
from haspassed.subscriber.later import Later
from haspassed.subscriber.run import CURRENT
from haspassed.subscriber.subscriber import Subscriber
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.testing.local import Carrier, LocalLink, Only
from haspassed.testing.rehearsal.troubles import Call, Kind, LateEvents, Mishap, Outage, Repeats, Trouble

_PUT_OFF: tuple[State, ...] = "delayed", "postponed"


class Rehearsed(SystemExit):
    """It is no Exception, so that no Retry expects it."""

    def __repr__(self) -> str:
        return str(self.code)


class _TroubledCarrier(Carrier):
    def __init__(self, troubles: Sequence[Trouble]) -> None:
        super().__init__()
        self._late = {each.publisher for each in troubles if isinstance(each, LateEvents)}
        self._times = 1 + any(isinstance(each, Repeats) for each in troubles)
        self._held: list[Encoded] = []

    async def deliver(self, messages: Sequence[Encoded]) -> None:
        if self._late and messages and decode_event(messages[0].body).source in self._late:
            self._held += messages
        else:
            for _ in range(self._times):
                await super().deliver(messages)

    async def release(self) -> bool:
        held, self._held = self._held, []
        await super().deliver(held)
        return bool(held)


class TroubledLink(LocalLink):
    """Failed work is tried again once all else is done, which in an outage is after all the later work."""

    def __init__(
        self,
        subscribers: Sequence[Subscriber],
        store: "StoreSetting | None",
        only: Only | None,
        troubles: Sequence[Trouble],
    ) -> None:
        self.calls: dict[Call, str | None] = {}  # each with its key or subject
        self.put_off: set[tuple[object, ...]] = set()  # the work that still waited as each call returned
        self.concurrent: set[tuple[str, str]] = set()
        super().__init__(subscribers, store, only)
        self.is_alone = False  # so that it is asked again after a retry
        self._carrier = self._troubled = _TroubledCarrier(troubles)
        self._is_calm = not troubles
        self._mishaps = {each.call: each.kind for each in troubles if isinstance(each, Mishap)}
        self._outages = [each for each in troubles if isinstance(each, Outage)]
        self._repeats_ticks = any(isinstance(each, Repeats) for each in troubles)
        self._counts: Counter[tuple[str, str, int]] = Counter()
        self._called: set[tuple[int, int]] = set()
        self._question = Question(0, 0)
        self._may_retry = False

    async def reach(self, question: Question) -> Answer:
        before, self._question = self._question, question
        if self._is_calm:
            return await super().reach(question)
        self._may_retry |= question.instant != before.instant
        if self._repeats_ticks and before.instant < question.instant:
            for worker in self._workers:
                if worker.time.reached is not None:
                    await worker.hear(worker.time.reached)
        answer, failure = await self._round(question)
        if answer.worked or await self._troubled.release():
            return answer._replace(worked=True)
        is_settled = answer.waiting_from is None or answer.all_done_before == question.all_done_before
        if failure and is_settled and question.limit == question.instant:
            if self._may_retry:
                self._may_retry = False
                for worker in self._workers:
                    await worker.retry_now()
                return answer._replace(worked=True)
            if question.is_last:
                raise failure
        ends = [each.end for each in self._outages if each.end > question.instant]
        return answer._replace(next_due=first([answer.next_due, *ends]))

    async def rest(self) -> None:
        await super().rest()
        for worker in self._workers:
            ranges = [Range(name, state) for name in worker.declared.handlers.by_name for state in _PUT_OFF]
            found = await worker.link.work(methodcaller("scan", ranges, "retry_at_ms", NEVER), "each")
            when = self._question.instant, worker.declared.subscriber
            self.put_off |= {(*when, row.name, row.due, row.expected_errors) for row in chain(*found)}

    def _down(self, question: Question) -> Collection[str]:
        """All troubles are over before the call that moves time returns."""
        now = () if question.is_last else self._outages
        outages = (each for each in now if each.start <= question.instant < each.end)
        return {*self.down, *(name for each in outages for name in each.subscribers)}

    async def _prepare(self, subscriber: str, store: Store) -> None:
        def is_used(tx: Transaction) -> bool:
            return bool(tx.progress() or tx.names())

        await store.migrate()
        if await store.read(subscriber, is_used):
            raise ValueError(
                f"the store has rows of {subscriber!r}, and a rehearsal erases the rows after each run: "
                "give it a store that has none, and start the keys in the story"
            )
        self._stack.push_async_callback(store.write, subscriber, lambda tx: tx.erase())

    def _as_run(self, subscriber: str, handler: Handler) -> Handler:
        troubled = copy(handler)
        troubled.function = self._with_mishaps(handler.function)
        troubled.then = handler.then and self._with_mishaps(handler.then)
        if handler.concurrency:
            self.concurrent.add((subscriber, handler.name))
        return troubled

    def _with_mishaps(self, function: Function) -> Function:
        troubled = copy(function)
        troubled.call = partial(self._call, function.call)
        return troubled

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        kind = self._mishap()
        if kind == "slow" and not self._question.is_last:
            raise Later(seconds=1)
        if kind == "failure":
            raise self._error("failed before it began")
        result = function(*args, **kwargs)
        if kind != "crash":
            return result
        if not inspect.isawaitable(result):
            raise self._error("crashed before its commit")

        async def crash() -> None:
            await result
            raise self._error("crashed before its commit")

        return crash()

    def _error(self, text: str) -> Rehearsed:
        self._may_retry = True
        return Rehearsed(text)

    def _mishap(self) -> Kind | None:
        """Only the first call of a firing can have one. A Retry's later calls count as firings."""
        run = CURRENT.get()
        assert run
        row, firings = run.work.rows[0], {(row.firing, row.expected_errors) for row in run.work.rows}
        if firings <= self._called:
            return None
        self._called |= firings
        self._counts[run.subscriber, row.name, row.due] += 1
        call = Call(run.subscriber, row.name, row.due, self._counts[run.subscriber, row.name, row.due])
        self.calls[call] = row.key if row.kind == "key" else run.work.subject
        return self._mishaps.get(call)

    def _note(self, attempt: Attempt) -> None:
        super()._note(attempt)
        self._may_retry |= attempt.error is None
