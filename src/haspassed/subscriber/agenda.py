"""Which work comes next."""

from haspassed.recurrence import format_instant
from haspassed.stores.interface import View
from haspassed.stores.records import Failure, Keyed, Position
from haspassed.subscriber.handlers import CountdownHandler, Declared
from haspassed.subscriber.work import Firing, Track, Work

LONGEST_STREAK = 100


class Agenda:
    def __init__(self, declared: Declared, positions: dict[str, Position], simulated: bool) -> None:
        self._subscriber = declared.subscriber
        self._countdowns = list(declared.countdowns)
        self._tracks: list[Work] = [
            Track(declared.subscriber, handler, positions[handler.name], simulated)
            for handler in declared.ticks
        ]
        self._candidates = self._tracks
        self._failing = {handler.name for handler in declared.countdowns}  # those that may have failed keys
        self._batch_sizes: dict[str, int] = {}
        self.version = declared.version
        self.has_countdowns = bool(self._countdowns)

    def look(self, view: View) -> None:
        """Find each countdown's earliest key, and its failed key that is to be retried first."""
        if not self.has_countdowns:
            return
        firings = []
        for handler in self._countdowns:
            found: list[Keyed] = []
            if handler.name in self._failing and not (
                found := view.failing(self._subscriber, handler.name, 1)
            ):
                self._failing.remove(handler.name)
            found += view.earliest(self._subscriber, handler.name, 1)
            firings += [Firing(self._subscriber, handler, [keyed]) for keyed in found]
        self._candidates = [*self._tracks, *firings]

    def expect_failed_keys(self, name: str) -> None:
        self._failing.add(name)

    def choose(self, reached: int, retry_through: float) -> Work | None:
        """The owed work with the earliest instant; of equals, the first in the declared order.

        Failed work comes only when there is no other, so that slow failures cannot starve the rest.
        """
        chosen, earliest, retry, soonest = None, reached + 1, None, retry_through
        for work in self._candidates:
            if work.due is None or work.due > reached:
                continue
            if isinstance(work, Track) and work.handler.only_latest:
                work.pass_over_missed(reached)
            if not work.failure:
                if work.due < earliest:
                    chosen, earliest = work, work.due
            elif work.failure.retry_at < soonest or (work.failure.retry_at == soonest and retry is None):
                retry, soonest = work, work.failure.retry_at
        return chosen or retry

    def fill(self, view: View, first: Firing) -> Firing | None:
        """A batch or a streak: the keys next in line at the first one's instant, if any still are."""
        handler = first.handler
        size = self._batch_sizes.get(handler.name, handler.batch or LONGEST_STREAK)
        found = view.earliest(self._subscriber, handler.name, size)
        if entries := [(key, entry) for key, entry in found if entry.due == first.due]:
            taken = handler.batch or 1
            return Firing(self._subscriber, handler, entries[:taken], later=entries[taken:])
        self.look(view)
        return None

    def halve_batch(self, failed: Firing) -> None:
        """Batches halve after a failure, until the bad key is alone, and double after a success."""
        self._batch_sizes[failed.handler.name] = len(failed.keys) // 2

    def grow_batch(self, handler: CountdownHandler) -> None:
        if size := self._batch_sizes.get(handler.name):
            self._batch_sizes[handler.name] = min(2 * size, handler.batch or 1)

    def next_due(self) -> int | None:
        """The instant of the next work, leaving aside what has failed."""
        earliest = None
        for work in self._candidates:
            if work.due is not None and not work.failure and (earliest is None or work.due < earliest):
                earliest = work.due
        return earliest

    def failed(self) -> list[tuple[Work, Failure]]:
        return [(work, work.failure) for work in self._candidates if work.failure and work.due is not None]

    def describe_failure(self) -> str | None:
        """The first work that has failed and is still owed, with its traceback."""
        for work, failure in self.failed():
            key = "" if work.keys[0] is None else f" for key {work.keys[0]!r}"
            return f"{work.handler.name!r} failed{key} at {format_instant(failure.instant)}\n{failure.error}"
        return None
