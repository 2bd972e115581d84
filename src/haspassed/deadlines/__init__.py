"""When a countdown is due, and why. Instants are epoch seconds, and nothing here reads a clock or a store.

`plan` turns a `Start` into a `Deadline`, which is what a store keeps. The functions in `changes` each turn
one deadline into another. They all count on `scales`, of which there is one for each kind of unit.
"""

from .calendars import Calendar, Calendars, Hours, find_calendar
from .changes import corrected, extend, following, latest_missed, pause, paused_since, resume
from .explaining import describe, remaining
from .extending import check_extension
from .rolling import Roll, check_it_runs, find_rolling, rolled, rolled_position
from .start import Start, plan
from .terms import Deadline, check_count, has_same_firings, repeats

__all__ = [
    "Calendar",
    "Calendars",
    "Deadline",
    "Hours",
    "Roll",
    "Start",
    "check_count",
    "check_extension",
    "check_it_runs",
    "corrected",
    "describe",
    "extend",
    "find_calendar",
    "find_rolling",
    "following",
    "has_same_firings",
    "latest_missed",
    "pause",
    "paused_since",
    "plan",
    "remaining",
    "repeats",
    "resume",
    "rolled",
    "rolled_position",
]
