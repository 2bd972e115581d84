"""A store that lasts as long as the process."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from haspassed.stores import records
from haspassed.stores.interface import Db, Result, Transaction, View
from haspassed.stores.records import Change, Conflict, Entry, Keyed, Position, Progress, RunRecord, Tally


class MemoryStore:
    def __init__(self) -> None:
        self.place: Hashable = id(self)
        self.writes = 0
        self._state = MemoryState()
        self._lock = threading.Lock()

    async def read(self, query: Callable[[View], Result], db: "Db | None" = None) -> Result:
        with self._lock:
            return query(self._state)

    async def write(
        self, changes: Sequence[Change], db: "Db | None" = None, then: Callable[[View], Any] | None = None
    ) -> Any:
        self.writes += 1
        if db is None:
            return self._apply(changes, then)
        from haspassed.stores.callers import on_outcome

        return await on_outcome(db, committed=lambda: self._apply(changes, None))

    async def begin(self, subscriber: str, claim: Sequence[Change], *, asynchronous: bool) -> Transaction:
        raise TypeError("the memory store has no database")

    async def close(self) -> None:
        pass

    def _apply(self, changes: Sequence[Change], then: Callable[[View], Any] | None) -> Any:
        with self._lock:
            for change in changes:
                _APPLY[type(change)](self._state, change)
            return then(self._state) if then else None


class _Keys:
    """One name's entries, with a heap of the due ones. Outdated items leave the heap when met."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.failed: dict[str, float] = {}
        self._heap: list[tuple[int, str, int]] = []

    def put(self, key: str, entry: Entry) -> None:
        self.remove(key)
        self.entries[key] = entry
        if entry.failure:
            self.failed[key] = entry.failure.retry_at
        elif entry.due is not None:
            heapq.heappush(self._heap, (entry.due, key, entry.token))
            if len(self._heap) > 2 * len(self.entries) + 64:
                self._heap = sorted(filter(self._is_current, self._heap))

    def remove(self, key: str) -> None:
        self.entries.pop(key, None)
        self.failed.pop(key, None)

    def earliest(self, limit: int) -> list[Keyed]:
        found: dict[str, tuple[int, str, int]] = {}
        while self._heap and len(found) < limit:
            if self._is_current(item := heapq.heappop(self._heap)):
                found[item[1]] = item
        for item in found.values():
            heapq.heappush(self._heap, item)
        return [(key, self.entries[key]) for key in found]

    def _is_current(self, item: tuple[int, str, int]) -> bool:
        entry = self.entries.get(item[1])
        return entry is not None and entry.token == item[2]


class MemoryState:
    def __init__(self) -> None:
        self._simulated: dict[str, bool] = {}
        self._reached: dict[str, int] = {}
        self._positions: defaultdict[str, dict[str, Position]] = defaultdict(dict)
        self._keys: defaultdict[tuple[str, str], _Keys] = defaultdict(_Keys)
        self._runs: defaultdict[tuple[str, str], dict[int, RunRecord]] = defaultdict(dict)

    def progress(self, subscriber: str) -> Progress | None:
        if subscriber not in self._simulated:
            return None
        return Progress(self._simulated[subscriber], self._reached.get(subscriber))

    def positions(self, subscriber: str) -> dict[str, Position]:
        return dict(self._positions[subscriber])

    def entry(self, subscriber: str, name: str, key: str) -> Entry | None:
        return self._keys[subscriber, name].entries.get(key)

    def earliest(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        return self._keys[subscriber, name].earliest(limit)

    def failing(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        keys = self._keys[subscriber, name]
        soonest = heapq.nsmallest(limit, keys.failed, key=lambda key: (keys.failed[key], key))
        return [(key, keys.entries[key]) for key in soonest]

    def tally(self, subscriber: str, through: int) -> dict[str, Tally]:
        return {
            name: Tally(
                live=len(keys.entries),
                overdue=sum(
                    entry.due is not None and entry.due <= through for entry in keys.entries.values()
                ),
                failing=len(keys.failed),
            )
            for (owner, name), keys in self._keys.items()
            if owner == subscriber and keys.entries
        }

    def runs(self, subscriber: str) -> list[RunRecord]:
        kept = (
            run for (owner, _), runs in self._runs.items() if owner == subscriber for run in runs.values()
        )
        return sorted(kept, key=lambda run: (run.name, run.number))

    def follow(self, change: records.Follow) -> None:
        self._simulated.setdefault(change.subscriber, change.simulated)

    def reach(self, change: records.Reach) -> None:
        if change.instant >= self._reached.get(change.subscriber, change.instant):
            self._reached[change.subscriber] = change.instant

    def move(self, change: records.Move) -> None:
        positions, old = self._positions[change.subscriber], change.old
        current = positions.get(change.name)
        if old is None:
            positions.setdefault(change.name, change.new)
        elif current is old or (current and current[:2] == old[:2]):
            positions[change.name] = change.new
        else:
            raise Conflict

    def take(self, change: records.Take) -> None:
        keys = self._keys[change.subscriber, change.name]
        for key, entry in change.entries:
            if key not in keys.entries or keys.entries[key].token != entry.token:
                raise Conflict
        for key, _ in change.entries:
            keys.remove(key)

    def start(self, change: records.Start) -> None:
        keys = self._keys[change.subscriber, change.name]
        for key in change.keys:
            if change.replace or key not in keys.entries:
                keys.put(key, change.entry)

    def cancel(self, change: records.Cancel) -> None:
        keys = self._keys[change.subscriber, change.name]
        if change.key is not None:
            keys.remove(change.key)
        else:
            for key in [key for key, entry in keys.entries.items() if entry.group == change.group]:
                keys.remove(key)

    def retry(self, change: records.Retry) -> None:
        positions, keys = self._positions[change.subscriber], self._keys[change.subscriber, change.name]
        if (position := positions.get(change.name)) and position.failure:
            positions[change.name] = position._replace(failure=position.failure._replace(retry_at=0))
        for key in [key for key in keys.failed if change.key in (None, key)]:
            entry = keys.entries[key]
            keys.put(key, entry._replace(failure=entry.failure and entry.failure._replace(retry_at=0)))

    def record(self, change: records.Record) -> None:
        for run in change.runs:
            self._runs[change.subscriber, run.name][run.number] = run
        for name in {run.name for run in change.runs}:
            runs = self._runs[change.subscriber, name]
            for number in sorted(runs)[: -records.KEPT_RUNS]:
                del runs[number]

    def take_over(self, change: records.TakeOver) -> None:
        pass


_APPLY: dict[type, Callable[[MemoryState, Any], None]] = {
    records.Follow: MemoryState.follow,
    records.Reach: MemoryState.reach,
    records.Move: MemoryState.move,
    records.Take: MemoryState.take,
    records.Start: MemoryState.start,
    records.Cancel: MemoryState.cancel,
    records.Retry: MemoryState.retry,
    records.Record: MemoryState.record,
    records.TakeOver: MemoryState.take_over,
}
