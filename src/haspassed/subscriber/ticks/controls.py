"""What deploys and operators have stored about each handler."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache

from haspassed.deadlines import Calendars
from haspassed.stores.records import HandlerRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import TickHandler
from haspassed.subscriber.ticks.schedules import Declaration, Schedule, Timetable


@dataclass(frozen=True)
class Version:
    """A declaration, and the instant from which it applies."""

    since: int
    declaration: Declaration


@dataclass(frozen=True)
class Control:
    """A handler's stored schedule versions, and whether it is paused."""

    versions: tuple[Version, ...] = ()
    holders: tuple[int, ...] = ()  # the workers whose code has the last version's declaration
    paused: int | None = None  # when the handler was paused

    def timetable(self, handler: TickHandler, calendars: Calendars) -> Timetable:
        """Return a timetable of the stored schedules. Every replica follows it, whatever its code says."""
        own = handler.schedule

        def read(stored: Declaration, *, is_last: bool) -> Schedule | None:
            if stored == own.declaration:
                return own
            if stored.calendar is None or stored.calendar in calendars:
                return Schedule.read(stored, calendars.get(stored.calendar or ""))
            # This replica lacks the calendar. Leave the current version to a replica that has it. An older
            # version's calendar may have been renamed or removed, so use this handler's own.
            return None if is_last else Schedule.read(stored, own.calendar)

        versions = [
            (each.since, read(each.declaration, is_last=each is self.versions[-1])) for each in self.versions
        ]
        return Timetable(versions or [(0, own)])


Controls = Mapping[str, Control]
NO_CONTROL = Control()


def read_controls(tx: Transaction) -> dict[str, Control]:
    return {name: _control(row) for name, row in tx.handlers().items()}


def write_control(tx: Transaction, name: str, control: Control) -> None:
    """Store a control, and make every worker reread it. The caller must have locked the progress row."""
    versions = json.dumps([asdict(each) for each in control.versions])
    tx.put_handler(name, HandlerRow(control.paused, versions, json.dumps(control.holders)))
    tx.set_progress("changes", 1, add=True)


@lru_cache(maxsize=4096)
def _control(row: HandlerRow) -> Control:
    versions = (
        Version(each["since"], Declaration(**each["declaration"])) for each in json.loads(row.schedules)
    )
    return Control(tuple(versions), tuple(json.loads(row.holders)), row.paused_at)
