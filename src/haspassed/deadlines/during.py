"""The hours in which a handler's work may start."""

from collections.abc import Callable
from functools import cache

from haspassed.recurrence import LAST_INSTANT

from .calendars import Calendar, Calendars, Hours, find_calendar, openings


class During:
    """Hours are read in the zone of each piece of work. A calendar brings its own."""

    def __init__(self, during: Hours | Calendar, calendars: Calendars) -> None:
        self._in_zone: Callable[[str], Calendar]
        if isinstance(during, Calendar) or (isinstance(during, str) and during in calendars):
            calendar = find_calendar(during, calendars)
            self._in_zone = lambda zone: calendar
            return
        try:
            self._in_zone = cache(lambda zone: Calendar("during", zone=zone, weekend=[], hours=during))
            self._in_zone("UTC")
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"during={during!r:.80} must be hours such as '08:00-21:00', or a declared calendar: {error}"
            ) from None

    def first_from(self, instant: int, zone: str) -> int:
        """The instant itself if it is within the hours, and otherwise their next beginning."""
        return next(openings(self._in_zone(zone), instant), (LAST_INSTANT,))[0]
