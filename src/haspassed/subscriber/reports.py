"""A subscriber's state for an operator, and the two things that one can do about failed work."""

import json
from typing import Any

from haspassed import host
from haspassed.names import suggest
from haspassed.recurrence import format_instant
from haspassed.stores.interface import Store, View
from haspassed.stores.records import Change, Conflict, Entry, Failure, Move, Retry, Tally
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.terms import explain
from haspassed.subscriber.work import Firing, Track

Row = dict[str, Any]

FAILED_KEYS_SHOWN = 20
SKIPPED_AT_ONCE = 10_000


def overview(declared: Declared, view: View) -> Row:
    """Lag is how long the oldest owed work has waited: by the host's time, or by a fake clock's."""
    name = declared.subscriber
    progress = view.progress(name)
    simulated, reached = progress or (None, None)
    now = (reached or 0) if simulated else int(host.now())
    positions, tallies = view.positions(name), view.tally(name, now)

    def timing(due: int | None) -> Row:
        return {"next_due": _instant(due), "lag_seconds": 0 if due is None else max(0, now - due)}

    handlers = []
    for handler in declared.ticks:
        position = positions.get(handler.name)
        handlers.append(
            {
                "name": handler.name,
                "declaration": handler.series.recurrence.canonical,
                "every": handler.every,
                "position": _instant(position and position.through),
                **timing(position and Track(name, handler, position, False).due),
                "failure": _failure(position and position.failure),
            }
        )
    countdowns, failed_keys = [], []
    for countdown in declared.countdowns:
        failing = view.failing(name, countdown.name, FAILED_KEYS_SHOWN)
        dues = [entry.due for _, entry in view.earliest(name, countdown.name, 1) + failing]
        tally = tallies.get(countdown.name, Tally(0, 0, 0))._asdict()
        earliest = min((due for due in dues if due is not None), default=None)
        countdowns.append({"name": countdown.name, **tally, **timing(earliest)})
        failed_keys += [_key(countdown.name, key, entry) for key, entry in failing]
    return {
        "subscriber": name,
        "simulated": simulated,
        "reached": _instant(reached),
        "lag_seconds": None if reached is None else max(0, now - reached),
        "handlers": handlers,
        "countdowns": countdowns,
        "counters": [
            {"name": each, "live": tallies.get(each, Tally(0, 0, 0)).live} for each in declared.counters
        ],
        "failed_keys": failed_keys,
        "undeclared": sorted({*positions, *tallies} - set(declared.names)),
    }


def find_key(declared: Declared, view: View, key: str) -> list[Row]:
    """The key in every countdown and counter that has it, with why it is due when it is."""
    names = [*(countdown.name for countdown in declared.countdowns), *declared.counters]
    return [_key(name, key, entry) for name in names if (entry := view.entry(declared.subscriber, name, key))]


def list_runs(declared: Declared, view: View) -> list[Row]:
    runs = sorted(view.runs(declared.subscriber), key=lambda run: run.began)
    return [run._asdict() | {"instant": _instant(run.instant), "began": _instant(run.began)} for run in runs]


async def retry(declared: Declared, store: Store, name: str, key: str | None) -> None:
    """Have failed work tried again now."""
    await store.read(lambda view: _skipping(declared, view, name, key))  # refuses what has not failed
    await store.write([Retry(declared.subscriber, name, key)])


async def skip(declared: Declared, store: Store, name: str, key: str | None) -> int:
    """Count failed work as done, without running it. Gives how much."""
    skipped = 0
    while not skipped:  # a retry may have rewritten it in between
        for changes in await store.read(lambda view: _skipping(declared, view, name, key)):
            try:
                await store.write(changes)
            except Conflict:
                continue
            skipped += 1
    return skipped


def _skipping(declared: Declared, view: View, name: str, key: str | None) -> list[list[Change]]:
    subscriber = declared.subscriber
    for handler in declared.ticks:
        if handler.name == name:
            position = view.positions(subscriber).get(name)
            if key is not None:
                raise ValueError(f"{name!r} is a tick handler, which has no keys")
            if position is None or position.failure is None:
                raise ValueError(f"handler {name!r} has no failed work")
            instant = position.failure.instant
            return [[Move(subscriber, name, position, handler.position_at(instant))]]
    for countdown in declared.countdowns:
        if countdown.name == name:
            if key is None:
                failing = view.failing(subscriber, name, SKIPPED_AT_ONCE)
            else:
                entry = view.entry(subscriber, name, key)
                failing = [(key, entry)] if entry and entry.failure else []
            if not failing:
                raise ValueError(f"countdown {name!r} has no failed key{'s' if key is None else f' {key!r}'}")
            return [Firing(subscriber, countdown, [keyed]).done() for keyed in failing]
    raise ValueError(
        f"no handler is named {name!r}: {suggest(name, (each.name for each in declared.handlers))}"
    )


def _key(name: str, key: str, entry: Entry) -> Row:
    return {
        "name": name,
        "key": key,
        "due": _instant(entry.due),
        "why": explain(entry),
        "group": entry.group,
        "payload": entry.payload and json.loads(entry.payload),
        "failure": _failure(entry.failure),
    }


def _failure(failure: Failure | None) -> Row | None:
    if failure is None:
        return None
    retry_at = _instant(failure.retry_at or host.now())
    return failure._asdict() | {"instant": _instant(failure.instant), "retry_at": retry_at}


def _instant(seconds: float | None) -> str | None:
    return None if seconds is None else format_instant(int(seconds))
