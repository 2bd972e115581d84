"""Changes to all of a name's keys, in steps. Each step is a short transaction, so replicas keep working.

A step starts after the last key of the previous step. It skips keys that are running or locked.
"""

from collections.abc import Callable
from typing import NamedTuple

from haspassed.deadlines import following, latest_missed
from haspassed.operations.acting import OperatorView
from haspassed.stores.records import Named, WorkRow
from haspassed.subscriber.keys.calendars import count_again, free_keys
from haspassed.subscriber.keys.firings import deadline_of, successor_of, with_deadline
from haspassed.subscriber.view import View

AT_ONCE = 1000
_KINDS = {"key": "a countdown", "counter": "a counter", "event": "an event handler"}


class Step(NamedTuple):
    changed: int
    left: int
    last: str | None  # None at the end


def step(
    name: str, change: Callable[[OperatorView, list[WorkRow]], int], after: str, view: OperatorView
) -> Step:
    page = view.tx.by_key(name, after, AT_ONCE)
    rows = free_keys(view.tx, [row.named for row in page])
    changed = change(view, rows) if rows else 0
    view.tx.wake([row.subject for row in rows])
    return Step(changed, len(page) - changed, page[-1].key if len(page) == AT_ONCE else None)


def remove(view: View, rows: list[WorkRow]) -> int:
    return len(view.tx.replace([(row, None) for row in rows]))


def recount(keys: list[Named], view: View) -> tuple[int, int]:
    """Recalculate keys' deadlines. Return how many were recalculated, and how many of those moved."""
    rows = free_keys(view.tx, keys)
    return len(rows), count_again(view.tx, rows, view.calendars(rows), view.now)


def move(new: str, view: View, rows: list[WorkRow]) -> int:
    """Move keys to the name `new`, and return how many. A key that `new` already has is not moved."""
    handler = view.declared.handlers.by_name.get(new)
    kind = handler.kind if handler else "counter"
    for row in rows:
        if row.kind != kind:
            raise ValueError(
                f"{row.name!r} holds the keys of {_KINDS[row.kind]}, and {new!r} is {_KINDS[kind]}"
            )
    taken = view.tx.find([(new, row.key) for row in rows])
    rows = [row for row in rows if (new, row.key) not in taken]
    moved = [row.changed(name=new) for row in rows]
    view.tx.put(
        [
            row._replace(state="waiting") if (row.kind, row.state) == ("event", "idle") else row
            for row in moved
        ],
        replace=False,
    )
    return remove(view, rows)


def skip_missed(through: int, view: OperatorView, rows: list[WorkRow]) -> int:
    """Skip the firings that are due, and return how many keys changed.

    A repeating key continues from its first future firing. Any other key ends.
    """
    calendars = view.calendars(rows)

    def still_to_come(row: WorkRow) -> WorkRow | None:
        successor = successor_of(row, calendars)
        if successor and successor.state != "paused" and successor.due <= through:
            deadline = following(latest_missed(deadline_of(successor), through, calendars), calendars)
            return deadline and with_deadline(successor, deadline)
        return successor

    missed = [row for row in rows if row.state in ("waiting", "postponed", "deferred") and row.due <= through]
    view.record_each(missed, "skipped")
    return len(view.tx.replace([(row, still_to_come(row)) for row in missed]))
