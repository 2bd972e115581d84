"""Changes to all of a name's keys. Each step is a short transaction, so replicas work on between them.

A step is given the last key of the step before. It leaves alone a key that is running or locked.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from haspassed.deadlines import following, latest_missed
from haspassed.operations.view import View
from haspassed.stores.records import Keyed, Wait
from haspassed.subscriber.events.rows import is_event
from haspassed.subscriber.pending import is_running
from haspassed.subscriber.work import deadline_of, successor_of, with_deadline

AT_ONCE = 1000
_COUNTDOWN, _COUNTER, _EVENTS = "a countdown", "a counter", "an event handler"


class Step(NamedTuple):
    changed: int
    left: int
    last: str | None  # None at the end


def step(
    name: str, change: Callable[[View, list[Keyed]], int], dead: Container[int | None], after: str, view: View
) -> Step:
    view.tx.take_turn()
    keys = view.tx.keys(name, after, AT_ONCE)
    claims = [claim for claim in view.tx.claims() if claim.name == name and claim.worker not in dead]
    found = view.tx.entries([(name, key) for key in keys], "skip")
    keyed = [(key, each) for (_, key), each in found.items() if not is_running(name, key, each, claims)]
    changed = change(view, keyed) if keyed else 0
    return Step(changed, len(keys) - changed, keys[-1] if len(keys) == AT_ONCE else None)


def remove(name: str, view: View, keyed: list[Keyed]) -> int:
    view.tx.take(name, keyed)
    return len(keyed)


def move(old: str, new: str, view: View, keyed: list[Keyed]) -> int:
    """A key that the new name has already stays where it is."""
    is_for_events = any(each.name == new for each in view.declared.handlers.events)
    wanted = _EVENTS if is_for_events else _COUNTER if new in view.declared.counters else _COUNTDOWN
    for _, entry in keyed:
        if (kind := _EVENTS if is_event(entry) else _COUNTER if entry.due is None else _COUNTDOWN) != wanted:
            raise ValueError(f"{old!r} holds the keys of {kind}, and {new!r} is {wanted}")
    taken = view.tx.entries([(new, key) for key, _ in keyed])
    keyed = [(key, entry) for key, entry in keyed if (new, key) not in taken]
    view.tx.put(new, keyed, replace=False)
    return remove(old, view, keyed)


def skip_missed(name: str, through: int, view: View, keyed: list[Keyed]) -> int:
    """A repeating key goes on from its first firing that is still to come, and any other ends."""
    calendars, successors = view.declared.calendars, []
    missed = [
        (key, entry)
        for key, entry in keyed
        if entry.place[0] in (None, Wait.BACKOFF) and (entry.due or 0) <= through
    ]
    for key, entry in missed:
        successor = successor_of(entry, calendars)
        if successor and successor.paused is None and (successor.due or 0) <= through:
            deadline = following(latest_missed(deadline_of(successor), through, calendars), calendars)
            successor = deadline and with_deadline(successor, deadline)
        successors += [(key, successor)] if successor else []
    view.tx.take(name, missed)
    view.tx.put(name, successors)
    return len(missed)
