"""A run as the code inside a handler sees it: what it starts and cancels waits here until its commit."""

import logging
import threading
from collections.abc import Container, Hashable
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from haspassed.recurrence import format_instant
from haspassed.stores.memory import MemoryTransaction
from haspassed.stores.records import Entry
from haspassed.stores.store import Action, Db, HandlerSession, Transaction
from haspassed.subscriber.work import KeyWork, Work

PENDING, SUCCESSFUL, FAILED, TERMINATED = "pending", "successful", "failed", "terminated"


class Call(NamedTuple):
    """A change to some keys of a countdown or a counter."""

    subscriber: str
    name: str
    keys: Container[str] | None  # None for a group
    group: str | None
    apply: Action[object]

    def touches(self, subscriber: str, name: str, key: str, entry: Entry | None) -> bool:
        if (self.subscriber, self.name) != (subscriber, name):
            return False
        return key in self.keys if self.keys is not None else bool(entry and entry.group == self.group)


class Run:
    """The calls wait so that a handler with no `db` holds no lock while it runs."""

    def __init__(self, subscriber: str, place: Hashable, work: Work) -> None:
        self.subscriber = subscriber
        self.place = place
        self.work = work
        self.status = PENDING
        self.calls: list[Call] = []
        self.changed_by_itself: set[str] = set()  # its own keys, in a transaction other than its `db`
        self.session: HandlerSession | None = None
        self.unlocked: threading.Event | None = None  # set once its transaction has ended

    def __str__(self) -> str:
        first, *others = self.work.tokens
        keys = (f"/{first}" if first else "") + (f"+{len(others)}" if others else "")
        instant = format_instant(self.work.instant)
        return f"{self.subscriber}/{self.work.handler.name}{keys}/{instant}#{self.work.attempt}"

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

    def foresee(self, subscriber: str, name: str, key: str, entry: Entry | None) -> Entry | None:
        """A stored entry as it will be once this run has committed."""
        scratch, work = MemoryTransaction(subscriber), self.work
        scratch.put(name, [(key, entry)] if entry else [])
        is_running = (subscriber, name) == (self.subscriber, work.handler.name)
        if isinstance(work, KeyWork) and is_running and entry and work.tokens.get(key) == entry.token:
            work.only([(key, entry)]).complete(scratch)
        for call in self.calls:
            if call.touches(subscriber, name, key, scratch.entries([(name, key)]).get((name, key))):
                call.apply(scratch)
        return scratch.entries([(name, key)]).get((name, key))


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
        record.haspassed_run = str(CURRENT.get() or "")
        return record

    logging.setLogRecordFactory(make_tagged)
