"""The staging clock's link to subscribers. It learns whom to wait for, and handles orders while it waits."""

import logging
import math
from collections.abc import Sequence
from time import monotonic
from typing import Self
from uuid import uuid4

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage

from haspassed.events.encoding import Encoded, encode_question
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.events.ticks import Tick
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant, to_seconds
from haspassed.staging.mailbox import Asked, Mailbox
from haspassed.stepping.link import Answer, Question
from haspassed.stepping.remote import RemoteLink

log = logging.getLogger("haspassed.clock")

ATTEND_EVERY = 0.05
NAMED_AFTER = 2
DISCOVERY_WAIT = 1.0


class Interrupted(Exception):
    """The current move is no longer wanted. Time stays where it has got to."""


class StagingLink(RemoteLink):
    """A RemoteLink that keeps the clock's cursor at the latest instant that the broker has accepted."""

    def __init__(self, broker: Broker, mailbox: Mailbox) -> None:
        super().__init__(broker, (), timeout=30)
        self._mailbox = mailbox
        self._asked: Asked | None = None
        self._sent: int | None = None
        self._attended = self._named = 0.0
        self._ahead: set[str] = set()

    @classmethod
    async def join(cls, broker: Broker, connection: AbstractConnection, mailbox: Mailbox) -> Self:
        """Open a link on the lease's connection, so that a clock which loses the lease loses the link too."""
        link = cls(broker, mailbox)
        await link._join(connection)
        return link

    def work_for(self, asked: Asked | None) -> None:
        """Set the order being served.

        A jump ends if its asker leaves; with None, the next order interrupts.
        """
        self._asked, self._sent = asked, None

    async def discover_subscribers(self, patience: float) -> None:
        """Discover the subscribers that were running before this exchange had a staging clock."""
        began = monotonic()
        await self._publish(encode_question(TimeHasReached(end=None), uuid4().hex))
        while monotonic() - began < (DISCOVERY_WAIT if self._awaited() else max(DISCOVERY_WAIT, patience)):
            await self._take(0.1)

    async def where(self) -> dict[str, int]:
        """Return the instant that each subscriber has reached, for those whose time has begun."""
        answers = await self._ask(TimeHasReached(end=None))
        return {each.subscriber: to_seconds(each.reached) for each in answers if each.reached}

    async def send(self, tick: Tick) -> None:
        if (end := to_seconds(tick.end)) != self._sent:  # the ticks of one instant stay together
            await self._attend()
        self._sent = end
        await super().send(tick)

    async def reach(self, question: Question) -> Answer:
        self._sent = question.instant
        return await super().reach(question)

    async def _publish(self, question: Encoded | None = None) -> None:
        await super()._publish(question)
        if self._sent is not None:
            self._mailbox.change(cursor=self._sent, begun=True)

    async def _ask(self, question: TimeHasReached) -> list[Finished]:
        answers = await super()._ask(question)
        await self._take(0)
        for each in answers:
            if (
                question.end
                and each.reached
                and each.reached > question.end
                and each.subscriber not in self._ahead
            ):
                self._ahead.add(each.subscriber)
                until = format_instant(to_seconds(each.reached))
                log.warning(
                    "%s is ahead of this clock, and has nothing to do until %s", each.subscriber, until
                )
        if self._named:
            log.info("all have answered, and time goes on")
            self._named = 0
            self._mailbox.change(holding=None)
        return answers

    async def _take(self, seconds: float) -> list[AbstractIncomingMessage]:
        replies = await self._inbox.take(seconds)
        for reply in replies:
            self._mailbox.note_subscriber(reply.body)
        return replies

    def _awaited(self) -> Sequence[str]:
        ordered = self._asked.order.wait_for if self._asked else []
        return list(dict.fromkeys([*ordered, *self._mailbox.awaited]))

    async def _keep_waiting(self, silent: list[str], seconds: float, ignored: str | None) -> None:
        patience = self._asked.order.timeout if self._asked else math.inf
        if seconds > patience:
            raise TimeoutError(
                self._no_answer(silent, patience, ignored or await self._describe_stopped(silent))
            )
        if seconds > NAMED_AFTER and monotonic() - self._named > 1:
            self._named = monotonic()
            why = ignored or await self._describe_stopped(silent) or f"{_are(silent)} still working"
            if why != self._mailbox.state.holding:
                log.log(logging.INFO if self._asked else logging.WARNING, "time stands still: %s", why)
                self._mailbox.change(holding=why)
        await self._attend()

    async def _describe_stopped(self, silent: list[str]) -> str | None:
        if not (down := [name for name in silent if not await self._mailbox.is_running(name)]):
            return None
        known = [name for name in down if name in self._mailbox.awaited]
        retire = f", and drop any that is retired: `haspassed advance --drop {known[0]}`" if known else ""
        return f"{_are(down)} down: start each with --simulated{retire}"

    async def _attend(self) -> None:
        if monotonic() - self._attended < ATTEND_EVERY:
            return
        await self._mailbox.attend()
        wanted = (
            await self._mailbox.reply(self._asked.reply_to, "moving")
            if self._asked
            else not self._mailbox.orders
        )
        if not wanted:
            raise Interrupted
        self._attended = monotonic()


def _are(names: list[str]) -> str:
    return f"{', '.join(names)} {'are' if names[1:] else 'is'}"
