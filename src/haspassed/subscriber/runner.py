"""A subscriber on a broker: it listens, stores what it hears, and wakes its worker."""

import asyncio
import logging
import time
from functools import partial

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage

from haspassed.events.stepping import TimeHasReached
from haspassed.host import Now
from haspassed.rabbitmq.connection import Broker, stop_task
from haspassed.rabbitmq.subscription import Question, Subscription
from haspassed.recurrence import to_seconds
from haspassed.stores.interface import Store
from haspassed.subscriber.dispatcher import Dispatcher
from haspassed.subscriber.watch import Watch
from haspassed.subscriber.worker import Persistence, Worker

log = logging.getLogger("haspassed.subscriber")

FINISH_ON_STOP = 5.0
LONGEST_NAP = 1.0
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
        self._persist = Persistence(self.attempted.set)
        self._worker = Worker(dispatcher, self._persist, now)
        self._disconnected: str | None = f"not connected to {broker} yet"

    def not_ready(self) -> str | None:
        return self._persist.trouble or self._disconnected

    async def run(self) -> None:
        try:
            if gone := await self._persist(self._dispatcher.open, fatal=ValueError):
                log.warning("state is kept for names that are no longer declared: %s", gone)
            await self._listen_and_work()
        finally:
            await self._store.close()

    async def _listen_and_work(self) -> None:
        role = f"subscriber {self._dispatcher.name}"
        listening = asyncio.create_task(self._broker.stay_connected(role, self._listen, self._lose))
        working = asyncio.create_task(self._worker.run())
        try:
            await asyncio.wait([listening, working], return_when=asyncio.FIRST_COMPLETED)
            await (listening if listening.done() else working)  # neither ends but by an error
        finally:
            self._worker.stop()  # first, so that no other replica starts on the work in hand
            await asyncio.wait([working], timeout=FINISH_ON_STOP)
            if working.cancel():
                log.warning("the work in hand did not finish in %g s, and is rolled back", FINISH_ON_STOP)
                await asyncio.wait([working], timeout=1)
            await stop_task(listening)

    def _lose(self, reason: str) -> None:
        self._disconnected = reason
        self._worker.pause()
        self.attempted.set()

    async def _listen(self, connection: AbstractConnection) -> None:
        name, exchange, real = self._dispatcher.name, self._broker.exchange, not self._dispatcher.simulated
        subscription = await Subscription.open(connection, exchange, name)
        log.info("%s is listening to exchange %r on %s", name, exchange, self._broker)
        self._disconnected = None
        self.attempted.set()
        # The broker does not say which replica is active. One that is alone is, and one that hears is.
        heard, self._worker.taking_over = False, subscription.alone
        owed_since = time.monotonic() if subscription.alone else None
        while True:
            messages = await subscription.take(LONGEST_NAP if owed_since is None else PAUSE)
            in_backlog = False
            if messages:
                if not heard:  # also when it seemed alone: two that start together both do
                    heard = self._worker.taking_over = True
                latest = await self._hear(messages)
                await subscription.hold(messages)
                in_backlog = real and latest is not None and latest < self._now() - STALE
                owed_since = owed_since or time.monotonic()
            if owed_since and not (in_backlog and time.monotonic() - owed_since < LONGEST_WAIT):
                owed_since = None
                self._worker.wake(subscription)
            if real and (heard or subscription.alone):
                self._watch.check_silence(self._now())

    async def _hear(self, messages: list[AbstractIncomingMessage]) -> int | None:
        """Store the latest instant that some messages tell of, and give it."""
        instants, questions, now = [], [], self._now()
        for message in messages:
            admitted = self._watch.admit(message.body, now, simulated=self._dispatcher.simulated)
            if admitted and admitted.end:
                instants.append(to_seconds(admitted.end))
            if isinstance(admitted, TimeHasReached) and message.reply_to:
                questions.append(Question(message.message_id or "", message.reply_to, admitted.retry))
        if instants:
            await self._persist(partial(self._dispatcher.hear, max(instants)))
        self._worker.questions += questions
        return max(instants, default=None)
