"""One subscriber's rows in memory. `Transaction` in store.py documents each method."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from heapq import nsmallest
from itertools import chain, count, islice
from operator import attrgetter
from typing import Any

from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.memory.history import History
from haspassed.stores.memory.work import Work
from haspassed.stores.records import (
    ERASED,
    NEVER,
    CalendarRow,
    Change,
    Claim,
    HandlerRow,
    HistoryPlace,
    HistoryQuery,
    HistoryRow,
    Look,
    Named,
    OutboxRow,
    Progress,
    Ranks,
    Want,
)
from haspassed.stores.store import SENT_AT_ONCE

_ID = attrgetter("id")


class MemoryTransaction(Work):
    """Holds the rows and changes them in place, so nothing can be rolled back."""

    def __init__(self, subscriber: str, all_of_them: "dict[str, MemoryTransaction] | None" = None) -> None:
        self._all = {} if all_of_them is None else all_of_them
        self._all[subscriber] = self
        self.erase()

    def of(self, subscriber: str) -> "MemoryTransaction":
        return self._all.get(subscriber) or MemoryTransaction(subscriber, self._all)

    def erase(self) -> None:
        super().__init__()
        self._progress: Progress | None = None
        self._handlers: dict[str, HandlerRow] = {}
        self._calendars: dict[str, CalendarRow] = {}
        self._next_starts: dict[str, int] = {}
        self._beats: dict[int, int] = {}
        self._history = History()
        self._outbox: dict[str, dict[int, OutboxRow]] = {}  # by `kept_as`, each in order and never empty
        self._received: dict[str, tuple[int, str | None]] = {}
        self._ids = count(1)

    def progress(self, *, lock: bool = False) -> Progress | None:
        return self._progress

    def follow(self, simulated: bool) -> None:
        self._progress = self._progress or Progress(simulated)

    def reach(self, instant: int) -> None:
        if (progress := self._progress) and (progress.reached is None or instant > progress.reached):
            self._progress = Progress(progress.simulated, instant, *progress[2:])

    def set_progress(self, field: str, value: int | str, *, add: bool = False) -> None:
        if progress := self._progress:
            changed: dict[str, Any] = {field: getattr(progress, field) + value if add else value}
            self._progress = progress._replace(**changed)

    def server_time(self) -> int | None:
        return None

    def handlers(self) -> dict[str, HandlerRow]:
        return self._handlers.copy()

    def put_handler(self, name: str, row: HandlerRow) -> None:
        self._handlers[name] = row

    def calendars(self, names: Collection[str]) -> list[CalendarRow]:
        return [self._calendars[name] for name in names if name in self._calendars]

    def put_calendar(self, row: CalendarRow) -> None:
        self._calendars[row.name] = row

    def revisions(self, after: str, limit: int) -> dict[str, int]:
        names = sorted(name for name in self._calendars if name > after)[:limit]
        return {name: self._calendars[name].revision for name in names}

    def next_start(self, name: str) -> tuple[int, int | None]:
        return self._next_starts.get(name, 0), None

    def move_next_start(self, name: str, old: int, new: int) -> bool:
        if is_unmoved := self._next_starts.get(name, 0) == old:
            self._next_starts[name] = new
        return is_unmoved

    def look(
        self, wants: Sequence[Want], ranks: Ranks, most: int, retries_by: int | None = None
    ) -> Look | None:
        if not (progress := self._progress):
            return None
        reached = FIRST_INSTANT if progress.reached is None else progress.reached
        found, retries = [], list[int]()
        for want in wants:
            for row in self._first(want, NEVER - 1 if want.ordered else reached, retries_by):
                first = (row.at, row.arrival) if retries_by is None else (row.retry_at_ms or 0, 0)
                found.append((first, want.rank, row.key, row))
            if (deferred := ("retry_at_ms", want.name, "deferred")) in self._lists:
                retries += islice(
                    (row.retry_at_ms or 0 for row in self._read(deferred) if row.kind == want.kind), 1
                )
        found.sort()
        claims = self._claims.values()
        return Look(
            progress.reached,
            progress.changes,
            bool(claims) and any(each.ordered for each in claims),
            bool(claims) and not all(each.stuck for each in claims),
            bool(self._blocked),
            min(retries) if retries else None,
            min(row.published_at for row in self._of_a_type("", SENT_AT_ONCE))
            if "" in self._outbox
            else None,
            any(self._outbox),
            bool(self._calendars),
            progress.peers,
            progress.own,
            [(row, bool(self._earlier(row, ranks))) for *_, row in found[:most]],
        )

    def park(self, want: Want, ranks: Ranks, retries_by: int | None = None) -> bool:
        return self._park(want, ranks, self._progress.reached if self._progress else None, retries_by)

    def claim(self, claims: Sequence[tuple[Claim, int]], most: int, changes: int) -> dict[str, int]:
        won: dict[str, int] = {}
        for claim, token in claims if self._progress and self._progress.changes == changes else ():
            row = self._rows.get((claim.name, claim.key))
            is_taken = claim.ordered and any(each.ordered for each in self._claims.values())
            if (
                len(won) < most
                and row
                and row.token == token
                and not is_taken
                and claim.subject not in self._claims
            ):
                self._claims[claim.subject] = claim
                won[claim.subject] = self._history.early.get((claim.name, claim.key, claim.due), 0)
        return won

    def record(self, runs: Sequence[HistoryRow], claims: Sequence[Claim] = ()) -> bool:
        self._history.add(runs)
        return bool(self.release(claims))

    def finish(self, changes: Sequence[Change], runs: Sequence[HistoryRow], worker: int) -> set[Named]:
        done = self.replace(changes)
        subjects = {old.subject for old, _ in changes if old.named in done}
        own = [claim for claim in self.claims(list(subjects)) if claim.worker == worker]
        self.record([run for run in runs if run.subject in subjects], own)
        return done

    def is_waiting(self, named: Named) -> bool:
        return False

    def check_snapshot(self, subject: str) -> None:
        pass

    def beat(self, worker: int, *, timed: bool = True) -> None:
        self._beats[worker] = self._beats.get(worker, 0) + 1

    def workers(self) -> dict[int, int]:
        return {claim.worker: 0 for claim in self._claims.values()} | self._beats

    def live_workers(self, silence: int) -> int:
        return len(self._beats)

    def end_transactions(self, worker: int) -> None:
        pass

    def remove_worker(self, worker: int) -> None:
        self._beats.pop(worker, None)

    def history(self, query: HistoryQuery, limit: int, *, of_each: bool = False) -> list[HistoryRow]:
        return self._history.find(query, limit, of_each)

    def count_history(self, name: str, spans: Sequence[tuple[int, int]], most: int) -> list[Counter[str]]:
        return self._history.count(name, spans)

    def history_names(self) -> list[str]:
        return self._history.names()

    def prune(self, before: int, after: HistoryPlace, limit: int) -> list[HistoryPlace]:
        """Prune everything in one call, and so return no place to continue from."""
        self._history.prune(before, self._rows)
        return []

    def cap(self, name: str, kept: int) -> None:
        self._history.cap(name, kept)

    def keys_ever_in(self, group: str) -> set[Named]:
        past = self.history(HistoryQuery(group=group), NEVER)
        return {row.named for row in self._read(("group", group))} | {
            (run.name, run.key or "") for run in past
        }

    def erase_events(self, subjects: Sequence[str]) -> None:
        theirs = set(subjects)
        self.replace(
            [(row, None) for row in self._rows.values() if row.kind == "event" and row.subject in theirs]
        )
        outbox = chain.from_iterable(line.values() for line in self._outbox.values())
        self.settle([row.id for row in outbox if row.subject in theirs], [])
        claims = [each for each in self.claims(subjects) if (each.name, each.key) not in self._rows]
        self.hold([each._replace(firing=ERASED) for each in claims])

    def erase_history(self, key: str | None, group: str | None, keys: Collection[Named]) -> None:
        def is_of_the_group(run: HistoryRow) -> bool:
            is_of_a_key = run.key in texts if run.of_an_event else (run.name, run.key) in keys
            return is_of_a_key or run.group_name == group

        texts = {text for _, text in keys}
        self._history.remove(is_of_the_group if key is None else lambda run: run.key == key)

    def post(self, row: OutboxRow) -> None:
        number = next(self._ids)
        self._outbox.setdefault("", {})[number] = row._replace(id=number)

    def outbox(self, limit: int) -> list[OutboxRow]:
        firsts = (self._of_a_type(kept_as, 1 if kept_as else limit) for kept_as in self._outbox)
        return sorted(chain.from_iterable(firsts), key=_ID)

    def settle(self, sent: Sequence[int], kept: Sequence[OutboxRow]) -> None:
        for line in self._outbox.values():
            for number in *sent, *map(_ID, kept):
                line.pop(number, None)
        for row in kept:
            self._outbox.setdefault(row.kept_as, {})[row.id] = row
        for kept_as in {row.kept_as for row in kept}:
            self._outbox[kept_as] = dict(sorted(self._outbox[kept_as].items()))
        self._outbox = {kept_as: line for kept_as, line in self._outbox.items() if line}

    def send_again(self, kept_as: str, limit: int) -> None:
        self.settle([], [row._replace(kept_as="") for row in self._of_a_type(kept_as, limit)])

    def drop_kept(self, kept_as: str, before: int, limit: int) -> int:
        old = [row.id for row in self._of_a_type(kept_as, limit) if (row.kept_since or 0) < before]
        self.settle(old, [])
        return len(old)

    def count_outbox(self, kept_as: str, most: int) -> int:
        return min(most, len(self._outbox.get(kept_as, ())))

    def received(self, keys: Sequence[str]) -> set[str]:
        return {key for key in keys if key in self._received}

    def remember(self, received: Mapping[str, str | None], now: int) -> None:
        self._received.update({key: (now, text) for key, text in received.items()})

    def forget(self, before: int, limit: int) -> int:
        old = nsmallest(limit, (key for key, (at, _) in self._received.items() if at < before))
        for key in old:
            del self._received[key]
        return len(old)

    def count_set_aside(self, most: int) -> int:
        return min(most, sum(text is not None for _, text in self._received.values()))

    def _of_a_type(self, kept_as: str, limit: int) -> list[OutboxRow]:
        return list(islice(self._outbox.get(kept_as, {}).values(), limit))
