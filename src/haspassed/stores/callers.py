"""Joining a transaction that belongs to the caller."""

from collections.abc import Callable
from itertools import chain
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from haspassed.stores.store import BLOCKING, Db, Result

_Hook = Callable[[], object]


async def with_connection(db: Db, action: Callable[[Connection], Result]) -> Result:
    """Run `action` on the connection under any session or connection. A sync one stays in its thread."""
    if isinstance(db, Connection):
        return action(db)
    if isinstance(db, Session | scoped_session):
        return action(db.connection())
    if not isinstance(db, AsyncConnection | AsyncSession | async_scoped_session):
        raise TypeError(f"db must be a SQLAlchemy session or connection, not {type(db).__name__}")
    if BLOCKING.get():
        raise TypeError(f"a blocking call cannot use an {type(db).__name__}: await the call without _sync")
    connection = db if isinstance(db, AsyncConnection) else await db.connection()
    return await connection.run_sync(action)


async def on_outcome(db: Db, *, committed: _Hook | None = None, undone: _Hook | None = None) -> None:
    """Call `committed` when the current transaction on `db` commits, or `undone` when it is rolled back.

    A rollback of the current savepoint also calls `undone`.
    """

    def expect(connection: Connection) -> None:
        if not connection.in_transaction():
            connection.begin()
        if connection not in _OUTCOMES:
            _OUTCOMES[connection] = _Outcomes(connection)
        _OUTCOMES[connection].levels[-1].append((committed, undone))

    await with_connection(db, expect)


class _Outcomes:
    """The hooks that wait on one connection: one level for its transaction, and one for each savepoint."""

    def __init__(self, connection: Connection) -> None:
        self.levels: list[list[tuple[_Hook | None, _Hook | None]]] = [[]]
        event.listen(connection, "savepoint", lambda *_: self.levels.append([]))
        event.listen(connection, "release_savepoint", self._release)
        event.listen(connection, "rollback_savepoint", lambda *_: self._end(-1, committed=False))
        event.listen(connection, "rollback", lambda *_: self._end(0, committed=False))
        event.listen(connection, "commit", lambda *_: self._end(0, committed=True))

    def _release(self, *_: object) -> None:
        if len(self.levels) > 1:
            released = self.levels.pop()
            self.levels[-1] += released

    def _end(self, level: int, *, committed: bool) -> None:
        ended, self.levels = self.levels[level:], self.levels[:level] or [[]]
        for on_commit, on_rollback in chain.from_iterable(ended):
            if action := on_commit if committed else on_rollback:
                action()


_OUTCOMES: WeakKeyDictionary[Connection, _Outcomes] = WeakKeyDictionary()
