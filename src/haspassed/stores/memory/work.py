"""The rows of work and their claims, in sorted lists that stand in for the indexes of the SQL tables."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import islice
from typing import Any

from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.records import (
    NEVER,
    Blocked,
    Change,
    Claim,
    Earliest,
    Kind,
    Named,
    Range,
    Ranks,
    State,
    Want,
    WorkRow,
    rank_key,
)
from haspassed.stores.store import PARKED_AT_ONCE, WOKEN_AT_ONCE, Lock, SortedBy

Entry = tuple[Any, ...]  # what a list is sorted by. It ends with the row's name and key.


def _entries(row: WorkRow, is_blocked: bool) -> list[tuple[Entry, Entry]]:
    """Return the sorted lists that a row belongs in, with its entry in each."""
    name, key, state = row.name, row.key, row.state
    place, entries = (row.at, row.arrival, name, key), list[tuple[Entry, Entry]]()
    if is_blocked:
        entries.append((("blocked", row.subject), place))
    elif state in ("waiting", "delayed", "postponed", "given_up"):
        entries.append((("order", name, row.kind), place))
    if state in ("delayed", "postponed", "deferred") and not is_blocked:
        entries.append((("retry_at_ms", name, state), (row.retry_at_ms, name, key)))
    if state in ("waiting", "delayed", "postponed", "deferred", "given_up"):
        entries.append((("subject", row.subject), (row.place, *place[1:])))
    if row.calendar is not None:
        entries.append((("calendar", row.calendar), (row.revision, name, key)))
    if row.kind in ("tick", "extra"):
        entries.append((("ticks",), (name, row.kind == "extra", row.at, name, key)))
    else:
        entries.append((("due", name, state), (row.due, name, key)))
    if row.group_name is not None:
        entries.append((("group", row.group_name), (row.due, name, key)))
    if row.publisher is not None and state == "waiting" and row.held_at is None and not is_blocked:
        entries.append((("publisher", row.publisher), place))
    return entries


class Work:
    def __init__(self) -> None:
        self._rows: dict[Named, WorkRow] = {}
        self._lists: dict[Entry, list[Entry]] = {}
        self._blocked: set[Named] = set()
        self._claims: dict[str, Claim] = {}

    def find(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, WorkRow]:
        return {named: self._rows[named] for named in wanted if named in self._rows}

    def put(self, rows: Iterable[WorkRow], *, replace: bool = True) -> int:
        written = [row for row in rows if replace or row.named not in self._rows]
        for row in written:
            self._write(row.named, row)
        return len(written)

    def replace(self, changes: Sequence[Change], *, worker: int = 0) -> set[Named]:
        done = set()
        for old, new in changes:
            if (row := self._rows.get(named := old.named)) and row.token == old.token:
                self._write(named, new)
                done.add(named)
        return done

    def cancel(self, name: str | None, *, key: str | None = None, group: str | None = None) -> int:
        found = self._read(("group", group)) if key is None else self.find([(name or "", key)]).values()
        rows = [row for row in found if name in (None, row.name)]
        self.replace([(row, None) for row in rows])
        self.wake([row.subject for row in rows])
        return len(rows)

    def scan(self, ranges: Sequence[Range], by: SortedBy, limit: int) -> list[list[WorkRow]]:
        bounds = (self._bounds(each, by, limit) for each in ranges)
        return [[self._rows[entry[-2:]] for entry in entries[start:end]] for entries, start, end in bounds]

    def count(self, ranges: Sequence[Range], by: SortedBy, most: int) -> list[int]:
        return [max(0, end - start) for _, start, end in (self._bounds(each, by, most) for each in ranges)]

    def by_key(
        self, name: str, after: str, limit: int, prefix: str = "", states: Sequence[State] = ()
    ) -> list[WorkRow]:
        rows = (row for row in self._rows.values() if row.name == name and row.kind != "extra")
        rows = (row for row in rows if row.key > after and row.key.startswith(prefix))
        return nsmallest(limit, (row for row in rows if not states or row.state in states))

    def in_group(self, group: str, after: tuple[int, str, str], limit: int) -> list[WorkRow]:
        entries = self._lists.get(("group", group), [])
        start = bisect_right(entries, after)
        return [self._rows[entry[-2:]] for entry in entries[start : start + limit]]

    def ticks(self) -> list[WorkRow]:
        return list(self._read(("ticks",)))

    def names(self) -> list[str]:
        return sorted({each[1] for each in self._lists if each[0] == "due"})

    def counted_otherwise(self, revisions: Mapping[str, int], limit: int) -> list[Named]:
        found: list[Entry] = []
        for name, revision in revisions.items():
            entries = self._lists.get(("calendar", name), [])
            found += (
                entries[: bisect_left(entries, (revision,))]
                + entries[bisect_left(entries, (revision + 1,)) :]
            )
        return [entry[-2:] for entry in found[:limit]]

    def latest_from(self, wanted: Sequence[tuple[str, str]]) -> list[tuple[int | None, int | None]]:
        def latest(publisher: str, which: Entry) -> int | None:
            entries = reversed(self._lists.get(which, []))
            return next((each[0] for each in entries if self._rows[each[-2:]].publisher == publisher), None)

        return [(latest(name, ("publisher", name)), latest(name, ("subject", each))) for name, each in wanted]

    def earliest(self, handlers: Sequence[tuple[str, Kind]]) -> list[Earliest]:
        found, others = [], [self._rows[named] for named in self._blocked]
        for name, kind in handlers:
            first = self._lists.get(("order", name, kind), ())[:1]
            found += [Earliest(name, entry[0], True, None) for entry in first]
            for state in "postponed", "deferred":
                others += self._read(("retry_at_ms", name, state))
        places: dict[tuple[str, str | None], int] = {}
        for row in others:
            if (row.name, row.kind) in handlers:
                places[row.name, row.publisher] = min(row.place, places.get((row.name, row.publisher), NEVER))
        return found + [Earliest(name, at, False, publisher) for (name, publisher), at in places.items()]

    def blocked(self, ranks: Ranks, start: str, limit: int) -> list[Blocked]:
        subjects = sorted(
            each for each in {self._rows[named].subject for named in self._blocked} if each >= start
        )
        rows = islice((row for each in subjects for row in self._read(("blocked", each))), limit)
        pairs = ((row, self._earlier(row, ranks)) for row in rows)
        return [Blocked(*row[:4], *(first.named if first else (None, None))) for row, first in pairs]

    def unblock(self, wanted: Sequence[Named]) -> None:
        self.put(self.find(wanted).values())

    def wake(self, subjects: Sequence[str]) -> None:
        for subject in subjects if self._blocked else ():
            self.put(islice(self._read(("blocked", subject)), WOKEN_AT_ONCE))

    def hold(self, claims: Sequence[Claim]) -> bool:
        free = [each for each in claims if self._claims.get(each.subject, each).number == each.number]
        self._claims.update({each.subject: each for each in free})
        return bool(free)

    def claims(self, subjects: Sequence[str] | None = None, *, live: bool = False) -> list[Claim]:
        return [
            self._claims[each]
            for each in (self._claims if subjects is None else subjects)
            if each in self._claims
        ]

    def release(self, claims: Sequence[Claim]) -> dict[str, int]:
        released = {}
        for claim in claims:
            if (held := self._claims.get(claim.subject)) and held.number == claim.number:
                released[claim.subject] = self._claims.pop(claim.subject).firing
                self.wake([claim.subject])
        return released

    def _first(self, want: Want, through: int, retries_by: int | None) -> list[WorkRow]:
        """Return a handler's first rows, leaving out claimed subjects as `look` does."""
        if retries_by is None:
            entries = self._lists.get(("order", want.name, want.kind), ())
        else:
            entries, through = self._lists.get(("retry_at_ms", want.name, "deferred"), ()), retries_by
        rows: list[WorkRow] = []
        for entry in entries:
            if entry[0] > through or len(rows) == want.wanted:
                break
            row = self._rows[entry[-2:]]
            claim = self._claims.get(row.subject)
            if row.kind == want.kind and (not claim or (claim.ordered and want.ordered)):
                rows.append(row)
        return rows

    def _park(self, want: Want, ranks: Ranks, reached: int | None, retries_by: int | None) -> bool:
        through = NEVER if want.kind == "event" else FIRST_INSTANT if reached is None else reached
        first = self._first(want._replace(wanted=PARKED_AT_ONCE, ordered=True), through, retries_by)
        for row in (behind := [row for row in first if self._earlier(row, ranks)]):
            self._write(row.named, row, is_blocked=True)
        return bool(behind)

    def _earlier(self, row: WorkRow, ranks: Ranks) -> WorkRow | None:
        """Return the first row that comes before this one in its subject, or None."""
        if len(self._lists[("subject", row.subject)]) == 1:
            return None
        place = row.place, row.arrival, ranks.get(rank_key(row.kind, row.name), -1), row.key
        for each in self._read(("subject", row.subject)):
            if (each.place, each.arrival) > place[:2]:
                break
            rank = ranks.get(rank_key(each.kind, each.name))
            is_alike = (each.kind == "extra") == (row.kind == "extra")
            if rank is not None and is_alike and (each.place, each.arrival, rank, each.key) < place:
                return each
        return None

    def _read(self, which: Entry) -> Iterator[WorkRow]:
        return (self._rows[entry[-2:]] for entry in self._lists.get(which, ()))

    def _bounds(self, each: Range, by: SortedBy, limit: int) -> tuple[list[Entry], int, int]:
        entries = self._lists.get((by, each.name, each.state), [])
        start = bisect_right(entries, (each.after, each.name, each.after_key))
        return entries, start, min(start + limit, bisect_left(entries, (each.before,)))

    def _write(self, named: Named, row: WorkRow | None, *, is_blocked: bool = False) -> None:
        if old := self._rows.pop(named, None):
            for which, entry in _entries(old, named in self._blocked):
                entries = self._lists[which]
                del entries[bisect_left(entries, entry)]
                if not entries:
                    del self._lists[which]
        self._blocked.add(named) if is_blocked else self._blocked.discard(named)
        if row:
            self._rows[named] = row
            for which, entry in _entries(row, is_blocked):
                insort(self._lists.setdefault(which, []), entry)
