"""The session that a handler is given, inside the transaction of its own progress."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from haspassed.stores.store import Action, Db, Result, Transaction
from haspassed.stores.transactions import (
    LONGEST_CALL,
    begin,
    check_staleness,
    on_a_live_connection,
    roll_back,
)
from haspassed.stores.watchdog import WATCHDOG, cancel, cut
from haspassed.threads import HANDLERS, Threads

log = logging.getLogger("haspassed.subscriber")

CUTTING = Threads("haspassed cut-off")
CUT_OFF = "this handler was cut off, and its transaction was rolled back"
# The session's own commit() and rollback() then touch only a savepoint.
_JOINED: dict[str, Any] = {"join_transaction_mode": "create_savepoint", "expire_on_commit": False}


class _Session(Session):
    """Closing it keeps its writes, as returning from the handler does. An error in a `with` undoes them."""

    def close(self) -> None:
        if self.is_active:
            self.commit()
        super().close()

    def __exit__(self, failed: object, *_: object) -> None:
        self.rollback() if failed else self.close()


class _AsyncSession(AsyncSession):
    sync_session_class = _Session

    async def __aexit__(self, failed: object, *_: object) -> None:
        await (self.rollback() if failed else self.close())


class _HeldBack:
    """Stands in for a session's `after_commit` listeners, which a savepoint's release would call."""

    def __init__(self, session: Session) -> None:
        dispatch: Any = session.dispatch
        self.listeners = dispatch.after_commit.for_modify(dispatch)
        dispatch.after_commit = self

    def __call__(self, session: Session) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listeners, name)


class SqlSession:
    def __init__(
        self, engine: sa.Engine | AsyncEngine, worker: int, rows: Callable[[sa.Connection], Transaction]
    ) -> None:
        self.db: Any = None
        self.has_committed = False
        self.hook_error: BaseException | None = None
        self._engine = engine
        self._worker = worker
        self._rows = rows
        self._connection: sa.Connection | AsyncConnection | None = None
        self._driver: Any = None
        self._ending = threading.Lock()  # sqlite3 crashes if one thread closes what another rolls back

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        return HANDLERS.run(call)

    async def begin(self, first: Action[object]) -> None:
        def start(connection: sa.Connection) -> None:
            self._driver = connection.connection.driver_connection
            try:
                begin(connection, "handler", self._worker)
                first(self._rows(connection))
            except Exception as error:
                check_staleness(connection, error)
                raise

        async def attempt() -> None:
            await self.close()
            engine = self._engine
            self._connection = await engine.connect() if isinstance(engine, AsyncEngine) else engine.connect()
            await self._run(start)

        await on_a_live_connection(attempt)
        make: Any = _AsyncSession if isinstance(self._connection, AsyncConnection) else _Session
        self.db = make(self._connection, **_JOINED)
        self._after_commit = _HeldBack(_synchronous(self.db)).listeners

    async def commit(self, last: Action[object]) -> None:
        def commit(connection: sa.Connection) -> None:
            session = _synchronous(self.db)
            session.commit()
            last(self._rows(connection))
            WATCHDOG.within(LONGEST_CALL, connection, connection.commit)
            self.has_committed = True
            try:
                self._after_commit(session)
            except (Exception, SystemExit) as error:
                self.hook_error = error
                log.exception("an after_commit listener failed, and the work stays committed")

        await self._run(commit)

    async def close(self) -> None:
        def close(connection: sa.Connection) -> None:
            with self._ending:
                if self._driver is None:  # it was cut off
                    connection.invalidate()
                self._driver = None
            roll_back(connection)
            with suppress(sa.exc.SQLAlchemyError):
                if self.db:
                    Session.close(_synchronous(self.db))
            with suppress(sa.exc.SQLAlchemyError):
                connection.close()

        if self._connection:
            await self._run(close)
            self._connection = None

    async def cut_off(self) -> None:
        """Only the driver may be touched while the handler has the session."""
        if not self._ending.acquire(blocking=False):
            return
        connection, driver, self._driver = _synchronous(self._connection), self._driver, None
        self._ending.release()
        if driver is None:
            return
        sa.event.listen(connection, "before_cursor_execute", _refuse)
        sa.event.listen(connection, "commit", _refuse)
        on_sqlite = connection.dialect.name == "sqlite"
        with suppress(Exception):  # it has closed already, or the database is out of reach
            if isinstance(self._engine, sa.Engine):
                await CUTTING.run(lambda: self._interrupt(driver, on_sqlite))
            elif on_sqlite:
                await driver.interrupt()
                await driver.rollback()
            elif hasattr(driver, "cancel_safe"):  # psycopg
                await driver.cancel_safe(timeout=2)
            else:
                driver.terminate()
        if not on_sqlite:
            cut(driver)

    def _interrupt(self, driver: Any, on_sqlite: bool) -> None:
        with self._ending:
            if on_sqlite:
                driver.interrupt()
                driver.rollback()
            else:
                cancel(driver)

    def is_under(self, db: Db) -> bool:
        theirs = _synchronous(db)
        return self.db is not None and getattr(theirs, "bind", theirs) is _synchronous(self._connection)

    async def is_current(self) -> bool:
        return False

    async def _run(self, action: Callable[[sa.Connection], Result]) -> Result:
        assert self._connection
        if isinstance(self._connection, AsyncConnection):
            return await self._connection.run_sync(action)
        return action(self._connection)


def _synchronous(db: object) -> Any:
    if isinstance(db, AsyncSession):
        return db.sync_session
    return db.sync_connection if isinstance(db, AsyncConnection) else db


def _refuse(*_: object) -> NoReturn:
    raise TimeoutError(CUT_OFF)
