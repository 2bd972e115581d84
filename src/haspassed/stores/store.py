"""What the subscriber needs of a store."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeAlias, TypeVar

from haspassed.stores.records import (
    Claim,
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

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

Db: TypeAlias = (
    "Session | scoped_session[Any] | Connection | AsyncSession | async_scoped_session[Any] | AsyncConnection"
)
Lock = Literal["wait", "skip"] | None
Place = tuple[float, str]  # in one line of a countdown: an instant, and a key
Span = tuple[float, float]  # from one instant until just before another
Result = TypeVar("Result")
_Arguments = ParamSpec("_Arguments")

# While this is set, a store does its work in the calling thread and never suspends.
BLOCKING: ContextVar[bool] = ContextVar("blocking", default=False)

# How long a worker waits for a row that the application's transaction holds, in seconds.
LOCK_PATIENCE = 2


class Transaction(Protocol):
    """One subscriber's rows, inside one transaction."""

    def of(self, subscriber: str) -> "Transaction":
        """Another subscriber's rows, in the same transaction."""

    def impatiently(self, change: "Action[object]") -> None:
        """Make a change. If it has to wait long for a row, undo it and raise Locked."""

    # Time

    def progress(self) -> Progress | None: ...

    def follow(self, simulated: bool) -> None:
        """Record which kind of clock is followed, unless one is recorded."""

    def reach(self, instant: int | None) -> None:
        """Raise the latest instant heard, and record that a worker with claims is the one that listens."""

    def rewind(self, instant: int) -> None:
        """Lower the latest instant heard."""

    def take_turn(self) -> Turn | None:
        """Wait until no other worker is claiming. None if no worker with claims has run."""

    def controls(self) -> str | None:
        """As a turn gives them, with no wait."""

    def set_controls(self, text: str) -> None:
        """In a turn."""

    def erase(self) -> None:
        """Remove all of this subscriber's rows."""

    # Tick handlers

    def positions(self) -> dict[str, Position]: ...

    def move(self, name: str, old: Position | None, new: Position) -> None:
        """Compare-and-set, or raise Conflict. With no `old`, add it unless there is one."""

    def remove_position(self, name: str) -> None: ...

    # Keys

    def entries(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, Entry]:
        """With "skip", those that another transaction holds are left out."""

    def keys(self, name: str, after: str, limit: int) -> list[str]:
        """In byte order, whatever they wait for."""

    def heads(
        self, names: tuple[str, ...], wait: Wait | None, limit: int, since: float | None = None
    ) -> list[tuple[float, int]]:
        """Where each name's line begins, with the name's index, the earliest first."""

    def line(self, name: str, wait: Wait | None, after: Place | None, limit: int) -> list[Place]:
        """The keys in the order, by due instant; or those that `wait`, by the time of their retry."""

    def page(
        self, name: str, waits: tuple[Wait, Wait] | None, group: str | None, after: Place | None, limit: int
    ) -> list[Keyed]:
        """By due instant: the keys in the order, or those with one of a range of waits."""

    def count(self, name: str, wait: Wait | None, spans: Sequence[Span], most: int) -> list[int]:
        """How many of a line's keys stand in each span. It stops at `most` in each, and costs no more."""

    def names(self) -> list[str]:
        """Those with keys, in byte order. It costs the same however many keys they have."""

    def last(self, name: str) -> int:
        """The latest `due` of the keys in the order, or 0."""

    def put(self, name: str, keyed: Iterable[Keyed], *, replace: bool = True) -> None:
        """Write distinct keys."""

    def take(self, name: str, keyed: Sequence[Keyed]) -> None:
        """Remove keys. It never waits: one with another token, or one that is held, is a Conflict."""

    def cancel(self, name: str, *, key: str | None = None, group: str | None = None) -> None: ...

    def tally(self, through: int) -> dict[str, Tally]:
        """For each name with keys. This one costs what is live."""

    # Workers

    def claims(self) -> list[Claim]: ...

    def check_snapshot(self, named: Named) -> None:
        """For a key that is locked: fail if it has a claim which this transaction is too old to see."""

    def claim(self, claims: Sequence[Claim]) -> None:
        """Add them, or overwrite them."""

    def release(self, named: Sequence[Named]) -> None: ...

    def beat(self, worker: int) -> None: ...

    def workers(self) -> dict[int, int]:
        """The count of heartbeats of every worker that has beaten, or has claims."""

    def end_transactions(self, worker: int) -> None:
        """Roll back all that a worker has open, where the database can."""

    def remove_worker(self, worker: int) -> None: ...

    def runs(self) -> list[RunRecord]:
        """By name, and then by number."""

    def runs_of(self, name: str, span: Span, limit: int) -> list[RunRecord]:
        """Those whose instant is in a span, the last to run first."""

    def record(self, name: str, runs: Sequence[RunRecord], kept: int) -> None:
        """Add runs, whose numbers count on from the name's last. The latest `kept` stay."""

    def last_runs(self, wanted: Sequence[Named]) -> dict[Named, RunRecord]: ...

    def last_runs_after(self, after: Named, limit: int) -> dict[Named, RunRecord]:
        """In byte order."""

    def record_last(self, runs: Mapping[Named, RunRecord], forget_before: float) -> None:
        """Overwrite them, and forget some of the keys' that began before a time."""


Action = Callable[[Transaction], Result]


class HandlerSession(Protocol):
    """The transaction that a handler with `db` shares with its own progress."""

    db: Any
    has_committed: bool
    hook_error: BaseException | None
    """Of a hook that ran after the commit."""

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        """Where a plain handler is to begin, run and commit."""

    async def begin(self, first: Action[object]) -> None: ...

    async def commit(self, last: Action[object]) -> None:
        """`last` comes after the session's last flush, whose hooks may add to it."""

    async def close(self) -> None:
        """Roll back what has not committed, and give the connection back."""

    async def cut_off(self) -> None:
        """From outside the handler: stop its statement, free its locks, and refuse all further use."""

    def is_under(self, db: "Db") -> bool:
        """Whether a session or connection is part of this transaction."""

    async def is_current(self) -> bool:
        """Whether a call to the store from here, with no `db`, would join this transaction."""


class Store(Protocol):
    """One set of tables, for any number of subscribers. `db` is a transaction of the caller's to join."""

    is_ambient: bool
    """Whether transactions belong to threads, as Django's do. Every handler then runs in a session."""

    @property
    def place(self) -> Hashable:
        """Equal for stores on the same tables."""

    def room(self, *, asynchronous: bool) -> int | None:
        """How many concurrent handlers can have a session at once."""

    async def migrate(self) -> None:
        """Add the tables that a worker needs."""

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        """Ask, creating nothing."""

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        """Like `read`, but all that it asks is as of one moment. On SQLite, writers wait for it."""

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        """Make the whole change or none of it. A compare-and-set comes first."""

    async def work(self, subscriber: str, worker: int, action: Action[Result], seconds: float = 10) -> Result:
        """A worker's own transaction. It raises Locked, or TimeoutError for a statement past `seconds`."""

    def session(self, subscriber: str, worker: int, *, asynchronous: bool) -> HandlerSession: ...

    async def close(self) -> None:
        """Let go of connections. The store can be used again."""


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
