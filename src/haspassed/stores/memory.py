"""A store that lasts as long as the process."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from heapq import nsmallest
from itertools import islice, takewhile
from typing import NoReturn

from haspassed.stores.records import (
    TICK,
    Claim,
    Conflict,
    Entry,
    Keyed,
    Named,
    Position,
    Progress,
    RunRecord,
    Tally,
    Turn,
    Wait,
)
from haspassed.stores.store import Action, Db, Lock, Place, Result, Span


class MemoryStore:
    is_ambient = False

    def __init__(self) -> None:
        self.place: Hashable = id(self)
        self._of = MemoryTransaction("").of
        self._lock = threading.Lock()

    def room(self, *, asynchronous: bool) -> None:
        return None

    async def migrate(self) -> None:
        pass

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        return self._apply(subscriber, query)

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        return self._apply(subscriber, query)

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        if db is None:
            self._apply(subscriber, change)
        else:
            from haspassed.stores.callers import on_outcome

            await on_outcome(db, committed=lambda: self._apply(subscriber, change))

    async def work(self, subscriber: str, worker: int, action: Action[Result], seconds: float = 10) -> Result:
        return self._apply(subscriber, action)

    def session(self, subscriber: str, worker: int, *, asynchronous: bool) -> NoReturn:
        raise TypeError("the memory store has no database")

    async def close(self) -> None:
        pass

    def _apply(self, subscriber: str, action: Action[Result]) -> Result:
        with self._lock:
            return action(self._of(subscriber))


class MemoryTransaction:
    """One subscriber's rows themselves. Nothing is rolled back, so a verb that conflicts changes nothing."""

    def __init__(self, subscriber: str, all_of_them: "dict[str, MemoryTransaction] | None" = None) -> None:
        self._all = {} if all_of_them is None else all_of_them
        self._all[subscriber] = self
        self.erase()

    def erase(self) -> None:
        self._controls: str | None = None
        self._last_runs: dict[Named, RunRecord] = {}  # the oldest first
        self._last_successes: dict[Named, RunRecord] = {}
        self._simulated: bool | None = None
        self._reached: int | None = None
        self._positions: dict[str, Position] = {}
        self._entries: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self._lines: defaultdict[Wait | None, dict[str, list[Place]]] = defaultdict(dict)
        self._claims: dict[Named, Claim] = {}
        self._beats: dict[int, int] = {}
        self._runs: defaultdict[str, list[RunRecord]] = defaultdict(list)

    def of(self, subscriber: str) -> "MemoryTransaction":
        return self._all.get(subscriber) or MemoryTransaction(subscriber, self._all)

    def impatiently(self, change: Action[object]) -> None:
        change(self)

    def progress(self) -> Progress | None:
        return None if self._simulated is None else Progress(self._simulated, self._reached)

    def follow(self, simulated: bool) -> None:
        if self._simulated is None:
            self._simulated = simulated

    def reach(self, instant: int | None) -> None:
        if instant is not None and (self._reached is None or instant > self._reached):
            self._reached = instant

    def rewind(self, instant: int) -> None:
        self._reached = instant

    def take_turn(self) -> Turn:
        return Turn(self._reached, False, self._controls)

    def controls(self) -> str | None:
        return self._controls

    def set_controls(self, text: str) -> None:
        self._controls = text

    def positions(self) -> dict[str, Position]:
        return self._positions.copy()

    def move(self, name: str, old: Position | None, new: Position) -> None:
        current = self._positions.get(name)
        if old is None:
            self._positions.setdefault(name, new)
        elif current is old or (current and current[:2] == old[:2]):
            self._positions[name] = new
        else:
            raise Conflict

    def remove_position(self, name: str) -> None:
        self._positions.pop(name, None)

    def entries(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, Entry]:
        return {(name, key): entry for name, key in wanted if (entry := self._entries[name].get(key))}

    def keys(self, name: str, after: str, limit: int) -> list[str]:
        return nsmallest(limit, (key for key in self._entries[name] if key > after))

    def heads(
        self, names: tuple[str, ...], wait: Wait | None, limit: int, since: float | None = None
    ) -> list[tuple[float, int]]:
        lines = self._lines[wait]
        if since is not None:
            lines = {name: first for name in lines if (first := self.line(name, wait, (since, ""), 1))}
        return sorted((lines[name][0][0], index) for index, name in enumerate(names) if name in lines)[:limit]

    def line(self, name: str, wait: Wait | None, after: Place | None, limit: int) -> list[Place]:
        line = self._lines[wait].get(name, [])
        first = bisect_right(line, after) if after else 0
        return line[first : first + limit]

    def page(
        self, name: str, waits: tuple[Wait, Wait] | None, group: str | None, after: Place | None, limit: int
    ) -> list[Keyed]:
        entries, line = self._entries[name], self._lines[None].get(name, [])
        if waits:
            lines = (self._lines[wait].get(name, []) for wait in Wait if waits[0] <= wait <= waits[1])
            line = sorted((entries[key].due or 0, key) for each in lines for _, key in each)
        keys = (line[index][1] for index in range(bisect_right(line, after) if after else 0, len(line)))
        return list(
            islice(((key, entries[key]) for key in keys if group in (None, entries[key].group)), limit)
        )

    def count(self, name: str, wait: Wait | None, spans: Sequence[Span], most: int) -> list[int]:
        line = self._lines[wait].get(name, [])
        return [min(most, bisect_left(line, (b, "")) - bisect_left(line, (a, ""))) for a, b in spans]

    def names(self) -> list[str]:
        return sorted(name for name, entries in self._entries.items() if entries)

    def last(self, name: str) -> int:
        return int(self._lines[None].get(name, [(0, "")])[-1][0])

    def put(self, name: str, keyed: Iterable[Keyed], *, replace: bool = True) -> None:
        for key, entry in list(keyed):
            if replace or key not in self._entries[name]:
                self._remove(name, key)
                self._entries[name][key] = entry
                wait, at = entry.place
                if at is not None:
                    insort(self._lines[wait].setdefault(name, []), (at, key))

    def take(self, name: str, keyed: Sequence[Keyed]) -> None:
        entries = self._entries[name]
        if any(key not in entries or entries[key].token != entry.token for key, entry in keyed):
            raise Conflict
        for key, _ in keyed:
            self._remove(name, key)

    def cancel(self, name: str, *, key: str | None = None, group: str | None = None) -> None:
        entries = self._entries[name]
        for each in [key] if key else [each for each, entry in entries.items() if entry.group == group]:
            self._remove(name, each)

    def tally(self, through: int) -> dict[str, Tally]:
        def count(entries: list[Entry]) -> Tally:
            waits = [entry.place[0] for entry in entries]
            overdue = sum(
                not each.place[0] and each.due is not None and each.due <= through for each in entries
            )
            failing = waits.count(Wait.BACKOFF) + waits.count(Wait.LADDER)
            return Tally(len(entries), overdue, failing, waits.count(Wait.GIVEN_UP), waits.count(Wait.PAUSED))

        return {name: count(list(entries.values())) for name, entries in self._entries.items() if entries}

    def claims(self) -> list[Claim]:
        return list(self._claims.values())

    def check_snapshot(self, named: Named) -> None:
        pass

    def claim(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            self._claims[claim[:2]] = claim

    def release(self, named: Sequence[Named]) -> None:
        for each in named:
            self._claims.pop(each, None)

    def beat(self, worker: int) -> None:
        self._beats[worker] = self._beats.get(worker, 0) + 1

    def workers(self) -> dict[int, int]:
        return {claim.worker: 0 for claim in self._claims.values() if claim.worker} | self._beats

    def end_transactions(self, worker: int) -> None:
        pass

    def remove_worker(self, worker: int) -> None:
        self._beats.pop(worker, None)

    def runs(self) -> list[RunRecord]:
        return [run for name in sorted(self._runs) for run in self._runs[name]]

    def runs_of(self, name: str, span: Span, limit: int) -> list[RunRecord]:
        return [run for run in reversed(self._runs[name]) if span[0] <= run.instant < span[1]][:limit]

    def record(self, name: str, runs: Sequence[RunRecord], kept: int) -> None:
        log = self._runs[name]
        last = log[-1].number if log else 0
        log += [run._replace(number=last + run.number) for run in runs]
        del log[:-kept]

    def last_runs(self, wanted: Sequence[Named]) -> dict[Named, RunRecord]:
        found = ((each, self._last_runs.get(each) or self._last_successes.get(each)) for each in wanted)
        return {named: run._replace(key=named[1] or None) for named, run in found if run}

    def last_runs_after(self, after: Named, limit: int) -> dict[Named, RunRecord]:
        later = (named for named in (*self._last_runs, *self._last_successes) if named > after)
        return self.last_runs(nsmallest(limit, later))

    def record_last(self, runs: Mapping[Named, RunRecord], forget_before: float) -> None:
        for named, run in runs.items():
            self._last_runs.pop(named, None)
            (self._last_successes if named[1] == TICK else self._last_runs)[named] = run
        for named, _ in list(takewhile(lambda each: each[1].began < forget_before, self._last_runs.items())):
            del self._last_runs[named]

    def _remove(self, name: str, key: str) -> None:
        entry = self._entries[name].pop(key, None)
        wait, at = entry.place if entry else (None, None)
        if at is not None:
            line = self._lines[wait][name]
            del line[bisect_left(line, (at, key))]
            if not line:
                del self._lines[wait][name]
