"""The history in memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from heapq import nlargest, nsmallest
from itertools import count
from operator import attrgetter

from haspassed.stores.records import SUCCESSFUL, HistoryQuery, HistoryRow, Named, WorkRow

_PLACE = attrgetter("ended", "id")


class History:
    def __init__(self) -> None:
        self.early: Counter[tuple[str, str | None, int]] = Counter()  # by name, key and due instant
        self._runs: defaultdict[str, list[HistoryRow]] = defaultdict(list)  # by name, as they were added
        self._ids = count(1)

    def add(self, runs: Sequence[HistoryRow]) -> None:
        for run in runs:
            self._runs[run.name].append(HistoryRow._make((*run[:-1], next(self._ids))))
            if run.early:
                self.early[run.name, run.key, run.due] += 1

    def names(self) -> list[str]:
        return sorted(name for name, runs in self._runs.items() if runs)

    def find(self, query: HistoryQuery, limit: int, of_each: bool) -> list[HistoryRow]:
        first, found = nlargest if query.newest_first else nsmallest, list[HistoryRow]()
        for name in self.names() if query.names is None else query.names:
            runs = (
                run
                for run in self._runs[name]
                if query.after < (run.ended, run.id) < query.before
                and query.key in (None, run.key)
                and query.group in (None, run.group_name)
                and query.status in (None, run.status)
            )
            found += first(limit, runs, _PLACE)
        return first(len(found) if of_each else limit, found, _PLACE)

    def count(self, name: str, spans: Sequence[tuple[int, int]]) -> list[Counter[str]]:
        runs = self._runs[name]
        return [Counter(run.status for run in runs if low <= run.ended < high) for low, high in spans]

    def prune(self, before: int, live: dict[Named, WorkRow]) -> None:
        kept = set[int]()
        for name, runs in self._runs.items():
            if runs and runs[0].ended < before:
                latest = {run.key: run.id for run in runs if run.attempt and (name, run.key) in live}
                kept.update(latest.values(), [self._last_success_of_a_tick(name)])
                kept.update(run.id for run in runs if run.early and _is_still_counted(run, live))
                self._remove(name, lambda run: run.ended < before and run.id not in kept)

    def cap(self, name: str, kept: int) -> None:
        old = {*[run.id for run in self._runs[name] if run.attempt][:-kept]}
        old.discard(self._last_success_of_a_tick(name))
        self._remove(name, lambda run: run.id in old)

    def remove(self, is_gone: Callable[[HistoryRow], bool]) -> None:
        for name in self._runs:
            self._remove(name, is_gone)

    def _remove(self, name: str, is_gone: Callable[[HistoryRow], bool]) -> None:
        runs = self._runs[name]
        self.early -= Counter((name, run.key, run.due) for run in runs if run.early and is_gone(run))
        runs[:] = [run for run in runs if not is_gone(run)]

    def _last_success_of_a_tick(self, name: str) -> int:
        last = next((run for run in reversed(self._runs[name]) if run.status == SUCCESSFUL), None)
        return last.id if last and last.key is None else 0


def _is_still_counted(run: HistoryRow, live: dict[Named, WorkRow]) -> bool:
    """Return whether `claim` still needs this row, to count the early firings of a live key."""
    row = live.get((run.name, run.key or ""))
    return row is not None and row.due <= run.due
