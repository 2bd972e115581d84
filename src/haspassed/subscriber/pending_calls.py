"""A run as the code inside a handler sees it: what it starts and cancels waits here until its commit."""

import logging
import threading
from collections.abc import Collection, Hashable, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from haspassed.masking import mask_record, printable
from haspassed.recurrence import format_instant
from haspassed.stores.memory import MemoryTransaction
from haspassed.stores.records import PENDING, SUCCESSFUL, Entry, Locked, Named
from haspassed.stores.store import Action, Db, HandlerSession, Transaction
from haspassed.subscriber.work import KeyWork, Work

log = logging.getLogger("haspassed.subscriber")


class Call(NamedTuple):
    """A change to some keys of a countdown or a counter."""

    subscriber: str
    name: str | None  # None for all of them
    keys: Collection[str] | None  # None for a group
    group: str | None
    apply: Action[object]

    def touches(self, subscriber: str, name: str, key: str, entry: Entry | None) -> bool:
        if self.subscriber != subscriber or self.name not in (name, None):
            return False
        return key in self.keys if self.keys is not None else bool(entry and entry.group == self.group)


class Run:
    """The calls wait so that a handler with no `db` holds no lock while it runs."""

    def __init__(self, subscriber: str, place: Hashable, work: Work) -> None:
        self.subscriber = subscriber
        self.place = place
        self.work = work
        self.status = PENDING
        self.is_stopped = False  # by its worker, which is closing
        self.is_locked_out = False  # it waits for a row that another transaction holds
        self.thread: int | None = None  # the one that has its transaction
        self.calls: list[Call] = []
        self.changed_by_itself: set[str] = set()  # its own keys, in a transaction other than its `db`
        self.session: HandlerSession | None = None
        self.unlocked: threading.Event | None = None  # set once its transaction has ended

    def __str__(self) -> str:
        first, *others = self.work.tokens
        keys = (f"/{first}" if first else "") + (f"+{len(others)}" if others else "")
        instant = format_instant(self.work.instant)
        return f"{self.subscriber}/{self.work.handler.name}{keys}/{instant}#{self.work.attempt}"

    @property
    def has_committed(self) -> bool:
        """With its session, whose hooks may still be running."""
        return bool(self.session and self.session.has_committed)

    def own_keys_in(self, call: Call) -> list[str]:
        keyed = self.work.keyed if isinstance(self.work, KeyWork) else ()
        return [
            key for key, entry in keyed if call.touches(self.subscriber, self.work.handler.name, key, entry)
        ]

    def withdraw(self, call: Call) -> None:
        self.calls = [each for each in self.calls if each is not call]

    def apply_calls(self, tx: Transaction) -> None:
        self.status = SUCCESSFUL  # from here on, no call is part of this run
        for call in self.calls:
            call.apply(tx.of(call.subscriber))

    def apply_calls_in_its_session(self, tx: Transaction) -> None:
        self.apply_or_stand_aside(self.apply_calls, tx) if self.calls else self.apply_calls(tx)

    def apply_or_stand_aside(self, change: Action[object], tx: Transaction) -> None:
        """In the handler's own transaction, which cannot be begun again."""
        try:
            tx.impatiently(change)
        except Locked:
            self.stand_aside()
            change(tx)

    def stop(self) -> None:
        self.is_stopped = True

    def stand_aside(self) -> None:
        if not self.is_locked_out:
            log.warning("%s waits for a row that another transaction holds; later work goes on", self)
        self.is_locked_out = True

    def keys_touched(self, subscriber: str) -> list[Named]:
        own = self.work.tokens if subscriber == self.subscriber and isinstance(self.work, KeyWork) else ()
        named = [(call.name, call.keys) for call in self.calls if call.subscriber == subscriber]
        return [
            (name, key)
            for name, keys in [*named, (self.work.handler.name, own)]
            if name
            for key in keys or ()
        ]

    def has_touched(self, subscriber: str, named: Named, entry: Entry) -> bool:
        return any(call.touches(subscriber, *named, entry) for call in self.calls)

    def foresee(
        self, subscriber: str, wanted: Collection[Named], stored: Mapping[Named, Entry]
    ) -> MemoryTransaction:
        """Some keys as they will be once this run has committed."""
        copy, work = copy_of(stored), self.work
        if isinstance(work, KeyWork) and subscriber == self.subscriber:
            own = [(key, each) for (name, key), each in stored.items() if name == work.handler.name]
            if running := [(key, each) for key, each in own if work.tokens.get(key) == each.firing]:
                work.only(running).complete(copy)
        for call in self.calls:
            if call.subscriber == subscriber and (
                call.keys is None or any(call.touches(subscriber, *named, None) for named in wanted)
            ):
                call.apply(copy)
        return copy


def copy_of(entries: Mapping[Named, Entry]) -> MemoryTransaction:
    copy = MemoryTransaction("")
    for (name, key), entry in entries.items():
        copy.put(name, [(key, entry)])
    return copy


CURRENT: ContextVar[Run | None] = ContextVar("run", default=None)
# The runs of this process that hold a transaction, for threads that a handler starts without its context.
IN_TRANSACTION: set[Run] = set()


def current_run(db: "Db | None" = None) -> Run | None:
    """The run that this code is part of. A task that outlives a successful handler is on its own."""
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
    """Give every log record `haspassed_run`: the run that made it, or an empty string."""
    make = logging.getLogRecordFactory()

    def make_tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.haspassed_run = printable(str(run)) if (run := CURRENT.get()) else ""
        return record

    logging.setLogRecordFactory(make_tagged)
    log.addFilter(mask_record)
