"""One piece of work, a tick or some keys: what its handler is given, and what success and failure write."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any

from haspassed.deadlines import Calendars, Deadline, corrected, following, latest_missed, paused_since
from haspassed.recurrence import format_instant, to_datetime
from haspassed.stores.records import TICK, Entry, Failure, Keyed, Position
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import EXTRA, CountdownHandler, TickHandler
from haspassed.subscriber.ticks.schedules import Owed

Verdict = Callable[[Failure | None, int], Failure]  # from the earlier failure, and the instant


@dataclass(frozen=True, slots=True)
class Due:
    """A countdown has run out."""

    id: str
    """The same on every attempt: an idempotency key."""
    key: str
    at: datetime
    """When it was due, however late it is handled."""
    payload: Any = None
    attempt: int = 1
    error: str | None = None
    """For a Retry's `then`: the last expected error."""


class TickWork:
    """With `extra`, it is a run that an operator asked for, and `position` is that of such runs."""

    def __init__(self, handler: TickHandler, position: Position, owed: Owed, extra: bool) -> None:
        self.instant, self._period, self._schedule = owed
        self.handler = handler
        self.function = handler.function
        self.tokens = {TICK: position.through}
        self.now = self.instant
        self.counts_from_actual = False
        self.attempt = attempt_after(position.failure)
        self.position = position
        self._extra = extra
        self._row = EXTRA + handler.name if extra else handler.name

    def argument(self, subscriber: str, simulated: bool) -> Any:
        return self._schedule.series.tick(self._period, simulated)

    def complete(self, tx: Transaction) -> None:
        end = self._period[0]
        new = Position(end, self.position.offset) if self._extra else self._schedule.position_at(end)
        tx.move(self._row, self.position, new)

    def fail(self, tx: Transaction, verdict: Verdict) -> None:
        failure = verdict(self.position.failure, self.instant)
        tx.move(self._row, self.position, self.position._replace(failure=failure))


class KeyWork:
    """One key of a countdown, or a batch."""

    def __init__(
        self, handler: CountdownHandler, keyed: Sequence[Keyed], calendars: Calendars, reached: int = 0
    ) -> None:
        first = keyed[0][1]
        assert first.due is not None
        self.handler = handler
        self.function = handler.then if handler.then and is_for_then(first) else handler.function
        self.keyed = keyed
        self.tokens = {key: entry.firing for key, entry in keyed}
        self.instant = first.due
        self.now = max(max(instant_of(entry), entry.started) for _, entry in keyed)
        self.attempt = attempt_after(first.failure)
        self.counts_from_actual = any(
            entry.failure and entry.failure.rung for _, entry in keyed
        )  # on a ladder
        self._calendars = calendars
        self._reached = reached

    def only(self, keyed: Sequence[Keyed]) -> "KeyWork":
        return KeyWork(self.handler, keyed, self._calendars, self._reached)

    def argument(self, subscriber: str, simulated: bool) -> Any:
        prefix, read, dues = f"{subscriber}/{self.handler.name}", self.handler.payloads.read, []
        instants = {
            due: (format_instant(due), to_datetime(due)) for due in {e.due or 0 for _, e in self.keyed}
        }
        for key, entry in self.keyed:
            (text, at), failure = instants[entry.due or 0], entry.failure
            error = failure.last_expected if failure else None
            dues.append(
                Due(f"{prefix}/{key}/{text}", key, at, read(entry.payload), attempt_after(failure), error)
            )
        return dues if self.handler.batch else dues[0]

    @cached_property
    def successors(self) -> list[Keyed]:
        after = cache(
            partial(following, calendars=self._calendars)
        )  # keys started together have one deadline
        return [(key, new) for key, entry in self.keyed if (new := _successor(entry, after))]

    @cached_property
    def moved(self) -> list[Keyed]:
        """The keys that are to fire at another instant: by new zone rules, holidays or `missed=`."""

        @cache
        def move(deadline: Deadline) -> Deadline | None:
            new = corrected(deadline, self._calendars) or deadline
            new = latest_missed(new, self._reached, self._calendars) if self.handler.only_latest else new
            return None if new == deadline else new

        untried = [(key, entry) for key, entry in self.keyed if not (entry.failure or entry.sequel)]
        return [(key, with_deadline(each, new)) for key, each in untried if (new := move(deadline_of(each)))]

    def complete(self, tx: Transaction) -> None:
        tx.take(self.handler.name, self.keyed)
        tx.put(self.handler.name, self.successors)

    def fail(self, tx: Transaction, verdict: Verdict) -> None:
        live = self.unchanged(tx)
        failed = [(key, each._replace(failure=verdict(each.failure, instant_of(each)))) for key, each in live]
        tx.put(self.handler.name, failed)

    def unchanged(self, tx: Transaction) -> list[Keyed]:
        """Lock the keys that have not been cancelled or restarted since they were claimed, and give them."""
        found = tx.entries([(self.handler.name, key) for key in self.tokens], "wait")
        return [(key, each) for (_, key), each in sorted(found.items()) if each.firing == self.tokens[key]]


Work = TickWork | KeyWork


def attempt_after(failure: Failure | None) -> int:
    return failure.attempts + 1 if failure else 1


def instant_of(entry: Entry) -> int:
    return entry.failure.instant if entry.failure else entry.due or 0


def is_for_then(entry: Entry) -> bool:
    return bool(entry.failure and entry.failure.last_expected)


def deadline_of(entry: Entry) -> Deadline:
    return Deadline(entry.terms or "", entry.due or 0)


def with_deadline(entry: Entry, deadline: Deadline) -> Entry:
    """A new firing of the same key."""
    terms, due = deadline
    return Entry(
        new_token(), entry.started, due, terms, entry.payload, entry.group, None, paused_since(deadline)
    )


def successor_of(entry: Entry, calendars: Calendars) -> Entry | None:
    """What a key becomes once this firing is over."""
    return _successor(entry, partial(following, calendars=calendars))


def _successor(entry: Entry, after: Callable[[Deadline], Deadline | None]) -> Entry | None:
    if entry.sequel is None:
        deadline = after(deadline_of(entry))
    else:
        deadline = Deadline(entry.sequel.terms, entry.sequel.due or 0) if entry.sequel.terms else None
    return deadline and with_deadline(entry, deadline)


def new_token() -> int:
    return secrets.randbits(63)
