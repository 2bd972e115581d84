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
# How a worker's statements commit: "each" by itself, or all "together". "outcome" is like "together", but
# waits only briefly for a lock.
Commit = Literal["each", "together", "outcome"]
Result = TypeVar("Result")
_Arguments = ParamSpec("_Arguments")

# While this is set, a store does its work in the calling thread and never suspends.
BLOCKING: ContextVar[bool] = ContextVar("blocking", default=False)

# How long a worker waits for a row that the application's transaction holds, in seconds.
LOCK_PATIENCE = 2
PARKED_AT_ONCE = 500
SENT_AT_ONCE = 200
WOKEN_AT_ONCE = 50  # for each subject. A worker blocks them again if they are still behind other work.


class Transaction(Protocol):
    """One subscriber's rows, on one connection."""

    def of(self, subscriber: str) -> "Transaction":
        """Return another subscriber's rows, in the same transaction."""

    def erase(self) -> None:
        """Remove all of this subscriber's rows."""

    # The subscriber and its handlers

    def progress(self, *, lock: bool = False) -> Progress | None:
        """Return the subscriber's progress row.

        Deploys and operators lock it, but a worker's steps do not.
        """

    def follow(self, simulated: bool) -> None:
        """Create the progress row with the kind of clock that is followed, unless the row exists."""

    def reach(self, instant: int) -> None:
        """Advance the latest instant heard. It never moves back."""

    def set_progress(self, field: str, value: int | str, *, add: bool = False) -> None: ...

    def server_time(self) -> int | None:
        """Return the database server's time, or None if the store has no server."""

    def handlers(self) -> dict[str, HandlerRow]: ...

    def put_handler(self, name: str, row: HandlerRow) -> None: ...

    # Rows of work

    def find(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, WorkRow]:
        """Return the wanted rows that exist. With `lock="skip"`, leave out rows that are already locked."""

    def put(self, rows: Iterable[WorkRow], *, replace: bool = True) -> int:
        """Write rows, and return how many. Without `replace`, a row that is there already stays."""

    def replace(self, changes: Sequence[Change], *, worker: int = 0) -> set[Named]:
        """Apply each change whose row is unlocked and unchanged since it was read. Return those rows' names.

        `worker` marks the transaction as that worker's, for `end_transactions`.
        """

    def cancel(self, name: str | None, *, key: str | None = None, group: str | None = None) -> int:
        """Delete a key, or a group under one name or all names. Return how many rows were deleted.

        For a group this also calls `wake`, since the caller does not know the group's subjects.
        """

    def scan(self, ranges: Sequence[Range], by: SortedBy, limit: int) -> list[list[WorkRow]]:
        """Return the first rows of each range.

        By "due" this omits ticks, and by "retry_at_ms" blocked rows.
        """

    def count(self, ranges: Sequence[Range], by: SortedBy, most: int) -> list[int]:
        """Return how many rows each range has. Counting stops at `most` in each range."""

    def by_key(
        self, name: str, after: str, limit: int, prefix: str = "", states: Sequence[State] = ()
    ) -> list[WorkRow]:
        """Return a page of one name's keys or events, in byte order, filtered by `prefix` and `states`."""

    def in_group(self, group: str, after: tuple[int, str, str], limit: int) -> list[WorkRow]:
        """Return a page of a group's rows, sorted by due instant, name and key."""

    def ticks(self) -> list[WorkRow]:
        """Return the rows of all tick handlers, including their triggers and reruns."""

    def names(self) -> list[str]:
        """Return the names that have keys or events. The cost does not grow with the number of keys."""

    # Stored calendars

    def calendars(self, names: Collection[str]) -> list[CalendarRow]: ...

    def put_calendar(self, row: CalendarRow) -> None: ...

    def revisions(self, after: str, limit: int) -> dict[str, int]:
        """Return the revisions of the stored calendars whose names come after `after`, in byte order."""

    def counted_otherwise(self, revisions: Mapping[str, int], limit: int) -> list[Named]:
        """Return the keys on these calendars whose deadlines used another revision. No other key is read."""

    # A worker's steps

    def look(
        self, wants: Sequence[Want], ranks: Ranks, most: int, retries_by: int | None = None
    ) -> Look | None:
        """Return each handler's first rows, merged in order, or with `retries_by` the retries due by then.

        Rows whose subject is claimed are left out, except an ordered handler's rows when that claim is the
        ordered one. A concurrent handler's rows are included only if they are due.
        """

    def earliest(self, handlers: Sequence[tuple[str, Kind]]) -> list[Earliest]:
        """Return the handlers' earliest unfinished work, including running work, as of one moment.

        This reads every row that is blocked, deferred or postponed.
        """

    def park(self, want: Want, ranks: Ranks, retries_by: int | None = None) -> bool:
        """Mark as blocked a handler's first due rows whose subjects have earlier work.

        Return False if none.
        """

    def blocked(self, ranks: Ranks, start: str, limit: int) -> list[Blocked]:
        """Return the blocked rows, sorted by subject, from the subject `start` on."""

    def unblock(self, wanted: Sequence[Named]) -> None: ...

    def wake(self, subjects: Sequence[str]) -> None:
        """Unblock the first blocked rows of each subject."""

    def claim(self, claims: Sequence[tuple[Claim, int]], most: int, changes: int) -> dict[str, int]:
        """Try claims in order, each with its row's token, and return the subjects that were won.

        Each subject maps to the number of `early` history rows with the same name, key and due instant. A
        claim is lost if its row has changed or is locked, or if the progress row's `changes` is different.
        """

    def next_start(self, name: str) -> tuple[int, int | None]:
        """Return when a handler's next run may start, and the database server's time, in microseconds."""

    def move_next_start(self, name: str, old: int, new: int) -> bool:
        """Move the next start from `old` to `new`. Return False if another replica has moved it first."""

    def hold(self, claims: Sequence[Claim]) -> bool:
        """Write claims without checking a row of work. Return False if other runs have all their subjects."""

    def claims(self, subjects: Sequence[str] | None = None, *, live: bool = False) -> list[Claim]:
        """Return the claims. With `live`, leave out those of workers with no recent heartbeat."""

    def release(self, claims: Sequence[Claim]) -> dict[str, int]:
        """Delete claims, and `wake` their subjects.

        Return, by subject, the `firing` of each deleted claim.
        """

    def record(self, runs: Sequence[HistoryRow], claims: Sequence[Claim] = ()) -> bool:
        """Add to the history, and `release` claims. Return whether any claim was released.

        Under snapshot isolation, no claim is released.
        """

    def finish(self, changes: Sequence[Change], runs: Sequence[HistoryRow], worker: int) -> set[Named]:
        """`replace`, then `record` and `release` for each changed row. On PostgreSQL it is one statement."""

    def is_waiting(self, named: Named) -> bool:
        """Whether the transaction that has locked this row is waiting for another lock."""

    def check_snapshot(self, subject: str) -> None:
        """Fail if the subject has a claim that this transaction is too old to see."""

    # Workers

    def beat(self, worker: int, *, timed: bool = True) -> None:
        """Record a heartbeat.

        A worker whose beats are never `timed` never has its claims left out as dead.
        """

    def workers(self) -> dict[int, int]:
        """Return the heartbeat count of every worker that has heartbeats or claims."""

    def live_workers(self, silence: int) -> int:
        """Return how many workers had a heartbeat in the last `silence` seconds, by the database's clock."""

    def end_transactions(self, worker: int) -> None:
        """Roll back a worker's open transactions, if the database supports that."""

    def remove_worker(self, worker: int) -> None: ...

    # The history

    def history(self, query: HistoryQuery, limit: int, *, of_each: bool = False) -> list[HistoryRow]:
        """Return the first rows that match a query.

        With `of_each`, at least the first `limit` of each name.
        """

    def count_history(self, name: str, spans: Sequence[tuple[int, int]], most: int) -> list[Counter[str]]:
        """Count, by status, the rows that ended in each span.

        It may stop at `most` successes and `most` others.
        """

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
        """Return the keys that are in a group now, or were in it according to the history."""

    def erase_events(self, subjects: Sequence[str]) -> None:
        """Delete the unsent and unhandled events of these subjects.

        Also mark as ERASED the claims of these subjects whose rows are gone.
        """

    def erase_history(self, key: str | None, group: str | None, keys: Collection[Named]) -> None:
        """Delete a key's history.

        For a group, also delete that of its `keys` and of the events about them.
        """

    # Events

    def post(self, row: OutboxRow) -> None: ...

    def outbox(self, limit: int) -> list[OutboxRow]:
        """Return the first kept event of each type, and the first `limit` other events, in posting order."""

    def settle(self, sent: Sequence[int], kept: Sequence[OutboxRow]) -> None:
        """Delete the events that were sent, and update the events that are kept."""

    def send_again(self, kept_as: str, limit: int) -> None:
        """Mark a type's first kept events as ordinary unsent events again."""

    def drop_kept(self, kept_as: str, before: int, limit: int) -> int:
        """Among a type's first kept events, delete those kept since before an instant. Return how many."""

    def count_outbox(self, kept_as: str, most: int) -> int:
        """Count a type's kept events, up to `most`. With `kept_as=""`, count the events that are not kept."""

    def received(self, keys: Sequence[str]) -> set[str]: ...

    def remember(self, received: Mapping[str, str | None], now: int) -> None:
        """Store the keys of received events. The value is None, or a description of a refused message."""

    def forget(self, before: int, limit: int) -> int:
        """Delete the event keys that were last received before an instant, and return how many."""

    def latest_from(self, wanted: Sequence[tuple[str, str]]) -> list[tuple[int | None, int | None]]:
        """Return two instants for each pair of a publisher and a subject.

        The first is that of the publisher's last event that is in order. The second is that of its last event
        of that subject, including events that have failed or are blocked.
        """

    def count_set_aside(self, most: int) -> int: ...


