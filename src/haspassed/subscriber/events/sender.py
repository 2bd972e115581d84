"""Sending the outbox, in order, by one worker at a time.

An event that is not delivered is "kept" in the outbox. Each send tries only the first kept event of each
type, so its cost does not grow with the number kept. Once that event is delivered, the later ones follow.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from time import monotonic
from typing import Protocol

from haspassed import host
from haspassed.events.domain import NO_RECEIVER, decode_event
from haspassed.events.encoding import BadMessage, Encoded
from haspassed.events.progress import Report
from haspassed.stores.records import Claim, Look, OutboxRow, new_token
from haspassed.stores.store import SENT_AT_ONCE, Transaction
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.progress.reporter import Reporter, after_sending
from haspassed.subscriber.progress.stored import Own, read_own
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink

log = logging.getLogger("haspassed.subscriber")

DROPPED_AT_ONCE = 2000
TRY_KEPT_EVERY = 2.0  # seconds
KEPT_DAYS = 7  # for an event with no receiver. An event that a receiver refuses is kept with no limit.
_UNREADABLE = "haspassed:unreadable"  # in place of a type


class Carrier(Protocol):
    """Delivers events from an outbox to the subscribers that handle them."""

    @property
    def trouble(self) -> str | None:
        """Why nothing can be sent now, or None. Meanwhile the events stay in the outbox."""

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        """Send in order. For each message return None, NO_RECEIVER, or the reason why it was refused.

        After a ConnectionError, any of the messages may or may not have been delivered.
        """


def has_no_receiver(row: OutboxRow) -> bool:
    return bool(row.kept_as) and row.error == NO_RECEIVER


@dataclass
class _Outcomes:
    sent: list[OutboxRow] = field(default_factory=list)
    kept: list[OutboxRow] = field(default_factory=list)
    with_no_receiver: set[str] = field(default_factory=set)  # event types


class Sender:
    """Sends the outbox. It claims the outbox while it sends, which keeps events in order across replicas."""

    def __init__(
        self, link: StoreLink, time: Time, carrier: Carrier, reporter: Reporter, wake: Callable[[], object]
    ) -> None:
        self._reporter = reporter
        self.number = 0  # the number of its claim, or 0 while it has none
        self.dropped = 0  # how many events expired with no receiver
        self._link = link
        self._time = time
        self._carrier = carrier
        self._wake = wake
        self._try_kept_at = 0.0
        self._reported: dict[str, str | None] = {}  # by type, why its events are kept

    def is_due(self, look: Look) -> bool:
        return look.unsent_from is not None or (look.has_kept and monotonic() >= self._try_kept_at)

    def try_kept_now(self) -> None:
        self._try_kept_at = 0

    def reserve(self) -> bool:
        """Reserve this sender for one `send`. Return False if it is busy or the carrier cannot send."""
        if is_free := not self.number and self._carrier.trouble is None:
            self.number = new_token()
        return is_free

    async def send(self, news: object = None) -> None:
        """Send one batch of the outbox. With `news` from the reporter, send a progress report after it."""
        claim = Claim(
            OUTBOX, OUTBOX, "", 0, self._link.worker, self.number, False, False, 0, 0, int(host.now() * 1e6)
        )
        done = _Outcomes()

        def take(tx: Transaction) -> tuple[Own, Report | None, list[OutboxRow]] | None:
            if not tx.hold([claim]):
                return None
            progress = tx.progress() if self._reporter.audience else None
            report = self._reporter.read(tx, progress) if progress and news else None
            return read_own(progress.own if progress else ""), report, tx.outbox(SENT_AT_ONCE)

        def settle(tx: Transaction) -> dict[str, int]:
            # A fake clock must learn that events were sent, whichever replica sent them.
            if self._time.is_simulated and done.sent:
                tx.set_progress("sendings", 1, add=True)
            if self._reporter.audience and own != stored:
                tx.set_progress("own", own.model_dump_json())
            dropped = self._settle(done, tx)
            tx.release([claim])
            return dropped

        try:
            if (taken := await self._link.work(take, "each")) is None:
                return
            stored, report, rows = taken
            is_complete = await self._carry(rows, done)
            own = after_sending(stored, rows)
            if report and is_complete and sum(not row.kept_as for row in rows) < SENT_AT_ONCE:
                own = await self._reporter.send(own, report, news)
            dropped = await self._link.work(settle, "each")
        finally:
            self.number = 0
            self._try_kept_at = monotonic() + TRY_KEPT_EVERY
        self._report(done, dropped)
        if DROPPED_AT_ONCE in dropped.values() or any(row.kept_as for row in done.sent):
            self.try_kept_now()
        if is_complete:
            self._wake()

    async def _carry(self, rows: list[OutboxRow], done: _Outcomes) -> bool:
        """Send rows, and note the outcomes in `done`. Return False if the connection failed.

        Rows with no outcome stay in the outbox. Resending them is safe, because receivers drop duplicates.
        """
        if len(unsent := [row for row in rows if not row.kept_as]) == SENT_AT_ONCE:
            rows = [row for row in rows if row.id <= unsent[-1].id]
        try:
            # Consecutive new events are sent together, and each kept event is sent alone.
            for _, together in groupby(rows, lambda row: row.kept_as and row.id):
                await self._carry_together(list(together), done)
                if done.sent and done.sent[-1].kept_as:
                    break  # other kept events of its type may have to go before the remaining rows
        except ConnectionError:
            return False
        return True

    async def _carry_together(self, rows: list[OutboxRow], done: _Outcomes) -> None:
        def keep(row: OutboxRow, event_type: str, why: str) -> None:
            since = int(self._time.now()) if row.kept_since is None else row.kept_since
            attempts = row.attempts + (why != NO_RECEIVER)
            done.kept.append(row._replace(kept_as=event_type, kept_since=since, attempts=attempts, error=why))
            if why == NO_RECEIVER:
                done.with_no_receiver.add(event_type)

        messages = {}
        for row in rows:
            try:
                event_type = decode_event(body := row.body.encode()).type
            except BadMessage as error:
                keep(row, _UNREADABLE, f"its row cannot be read: {error}")
                continue
            # An event behind a refused one is still sent, so that the other receivers need not wait.
            if event_type in done.with_no_receiver:
                keep(row, event_type, NO_RECEIVER)
            else:
                messages[row] = Encoded(row.event_id, event_type, body)
        answers = await self._carrier.send(list(messages.values())) if messages else []
        for (row, message), why in zip(messages.items(), answers, strict=True):
            keep(row, message.routing_key, why) if why else done.sent.append(row)

    def _settle(self, done: _Outcomes, tx: Transaction) -> dict[str, int]:
        """Store the outcomes and drop expired events. Return how many were dropped, by type."""
        tx.settle([row.id for row in done.sent], done.kept)
        for row in done.sent:
            # A queue that was full may have room for only some, so refused events go one by one.
            if has_no_receiver(row):
                tx.send_again(row.kept_as, SENT_AT_ONCE)
        before = min(int(self._time.now()), self._time.through) - KEPT_DAYS * 86400
        expired = {
            row.kept_as for row in done.kept if has_no_receiver(row) and (row.kept_since or 0) < before
        }
        return {event_type: tx.drop_kept(event_type, before, DROPPED_AT_ONCE) for event_type in expired}

    def _report(self, done: _Outcomes, dropped: dict[str, int]) -> None:
        name = self._link.subscriber
        for event_type, why in {row.kept_as: row.error for row in done.kept}.items():
            if self._reported.get(event_type) != why:
                self._reported[event_type] = why
                until = f"for {KEPT_DAYS} days" if why == NO_RECEIVER else "until they are taken"
                log.warning("%s keeps its events of type %r %s, as %s", name, event_type, until, why)
        for event_type, count in dropped.items():
            self.dropped += count
            log.error(
                "%s dropped %d events of type %r, as no receiver came for them in %d days",
                *(name, count, event_type, KEPT_DAYS),
            )
        for row in done.sent:
            if row.kept_as:
                self._reported.pop(row.kept_as, None)
