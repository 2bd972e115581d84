"""A subscriber's state for an operator, and the two things that one can do about failed work."""

import json
from contextlib import suppress
from typing import Any

from haspassed import host
from haspassed.deadlines import describe
from haspassed.names import suggest
from haspassed.recurrence import format_instant
from haspassed.stores.records import TICK, Entry, Failure, Keyed, Position, Tally, Wait
from haspassed.stores.store import Lock, Transaction
from haspassed.subscriber.handlers import (
    OUTBOX,
    RESERVED,
    CountdownHandler,
    Declared,
    EventHandler,
    Handler,
    TickHandler,
)
from haspassed.subscriber.run_log import runs_in_hand
from haspassed.subscriber.work import KeyWork, OwedTicks

Row = dict[str, Any]

FAILED_KEYS_SHOWN = 20
CHANGED_AT_ONCE = 10_000
_ALL = 2**31 - 1


def overview(declared: Declared, tx: Transaction) -> Row:
    """Lag is how long the oldest owed work has waited: by the host's time, or by a fake clock's."""
    simulated, reached = tx.progress() or (None, None)
    now = (reached or 0) if simulated else int(host.now())
    positions, tallies = tx.positions(), tx.tally(now)

    def timing(due: float | None) -> Row:
        return {"next_due": _instant(due), "lag_seconds": 0 if due is None else max(0, now - int(due))}

    handlers = []
    for handler in declared.handlers.ticks:
        position = positions.get(handler.name)
        owed = OwedTicks(handler).at(position) if position else None
        handlers.append(
            {
                "name": handler.name,
                "declaration": handler.series.recurrence.canonical,
                "every": handler.every,
                "position": _instant(position and position.through),
                **timing(owed[0] if owed else None),
                "failure": _failure(position.failure if position else None),
            }
        )
    countdowns, failed_keys = [], []
    for name in declared.handlers.countdown_names:
        tally = tallies.get(name, Tally())
        failed = _failed(tx, name, FAILED_KEYS_SHOWN) if tally.failing or tally.given_up else []
        dues = [at for at, _ in tx.line(name, None, None, 1)] if tally.live else []
        for _, entry in failed:
            wait, at = entry.place
            if wait in (Wait.BACKOFF, Wait.LADDER):  # a ladder's delay is no lag
                dues.append((at if wait == Wait.LADDER else entry.due) or 0)
        countdowns.append({"name": name, **tally._asdict(), **timing(min(dues, default=None))})
        failed_keys += [_key(name, key, entry) for key, entry in failed]
    return {
        "subscriber": declared.subscriber,
        "simulated": simulated,
        "reached": _instant(reached),
        "lag_seconds": None if reached is None else max(0, now - reached),
        "handlers": handlers,
        "countdowns": countdowns,
        "counters": [{"name": each, "live": tallies.get(each, Tally()).live} for each in declared.counters],
        "failed_keys": failed_keys,
        "undeclared": sorted({*positions, *tallies} - {*declared.names, *RESERVED}),
    }


def find_key(declared: Declared, key: str, tx: Transaction) -> list[Row]:
    """The key in every countdown and counter that has it, with why it is due when it is."""
    names = [*declared.handlers.countdown_names, *declared.counters]
    found = tx.entries([(name, key) for name in names])
    return [_key(name, key, found[name, key]) for name in names if (name, key) in found]


def list_runs(tx: Transaction) -> list[Row]:
    """A run that is in hand is shown with the number that it would have if it ended first."""
    runs = tx.runs()
    numbers = {run.name: run.number for run in runs}
    for run in runs_in_hand(tx.claims()):
        numbers[run.name] = numbers.get(run.name, 0) + 1
        runs.append(run._replace(number=numbers[run.name]))
    runs.sort(key=lambda run: run.began)
    return [run._asdict() | {"instant": _instant(run.instant), "began": _instant(run.began)} for run in runs]


def first_failure(declared: Declared, tx: Transaction) -> str | None:
    """The first work that waits for a backoff, with its traceback."""
    positions = tx.positions()
    for handler in declared.handlers.all:
        if isinstance(handler, TickHandler):
            failed = [(TICK, positions[handler.name].failure)] if handler.name in positions else []
        else:
            failed = [(key, each.failure) for key, each in _waiting(tx, handler.name, Wait.BACKOFF, 1)]
        for key, failure in failed:
            if failure and failure.wait == Wait.BACKOFF:
                which = f" for key {key!r}" if key else ""
                return f"{handler.name!r} failed{which} at {format_instant(failure.instant)}\n{failure.error}"
    for key, entry in _waiting(tx, OUTBOX, Wait.BACKOFF, 1):
        return f"event {key} is not sent: {entry.failure and entry.failure.error}"
    return None


