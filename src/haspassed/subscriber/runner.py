"""A subscriber on a broker: one task listens, and another works."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn, TypeVar

from aio_pika.abc import AbstractConnection

from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.host import Now
from haspassed.rabbitmq.connection import CLOSE_TIMEOUT, LOST, Broker, describe
from haspassed.rabbitmq.subscription import Question, Subscription
from haspassed.recurrence import to_datetime, to_seconds
from haspassed.signals import is_cancelling
from haspassed.stores.interface import Store
from haspassed.subscriber.agenda import Agenda
from haspassed.subscriber.dispatcher import Dispatcher
from haspassed.subscriber.watch import Watch

log = logging.getLogger("haspassed.subscriber")

_Result = TypeVar("_Result")

FINISH_ON_STOP = 5.0
# While work is failing the store is read this often, for an operator's retry or skip.
POLL = 1.0
# A tick older than STALE is part of a backlog. Work waits until that pauses, so that "latest" is the latest.
STALE = 2
PAUSE = 0.25
LONGEST_WAIT = 10.0


class Runner:
    def __init__(self, dispatcher: Dispatcher, store: Store, broker: Broker, watch: Watch, now: Now) -> None:
        self.attempted = asyncio.Event()  # the first connection is made, or broker or store is out of reach
        self._dispatcher = dispatcher
        self._store = store
        self._broker = broker
        self._watch = watch
        self._now = now
        self._wake = asyncio.Event()
        self._questions: list[Question] = []
        self._last_question: Question | None = None  # one may be sent twice
        self._runs_reported = 0
        self._subscription: Subscription | None = None
        self._disconnected = f"not connected to {broker} yet"
        self._store_trouble: str | None = None
        self._taking_over = False
        self._stopping = False

    def not_ready(self) -> str | None:
        return self._store_trouble or (None if self._subscription else self._disconnected)

    async def run(self) -> NoReturn:
        worker = asyncio.create_task(self._work())
        try:
            if gone := await self._persist(self._dispatcher.open, fatal=ValueError):
                log.warning(
                    "state is kept for names that are no longer declared: %s", ", ".join(map(repr, gone))
                )
            role = f"subscriber {self._dispatcher.name}"
            listener = asyncio.create_task(self._broker.stay_connected(role, self._listen, self._lose))
            try:
                await asyncio.wait([listener, worker], return_when=asyncio.FIRST_COMPLETED)
                await (listener if listener.done() else worker)
                raise AssertionError("neither task ends by itself")
            finally:
                await self._finish(worker)  # first, so that no other replica starts on the work in hand
                while listener.cancel():  # Python 3.11's wait_for can swallow a cancellation
                    await asyncio.wait([listener], timeout=CLOSE_TIMEOUT + 1)
        finally:
            worker.cancel()
            await self._store.close()

    async def _finish(self, worker: asyncio.Task[None]) -> None:
        self._stopping = self._dispatcher.paused = True
        self._wake.set()
        await asyncio.wait([worker], timeout=FINISH_ON_STOP)
        if worker.cancel():
            log.warning("the work in hand did not finish in %g s, and is rolled back", FINISH_ON_STOP)
            await asyncio.wait([worker], timeout=1)

    def _lose(self, reason: str) -> None:
        self._subscription, self._disconnected = None, reason
        self._dispatcher.paused = True
        self.attempted.set()

    async def _listen(self, connection: AbstractConnection) -> None:
        dispatcher = self._dispatcher
        self._subscription = subscription = await Subscription.open(
            connection, self._broker.exchange, dispatcher.name
        )
        log.info("%s is listening to exchange %r on %s", dispatcher.name, self._broker.exchange, self._broker)
        self.attempted.set()
        # The broker does not say which replica is active. One that is alone is, and one that hears is.
        active, heard, backlog_since = subscription.alone, False, None
        while True:
            waiting = backlog_since is not None or (active and dispatcher.paused)
            messages = await subscription.take(PAUSE if waiting else POLL)
            latest, now, asked = None, self._now(), []
            for message in messages:
                admitted = self._watch.admit(message.body, now, simulated=dispatcher.simulated)
                if admitted and admitted.end:
                    latest = max(to_seconds(admitted.end), latest or to_seconds(admitted.end))
                if isinstance(admitted, TimeHasReached) and message.reply_to:
                    asked.append(Question(message.message_id or "", message.reply_to, admitted.retry))
            if latest is not None:
                await self._persist(partial(dispatcher.hear, latest))
            self._questions += asked  # only now, or the worker could answer for an instant not yet heard
            if messages:
                active, self._taking_over, heard = True, self._taking_over or not heard, True
                await subscription.hold(messages)
            if active and not dispatcher.simulated:
                self._watch.check_silence(now)
            if latest is not None and not dispatcher.simulated and latest < now - STALE:
                backlog_since = backlog_since or time.monotonic()
                if time.monotonic() - backlog_since < LONGEST_WAIT:
                    continue
            if (messages or waiting) and not self._stopping:
                backlog_since, dispatcher.paused = None, False
                subscription.begin_work()
                self._wake.set()

    async def _work(self) -> None:
        dispatcher, patience = self._dispatcher, None
        dispatcher.paused = True
        while not self._stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), patience)
            if patience is not None:
                dispatcher.forget()
            self._wake.clear()
            patience = None
            if dispatcher.paused:
                continue
            questions, self._questions = self._questions, []
            agenda = await self._persist(partial(self._drain, questions))
            if failed := agenda.failed() if agenda else []:
                soonest = min(failure.retry_at for _, failure in failed)
                patience = max(0.01, min(POLL, soonest - self._now()))
            if self._subscription and not dispatcher.paused:
                with _whatever_becomes_of_the_connection():
                    if questions:
                        await self._subscription.answer(questions, self._answer(questions[-1], agenda))
                    if not failed and not self._wake.is_set():
                        await self._subscription.release()
            await self._persist(dispatcher.history.write)

    async def _drain(self, questions: list[Question]) -> Agenda | None:
        if self._taking_over:
            await self._dispatcher.take_over()
            self._taking_over = False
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

    async def _persist(
        self, action: Callable[[], Awaitable[_Result]], fatal: type[Exception] | tuple[()] = ()
    ) -> _Result:
        """Try until the store lets it through."""
        delay = 0.1
        while True:
            try:
                result = await action()
            except fatal:
                raise
            except Exception as error:
                trouble = f"the store failed: {describe(getattr(error, 'orig', error))}"
                if trouble != self._store_trouble:
                    log.error("%s; trying again", trouble)
                self._store_trouble = trouble
                self.attempted.set()
                await asyncio.sleep(delay)
                delay = min(2 * delay, 2)
            else:
                self._store_trouble = None
                return result


@contextmanager
def _whatever_becomes_of_the_connection() -> Iterator[None]:
    """The listener connects again, and the broker then hands back all that was not acknowledged."""
    try:
        yield
    except (Exception, asyncio.CancelledError) as error:
        if is_cancelling():
            raise asyncio.CancelledError from None
        # aiormq cancels whoever waits on a missed heartbeat, and gives a bare Exception for a broken pipe.
        if not isinstance(error, LOST) and type(error) not in (asyncio.CancelledError, Exception):
            raise
