"""When failed work is tried next, and in batches of what size. Pure: time is passed in."""

import math
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from random import Random

from haspassed.masking import printable
from haspassed.recurrence import parse_duration
from haspassed.stores.records import LONGEST_BACKOFF, Failure, Wait

LONGEST_AFTER_AN_ERROR = 300
LONGEST_DELAY = timedelta(days=3660)
DEATHS_BEFORE_ALONE = 2
DEATH = "the process ended before this run's outcome was recorded"


@dataclass(frozen=True)
class Retry:
    """What a countdown does about an error that is expected, such as a declined card.

    An error of a type in `on` is tried again after each delay in `after`, counted from when the attempt
    really ran. After the last, `then` is called like the handler and completes the work. With no `then`
    the key is given up: it is kept until somebody fires or skips it.
    """

    after: Sequence[str | timedelta]
    _: KW_ONLY
    on: type[Exception] | Sequence[type[Exception]]
    then: Callable[..., object] | None = None


class Ladder:
    """A Retry that has been checked."""

    def __init__(self, retry: Retry) -> None:
        if not isinstance(retry, Retry):
            raise TypeError(f'retry={retry!r} must be a Retry, as in Retry(after=["1d", "3d"], on=Declined)')
        one_delay = isinstance(retry.after, str | timedelta) or not hasattr(retry.after, "__iter__")
        self.delays = [_seconds(delay) for delay in ([retry.after] if one_delay else retry.after)]
        self.expected = tuple(retry.on) if isinstance(retry.on, list | tuple | set) else (retry.on,)
        if not self.expected or not all(
            isinstance(on, type) and issubclass(on, Exception) for on in self.expected
        ):
            raise TypeError(f"on={retry.on!r} of a Retry must be an exception's class, or several")
        self._has_then = retry.then is not None

    def climb(self, failure: Failure, error: BaseException, actual: float) -> Failure:
        """Where an expected error leaves a key."""
        failure = failure._replace(wait=Wait.LADDER, rung=failure.rung + 1)
        if failure.rung <= len(self.delays):
            return failure._replace(retry_at=math.ceil(actual) + self.delays[failure.rung - 1])
        if self._has_then:
            message = traceback.TracebackException.from_exception(error)  # its __str__ may raise
            text = printable(f"{type(error).__name__}: {message}".removesuffix(": "), keep_lines=True)[:1000]
            return failure._replace(retry_at=math.floor(actual), last_expected=text)
        return failure._replace(wait=Wait.GIVEN_UP, retry_at=failure.instant)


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


def one_more_failure(earlier: Failure | None, instant: int, error: str) -> Failure:
    """One more attempt has failed. The work keeps its rung, and its place until it is given a wait."""
    if earlier is None:
        return Failure(instant, 1, error)
    return earlier._replace(instant=instant, attempts=earlier.attempts + 1, error=error)


def backed_off(failure: Failure, now: float, longest: int = LONGEST_AFTER_AN_ERROR) -> Failure:
    delay = min(2 ** min(max(failure.attempts - failure.rung - 1, 0), 20), longest)
    return failure._replace(wait=Wait.BACKOFF, retry_at=now + delay)


def after_death(earlier: Failure | None, instant: int, deaths: int, now: float) -> Failure:
    """Until it has died alone, the fault may be another's."""
    failure = one_more_failure(earlier, instant, DEATH)
    if deaths <= DEATHS_BEFORE_ALONE:
        return failure
    return failure._replace(
        wait=Wait.BACKOFF, retry_at=now + min(60 * 2 ** min(deaths - 3, 20), LONGEST_BACKOFF)
    )


class BatchSize:
    """A batch halves after a failure until the bad key is alone, and doubles after a success.

    When key after key fails alone, a few from further along are tried. If they fail too, the fault is no
    key's, and whole batches back off until their first retry.
    """

    _BEFORE_SAMPLING, _BEFORE_OUTAGE = 4, 8
    _MOST_PASSING = 100  # another replica may have taken the failed keys

    def __init__(self, largest: int) -> None:
        self._largest = self._size = largest
        self._misses = 0  # lone keys that have failed since the last success
        self._halved_at = ""  # the first key of the batch that failed
        self._passing = 0
        self._outage_ends: float | None = None
        self._random = Random(0)

    def wanted(self) -> int:
        return self._largest if self._misses >= self._BEFORE_SAMPLING else self._size

    def sample(self, found: int) -> int | None:
        """Which one of the keys found is to run alone, if the batch is not to run whole."""
        sampling = self._BEFORE_SAMPLING <= self._misses < self._BEFORE_OUTAGE
        return self._random.randrange(found) if sampling else None

    def succeeded(self, keys: Collection[str]) -> None:
        """Batches that ran beside a failed one do not undo its halving before its keys have run again."""
        self._passing -= 1
        if self._passing > 0 and self._halved_at not in keys:
            return
        self._passing = 0
        self._size = (
            self._largest if self._misses >= self._BEFORE_SAMPLING else min(2 * self._size, self._largest)
        )
        self._misses, self._outage_ends = 0, None

    def note_failure(self, keys: Collection[str], now: float, *, expected: bool) -> bool:
        """Note a failure, and say whether its keys go back in line as if they had not been tried."""
        if expected or (self._outage_ends is not None and now >= self._outage_ends):
            self._misses, self._outage_ends = 0, None
        if len(keys) == 1:
            self._misses, self._passing = self._misses + (not expected), 0
        elif self._misses < self._BEFORE_OUTAGE:
            self._size, self._halved_at, self._passing = len(keys) // 2, next(iter(keys)), self._MOST_PASSING
            return True
        return False

    def backed_off(self, until: float, *, timed_out: bool) -> None:
        if timed_out:
            self._size, self._misses = 1, 0
        elif self._misses >= self._BEFORE_OUTAGE and self._outage_ends is None:
            self._outage_ends = until
