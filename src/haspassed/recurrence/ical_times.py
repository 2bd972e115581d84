"""iCalendar's dates and times, such as 20270328T090000."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from .errors import RecurrenceError, quote
from .readings import to_reading
from .wall_clock import place
from .zones import find_zone


class Stamp(NamedTuple):
    """A time on one zone's wall clock."""

    zone: str
    time: datetime

    @property
    def reading(self) -> int:
        return to_reading(self.time)

    @property
    def instant(self) -> int:
        return place(self.reading, find_zone(self.zone))

    def __str__(self) -> str:
        return re.sub("[-:]", "", self.time.isoformat()) + ("Z" if self.zone == "UTC" else "")


def parse_stamp(name: str, text: str, zone: str) -> Stamp:
    """A date is read as its midnight. `zone` applies unless the time ends in Z."""
    if re.fullmatch(r"\d{8}(T\d{6}Z?)?", text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text.removesuffix("Z"))
            return Stamp("UTC" if text.endswith("Z") else zone, time)
    raise RecurrenceError(
        f"{name} {quote(text)} is not a date or time in iCalendar's form; "
        "write one that exists, as in 20270328T090000, with a Z after it for UTC"
    )
