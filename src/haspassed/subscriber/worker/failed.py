"""Failed work under a fake clock: reporting the first failure, and retrying everything."""

from collections.abc import Iterable

from haspassed.recurrence import format_instant
from haspassed.stores.records import Range, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.events.sender import has_no_receiver
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.keys.firings import instant_of
from haspassed.subscriber.ticks.deploys import Deployed

_AT_ONCE = 10_000


def first_failure(deployed: Deployed, tx: Transaction) -> str | None:
    """Describe the first work that waits for a backoff, or else a refused event. Return None if neither."""
    active = {(handler.name, kind) for handler, kind in deployed.active}
    for row in _deferred(tx, dict.fromkeys(handler.name for handler, _ in deployed.active), 1, after=-1):
        if (row.name, row.kind) in active:
            which = f" for key {row.key!r}" if row.kind in ("key", "event") else ""
            return f"{row.name!r} failed{which} at {format_instant(instant_of(row))}\n{row.error}"
    for event in tx.outbox(0):
        if not has_no_receiver(event):
            return f"event {event.event_id} is not sent: {event.error}"
    return None


def retry_all(declared: Declared, tx: Transaction) -> None:
    """End every backoff now. A Retry's delays are not changed."""
    while rows := _deferred(tx, declared.handlers.by_name, _AT_ONCE, after=1):
        if not tx.replace([(row, row.changed(retry_at_ms=0)) for row in rows]):
            break


def _deferred(tx: Transaction, names: Iterable[str], limit: int, *, after: int) -> list[WorkRow]:
    ranges = [Range(name, "deferred", after) for name in names]
    return [row for rows in tx.scan(ranges, "retry_at_ms", limit) for row in rows if row.attempts]
