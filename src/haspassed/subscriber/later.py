"""The Later exception, with which a handler postpones its work."""

import math
from datetime import datetime, timedelta

from haspassed.recurrence import LAST_INSTANT, parse_duration, parse_instant
from haspassed.subscriber.keys.retries import LONGEST_DELAY


class Later(Exception):
    """Raise this in a handler to roll the run back, and try it again after a delay or `at` an instant.

    This counts as neither a failure nor an attempt. Until then, later work of the same subject waits.
    """

    def __init__(
        self,
        duration: timedelta | str | None = None,
        *,
        weeks: float = 0,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float | str = 0,
        at: datetime | str | None = None,
    ) -> None:
        if not isinstance(duration, timedelta | str | None):
            raise TypeError(
                f"Later({duration!r}) has no unit: write seconds={duration!r}, or give a timedelta"
            )
        wait = timedelta(days, float(seconds), 0, 0, minutes, hours, weeks)
        wait += parse_duration(duration) if isinstance(duration, str) else duration or timedelta()
        if at is not None and wait:
            raise TypeError("give Later an amount or at=, and not both")
        if not timedelta(0) <= wait <= LONGEST_DELAY:
            raise ValueError(f"Later waits from 0 seconds to {LONGEST_DELAY.days} days, and not {wait}")
        super().__init__(str(wait) if at is None else f"at {at}")
        self._seconds = wait.total_seconds()
        self._at = None if at is None else parse_instant(at).timestamp()


def postponed_to(error: BaseException, actual: float) -> int | None:
    """Return the instant that a Later, or a group of them, asks for. Return None for any other error.

    The instant is always after `actual`.
    """
    if isinstance(error, BaseExceptionGroup):
        instants = [postponed_to(each, actual) for each in error.exceptions]
        return None if None in instants else max(filter(None, instants))
    if not isinstance(error, Later):
        return None
    at = actual + error._seconds if error._at is None else error._at
    return min(max(math.ceil(at), math.floor(actual) + 1), LAST_INSTANT)
