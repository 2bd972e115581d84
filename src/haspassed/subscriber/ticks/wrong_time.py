"""Recovering once a wrong host clock has been corrected.

A host that is behind looks just like a store that is ahead. So that nothing runs early, stored times are only
moved back to the later of the host's time and the latest tick.
"""

import logging
from dataclasses import replace

from haspassed.leaps import LEAP
from haspassed.recurrence import format_instant
from haspassed.stores.records import Range, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.events.inbox import bring_back_events
from haspassed.subscriber.handlers import Declared, Handlers
from haspassed.subscriber.keys.retries import LONGEST_BACKOFF
from haspassed.subscriber.ticks.controls import NO_CONTROL, read_controls, write_control
from haspassed.subscriber.ticks.rows import position_of, tick_row
from haspassed.subscriber.ticks.schedules import Position, Timetable

log = logging.getLogger("haspassed.subscriber")

AT_ONCE = 5000


def repair(tx: Transaction, declared: Declared, now: int) -> bool:
    """Move back the times that a fast host clock put in the future. Return whether there were any."""
    handlers = declared.handlers
    return (
        _repair_handlers(tx, declared, now)
        | _repair_retries(tx, handlers, now)
        | bring_back_events(tx, handlers, now, LEAP)
    )


def run_ahead(tx: Transaction, declared: Declared, now: int) -> dict[str, str]:
    """Return a message for the operator for each tick handler whose position is in the future."""
    controls, positions = (
        read_controls(tx),
        {row.name: position_of(row) for row in tx.ticks() if row.kind == "tick"},
    )
    return {
        each.name: f"handler {each.name!r} has run through {format_instant(position.through)}, "
        "which is in the future. If this host's time is right, those ticks ran early and do not run again: "
        "`haspassed manage APP rerun` repeats them later"
        for each in declared.handlers.ticks
        if (position := positions.get(each.name))
        and seconds_ahead(
            controls.get(each.name, NO_CONTROL).timetable(each, declared.calendars), position, now
        )
    }


def seconds_ahead(timetable: Timetable, position: Position, now: int) -> int:
    """Return how many seconds a position is in the future, or 0 if a calendar's roll explains it."""
    limit = timetable.current.start(now + LEAP).through if timetable.current else position.through
    return position.through - now if position.through > max(limit, now + LEAP) else 0


def _repair_handlers(tx: Transaction, declared: Declared, now: int) -> bool:
    """Move schedule versions that begin in the future back to now.

    A handler that has run keeps its position.
    """
    controls, changed = read_controls(tx), False
    for handler in declared.handlers.ticks:
        if all(each.since <= now + LEAP for each in controls.get(handler.name, NO_CONTROL).versions):
            continue
        tx.progress(lock=True)
        control, changed = read_controls(tx)[handler.name], True
        since, first = control.timetable(handler, declared.calendars).versions[0]
        for row in tx.find([(handler.name, "")]).values():
            if since > now + LEAP and first and position_of(row) == first.start(since):
                tx.replace([(row, tick_row(row.name, first.start(now)))])
        versions = tuple(replace(each, since=min(each.since, now)) for each in control.versions)
        write_control(tx, handler.name, replace(control, versions=versions))
    return changed


def _repair_retries(tx: Transaction, handlers: Handlers, now: int) -> bool:
    """Move back the retries that are further away than their longest possible delay."""
    delays = {each.name: each.retry.delays for each in handlers.all if each.retry and each.retry.delays}
    ranges = [Range(each.name, "deferred", 1000 * (now + LONGEST_BACKOFF + LEAP)) for each in handlers.all]
    ranges += [Range(name, "delayed", 1000 * (now + max(each) + LEAP)) for name, each in delays.items()]

    def brought_back(row: WorkRow) -> WorkRow:
        if row.state == "deferred":
            return row.changed(retry_at_ms=0)
        return row.changed(
            at=(at := now + delays[row.name][: row.expected_errors][-1]), retry_at_ms=1000 * at
        )

    if rows := [row for some in tx.scan(ranges, "retry_at_ms", AT_ONCE) for row in some]:
        rows = rows if tx.replace([(row, brought_back(row)) for row in rows]) else []
        log.warning("%d retries were too far in the future, and are brought back", len(rows))
    return bool(rows)
