"""What deploys and operators have stored about each handler. Every worker reads it in its turn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel

from haspassed.deadlines import Calendars
from haspassed.stores.records import Position
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import TickHandler
from haspassed.subscriber.ticks.schedules import Declaration, Owed, Schedule, Timetable


@dataclass(frozen=True)
class Era:
    since: int
    declaration: Declaration


@dataclass(frozen=True)
class Extra:
    """Runs that an operator has asked for. The first has a position of its own, with `id` as its offset."""

    id: int
    kind: Literal["trigger", "rerun"]
    after: int
    through: int
    position: int  # the handler's, when it was asked for

    def ticks(self, timetable: Timetable, row: Position | None) -> Iterator[Owed]:
        """Those that are left."""
        after = row.through if row and row.offset == self.id else self.after
        if self.kind == "rerun":
            yield from timetable.again(after, self.through, self.position)
        elif after < self.through and (schedule := timetable.current):
            instants, end = schedule.series.instants, self.through
            start = instants.at_or_before(end - 1)
            yield end, (end, end if start is None else start, instants.count(0, end)), schedule


@dataclass(frozen=True)
class Control:
    eras: tuple[Era, ...] = ()
    holders: tuple[int, ...] = ()  # the workers whose code has the last era's declaration
    paused: int | None = None  # when
    extras: tuple[Extra, ...] = ()

    def timetable(self, handler: TickHandler, calendars: Calendars) -> Timetable:
        """Every replica follows the stored declarations, whichever its own code has."""
        own = handler.schedule

        def read(stored: Declaration, *, is_last: bool) -> Schedule | None:
            if stored == own.declaration:
                return own
            if stored.calendar is None or stored.calendar in calendars:
                return Schedule.read(stored, calendars.get(stored.calendar or ""))
            # A replica that has the calendar is running, unless it has been renamed or removed since.
            return None if is_last else Schedule.read(stored, own.calendar)

        eras = [(era.since, read(era.declaration, is_last=era is self.eras[-1])) for era in self.eras]
        return Timetable(eras or [(0, own)])


Controls = Mapping[str, Control]
NO_CONTROL = Control()


class _Stored(BaseModel, defer_build=True):
    version: Literal[1] = 1
    handlers: dict[str, Control]


@lru_cache(maxsize=16)
def read_controls(text: str | None) -> Controls:
    return _Stored.model_validate_json(text).handlers if text else {}


def write_controls(tx: Transaction, controls: Controls) -> str:
    kept = {name: control for name, control in controls.items() if control != NO_CONTROL}
    tx.set_controls(text := _Stored(handlers=kept).model_dump_json())
    return text
