"""Publishing: into the outbox with the caller's transaction, and out of it by one worker at a time."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol
from uuid import uuid4

from haspassed import host
from haspassed.events.domain import Event, check_event_type, decode_event, encode_event
from haspassed.events.encoding import BadMessage, Encoded
from haspassed.names import check_text
from haspassed.stores.records import Claim, OutboxRow, new_token
from haspassed.stores.store import Db, Transaction
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.keys.retries import backoff
from haspassed.subscriber.run import Call, current_run
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink

log = logging.getLogger("haspassed.subscriber")

SENT_AT_ONCE = 200


class Carrier(Protocol):
    """What takes events from an outbox to the subscribers that handle them."""

    @property
    def trouble(self) -> str | None:
        """Why it can take nothing now. The events then stay where they are, for this replica or another."""

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        """Send in order, and return for each why it was refused, or None.

        After a ConnectionError, any of them may or may not have gone.
        """


async def publish(
    access: StoreAccess,
    event_type: str,
    data: object,
    subject: str | None,
    db: "Db | None",
    wake: Callable[[], None],
) -> None:
    run = current_run(db)
    subject = (run.work.subject if run else None) if subject is None else check_text("subject", subject)
    event = Event(
        str(uuid4()), check_event_type(event_type), access.subscriber, await access.now(db), data, subject
    )
    message = encode_event(
        event, simulated=bool(access.lent) or access.simulated, cause=run.work.cause if run else None
    )

    def post(tx: Transaction, _: object) -> None:
        tx.post(OutboxRow(message.id, message.body.decode(), int(event.time.timestamp())))
        if run and run.subscriber != access.subscriber:  # its own worker looks as soon as the run ends
            wake()

    await access.write(Call(access.subscriber, OUTBOX, (), None, post), db)
    if db is not None:
        from haspassed.stores.callers import on_outcome

        await on_outcome(db, committed=wake)
    elif not run:
        wake()


class Sender:
    """It holds a claim on the outbox while it sends, which keeps the events in order among replicas."""

    def __init__(self, link: StoreLink, time: Time, carrier: Carrier, wake: Callable[[], object]) -> None:
        self.number = 0  # of its claim, while it has one
        self._link = link
        self._time = time
        self._carrier = carrier
        self._wake = wake

    def reserve(self) -> bool:
        """Whether `send` may be called now."""
        if is_free := not self.number and self._carrier.trouble is None:
            self.number = new_token()
        return is_free

    async def send(self, due_by: int) -> None:
        claim = Claim(
            OUTBOX, OUTBOX, "", 0, self._link.worker, self.number, False, False, 0, 0, int(host.now() * 1e6)
        )

        def take(tx: Transaction) -> list[OutboxRow] | None:
            return tx.outbox(due_by, SENT_AT_ONCE) if tx.hold([claim]) else None

        def settle(tx: Transaction) -> None:
            # A fake clock must learn of it, whichever replica has sent.
            if self._time.is_simulated and refusals:
                tx.set_progress("sendings", 1, add=True)
            tx.settle([row.id for row, why in refusals if not why], refused)
            tx.release([claim])

        try:
            if (rows := await self._link.work(take, "each")) is None:
                return
            refusals = await self._carry(rows)
            refused = [_failed(row, why) for row, why in refusals if why]
            await self._link.work(settle, "each")
        finally:
            self.number = 0
        if refused:
            first, more = refused[0], f" and {len(refused) - 1} more" * (len(refused) > 1)
            log.warning("event %s%s will be sent again later: %s", first.event_id, more, first.error)
        if refusals or not rows:
            self._wake()

    async def _carry(self, rows: list[OutboxRow]) -> list[tuple[OutboxRow, str | None]]:
        readable, unreadable = {}, list[tuple[OutboxRow, str | None]]()
        for row in rows:
            try:
                readable[row] = Encoded(row.event_id, decode_event(body := row.body.encode()).type, body)
            except BadMessage as error:
                unreadable.append((row, f"its row cannot be read: {error}"))
        try:
            return [
                *zip(readable, await self._carrier.send(list(readable.values())), strict=True),
                *unreadable,
            ]
        except ConnectionError:
            return []  # they keep their places, and a receiver knows any that it has had


def _failed(row: OutboxRow, why: str) -> OutboxRow:
    return row._replace(
        attempts=row.attempts + 1, retry_at_ms=backoff(row.attempts + 1, host.now()), error=why
    )
