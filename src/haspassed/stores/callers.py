"""Joining a transaction that belongs to the caller."""

from collections.abc import Callable

from sqlalchemy import Connection, event
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from haspassed.stores.interface import BLOCKING, Db, Result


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


async def on_outcome(
    db: Db, *, committed: Callable[[], object] = lambda: None, undone: Callable[[], object] = lambda: None
) -> None:
    """Call one of the two, once it is known what would have become of a write made on `db` now."""
    open_ = True
    depth = 0  # of savepoints begun since: rolling those back undoes nothing from before

    def end(action: Callable[[], object]) -> None:
        nonlocal open_
        if open_:
            open_ = False
            action()

    def nest(by: int) -> None:
        nonlocal depth
        depth = max(0, depth + by)

    def listen(connection: Connection) -> None:
        if not connection.in_transaction():
            connection.begin()
        event.listen(connection, "commit", lambda *_: end(committed))
        event.listen(connection, "rollback", lambda *_: end(undone))
        event.listen(connection, "savepoint", lambda *_: nest(+1))
        event.listen(connection, "release_savepoint", lambda *_: nest(-1))
        event.listen(connection, "rollback_savepoint", lambda *_: nest(-1) if depth else end(undone))

    await with_connection(db, listen)
