"""Publishing: an event is written to the outbox in the caller's transaction. sender.py sends it later."""

from collections.abc import Callable
from uuid import uuid4

from haspassed.events.domain import Event, check_event_type, encode_event
from haspassed.names import check_text
from haspassed.stores.records import OutboxRow, subject_of
from haspassed.stores.store import Db, Transaction
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.run import Call, current_run
from haspassed.subscriber.tracing import current_traceparent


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
        event,
        simulated=bool(access.lent) or access.simulated,
        cause=run.work.cause if run else None,
        traceparent=current_traceparent(),
    )

    def post(tx: Transaction, _: object) -> None:
        row = OutboxRow(message.id, message.body.decode(), int(event.time.timestamp()))
        tx.post(row._replace(subject=subject and subject_of(subject)))
        # the run's own worker checks its outbox anyway when the run ends
        if run and run.subscriber != access.subscriber:
            wake()

    await access.write(Call(access.subscriber, OUTBOX, (), None, post), db)
    if db is not None:
        from haspassed.stores.callers import on_outcome

        await on_outcome(db, committed=wake)
    elif not run:
        wake()
