"""A run: one attempt at one piece of work, as the code inside the handler sees it."""

import logging
from collections.abc import Hashable
from contextvars import ContextVar
from functools import cache
from typing import Any

from haspassed.recurrence import format_instant
from haspassed.stores.records import Cancel, Change, Entry, Start, Take
from haspassed.subscriber.work import Work, attempt_after

PENDING, SUCCESSFUL, FAILED, TERMINATED = "pending", "successful", "failed", "terminated"


class Run:
    __slots__ = (
        "attempt",
        "began",
        "calls",
        "changed_own_keys",
        "db",
        "duration",
        "error",
        "instant",
        "keys",
        "name",
        "number",
        "place",
        "status",
        "subscriber",
        "work",
    )

    def __init__(self, subscriber: str, place: Hashable, work: Work, began: float) -> None:
        assert work.due is not None
        self.subscriber = subscriber
        self.place = place
        self.name = work.handler.name
        self.keys = work.keys
        self.instant = work.due
        self.attempt = attempt_after(work.failure)
        self.began = began
        self.work: Work | None = work
        # The handler's countdown calls wait here, so that one with no `db` holds no lock while it runs.
        self.calls: list[Change] = []
        self.changed_own_keys = False  # in a transaction of the handler's own
        self.db: Any = None
        self.number = 0
        self.status = PENDING
        self.duration: float | None = None
        self.error: str | None = None

    def __str__(self) -> str:
        key = "" if self.keys[0] is None else f"/{self.keys[0]}"
        more = f"+{len(self.keys) - 1}" if len(self.keys) > 1 else ""
        return f"{self.subscriber}/{self.name}{key}{more}/{format_instant(self.instant)}#{self.attempt}"

    def withdraw(self, change: Change) -> None:
        self.calls = [call for call in self.calls if call is not change]

    def succeed(self) -> list[Change]:
        """From here on no call is part of this run. Gives those that are."""
        self.status = SUCCESSFUL
        return self.calls


CURRENT: ContextVar[Run | None] = ContextVar("run", default=None)


def current_run() -> Run | None:
    """The run that this code is part of. A task that outlives a successful handler is on its own."""
    run = CURRENT.get()
    if run is None or run.status == SUCCESSFUL:
        return None
    if run.status != PENDING:
        raise RuntimeError(f"run {run} was rolled back, and can do nothing more")
    return run


def as_changed(
    entry: Entry | None, changes: list[Change], subscriber: str, name: str, key: str
) -> Entry | None:
    """A key's entry as it will be once a run's changes have committed."""
    for change in changes:
        if isinstance(change, Start | Take | Cancel) and (change.subscriber, change.name) == (
            subscriber,
            name,
        ):
            if isinstance(change, Start):
                if key in change.keys and (change.replace or entry is None):
                    entry = change.entry
            elif isinstance(change, Take):
                entry = None if (key, entry) in change.entries else entry
            elif change.key == key or (change.key is None and entry and entry.group == change.group):
                entry = None
    return entry


@cache
def tag_log_records() -> None:
    """Give every log record `haspassed_run`: the run that made it, or an empty string."""
    make = logging.getLogRecordFactory()

    def make_tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.haspassed_run = str(CURRENT.get() or "")
        return record

    logging.setLogRecordFactory(make_tagged)
