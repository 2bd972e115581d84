"""The current run, and the calls that its handler makes. Those calls commit together with the run."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count
from operator import attrgetter
from typing import Any, Generic

from haspassed.masking import mask_record, printable
from haspassed.recurrence import format_instant
from haspassed.stores.memory import MemoryTransaction
from haspassed.stores.records import PENDING, SUCCESSFUL, Named, WorkRow, subject_of
from haspassed.stores.store import Db, HandlerSession, Result, Transaction
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.worker.work import Work

log = logging.getLogger("haspassed.subscriber")


@dataclass(eq=False)
class Call(Generic[Result]):
    """A change to some keys of a countdown or a counter, or an event to publish."""

    subscriber: str
    name: str | None  # None for all countdowns and counters
    keys: Collection[str] | None  # None for a group
    group: str | None
    change: Callable[[Transaction, Collection[str]], Result]  # for all of `keys`, or for some
    groups: Mapping[str, str] = field(default_factory=dict)  # by key, the group that the call puts it in
    known: Known | None = None  # the calendars that `change` reads into
    sets_a_calendar: bool = False
    # called after the run's history is written
    after_the_history: Callable[[Transaction], None] | None = None
    number: int = field(default_factory=count().__next__)
    answers: list[Result] = field(default_factory=list)  # one for each time that it was applied

    def apply(self, tx: Transaction) -> None:
        """Make the change, and unblock any work that its keys were blocking."""
        self.answers.append(self.change(rows := tx.of(self.subscriber), self.keys or ()))
        rows.wake([subject_of(key) for key in self.keys or ()])

    def touches(self, subscriber: str, row: WorkRow) -> bool:
        if self.subscriber != subscriber or self.name not in (row.name, None):
            return False
        return row.group_name == self.group if self.keys is None else row.key in self.keys


AnyCall = Call[Any]


class Run:
    """One attempt of a handler, with the calls that the handler has made.

    A call joins the handler's transaction at once if it can. Otherwise it waits for the run's commit.
    """

    def __init__(self, subscriber: str, place: Hashable, work: Work) -> None:
        self.subscriber = subscriber
        self.place = place
        self.work = work
        self.status = PENDING
        self.is_stopped = False  # by its worker, which is closing
        self.unapplied: set[AnyCall] = set()
        self.calling_since: float | None = None  # while a call is in its transaction, and may wait for a lock
        self.changed_by_itself: set[str] = set()  # its own keys, in a transaction other than its `db`
        self.session: HandlerSession | None = None
        self.thread: int | None = None  # the one that has its transaction
        self.unlocked: threading.Event | None = None  # set once its transaction has ended
        self._calendar_calls: list[AnyCall] = []
        self._erasures: list[AnyCall] = []
        self._withdrawn: set[AnyCall] = set()
        self._by_key: defaultdict[tuple[str, str | None, str], list[AnyCall]] = defaultdict(list)
        self._by_group: defaultdict[tuple[str, str | None], list[AnyCall]] = defaultdict(list)
        self._started_in: defaultdict[tuple[str, str | None], set[Named]] = defaultdict(set)  # by group

    def __str__(self) -> str:
        first, others = self.work.rows[0], len(self.work.rows) - 1
        keys = (f"/{first.key}" if first.kind in ("key", "event") else "") + (f"+{others}" if others else "")
        return f"{self.subscriber}/{first.name}{keys}/{format_instant(first.due)}#{first.attempts + 1}"

    @property
    def has_committed(self) -> bool:
        """Whether the run's session has committed. Its commit hooks may still be running."""
        return bool(self.session and self.session.has_committed)

    def add(self, call: AnyCall) -> None:
        self.unapplied.add(call)
        for key in call.keys or ():
            self._by_key[call.subscriber, call.name, key].append(call)
        for key, group in call.groups.items():
            self._started_in[call.subscriber, group].add((call.name or "", key))
        if call.sets_a_calendar:
            self._calendar_calls.append(call)
        if call.after_the_history:
            self._erasures.append(call)
        if call.keys is None:
            self._by_group[call.subscriber, call.group].append(call)

    def withdraw(self, call: AnyCall) -> None:
        self.unapplied.discard(call)
        self._withdrawn.add(call)

    def waiting_calls(self) -> list[AnyCall]:
        return _in_order(self.unapplied)

    def apply_calls(self, tx: Transaction) -> None:
        self.status = SUCCESSFUL  # from here on, no call is part of this run
        for call in self.waiting_calls():
            call.apply(tx)

    def erase_own_history(self, tx: Transaction) -> None:
        """Repeat the handler's `erase` calls on the history, so that this run's own rows go too."""
        for call in self._erasures:
            if call.after_the_history and call not in self._withdrawn:
                call.after_the_history(tx.of(call.subscriber))

    def own_keys_in(self, call: AnyCall) -> list[str]:
        return [row.key for row in self.work.rows if call.touches(self.subscriber, row)]

    def locked_keys_in(self, call: AnyCall) -> list[str]:
        """Return the call's keys that this run has locked: those it is running, and those it has changed."""
        earlier = ((key, self._by_key.get((call.subscriber, call.name, key), ())) for key in call.keys or ())
        changed = [key for key, calls in earlier if {*calls} - self.unapplied - self._withdrawn]
        return self.own_keys_in(call) + changed

    def keys_touched(self, subscriber: str) -> list[Named]:
        own = [row.named for row in self.work.rows] if subscriber == self.subscriber else []
        return own + [(name, key) for whose, name, key in list(self._by_key) if name and whose == subscriber]

    def started_in(self, subscriber: str, group: str | None) -> Collection[Named]:
        return self._started_in.get((subscriber, group), ())

    def cancels_group_of(self, subscriber: str, row: WorkRow) -> bool:
        calls = self._by_group.get((subscriber, row.group_name), ())
        return any(call.touches(subscriber, row) and call not in self._withdrawn for call in calls)

    def foresee(
        self,
        subscriber: str,
        wanted: Collection[Named],
        stored: Mapping[Named, WorkRow],
        without: AnyCall | None = None,
    ) -> MemoryTransaction:
        """Return an in-memory copy of some keys, as they will be once this run has committed."""
        copy, keys = copy_of(stored), defaultdict[AnyCall, list[str]](list)
        if subscriber == self.subscriber:
            copy.replace(self.work.completion(self.work.still_running(stored)))
        groups = {row.group_name for row in stored.values()}
        for name, key in wanted:
            for call in chain(*(self._by_key.get((subscriber, each, key), ()) for each in (name, None))):
                keys[call].append(key)
                groups.add(call.groups.get(key))
        of_groups = [call for group in groups for call in self._by_group.get((subscriber, group), ())]
        of_calendars = [call for call in self._calendar_calls if call.subscriber == subscriber]
        for call in _in_order([*keys, *of_groups, *of_calendars]):
            if call is not without and call not in self._withdrawn:
                call.change(copy, keys[call])
        return copy


