"""Stored calendars, and recalculating their keys' deadlines when a calendar changes.

Nothing here waits for a key's lock. Each key records the calendar revision that its deadline was calculated
with. If `set_calendar` cannot update a key, because the key is running or not yet committed, the key keeps
the old revision. A worker's chore finds such keys, and a worker also checks each key before it fires.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Self

from haspassed import deadlines
from haspassed.deadlines import Calendar, Calendars, calendars_of
from haspassed.stores.records import NEVER, CalendarRow, Named, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.keys.firings import (
    changed_throughout,
    deadline_of,
    has_begun,
    is_running,
    next_firings,
    with_deadline,
)

_AT_ONCE = 1000


class Known(dict[str, Calendar]):
    """The declared calendars, and the stored ones that one call or one run has read."""

    def __init__(self, declared: Calendars) -> None:
        super().__init__(declared)
        self.revisions: dict[str | None, int | None] = {}
        self._declared = declared

    def to_read(self, names: Iterable[object]) -> set[str]:
        return {
            name
            for name in names
            if isinstance(name, str) and name not in self._declared and "\0" not in name
        }

    def read(self, tx: Transaction, rows: Iterable[WorkRow], names: Iterable[object] = ()) -> Self:
        """Read the stored calendars that `rows` use, and those in `names`. Declared ones cost no query."""
        if wanted := self.to_read([*names, *(name for row in rows for name in _named_by(row))]):
            for stored in tx.calendars(wanted):
                self.add(stored)
        return self

    def read_new(self, tx: Transaction, rows: Iterable[WorkRow]) -> None:
        """Like `read`, but skip the calendars that have been read already."""
        self.read(tx, (), (name for row in rows for name in _named_by(row) if name not in self))

    def add(self, stored: CalendarRow) -> None:
        self[stored.name] = deadlines.read_calendar(stored.name, stored.definition)
        self.revisions[stored.name] = stored.revision

    def is_stale(self, row: WorkRow) -> bool:
        return self.revisions.get(row.calendar, row.revision) != row.revision


def as_row(calendar: Calendar) -> CalendarRow:
    text = deadlines.write_calendar(calendar)
    return CalendarRow(calendar.name, int(hashlib.sha256(text.encode()).hexdigest()[:15], 16) + 1, text)


def store(new: CalendarRow, declared: Calendars, now: int, tx: Transaction, _: object = None) -> None:
    """Store a calendar, and recalculate the deadlines of the keys that use it."""
    rows = free_keys(tx, tx.counted_otherwise({new.name: new.revision}, NEVER))
    (known := Known(declared).read(tx, rows)).add(new)
    for row in () if known[new.name].has_hours else rows:
        if '"working_' in (row.terms or ""):
            raise ValueError(
                f"calendar {new.name!r} needs hours=, as key {row.key!r} of {row.name!r} counts working time"
            )
    tx.put_calendar(new)
    count_again(tx, rows, known, now)


def free_keys(tx: Transaction, wanted: Sequence[Named]) -> list[WorkRow]:
    """Lock and return the wanted keys, skipping any that are locked or running."""
    free: list[WorkRow] = []
    for start in range(0, len(wanted), _AT_ONCE):
        rows = tx.find(wanted[start : start + _AT_ONCE], "skip").values()
        claims = {each.subject: [each] for each in tx.claims([row.subject for row in rows], live=True)}
        free += (row for row in rows if not is_running(row, claims.get(row.subject, ())))
    return free


def count_again(tx: Transaction, rows: Collection[WorkRow], known: Known, now: int) -> int:
    """Recalculate and store the deadlines of rows that the caller has locked. Return how many moved."""
    changes = recounted(rows, known, now)
    tx.put(new for _, new in changes)
    tx.wake(moved := [old.subject for old, new in changes if new.due != old.due])
    return len(moved)


def recounted(rows: Iterable[WorkRow], known: Known, now: int) -> list[tuple[WorkRow, WorkRow]]:
    """Return each row with its recalculated form. A firing that has been tried or fired keeps its instant."""
    count = cache(partial(deadlines.recounted, now=now, calendars=known))

    def again(row: WorkRow) -> WorkRow:
        with suppress(ValueError):  # a key that cannot be counted fails when it is due, and says why
            deadline = deadline_of(row) if has_begun(row) else count(deadline_of(row))
            # Keep the `firing` token, in case the key is running after all.
            new = (
                row
                if deadline == deadline_of(row)
                else with_deadline(row, deadline)._replace(firing=row.firing)
            )
            row = changed_throughout(new, row, count)
        return row.changed(revision=known.revisions.get(row.calendar) or 0)

    return [(row, again(row)) for row in rows]


def _named_by(row: WorkRow) -> list[str]:
    if row.next_firings is None:
        return calendars_of(row.terms)
    return [
        name
        for terms in (row.terms, *(each.terms for each in next_firings(row)))
        for name in calendars_of(terms)
    ]
