"""What the subscriber needs of a store."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from haspassed.stores.records import Change, Entry, Keyed, Position, Progress, RunRecord, Tally

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

Db: TypeAlias = (
    "Session | scoped_session[Any] | Connection | AsyncSession | async_scoped_session[Any] | AsyncConnection"
)
Result = TypeVar("Result")

# While this is set, `read` and `write` do their work in the calling thread and never suspend.
BLOCKING: ContextVar[bool] = ContextVar("blocking", default=False)


class View(Protocol):
    """The state, inside one transaction."""

    def progress(self, subscriber: str) -> Progress | None: ...

    def positions(self, subscriber: str) -> dict[str, Position]: ...

    def entry(self, subscriber: str, name: str, key: str) -> Entry | None: ...

    def earliest(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        """Countdowns that have not failed, by due instant and then by key."""

    def failing(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        """Countdowns that have failed, by the time of their retry and then by key."""

    def tally(self, subscriber: str, through: int) -> dict[str, Tally]:
        """For each name with keys. This one costs what is live."""

    def runs(self, subscriber: str) -> list[RunRecord]:
        """By name, and then by number."""


class Transaction(Protocol):
    """The transaction of a handler that takes `db`."""

    db: Any

    async def commit(self, changes: Callable[[], Sequence[Change]], then: Callable[[View], object]) -> None:
        """`changes` is asked after the session's last flush, whose hooks may add to them."""

    async def interrupt(self) -> None:
        """Stop an async handler's running statement, where cancelling its task does not."""

    async def rollback(self, thread: Future[Any] | None = None) -> None:
        """`thread` is a handler that overran and still has the session. It gets no further."""


class Store(Protocol):
    """One set of tables, for any number of subscribers. `db` is a transaction of the caller's to join."""

    place: Hashable  # equal for stores on the same tables
    writes: int  # how often `write` has been called

    async def read(self, query: Callable[[View], Result], db: "Db | None" = None) -> Result:
        """Ask, creating nothing."""

    async def write(
        self,
        changes: Sequence[Change],
        db: "Db | None" = None,
        then: Callable[[View], Any] | None = None,
    ) -> Any:
        """Make all the changes or, on Conflict, none, and then ask. A compare-and-set comes first."""

    async def begin(self, subscriber: str, claim: Sequence[Change], *, asynchronous: bool) -> Transaction:
        """Open a transaction and make `claim` in it."""

    async def close(self) -> None:
        """Let go of connections. The store can be used again."""
