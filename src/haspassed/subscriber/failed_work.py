"""Finding work that has failed, and having it tried again or passed over."""

from haspassed.recurrence import format_instant
from haspassed.stores.records import TICK, Failure, Keyed, Position, Wait
from haspassed.stores.store import Lock, Transaction
from haspassed.subscriber.handlers import EXTRA, OUTBOX, CountdownHandler, Declared, EventHandler, TickHandler
from haspassed.subscriber.ticks.controls import NO_CONTROL, read_controls
from haspassed.subscriber.work import KeyWork, TickWork

CHANGED_AT_ONCE = 10_000
_ALL = 2**31 - 1


def first_failure(declared: Declared, tx: Transaction) -> str | None:
    """The first work that waits for a backoff, with its traceback."""
    positions, controls = tx.positions(), read_controls(tx.controls())
    for handler in declared.handlers.all:
        name, is_paused = handler.name, controls.get(handler.name, NO_CONTROL).paused is not None
        if isinstance(handler, TickHandler):
            rows = [EXTRA + name] if is_paused else [name, EXTRA + name]
            failed = [(TICK, positions[row].failure) for row in rows if row in positions]
        else:
            failed = (
                []
                if is_paused
                else [(key, each.failure) for key, each in _waiting(tx, name, Wait.BACKOFF, 1)]
            )
        for key, failure in failed:
            if failure and failure.wait == Wait.BACKOFF:
                which = f" for key {key!r}" if key else ""
                return f"{name!r} failed{which} at {format_instant(failure.instant)}\n{failure.error}"
    for key, entry in _waiting(tx, OUTBOX, Wait.BACKOFF, 1):
        return f"event {key} is not sent: {entry.failure and entry.failure.error}"
    return None


def retry_all(declared: Declared, tx: Transaction) -> None:
    """End every backoff. A ladder's delays stand."""
    handlers = declared.handlers
    for row, position in (tx.positions() if handlers.ticks else {}).items():
        if position.failure and row.removeprefix(EXTRA) in handlers.by_name:
            tx.move(row, position, position._replace(failure=_hurried(position.failure)))
    names = (*handlers.countdown_names, *handlers.event_names, OUTBOX)
    for _, index in tx.heads(names, Wait.BACKOFF, len(names)):
        name = names[index]
        _hurry(tx, name, _waiting(tx, name, Wait.BACKOFF, _ALL, "skip"))


def retry(handler: TickHandler | CountdownHandler, key: str | None, tx: Transaction) -> int:
    """Have failed work tried again now. Gives how much."""
    if isinstance(handler, TickHandler):
        row, position, failure = _failed_tick(tx, handler.name, key)
        tx.move(row, position, position._replace(failure=_hurried(failure)))
        return 1
    _hurry(tx, handler.name, keyed := _some_failed_keys(tx, handler.name, key))
    return len(keyed)


def skip(
    declared: Declared, handler: TickHandler | CountdownHandler, key: str | None, tx: Transaction
) -> int:
    """Count failed work as done, without running it. Gives how much."""
    if isinstance(handler, TickHandler):
        row, position, failure = _failed_tick(tx, handler.name, key)
        control = read_controls(tx.controls()).get(handler.name, NO_CONTROL)
        timetable, is_extra = control.timetable(handler, declared.calendars), row != handler.name
        if is_extra:
            owed = next(
                (each for extra in control.extras[:1] for each in extra.ticks(timetable, position)), None
            )
        else:
            owed = timetable.owed(position, failure.instant if handler.only_latest else None)
        if owed:
            TickWork(handler, position, owed, extra=is_extra).complete(tx)
        else:
            tx.move(row, position, position._replace(failure=None))
        return 1
    keyed = _some_failed_keys(tx, handler.name, key)
    if isinstance(handler, EventHandler):
        tx.take(handler.name, keyed)
    else:
        KeyWork(handler, keyed, declared.calendars).complete(tx)
    return len(keyed)


def failed_keys(tx: Transaction, name: str, limit: int, lock: Lock = None) -> list[Keyed]:
    """Up to `limit` of each kind. A key that was fired stands among them, and has not failed."""
    waits = Wait.BACKOFF, Wait.LADDER, Wait.GIVEN_UP
    keyed = [keyed for wait in waits for keyed in _waiting(tx, name, wait, limit, lock)]
    return [(key, entry) for key, entry in keyed if entry.failure and entry.failure.attempts]


def _failed_tick(tx: Transaction, name: str, key: str | None) -> tuple[str, Position, Failure]:
    if key is not None:
        raise ValueError(f"{name!r} is a tick handler, which has no keys")
    positions = tx.positions()
    for row in name, EXTRA + name:
        if (position := positions.get(row)) and position.failure:
            return row, position, position.failure
    raise ValueError(f"handler {name!r} has no failed work")


def _some_failed_keys(tx: Transaction, name: str, key: str | None) -> list[Keyed]:
    if key is None:
        failed = failed_keys(tx, name, CHANGED_AT_ONCE, "wait")
    else:
        failed = [(key, entry) for entry in tx.entries([(name, key)], "wait").values() if entry.failure]
    if not failed:
        raise ValueError(f"countdown {name!r} has no failed key{'s' if key is None else f' {key!r}'}")
    return failed


def _waiting(tx: Transaction, name: str, wait: Wait, limit: int, lock: Lock = None) -> list[Keyed]:
    named = [(name, key) for _, key in tx.line(name, wait, None, limit)]
    found = tx.entries(named, lock) if named else {}
    return [(each[1], found[each]) for each in named if each in found and found[each].place[0] == wait]


def _hurry(tx: Transaction, name: str, keyed: list[Keyed]) -> None:
    tx.put(
        name, [(key, each._replace(failure=_hurried(each.failure))) for key, each in keyed if each.failure]
    )


def _hurried(failure: Failure) -> Failure:
    return failure if failure.wait is None else failure._replace(wait=Wait.BACKOFF, retry_at=0)
