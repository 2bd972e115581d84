"""Recurrences: sets of instants, declared in text and exact in every zone.

Nothing here reads the host's clock or its zone files. `parsing` turns a declaration into `readings` of a
wall clock, and `wall_clock` places those on the time line.
"""

from .durations import format_duration, parse_duration
from .errors import RecurrenceError
from .ical_components import MAX_FILE_LENGTH
from .instants import FIRST_INSTANT, LAST_INSTANT, Instants
from .parsing import UNITS
from .recurrence import (
    Recurrence,
    ambiguity_of,
    has_fixed_times,
    instants_of,
    is_never,
    parse_with_default,
    unit_of,
)
from .timestamps import format_instant, parse_instant, to_datetime, to_seconds
from .wall_clock import same_reading
from .zones import TZDATA_VERSION, Zone, find_zone

__all__ = [
    "FIRST_INSTANT",
    "LAST_INSTANT",
    "MAX_FILE_LENGTH",
    "TZDATA_VERSION",
    "UNITS",
    "Instants",
    "Recurrence",
    "RecurrenceError",
    "Zone",
    "ambiguity_of",
    "find_zone",
    "format_duration",
    "format_instant",
    "has_fixed_times",
    "instants_of",
    "is_never",
    "parse_duration",
    "parse_instant",
    "parse_with_default",
    "same_reading",
    "to_datetime",
    "to_seconds",
    "unit_of",
]
