"""The task that does a subscriber's work whenever it is woken, and answers a fake clock."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from haspassed.events.stepping import Finished
from haspassed.host import Now
from haspassed.rabbitmq.connection import LOST, describe, plain_errors
from haspassed.rabbitmq.subscription import Question, Subscription
from haspassed.recurrence import to_datetime
from haspassed.subscriber.agenda import Agenda
from haspassed.subscriber.dispatcher import Dispatcher

log = logging.getLogger("haspassed.subscriber")

_Result = TypeVar("_Result")

# While work is failing the store is read this often, for an operator's retry or skip.
POLL = 1.0


class Persistence:
    """Tries until the store lets something through, and knows why it has not."""

    def __init__(self, on_trouble: Callable[[], object]) -> None:
        self.trouble: str | None = None
        self._on_trouble = on_trouble

    async def __call__(
        self, action: Callable[[], Awaitable[_Result]], fatal: type[Exception] | tuple[()] = ()
    ) -> _Result:
        delay = 0.1
        while True:
            try:
                result = await action()
            except fatal:
                raise
            except Exception as error:
                trouble = f"the store failed: {describe(getattr(error, 'orig', error))}"
                if trouble != self.trouble:
                    log.error("%s; trying again", trouble)
                self.trouble = trouble
                self._on_trouble()
                await asyncio.sleep(delay)
                delay = min(2 * delay, 2)
            else:
                self.trouble = None
                return result


class Worker:
    def __init__(self, dispatcher: Dispatcher, persist: Persistence, now: Now) -> None:
        self.questions: list[Question] = []  # each about an instant that is already stored
        self.taking_over = False
        self._dispatcher = dispatcher
        self._persist = persist
        self._now = now
        self._subscription: Subscription | None = None
        self._woken = asyncio.Event()
        self._stopping = False
        self._last_question: Question | None = None  # one may be sent twice
        self._runs_reported = 0

    def wake(self, subscription: Subscription) -> None:
        if not self._stopping:
            self._subscription, self._dispatcher.paused = subscription, False
            subscription.begin_work()
            self._woken.set()

    def pause(self) -> None:
        """After the run in hand: another replica may be the active one by now."""
        self._subscription, self._dispatcher.paused = None, True

    def stop(self) -> None:
        self.pause()
        self._stopping = True
        self._woken.set()

    async def run(self) -> None:
        patience = None
        while not self._stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._woken.wait()
            self._woken.clear()
            if patience is not None:
                self._dispatcher.forget()
            patience = await self._work() if self._subscription else None

    async def _work(self) -> float | None:
        """Gives how long to wait before looking at failed work again."""
        questions, self.questions = self.questions, []
        agenda = await self._persist(partial(self._drain, questions))
        retries = [failure.retry_at for _, failure in agenda.failed()] if agenda else []
        if subscription := self._subscription:
            with suppress(*LOST), plain_errors():  # the broker hands back all that was not acknowledged
                if questions:
                    await subscription.answer(questions, self._answer(questions[-1], agenda))
                if not retries and not self._woken.is_set():
                    await subscription.release()
        await self._persist(self._dispatcher.history.write)
        return max(0.01, min(POLL, min(retries) - self._now())) if retries else None

    async def _drain(self, questions: list[Question]) -> Agenda | None:
        if self.taking_over:
            await self._dispatcher.take_over()
            self.taking_over = False
        if questions and questions[-1].retry and questions[-1] != self._last_question:
            await self._dispatcher.retry_now()
        return await self._dispatcher.work()

    def _answer(self, question: Question, agenda: Agenda | None) -> Finished:
        worked = self._dispatcher.runs > self._runs_reported
        if question != self._last_question:
            self._last_question, self._runs_reported = question, self._dispatcher.runs
        reached, due = self._dispatcher.reached, agenda.next_due() if agenda else None
        return Finished(
            subscriber=self._dispatcher.name,
            reached=None if reached is None else to_datetime(reached),
            next_due=None if due is None else to_datetime(due),
            worked=worked,
            failure=agenda.describe_failure() if agenda else None,
        )
