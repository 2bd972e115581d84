"""A worker's declarations meet the stored ones.

A replica that starts puts its own in force. One that runs follows the store, and puts its own back when no
replica that has the stored one is left. So a rolling deploy and its rollback each leave the right one.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from haspassed.recurrence import format_instant
from haspassed.stores.records import Position
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared, Handlers, TickHandler
from haspassed.subscriber.ticks.controls import (
    NO_CONTROL,
    Control,
    Controls,
    Era,
    read_controls,
    write_controls,
)
from haspassed.subscriber.ticks.schedules import Timetable

log = logging.getLogger("haspassed.subscriber")

ERAS_KEPT = 10  # for reruns, besides those that are still owed ticks


class Deploys:
    def __init__(self, declared: Declared, worker: int) -> None:
        self.controls: Controls = {}
        self.timetables: dict[str, Timetable] = {}
        self.paused: Collection[str] = ()
        self.has_extras = False
        self._declared = declared
        self._worker = worker
        self._unchanged: tuple[str | None, Handlers] | None = None  # while these stay, there is nothing to do
        self._announced: Collection[TickHandler] = ()
        self._uncommitted: tuple[Collection[TickHandler], list[str]] | None = None

    def is_stored(self, text: str | None, positions: Collection[str]) -> bool:
        controls = read_controls(text)
        return all(
            handler.name in positions and _is_in_force(handler, controls.get(handler.name, NO_CONTROL))
            for handler in self._declared.handlers.ticks
        )

    def begin(self, tx: Transaction, handlers: Handlers, now: int) -> None:
        """A handler that has no position begins now."""
        positions = tx.positions()
        for handler in handlers.ticks:
            if handler.name not in positions:
                tx.move(handler.name, None, handler.schedule.start(now))

    def reconcile(
        self, tx: Transaction, handlers: Handlers, text: str | None, now: int
    ) -> dict[str, Position]:
        """In a turn. Gives the positions."""
        positions = tx.positions() if handlers.ticks else {}
        if (text, handlers) == self._unchanged and all(each.name in positions for each in handlers.ticks):
            return positions
        stored, notes = read_controls(text), list[str]()
        controls, workers = dict(stored), tx.workers() if handlers.ticks else {}
        for handler in handlers.ticks:
            control, position = stored.get(handler.name, NO_CONTROL), positions.get(handler.name)
            if position is None and control.eras and handler in self._announced:
                raise rows_are_gone(self._declared)
            holders = tuple(each for each in control.holders if each in workers and each != self._worker)
            if position is None or not control.eras:  # a position of 0.1 adopts the first that it meets
                control = replace(control, eras=(Era(now, handler.schedule.declaration),))
            elif not _is_in_force(handler, control):
                if holders and handler in self._announced:
                    continue
                control, holders = _edited(handler, control, position, now, notes), ()
            if self._worker not in control.holders or control != stored.get(handler.name):
                control = replace(control, holders=(*holders, self._worker))
            controls[handler.name] = control
        if controls != stored:
            tx.beat(self._worker)
            write_controls(tx, controls)
        if any(handler.name not in positions for handler in handlers.ticks):
            self.begin(tx, handlers, now)
            positions = tx.positions()
        self._uncommitted = handlers.ticks, notes
        self._follow(handlers, controls)
        agreed = controls == stored and all(
            _is_in_force(each, controls[each.name]) for each in handlers.ticks
        )
        self._unchanged = (text, handlers) if agreed else None
        return positions

    def committed(self) -> None:
        if self._uncommitted:
            (announced, notes), self._uncommitted = self._uncommitted, None
            self._announced = set(announced)
            for note in notes:
                log.warning("%s", note)

    def _follow(self, handlers: Handlers, controls: Mapping[str, Control]) -> None:
        for handler in handlers.ticks:
            control, earlier = controls[handler.name], self.controls.get(handler.name, NO_CONTROL)
            if control.eras != earlier.eras or handler.name not in self.timetables:
                self.timetables[handler.name] = control.timetable(handler, self._declared.calendars)
        self.controls = controls
        self.paused = {name for name, control in controls.items() if control.paused is not None}
        self.has_extras = any(control.extras for control in controls.values())


def rows_are_gone(declared: Declared) -> LookupError:
    return LookupError(
        f"the rows of {declared.subscriber!r} are gone: restore them, or restart to begin anew"
    )


def _is_in_force(handler: TickHandler, control: Control) -> bool:
    return bool(control.eras) and control.eras[-1].declaration == handler.schedule.declaration


def _edited(
    handler: TickHandler, control: Control, position: Position, now: int, notes: list[str]
) -> Control:
    *earlier, last = control.eras
    new = handler.schedule.declaration
    if last.declaration.in_no_zone() == new.in_no_zone():
        notes.append(f"handler {handler.name!r} has moved from zone {last.declaration.zone} to {new.zone}")
        return replace(control, eras=(*earlier, Era(last.since, new)))
    now = max(now, last.since) if earlier else now  # replicas' hosts may differ by a little
    notes.append(
        f"handler {handler.name!r} was '{last.declaration}', and from {format_instant(now)} is '{new}'; "
        "what it was owed until then still runs"
    )
    eras = [*control.eras, Era(now, new)]
    while len(eras) > ERAS_KEPT and eras[1].since < position.through:
        del eras[0]
    return replace(control, eras=tuple(eras))
