"""Sets of instants, as whole seconds since the Unix epoch."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import filterfalse
from typing import Protocol

DAY = 86_400
FIRST_YEAR, LAST_YEAR = 1900, 2199
FIRST_INSTANT = -2_208_988_800  # 1900-01-01T00:00:00Z
LAST_INSTANT = 7_258_118_399  # 2199-12-31T23:59:59Z


class Instants(Protocol):
    """An immutable set of instants from FIRST_INSTANT to LAST_INSTANT. Threads may share it."""

    def after(self, t: int) -> int | None:
        """The first instant > t."""

    def at_or_before(self, t: int) -> int | None:
        """The last instant <= t."""

    def count(self, a: int, b: int) -> int:
        """How many instants are in (a, b]: none when b <= a."""

    def iterate(self, t: int) -> Iterator[int]:
        """The instants > t, ascending."""


class Periodic:
    """The multiples of a period."""

    def __init__(self, period: int) -> None:
        self._period = period

    def after(self, t: int) -> int | None:
        return next(self.iterate(t), None)

    def at_or_before(self, t: int) -> int | None:
        instant = min(t, LAST_INSTANT) // self._period * self._period
        return instant if instant >= FIRST_INSTANT else None

    def count(self, a: int, b: int) -> int:
        return max(0, min(b, LAST_INSTANT) // self._period - max(a, FIRST_INSTANT - 1) // self._period)

    def iterate(self, t: int) -> Iterator[int]:
        first = (max(t, FIRST_INSTANT - 1) // self._period + 1) * self._period
        return iter(range(first, LAST_INSTANT + 1, self._period))


class Never:
    """The empty set."""

    def after(self, t: int) -> int | None:
        return None

    def at_or_before(self, t: int) -> int | None:
        return None

    def count(self, a: int, b: int) -> int:
        return 0

    def iterate(self, t: int) -> Iterator[int]:
        return iter(())


class Amended:
    """Another set with a few instants added and a few removed. Removal wins."""

    def __init__(self, base: Instants, added: Iterable[int], removed: Iterable[int]) -> None:
        unwanted = set(removed)
        self._base = base
        self._added = sorted(t for t in set(added) - unwanted if base.at_or_before(t) != t)
        self._removed = sorted(t for t in unwanted if base.at_or_before(t) == t)
        self._is_removed = unwanted.__contains__

    def after(self, t: int) -> int | None:
        return next(self.iterate(t), None)

    def at_or_before(self, t: int) -> int | None:
        latest = self._base.at_or_before(t)
        while latest is not None and self._is_removed(latest):
            latest = self._base.at_or_before(latest - 1)
        index = bisect_right(self._added, t)
        if index and (latest is None or latest < self._added[index - 1]):
            return self._added[index - 1]
        return latest

    def count(self, a: int, b: int) -> int:
        if b <= a:
            return 0
        added = bisect_right(self._added, b) - bisect_right(self._added, a)
        removed = bisect_right(self._removed, b) - bisect_right(self._removed, a)
        return self._base.count(a, b) + added - removed

    def iterate(self, t: int) -> Iterator[int]:
        kept = filterfalse(self._is_removed, self._base.iterate(t))
        return iter(merge(kept, self._added[bisect_right(self._added, t) :]))
