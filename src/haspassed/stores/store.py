"""What the subscriber needs of a store."""

import asyncio
import functools
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeAlias, TypeVar

from haspassed.stores.records import (
    Blocked,
    CalendarRow,
    Change,
    Claim,
    Earliest,
    HandlerRow,
    HistoryPlace,
    HistoryQuery,
    HistoryRow,
    Kind,
    Look,
    Named,
    OutboxRow,
    Progress,
    Range,
    Ranks,
    State,
    Want,
    WorkRow,
)

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

Db: TypeAlias = (
    "Session | scoped_session[Any] | Connection | AsyncSession | async_scoped_session[Any] | AsyncConnection"
)
Lock = Literal["wait", "skip"] | None
SortedBy = Literal["due", "retry_at_ms"]
# How a worker's statements commit: each by itself, or together. An "outcome" hardly waits for a lock.
Commit = Literal["each", "together", "outcome"]
Result = TypeVar("Result")
_Arguments = ParamSpec("_Arguments")

# While this is set, a store does its work in the calling thread and never suspends.
BLOCKING: ContextVar[bool] = ContextVar("blocking", default=False)

# How long a worker waits for a row that the application's transaction holds, in seconds.
LOCK_PATIENCE = 2
PARKED_AT_ONCE = 500
SENT_AT_ONCE = 200
WOKEN_AT_ONCE = 50  # of one subject. A worker parks again those that are still behind other work.