Action = Callable[[Transaction], Result]


class HandlerSession(Protocol):
    """The transaction that holds both a handler's writes and the record that its work is done."""

    db: Any
    connection: Any
    """What a call passes as `db`, to join this transaction."""
    has_committed: bool
    hook_error: BaseException | None
    """The error of a hook that ran after the commit."""

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        """Run `call` on the thread where a plain handler must begin, run and commit."""

    async def begin(self, first: Action[object]) -> None: ...

    async def commit(self, last: Action[object]) -> None:
        """Flush the session, run `last` and commit.

        The flush comes first, as its hooks may make more calls.
        """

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
    """The exception types that database errors are raised as."""

    @property
    def place(self) -> Hashable:
        """A value that is equal for stores on the same tables, once `locate` has run on both."""

    async def locate(self) -> None:
        """Ask the database which schema has the tables, if that is not known yet."""

    def room(self, *, asynchronous: bool) -> int | None:
        """Return how many concurrent handlers can have a session at once, or None for no limit."""

    async def migrate(self) -> bool:
        """Create the tables, or upgrade those of an earlier release. Return False if they were up to date."""

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        """Run a query. This does not create missing tables."""

    def glance(self, subscriber: str, query: Action[Result]) -> Result:
        """A blocking `read` for a thread of any kind, such as a metrics server's. It leaves nothing open."""

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        """Like `read`, but the whole query sees one moment. On SQLite, writers wait for it."""

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        """Make the whole change or none of it."""

    async def work(
        self, subscriber: str, worker: int, action: Action[Result], commit: Commit, seconds: float = 10
    ) -> Result:
        """Run a worker's own statements. Raise Locked, or TimeoutError if a statement takes `seconds`."""

    def session(self, subscriber: str, *, asynchronous: bool) -> HandlerSession: ...

    async def trim(self) -> None:
        """Close the connections that have long been idle. A worker calls this once a second."""

    async def close(self) -> None:
        """Close the connections. The store can still be used afterwards."""


def refuse_moved(subscriber: str, progress: Progress | None) -> None:
    if progress and progress.moved_to:
        raise ValueError(
            f"{subscriber!r} has moved to {progress.moved_to}, and would do all its work again on this "
            "store: give it the new one. If nothing has run there, `haspassed manage APP copy --undo` on "
            "this store takes the move back"
        )


def blocking(call: Callable[_Arguments, Coroutine[Any, Any, Result]]) -> Callable[_Arguments, Result]:
    """Return a blocking version of an async function that awaits only a store. It needs no event loop."""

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
