"""When failed work is tried again. These are pure functions: the time is passed in."""

import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from itertools import islice
from typing import Any

from haspassed.deadlines import paused_since
from haspassed.masking import printable
from haspassed.recurrence import parse_duration
from haspassed.stores.records import WorkRow
from haspassed.subscriber.keys.firings import deadline_of, in_state

LONGEST_AFTER_AN_ERROR = 300
LONGEST_BACKOFF = 3600  # seconds, for work whose process keeps dying
LONGEST_DELAY = timedelta(days=3660)
MOST_DELAYS = 100_000
DEATHS_BEFORE_ALONE = 2
DEATH = "the process ended before this run's outcome was recorded"


@dataclass(frozen=True)
class Retry:
    """How a countdown or a tick handler retries an error that you expect, such as a declined card.

    When the handler raises a type in `on`, it is tried again after the next delay in `after`. Each delay
    counts from when the failed attempt really ran.

    When the delays are used up, `then` is called with the handler's arguments, and completes the work.
    Without `then`, the work is given up. A key that is given up stays until somebody fires or skips it, or
    its next repeat is due. A tick that is given up is skipped.

    `each` is called with the handler's arguments after every expected error. Its writes commit together with
    the record of that error.
    """

    after: Sequence[str | timedelta]
    _: KW_ONLY
    on: type[Exception] | Sequence[type[Exception]]
    then: Callable[..., object] | None = None
    each: Callable[..., object] | None = None


class CheckedRetry:
    def __init__(self, retry: Retry) -> None:
        if not isinstance(retry, Retry):
            raise TypeError(f'retry={retry!r} must be a Retry, as in Retry(after=["1d", "3d"], on=Declined)')
        one_delay = isinstance(retry.after, str | timedelta) or not hasattr(retry.after, "__iter__")
        delays = [retry.after] if one_delay else islice(retry.after, MOST_DELAYS + 1)
        self.delays = [_seconds(delay) for delay in delays]
        if len(self.delays) > MOST_DELAYS:
            raise ValueError(f"a Retry has more than {MOST_DELAYS:,} delays, the limit: give fewer")
        self.expected: tuple[Any, ...] = (
            tuple(retry.on) if isinstance(retry.on, list | tuple | set) else (retry.on,)
        )
        if not self.expected or not all(
            isinstance(on, type) and issubclass(on, Exception) for on in self.expected
        ):
            raise TypeError(f"on={retry.on!r} of a Retry must be an exception's class, or several")
        self._has_then = retry.then is not None

    def expects(self, error: BaseException) -> bool:
        """Return whether an error is expected. An exception group is expected if all its errors are."""
        if isinstance(error, self.expected):
            return True
        return isinstance(error, BaseExceptionGroup) and all(map(self.expects, error.exceptions))

    def after(self, row: WorkRow, error: BaseException, actual: float) -> WorkRow:
        """Return the row after an expected error: delayed, ready for `then`, or given up."""
        row = row._replace(expected_errors=row.expected_errors + 1, retry_at_ms=None, held_at=None)
        # A key that was fired during a pause is paused again. Its delay stands still until the resume.
        if row.kind == "key" and (since := paused_since(deadline_of(row))) is not None:
            row, actual = row._replace(state="paused"), min(actual, since)
        # this was an extra attempt, so the interrupted delay continues
        if (at := row.delay_ends) is not None:
            row = row._replace(extra_errors=row.extra_errors + 1, delay_ends=None)
        elif (used := row.expected_errors - row.extra_errors) <= len(self.delays):
            at = math.ceil(actual) + self.delays[used - 1]
        elif self._has_then:
            return in_state(row, "waiting", last_expected=in_words(error))
        else:
            return in_state(row, "given_up")
        return in_state(row, "delayed", at=at, retry_at_ms=1000 * at)


def in_words(error: BaseException) -> str:
    """Return an error as the text for `Due.error`."""
    return printable(_in_words(error), keep_lines=True)[:1000]


def _in_words(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_in_words, error.exceptions))
    message = traceback.TracebackException.from_exception(error)  # its __str__ may raise
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def _seconds(delay: object) -> int:
    if not isinstance(delay, str | timedelta):
        raise TypeError(
            f'the delay {delay!r} of a Retry has no unit: write "90s" or "3d", or give a timedelta'
        )
    length = parse_duration(delay) if isinstance(delay, str) else delay
    if not timedelta(0) <= length <= LONGEST_DELAY:
        raise ValueError(
            f"the delay {delay!r} of a Retry must be from 0 seconds to {LONGEST_DELAY.days} days"
        )
    return math.ceil(length.total_seconds())


def one_more_failure(row: WorkRow, error: str, *, tried: bool) -> WorkRow:
    return row.changed(attempts=row.attempts + 1, error=error, deaths=0, tried=row.tried or tried)


def backoff(failures: int, now: float) -> int:
    """Return when to try again after a number of unexpected failures, in epoch milliseconds."""
    return math.ceil(1000 * (now + min(1 << min(max(failures - 1, 0), 20), LONGEST_AFTER_AN_ERROR)))


def backed_off(row: WorkRow, now: float) -> WorkRow:
    return in_state(row, "deferred", retry_at_ms=backoff(row.attempts - row.expected_errors, now))


def after_death(row: WorkRow, now: float) -> WorkRow:
    """Return the row after its worker died while running it.

    Other work may have caused the death, so the row backs off only once it has died while running alone.
    """
    row = one_more_failure(row, DEATH, tried=True)._replace(deaths=row.deaths + 1)
    if row.deaths <= DEATHS_BEFORE_ALONE:
        return row
    delay = min(60 * 2 ** min(row.deaths - DEATHS_BEFORE_ALONE - 1, 20), LONGEST_BACKOFF)
    return in_state(row, "deferred", retry_at_ms=math.ceil(1000 * (now + delay)))