def retry_all(declared: Declared, tx: Transaction) -> None:
    """End every backoff. A ladder's delays stand."""
    handlers = declared.handlers
    for name, position in (tx.positions() if handlers.ticks else {}).items():
        if position.failure and name in handlers.by_name:
            tx.move(name, position, position._replace(failure=_hurried(position.failure)))
    names = (*handlers.countdown_names, *(each.name for each in handlers.events), OUTBOX)
    for _, index in tx.heads(names, Wait.BACKOFF, len(names)):
        name = names[index]
        _hurry(tx, name, _waiting(tx, name, Wait.BACKOFF, _ALL, "skip"))


def retry(declared: Declared, name: str, key: str | None, tx: Transaction) -> None:
    """Have failed work tried again now."""
    if isinstance(handler := _handler(declared, name), TickHandler):
        position, failure = _failed_tick(tx, handler, key)
        tx.move(name, position, position._replace(failure=_hurried(failure)))
    else:
        _hurry(tx, name, _failed_keys(tx, name, key))


def skip(declared: Declared, name: str, key: str | None, tx: Transaction) -> int:
    """Count failed work as done, without running it. Gives how much."""
    if isinstance(handler := _handler(declared, name), TickHandler):
        position, failure = _failed_tick(tx, handler, key)
        tx.move(name, position, handler.position_at(failure.instant))
        return 1
    keyed = _failed_keys(tx, name, key)
    is_event = isinstance(handler, EventHandler)
    tx.take(name, keyed) if is_event else KeyWork(handler, keyed, declared.calendars).complete(tx)
    return len(keyed)


def _handler(declared: Declared, name: str) -> TickHandler | CountdownHandler:
    if name not in declared.handlers.by_name:
        raise ValueError(f"no handler is named {name!r}: {suggest(name, declared.handlers.by_name)}")
    return declared.handlers.by_name[name]


def _failed_tick(tx: Transaction, handler: Handler, key: str | None) -> tuple[Position, Failure]:
    if key is not None:
        raise ValueError(f"{handler.name!r} is a tick handler, which has no keys")
    position = tx.positions().get(handler.name)
    if position is None or position.failure is None:
        raise ValueError(f"handler {handler.name!r} has no failed work")
    return position, position.failure


def _failed_keys(tx: Transaction, name: str, key: str | None) -> list[Keyed]:
    if key is None:
        failed = _failed(tx, name, CHANGED_AT_ONCE, "wait")
    else:
        failed = [(key, entry) for entry in tx.entries([(name, key)], "wait").values() if entry.failure]
    if not failed:
        raise ValueError(f"countdown {name!r} has no failed key{'s' if key is None else f' {key!r}'}")
    return failed


def _failed(tx: Transaction, name: str, limit: int, lock: Lock = None) -> list[Keyed]:
    """Up to `limit` of each kind."""
    waits = Wait.BACKOFF, Wait.LADDER, Wait.GIVEN_UP
    return [keyed for wait in waits for keyed in _waiting(tx, name, wait, limit, lock)]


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


def _key(name: str, key: str, entry: Entry) -> Row:
    why, payload = f"started at {format_instant(entry.started)}", entry.payload
    with suppress(Exception):  # a row that cannot be read is still shown, as its failure says why
        why += "" if entry.terms is None else f" to fire {describe(entry.terms)}"
        payload = payload and json.loads(payload)
    return {
        "name": name,
        "key": key,
        "due": _instant(entry.due),
        "why": why,
        "group": entry.group,
        "payload": payload,
        "failure": _failure(entry.failure),
    }


def _failure(failure: Failure | None) -> Row | None:
    if failure is None:
        return None
    given_up = failure.wait == Wait.GIVEN_UP
    return {
        "instant": _instant(failure.instant),
        "attempts": failure.attempts,
        "retry_at": None if given_up else _instant(failure.retry_at or host.now()),
        "error": failure.error,
        "given_up": given_up,
    }


def _instant(seconds: float | None) -> str | None:
    return None if seconds is None else format_instant(int(seconds))