class Transaction(Protocol):
    """One subscriber's rows, on one connection."""

    def of(self, subscriber: str) -> "Transaction":
        """Another subscriber's rows, in the same transaction."""

    def erase(self) -> None:
        """Remove all of this subscriber's rows."""

    # The subscriber and its handlers

    def progress(self, *, lock: bool = False) -> Progress | None:
        """Deploys and operators take the lock. A worker's steps never do."""

    def follow(self, simulated: bool) -> None:
        """Record which kind of clock is followed, unless one is recorded."""

    def reach(self, instant: int) -> None:
        """Raise the latest instant heard."""

    def set_progress(self, field: str, value: int | str, *, add: bool = False) -> None: ...

    def server_time(self) -> int | None:
        """By the clock of the database's host, where that may be another than this."""

    def handlers(self) -> dict[str, HandlerRow]: ...

    def put_handler(self, name: str, row: HandlerRow) -> None: ...

    # Rows of work

    def find(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, WorkRow]:
        """With "skip", rows that another transaction holds are left out."""

    def put(self, rows: Iterable[WorkRow], *, replace: bool = True) -> int:
        """Write rows, and return how many. Without `replace`, a row that is there already stays."""

    def replace(self, changes: Sequence[Change], *, worker: int = 0) -> set[Named]:
        """Make the changes whose rows are as they were read and are not locked, and return their names.

        `worker` marks the transaction as that worker's, for `end_transactions`.
        """

    def cancel(self, name: str | None, *, key: str | None = None, group: str | None = None) -> int:
        """Delete a key, or a group under one name or all, and return how many rows that was.

        It wakes the subjects of a group, which its caller does not know.
        """

    def scan(self, ranges: Sequence[Range], by: SortedBy, limit: int) -> list[list[WorkRow]]:
        """The first rows of each range. By `due` there are no ticks, and by `retry_at_ms` no parked rows."""

    def count(self, ranges: Sequence[Range], by: SortedBy, most: int) -> list[int]:
        """How many rows each range has. It stops at `most` in each, and costs no more."""

    def by_key(
        self, name: str, after: str, limit: int, prefix: str = "", states: Sequence[State] = ()
    ) -> list[WorkRow]:
        """One name's keys or events in byte order: those that begin with `prefix`, in any of `states`."""

    def in_group(self, group: str, after: tuple[int, str, str], limit: int) -> list[WorkRow]:
        """By due instant, name and key."""

    def ticks(self) -> list[WorkRow]:
        """The rows of tick handlers, with their extra runs."""

    def names(self) -> list[str]:
        """The names that have keys or events. It costs the same however many they have."""

    # Stored calendars

    def calendars(self, names: Collection[str]) -> list[CalendarRow]: ...

    def put_calendar(self, row: CalendarRow) -> None: ...

    def revisions(self, after: str, limit: int) -> dict[str, int]:
        """Of the stored calendars after a name, in byte order."""

    def counted_otherwise(self, revisions: Mapping[str, int], limit: int) -> list[Named]:
        """The keys on these calendars that were counted by another revision. The rest cost nothing."""

    # A worker's steps

    def look(
        self, wants: Sequence[Want], ranks: Ranks, most: int, retries_by: int | None = None
    ) -> Look | None:
        """Each handler's first rows, merged: those on the time line, or the deferred ones due by a time.

        Rows whose subject is claimed are left out, but an ordered handler's are shown if that claim is the
        ordered one. A concurrent handler's rows are shown only if they are due.
        """

    def earliest(self, handlers: Sequence[tuple[str, Kind]]) -> list[Earliest]:
        """As of one moment, and with running work. It reads all rows that are not in order."""

    def park(self, want: Want, ranks: Ranks, retries_by: int | None = None) -> bool:
        """Mark as blocked a handler's first due rows whose subjects have earlier work. False if none."""

    def blocked(self, ranks: Ranks, start: str, limit: int) -> list[Blocked]:
        """The parked rows, by subject, from one on."""

    def unblock(self, wanted: Sequence[Named]) -> None: ...

    def wake(self, subjects: Sequence[str]) -> None:
        """Unblock the first parked rows of each subject."""

    def claim(self, claims: Sequence[tuple[Claim, int]], most: int, changes: int) -> dict[str, int]:
        """Try claims in order, each with its row's token, and return the subjects that were won.

        With each comes how many `early` rows the history has for the same name, key and due instant.
        A claim is lost if its row is changed or locked, or if the progress no longer has these `changes`.
        """

    def next_start(self, name: str) -> tuple[int, int | None]:
        """When a handler's next run may start, and the time of the database's host. Both are microseconds."""

    def move_next_start(self, name: str, old: int, new: int) -> bool:
        """False if another replica has moved it first."""

    def hold(self, claims: Sequence[Claim]) -> bool:
        """Write claims that need no row, unless another run has their subjects."""

    def claims(self, subjects: Sequence[str] | None = None, *, live: bool = False) -> list[Claim]:
        """With `live`, those of workers that have stopped beating are left out."""

    def release(self, claims: Sequence[Claim]) -> dict[str, int]:
        """Delete claims, and `wake` their subjects. Returns the `firing` of those that were there."""

    def record(self, runs: Sequence[HistoryRow], claims: Sequence[Claim] = ()) -> bool:
        """Add to the history, and `release` claims. Under snapshot isolation it releases none."""

    def finish(self, changes: Sequence[Change], runs: Sequence[HistoryRow], worker: int) -> set[Named]:
        """`replace`, and for each row that it changed, `record` and `release`. It is one statement."""

    def is_waiting(self, named: Named) -> bool:
        """Whether the transaction that has locked this row is waiting for another lock."""

    def check_snapshot(self, subject: str) -> None:
        """Fail if the subject has a claim that this transaction is too old to see."""

    # Workers

    def beat(self, worker: int, *, timed: bool = True) -> None:
        """A worker whose beats are never timed, as under a fake clock in process, always counts as live."""

    def workers(self) -> dict[int, int]:
        """The count of heartbeats of every worker that has beaten, or has claims."""

    def live_workers(self, silence: int) -> int:
        """How many have beaten within so many seconds, by the database's clock."""

    def end_transactions(self, worker: int) -> None:
        """Roll back all that a worker has open, where the database can."""

    def remove_worker(self, worker: int) -> None: ...

    # The history

    def history(self, query: HistoryQuery, limit: int, *, of_each: bool = False) -> list[HistoryRow]:
        """The first rows that a query finds. With `of_each`, at least the first `limit` of each name."""

    def count_history(self, name: str, spans: Sequence[tuple[int, int]], most: int) -> list[Counter[str]]:
        """By status, the rows that ended in each span. It may stop at `most` successes and `most` others."""

    def history_names(self) -> list[str]: ...

    def prune(self, before: int, after: HistoryPlace, limit: int) -> list[HistoryPlace]:
        """Delete rows that ended before an instant, but not a live key's last run or a tick's last success.

        An `early` row also stays while its key is live and not due later, since `claim` counts it.
        It returns the places of the rows that it looked at. The next call starts `after` the last.
        """

    def cap(self, name: str, kept: int) -> None:
        """Delete all but a tick handler's newest runs and its last success. Operators' changes stay."""

    # Erasing a customer

    def keys_ever_in(self, group: str) -> set[Named]:
        """The keys that are in a group, or that the history has in it."""

    def erase_events(self, subjects: Sequence[str]) -> None:
        """Delete the events about some subjects, to send or to handle.

        It also marks as ERASED the claims of those subjects whose rows are gone.
        """

    def erase_history(self, key: str | None, group: str | None, keys: Collection[Named]) -> None:
        """Delete a key's rows. Or a group's, with all those of its `keys` and of the events about them."""

    # Events

    def post(self, row: OutboxRow) -> None: ...

    def outbox(self, limit: int) -> list[OutboxRow]:
        """The first kept event of each type, and the first `limit` that are not kept, as they were posted."""

    def settle(self, sent: Sequence[int], kept: Sequence[OutboxRow]) -> None:
        """Delete the events that were sent, and store the others as they are given."""

    def send_again(self, kept_as: str, limit: int) -> None:
        """Put a type's first kept events back among those that are not kept."""

    def drop_kept(self, kept_as: str, before: int, limit: int) -> int:
        """Of a type's first kept events, delete those kept since before an instant. Returns how many."""

    def count_outbox(self, kept_as: str, most: int) -> int:
        """With no type, it counts the events that are not kept."""

    def received(self, keys: Sequence[str]) -> set[str]: ...

    def remember(self, received: Mapping[str, str | None], now: int) -> None:
        """Store events' keys. A message that is set aside has a text."""

    def forget(self, before: int, limit: int) -> int:
        """Delete keys that were last received before an instant, and return how many."""

    def latest_from(self, wanted: Sequence[tuple[str, str]]) -> list[tuple[int | None, int | None]]:
        """For each publisher and subject, the last instant of the publisher's events that are in order.

        With it comes that of its events of that subject, which may also have failed or be blocked.
        """

    def count_set_aside(self, most: int) -> int: ...


