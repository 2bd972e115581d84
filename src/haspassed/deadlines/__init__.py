"""When a countdown is due, and why. Instants are epoch seconds, and nothing here reads a clock or a store.

`plan` turns a `Start` into a `Deadline`, which is what a store keeps. The functions in `changes` each turn
one deadline into another. They all count on `scales`, of which there is one for each kind of unit.
"""

from .calendars import Calendar, Calendars, Hours, find_calendar
from .changes import (
    corrected,
    ending_by,
    extend,
    following,
    is_past_its_until,
    latest_missed,
    pause,
    paused_since,
    recounted,
    resume,
)
from .dates import instant_on, months_later
from .during import During
from .explaining import describe, named_instant, remaining
from .extending import check_extension
from .rolling import check_it_runs, find_rolling, rolled, rolled_position
from .start import Start, plan, read_since, read_until
from .stored import listed_holidays, read_calendar, write_calendar
from .terms import Deadline, Roll, calendars_of, check_count, has_same_firings, read_terms, repeats
from .updating import updated, without_zone

__all__ = [
    "Calendar",
    "Calendars",
    "Deadline",
    "During",
    "Hours",
    "Roll",
    "Start",
    "calendars_of",
    "check_count",
    "check_extension",
    "check_it_runs",
    "corrected",
    "describe",
    "ending_by",
    "extend",
    "find_calendar",
    "find_rolling",
    "following",
    "has_same_firings",
    "instant_on",
    "is_past_its_until",
    "latest_missed",
    "listed_holidays",
    "months_later",
    "named_instant",
    "pause",
    "paused_since",
    "plan",
    "read_calendar",
    "read_since",
    "read_terms",
    "read_until",
    "recounted",
    "remaining",
    "repeats",
    "resume",
    "rolled",
    "rolled_position",
    "updated",
    "without_zone",
    "write_calendar",
]
