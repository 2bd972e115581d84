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
    versions: tuple[Version, ...] = ()
    holders: tuple[int, ...] = ()  # the workers whose code has the last version's declaration
    paused: int | None = None  # when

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

        versions = [
            (each.since, read(each.declaration, is_last=each is self.versions[-1])) for each in self.versions
        ]
        return Timetable(versions or [(0, own)])


Controls = Mapping[str, Control]
NO_CONTROL = Control()


def read_controls(tx: Transaction) -> dict[str, Control]:
    return {name: _control(row) for name, row in tx.handlers().items()}


def write_control(tx: Transaction, name: str, control: Control) -> None:
    """Store it, and have every worker read it. The caller holds the lock on the subscriber's progress."""
    versions = json.dumps([asdict(each) for each in control.versions])
    tx.put_handler(name, HandlerRow(control.paused, versions, json.dumps(control.holders)))
    tx.set_progress("changes", 1, add=True)


@lru_cache(maxsize=4096)
def _control(row: HandlerRow) -> Control:
    versions = (
        Version(each["since"], Declaration(**each["declaration"])) for each in json.loads(row.schedules)
    )
    return Control(tuple(versions), tuple(json.loads(row.holders)), row.paused_at)
