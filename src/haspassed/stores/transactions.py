"""The transaction that a handler shares with its own progress."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn, Self

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from haspassed.stores.engines import begin_writing
from haspassed.stores.interface import Result, View
from haspassed.stores.records import Change
from haspassed.stores.sql_state import SqlState
from haspassed.stores.statements import Statements

# The session's own commit() and rollback() then touch only a savepoint.
_JOINED: dict[str, Any] = {"join_transaction_mode": "create_savepoint", "expire_on_commit": False}


class SqlTransaction:
    def __init__(self, connection: sa.Connection | AsyncConnection, statements: Statements) -> None:
        self._connection = connection
        self._statements = statements
        self._driver: Any = None
        self.db: Any
        if isinstance(connection, AsyncConnection):
            self.db = AsyncSession(connection, **_JOINED)
            self._session: Session = self.db.sync_session
        else:
            self.db = self._session = Session(connection, **_JOINED)

    @classmethod
    async def begin(
        cls, engine: sa.Engine | AsyncEngine, statements: Statements, subscriber: str, claim: Sequence[Change]
    ) -> Self:
        def begin(connection: sa.Connection) -> None:
            begin_writing(connection)
            transaction._driver = connection.connection.driver_connection
            state = SqlState(connection, statements)
            state.mark(subscriber)
            state.apply(claim)

        connecting = (
            engine.connect() if isinstance(engine, AsyncEngine) else asyncio.to_thread(engine.connect)
        )
        transaction = cls(await connecting, statements)
        try:
            await transaction._run(begin)
        except Exception:
            await transaction.rollback()
            raise
        return transaction

    async def commit(self, changes: Callable[[], Sequence[Change]], then: Callable[[View], object]) -> None:
        def commit(connection: sa.Connection) -> None:
            try:
                self._session.commit()
                state = SqlState(connection, self._statements)
                state.apply(changes())
                then(state)
                connection.commit()
            finally:
                self._close(connection)

        await self._run(commit)

    async def interrupt(self) -> None:
        if self._connection.dialect.name == "sqlite":
            with suppress(ValueError, sqlite3.Error):  # the cancellation has closed it already
                await self._driver.interrupt()

    async def rollback(self, thread: Future[Any] | None = None) -> None:
        if thread is None:
            await self._run(self._close)
        else:
            await self._run(lambda connection: self._take_away(connection, thread))

    async def _run(self, action: Callable[[sa.Connection], Result]) -> Result:
        if isinstance(self._connection, AsyncConnection):
            return await self._connection.run_sync(action)
        return await asyncio.to_thread(action, self._connection)

    def _close(self, connection: sa.Connection) -> None:
        # On a lost connection these fail, and the database has rolled back already.
        with suppress(sa.exc.SQLAlchemyError):
            self._session.close()
        with suppress(sa.exc.SQLAlchemyError):
            connection.close()

    def _take_away(self, connection: sa.Connection, thread: Future[Any]) -> None:
        """Free the locks now. Only the driver may be touched while the thread has the session."""
        sa.event.listen(connection, "before_cursor_execute", _refuse)
        sa.event.listen(connection, "commit", _refuse)
        with suppress(Exception):
            self._driver.interrupt() if connection.dialect.name == "sqlite" else self._driver.cancel()
            self._driver.rollback()

        def discard(_: object) -> None:
            connection.invalidate()
            self._close(connection)

        thread.add_done_callback(discard)


def _refuse(*_: object) -> NoReturn:
    raise TimeoutError("this handler ran past its timeout, and its transaction was rolled back")
