"""Reconciling the schedules in a worker's code with the stored schedules.

The newest replica's schedule applies to all replicas. After a rollback, the old schedule applies again once
the new replicas have stopped.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from haspassed.recurrence import FIRST_INSTANT, format_instant
from haspassed.stores.records import Change, Kind, Ranks, WorkRow, rank_key
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared, Handler, Handlers, TickHandler
from haspassed.subscriber.ticks.controls import (
    NO_CONTROL,
    Control,
    Controls,
    Version,
    read_controls,
    write_control,
)
from haspassed.subscriber.ticks.rows import moved_to, next_tick, position_of, tick_row
from haspassed.subscriber.ticks.schedules import Timetable

VERSIONS_KEPT = 10  # for reruns, besides those that still have ticks to run


class Deployed(NamedTuple):
    """The handlers and schedules that a worker uses, until its handlers or the store's `changes` change."""

    handlers: Handlers
    changes: int
    controls: Controls
    timetables: dict[str, Timetable]
    active: list[tuple[Handler, Kind]]  # what this worker may run, in the order at one instant
    ranks: Ranks
    notes: list[str]  # to log once the changes have committed


def is_stored(tx: Transaction, declared: Declared) -> bool:
    controls, begun = read_controls(tx), _regular(tx)
    return all(
        each.name in begun and _is_in_force(each, controls.get(each.name, NO_CONTROL))
        for each in declared.handlers.ticks
    )


def begin(tx: Transaction, handlers: Handlers, now: int) -> None:
    """Create a row, starting from `now`, for each tick handler that has none."""
    begun = _regular(tx) if handlers.ticks else {}  # an insert would wait for one that is running
    new = [each for each in handlers.ticks if each.name not in begun]
    tx.put([tick_row(each.name, each.schedule.start(now)) for each in new], replace=False)


def deploy(
    tx: Transaction, declared: Declared, worker: int, announced: Collection[TickHandler], now: int
) -> Deployed:
    """Store this worker's schedules, and return what it should run.

    A schedule that it has `announced` before is not stored again while a newer replica has a different one.
    """
    if not (progress := tx.progress(lock=True)):
        raise rows_are_gone(declared)
    now = max(now, progress.reached or now)  # a slow host must not date a deploy in the past
    handlers, controls, notes = declared.handlers, read_controls(tx), list[str]()
    rows, workers = (_regular(tx), tx.workers()) if handlers.ticks else ({}, {})
    for handler in handlers.ticks:
        control = stored = controls.get(handler.name, NO_CONTROL)
        row, holders = rows.get(handler.name), tuple(each for each in stored.holders if each in workers)
        if row is None and control.versions and handler in announced:
            raise rows_are_gone(declared)
        if row is None or not control.versions:  # a position stored by 0.1 has no schedule yet
            control = replace(control, versions=(Version(now, handler.schedule.declaration),))
        elif not _is_in_force(handler, control):
            if holders and handler in announced:
                continue
            control, holders = _edited(handler, control, position_of(row).through, now, notes), ()
        if worker not in holders or control != stored:
            controls[handler.name] = replace(control, holders=tuple(sorted({*holders, worker})))
            tx.beat(worker, timed=False)
            write_control(tx, handler.name, controls[handler.name])
    begin(tx, handlers, now)
    timetables = {
        each.name: controls[each.name].timetable(each, declared.calendars) for each in handlers.ticks
    }
    able = [each for each in handlers.all if each.name not in timetables or timetables[each.name].current]
    active = [(each, each.kind) for each in able if controls.get(each.name, NO_CONTROL).paused is None]
    active += [(each, "extra") for each in able if each.kind == "tick"]
    ranks = {rank_key(kind, each.name): rank for rank, (each, kind) in enumerate(active)}
    deployed = Deployed(
        handlers, (tx.progress() or progress).changes, controls, timetables, active, ranks, notes
    )
    reschedule(tx, declared, deployed, progress.reached)
    return deployed


def reschedule(tx: Transaction, declared: Declared, deployed: Deployed, reached: int | None) -> bool:
    """Move each tick handler's row to its next tick, by today's schedules and holidays. True if any moved.

    A row that is due is left alone, as the worker that claims it makes the same check.
    """
    rows, changes = _regular(tx) if deployed.handlers.ticks else {}, list[Change]()
    for handler in deployed.handlers.ticks:
        if (row := rows.get(handler.name)) is None:
            raise rows_are_gone(declared)
        timetable = deployed.controls[handler.name].timetable(handler, declared.calendars)
        if (
            row.state == "deferred"
            or row.due <= (FIRST_INSTANT if reached is None else reached)
            or not timetable.current
        ):
            continue
        try:
            moved = moved_to(row, next_tick(row, timetable))
        except Exception:  # its holidays are the application's code; an attempt will fail with this error
            moved = tick_row(row.name, at := position_of(row), at.through) if row.state == "idle" else row
        changes += [(row, moved)] if moved is not row else []
    return bool(changes and tx.replace(changes))


def rows_are_gone(declared: Declared) -> LookupError:
    return LookupError(
        f"the rows of {declared.subscriber!r} are gone: restore them, or restart to begin anew"
    )


def _regular(tx: Transaction) -> dict[str, WorkRow]:
    return {row.name: row for row in tx.ticks() if row.kind == "tick"}


def _is_in_force(handler: TickHandler, control: Control) -> bool:
    return bool(control.versions) and control.versions[-1].declaration == handler.schedule.declaration


def _edited(handler: TickHandler, control: Control, through: int, now: int, notes: list[str]) -> Control:
    *earlier, last = control.versions
    new = handler.schedule.declaration
    if last.declaration.in_no_zone() == new.in_no_zone():
        notes.append(f"handler {handler.name!r} has moved from zone {last.declaration.zone} to {new.zone}")
        return replace(control, versions=(*earlier, Version(last.since, new)))
    now = max(now, last.since) if earlier else now  # replicas' hosts may differ by a little
    notes.append(
        f"handler {handler.name!r} was '{last.declaration}', and from {format_instant(now)} is '{new}'; "
        "the ticks that were due until then still run"
    )
    versions = [*control.versions, Version(now, new)]
    while len(versions) > VERSIONS_KEPT and versions[1].since < through:
        del versions[0]
    return replace(control, versions=tuple(versions))
