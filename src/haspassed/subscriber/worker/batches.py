"""How many keys a batched handler is given at once."""

from collections.abc import Collection
from random import Random


class BatchSize:
    """Adapts a handler's batch size to its failures.

    The size halves after a failure until the bad key is alone, and doubles after a success. When several keys
    in a row fail alone, a few random keys are tried. If those fail too, no single key is to blame, and whole
    batches back off until their first retry.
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
        """Return the index of a random key to run alone, or None to run the whole batch."""
        sampling = self._BEFORE_SAMPLING <= self._misses < self._BEFORE_OUTAGE
        return self._random.randrange(found) if sampling else None

    def succeeded(self, keys: Collection[str]) -> None:
        """Note a success. After a halving, the size does not grow until the failed keys have run again."""
        self._passing -= 1
        if self._passing > 0 and self._halved_at not in keys:
            return
        self._passing = 0
        self._size = (
            self._largest if self._misses >= self._BEFORE_SAMPLING else min(2 * self._size, self._largest)
        )
        self._misses, self._outage_ends = 0, None

    def note_failure(self, keys: Collection[str], now: float, *, expected: bool) -> bool:
        """Note a failure. Return True if the batch is halved, so that its keys count as not tried."""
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