def _in_order(calls: Iterable[AnyCall]) -> list[AnyCall]:
    return sorted(calls, key=attrgetter("number"))


def copy_of(rows: Mapping[Named, WorkRow]) -> MemoryTransaction:
    copy = MemoryTransaction("")
    copy.put(rows.values())
    return copy


CURRENT: ContextVar[Run | None] = ContextVar("run", default=None)
# The runs of this process that hold a transaction, for threads that a handler starts without its context.
IN_TRANSACTION: set[Run] = set()


def current_run(db: "Db | None" = None) -> Run | None:
    """Return the run that the calling code is part of, or None.

    A task that outlives a successful handler is part of no run.
    """
    run = CURRENT.get()
    if run is None and db is not None:
        run = next(
            (each for each in list(IN_TRANSACTION) if each.session and each.session.is_under(db)), None
        )
    if run is None or run.status == SUCCESSFUL:
        return None
    if run.status != PENDING:
        raise RuntimeError(f"run {run} was rolled back, and can do nothing more")
    return run


@cache
def tag_log_records() -> None:
    """Add `haspassed_run` to every log record: the run that logged it, or an empty string."""
    make = logging.getLogRecordFactory()

    def make_tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.haspassed_run = printable(str(run)) if (run := CURRENT.get()) else ""
        return record

    logging.setLogRecordFactory(make_tagged)
    log.addFilter(mask_record)
