"""Publishing: into the outbox with the caller's transaction, and out of it as a worker's claim."""

import logging
from collections.abc import Callable
from functools import partial
from uuid import uuid4

from haspassed import host
from haspassed.events.domain import Event, check_event_type, decode_event, encode_event
from haspassed.events.encoding import BadMessage, Encoded
from haspassed.stores.records import Failure, RunRecord
from haspassed.stores.store import Db, Transaction
from haspassed.subscriber.attempt import Attempt
from haspassed.subscriber.events import rows
from haspassed.subscriber.events.carriers import Carrier
from haspassed.subscriber.events.work import EventWork, Outgoing
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.pending_calls import Call, current_run
from haspassed.subscriber.retries import backed_off, one_more_failure
from haspassed.subscriber.rounds import Claimed
from haspassed.subscriber.store_access import StoreAccess
from haspassed.subscriber.store_link import StoreLink

log = logging.getLogger("haspassed.subscriber")


async def publish(
    access: StoreAccess, event_type: str, data: object, db: "Db | None", wake: Callable[[], None]
) -> None:
    event = Event(str(uuid4()), check_event_type(event_type), access.subscriber, await access.now(db), data)
    run = current_run(db)
    cause = run.work.envelope if run and isinstance(run.work, EventWork) else None
    message = encode_event(event, simulated=bool(access.lent) or access.simulated, cause=cause)

    def post(tx: Transaction) -> None:
        rows.post(message, int(event.time.timestamp()), tx)
        if run and run.subscriber != access.subscriber:  # its own worker looks as soon as the run ends
            wake()

    await access.write(Call(access.subscriber, OUTBOX, (), None, post), db)
    if db is not None:
        from haspassed.stores.callers import on_outcome

        await on_outcome(db, committed=wake)
    elif not run:
        wake()


class Sending(Attempt):
    """It calls no handler, and so leaves nothing in the run log."""

    def __init__(self, link: StoreLink, claimed: Claimed, carrier: Carrier) -> None:
        super().__init__(link, claimed, None)
        self._carrier = carrier

    async def make(self, simulated: bool) -> RunRecord | None:
        assert isinstance(self.work, Outgoing)
        messages, refusals = [], dict[str, str | None]()
        for key, entry in self.work.keyed:
            body = (entry.payload or "").encode()
            try:
                messages.append(Encoded(key, decode_event(body).type, body))
            except BadMessage as error:
                refusals[key] = f"its row cannot be read: {error}"
        try:
            outcomes = await self._carrier.send(messages)
        except ConnectionError:
            return None  # they keep their places, and a receiver knows any that it has had
        refusals |= {message.id: outcome for message, outcome in zip(messages, outcomes, strict=True)}
        await self._write(partial(_settle, self.work, refusals, simulated))
        if refused := [(key, why) for key, why in refusals.items() if why]:
            log.warning("%d events are sent again later; of %s, %s", len(refused), *refused[0])
        return None


def _settle(work: Outgoing, refusals: dict[str, str | None], simulated: bool, tx: Transaction) -> None:
    def verdict(why: str, earlier: Failure | None, instant: int) -> Failure:
        return backed_off(one_more_failure(earlier, instant, why), host.now())

    live = work.unchanged(tx)
    tx.take(OUTBOX, [(key, entry) for key, entry in live if not refusals[key]])
    for key, entry in live:
        if why := refusals[key]:
            work.only([(key, entry)]).fail(tx, partial(verdict, why))
    if simulated:
        rows.count_sending(tx)