Action = Callable[[Transaction], Result]


class HandlerSession(Protocol):
    """The transaction that a handler with `db` shares with its own progress."""

    db: Any
    connection: Any
    """What a call passes as `db`, to join this transaction."""
    has_committed: bool
    hook_error: BaseException | None
    """Of a hook that ran after the commit."""

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        """Where a plain handler is to begin, run and commit."""

    async def begin(self, first: Action[object]) -> None: ...

    async def commit(self, last: Action[object]) -> None:
        """`last` comes after the session's last flush, whose hooks may add to it."""

    async def close(self) -> None:
        """Roll back what has not committed, and return the connection."""

    async def cut_off(self) -> None:
        """From outside the handler: stop its statement, free its locks, and refuse all further use."""

    def is_under(self, db: "Db") -> bool:
        """Whether a session or connection is part of this transaction."""

    async def is_usable(self) -> bool:
        """Whether this thread and task may run a statement in the transaction now."""


class Store(Protocol):
    """One set of tables, for any number of subscribers. `db` is a transaction of the caller's to join."""

    is_ambient: bool
    """Whether transactions belong to threads, as Django's do. Every handler then runs in a session."""
    has_one_writer: bool
    """Whether a handler's transaction holds back all of the application's writes, as on SQLite."""
    errors: tuple[type[Exception], ...]
    """What the database's troubles are raised as."""

    @property
    def place(self) -> Hashable:
        """Equal for stores on the same tables, once both are located."""

    async def locate(self) -> None:
        """Find out which tables are meant, if only the database can say and has not yet."""

    def room(self, *, asynchronous: bool) -> int | None:
        """How many concurrent handlers can have a session at once."""

    async def migrate(self) -> bool:
        """Make the tables, or bring those of an earlier release up to date. False if they were so."""

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        """Run a query. If there are no tables, none are made."""

    def glance(self, subscriber: str, query: Action[Result]) -> Result:
        """A blocking `read` for a thread of any kind, such as a metrics server's. It leaves nothing open."""

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        """Like `read`, but all that it asks is as of one moment. On SQLite, writers wait for it."""

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        """Make the whole change or none of it."""

    async def work(
        self, subscriber: str, worker: int, action: Action[Result], commit: Commit, seconds: float = 10
    ) -> Result:
        """Run a worker's own statements. It raises Locked, or TimeoutError for one that takes `seconds`."""

    def session(self, subscriber: str, *, asynchronous: bool) -> HandlerSession: ...

    async def trim(self) -> None:
        """Close the connections that have long been idle. A worker calls this once a second."""

    async def close(self) -> None:
        """Let go of connections. The store can be used again."""


def refuse_moved(subscriber: str, progress: Progress | None) -> None:
    if progress and progress.moved_to:
        raise ValueError(
            f"{subscriber!r} has moved to {progress.moved_to}, and would do all its work again on this "
            "store: give it the new one. If nothing has run there, `haspassed manage APP copy --undo` on "
            "this store takes the move back"
        )


def blocking(call: Callable[_Arguments, Coroutine[Any, Any, Result]]) -> Callable[_Arguments, Result]:
    """The blocking twin of a call that awaits nothing but a store. It needs no loop, and no other thread."""

    @functools.wraps(call)
    def twin(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Result:
        coroutine = call(*args, **kwargs)
        token = BLOCKING.set(True)
        try:
            coroutine.send(None)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        finally:
            coroutine.close()
            BLOCKING.reset(token)
        raise RuntimeError(f"{call.__name__} suspended in a blocking call")

    return twin
