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


def on_commit(connection: Connection, action: Callable[[], object]) -> None:
    """Act if the connection's present transaction commits: for a store that is not in its database."""
    if not connection.in_transaction():
        connection.begin()
    pending = [action]
    # The savepoints whose rollback would undo a write made now.
    depth = 0

    def commit(*_: object) -> None:
        while pending:
            pending.pop()()

    def enter(*_: object) -> None:
        nonlocal depth
        depth += 1

    def release(*_: object) -> None:
        nonlocal depth
        depth = max(0, depth - 1)

    def undo(*_: object) -> None:
        if depth == 0:
            pending.clear()
        release()

    event.listen(connection, "commit", commit)
    event.listen(connection, "rollback", lambda _: pending.clear())
    event.listen(connection, "savepoint", enter)
    event.listen(connection, "release_savepoint", release)
    event.listen(connection, "rollback_savepoint", undo)
