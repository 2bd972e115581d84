"""Receiving ticks and progress reports from the broker, and answering a fake clock's questions."""

import asyncio
import logging
from functools import partial
from time import monotonic

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage

from haspassed import host
from haspassed.events.progress import REPORT, Report
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.reports import Reports
from haspassed.rabbitmq.subscription import Question, Subscription
from haspassed.recurrence import to_datetime, to_seconds
from haspassed.signals import stop_task
from haspassed.stores.records import Progress
from haspassed.subscriber.events.broker import BrokerEvents, EventsOutOfReach
from haspassed.subscriber.ticks.checks import TickChecks
from haspassed.subscriber.time.server import ahead_of_the_database
from haspassed.subscriber.worker.link import describe_trouble
from haspassed.subscriber.worker.worker import Worker

log = logging.getLogger("haspassed.subscriber")

LONGEST_NAP = 1.0
# A tick more than STALE seconds old is part of a backlog. Work waits until the backlog pauses, so that
# `missed="latest"` really runs the latest tick.
STALE = 2
PAUSE = 0.25
LONGEST_WAIT = 10.0


class _Unstored(Exception):
    """An instant was not stored: the store failed, or this host's time is ahead of the database's."""


class BrokerTime:
    """Receives ticks.

    The broker delivers a subscriber's queue to one replica, which stores the time for all.
    """

    def __init__(self, worker: Worker, broker: Broker, checks: TickChecks, events: BrokerEvents) -> None:
        self.attempted = asyncio.Event()  # the first connection is made, or the broker is out of reach
        self._trouble: str | None = f"not connected to {broker} yet"
        self._worker = worker
        self._broker = broker
        self._checks = checks
        self._name = worker.declared.subscriber
        self._last_question: Question | None = None  # a question may be sent twice
        self._counts_answered = self._counts_before = 0, 0  # of busy steps and of sendings
        self._events = events
        self._reports = Reports(broker.exchange, self._name)
        if not worker.time.is_simulated:
            worker.reporter.audience = self._reports
        broker.on_unreadable = partial(checks.dropped.update, ["unreadable"])

    @property
    def trouble(self) -> str | None:
        return self._trouble or self._events.trouble

    async def run(self) -> None:
        tasks = [
            asyncio.create_task(each()) for each in (self._events.run, self._events.carrier.run, self._stay)
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await done.pop()  # none ends but by an error
        finally:
            await asyncio.gather(*map(stop_task, tasks))

    async def _stay(self) -> None:
        await self._events.attempted.wait()
        await self._broker.stay_connected(f"subscriber {self._name}", self._listen, self._lose)

    def _lose(self, reason: str) -> None:
        self._trouble = reason
        self._reports.use(None)
        self.attempted.set()

    async def _listen(self, connection: AbstractConnection) -> None:
        while True:
            subscription = await Subscription.open(connection, self._broker.exchange, self._name)
            self._reports.use(connection)
            await self._ask_for_reports()
            if self._worker.time.is_simulated:
                await subscription.introduce(Finished(subscriber=self._name, reached=None))
            log.info("%s is listening to exchange %r on %s", self._name, self._broker.exchange, self._broker)
            self._trouble = None
            self.attempted.set()
            try:
                await self._follow(subscription)
            except _Unstored as unstored:
                self._trouble = str(unstored)
                log.error("%s; leaving the queue to any other replica meanwhile", self._trouble)
                await subscription.close()
                await self._worker.link.work(lambda tx: tx.set_progress("changes", 0, add=True))
                while await self._worker.link.persist(self._doubt):
                    await asyncio.sleep(LONGEST_NAP)

    async def _doubt(self) -> str | None:
        return None if self._worker.time.is_simulated else await ahead_of_the_database(self._worker.link)

    async def _follow(self, subscription: Subscription) -> None:
        real = not self._worker.time.is_simulated
        # The broker does not say which replica is active. Assume this one is, if it is alone or gets a
        # message.
        active = subscription.alone
        unstored_since: float | None = None
        latest: tuple[int, AbstractIncomingMessage] | None = None
        reports: list[Report] = []
        while True:
            messages = await subscription.take(LONGEST_NAP if unstored_since is None else PAUSE)
            now, questions, asked, has_ticks = host.now(), [], None, False
            for message in messages:
                active, unstored_since = True, unstored_since or monotonic()
                if (message.routing_key or "").startswith(REPORT):
                    reports += filter(None, [self._checks.admit_report(message.body, now)])
                    continue
                admitted, has_ticks = self._checks.admit(message.body, now, simulated=not real), True
                if admitted and admitted.end and (latest is None or to_seconds(admitted.end) >= latest[0]):
                    latest = to_seconds(admitted.end), message
                if isinstance(admitted, TimeHasReached) and message.reply_to:
                    questions.append(Question(message.message_id or "", message.reply_to, admitted.retry))
                    asked = admitted if admitted.end else asked
            if unstored_since is not None:
                if (
                    real
                    and has_ticks
                    and latest
                    and latest[0] < now - STALE
                    and monotonic() - unstored_since < LONGEST_WAIT
                ):
                    await subscription.acknowledge(before=latest[1])
                    continue
                if latest or questions or reports:
                    await self._store(latest[0] if latest else None, reports if real else [], asked)
                latest, unstored_since, reports = None, None, []
                if questions:
                    await self._answer(subscription, questions)
                else:
                    self._worker.wake()
                await subscription.acknowledge()
            await self._ask_for_reports()
            if real and active:
                self._checks.check_silence(now)

    async def _ask_for_reports(self) -> None:
        names = () if self._worker.time.is_simulated else self._worker.followed
        if refusal := await self._reports.follow(names):
            log.error("%s cannot hear of the progress of %s: %s", self._name, sorted(names), refusal)

    async def _store(self, instant: int | None, reports: list[Report], asked: TimeHasReached | None) -> None:
        """Store a new time and reports. Events that came before them are stored first, to keep the order."""
        worker, known, followed = self._worker, self._worker.peers.reports, self._worker.followed
        latest = {each.subscriber: each for each in reports if each.subscriber in followed}
        has_no_events = all(
            name in known and each.serial and each.last_sent == known[name].last_sent
            for name, each in latest.items()
        )
        try:
            if instant is not None or worker.time.is_simulated or not has_no_events:
                await self._events.flush()
            if asked:
                others = {name: to_seconds(each) for name, each in asked.all_done_before.items()}
                await worker.hear_limit(to_seconds(asked.limit) if asked.limit else None, others)
            doubt = None if instant is None else await self._doubt()
            if instant is not None and not doubt:
                await worker.hear(instant)
            if latest:
                await worker.hear_reports(list(latest.values()))
        except EventsOutOfReach:
            raise
        except Exception as error:
            raise _Unstored(describe_trouble(error)) from error
        if doubt:
            raise _Unstored(f"time stands still for {self._name}, as {doubt}")

    async def _answer(self, subscription: Subscription, questions: list[Question]) -> None:
        worker, is_new = self._worker, questions[-1] != self._last_question
        if questions[-1].retry and is_new:
            await worker.retry_now()
        await self._events.inbox.end_step()
        last = await worker.drained()
        progress = await worker.link.work(lambda tx: tx.progress(), "each") or Progress(True)
        counts = worker.busy_steps, progress.sendings
        if is_new:  # the answer to a repeated question must include the first answer, which may be lost
            self._last_question, self._counts_before = questions[-1], self._counts_answered
            self._counts_answered = counts
        answer = Finished(
            subscriber=self._name,
            reached=None if progress.reached is None else to_datetime(progress.reached),
            next_due=None if last.next_due is None else to_datetime(last.next_due),
            worked=counts != self._counts_before,
            published=counts[1] != self._counts_before[1],
            failure=last.failure,
            all_done_before=None if progress.reached is None else to_datetime(await worker.all_done_before()),
            waiting_from=None if last.waiting_from is None else to_datetime(last.waiting_from),
        )
        await subscription.answer(questions, answer)
