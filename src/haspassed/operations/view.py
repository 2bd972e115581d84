"""A subscriber's declarations beside what its store holds."""

from functools import cached_property

from haspassed import host
from haspassed.stores.records import Position
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared, TickHandler
from haspassed.subscriber.ticks.controls import NO_CONTROL, Control, Controls, read_controls
from haspassed.subscriber.ticks.schedules import Timetable


class View:
    """For one transaction. `now` is the host's time, or a fake clock's."""

    def __init__(self, declared: Declared, tx: Transaction) -> None:
        self.declared = declared
        self.tx = tx
        progress = tx.progress()
        self.simulated = progress.simulated if progress else None
        self.reached = progress.reached if progress else None
        self.now = (self.reached or 0) if self.simulated else int(host.now())

    @cached_property
    def positions(self) -> dict[str, Position]:
        return self.tx.positions()

    @cached_property
    def controls(self) -> Controls:
        return read_controls(self.tx.controls())

    def control(self, name: str) -> Control:
        return self.controls.get(name, NO_CONTROL)

    def take_turn(self, name: str) -> Control:
        """Before a change. Gives a handler's control, which nobody else can now alter."""
        self.tx.follow(bool(self.simulated))
        turn = self.tx.take_turn()
        self.controls = read_controls(turn and turn.controls)
        return self.control(name)

    def begin_at(self, now: int) -> None:
        """The time to assume for a store that has heard none."""
        self.now = now if self.reached is None else self.now

    def timetable(self, handler: TickHandler) -> Timetable:
        return self.control(handler.name).timetable(handler, self.declared.calendars)

    def position(self, handler: TickHandler) -> Position:
        """Or the one that it would be given now."""
        return self.positions.get(handler.name) or handler.schedule.start(self.now)
