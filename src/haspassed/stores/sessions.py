"""The session that a handler receives. Its transaction also records that the work is done."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from haspassed.stores.store import BLOCKING, Action, Db, Result, Transaction
from haspassed.stores.transactions import (
    FIRST_ANSWER,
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
_FAILED = 3  # libpq's status of a transaction
# The session's own commit() and rollback() then touch only a savepoint.
_JOINED: dict[str, Any] = {"join_transaction_mode": "create_savepoint", "expire_on_commit": False}


class _Session(Session):
    """A session that keeps its writes when it is closed. An error inside `with` rolls them back."""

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
    """Holds back a session's `after_commit` listeners, which releasing a savepoint would call too early."""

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
        self, engine: sa.Engine | AsyncEngine, rows: Callable[[float, sa.Connection], Transaction]
    ) -> None:
        self.db: Any = None
        self.has_committed = False
        self.hook_error: BaseException | None = None
        self._engine = engine
        self._rows = rows
        self.connection: Any = None
        self._driver: Any = None
        self._owner: object = None  # the thread or the task that began it
        self._ending = threading.Lock()  # sqlite3 crashes if one thread closes what another rolls back

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        return HANDLERS.run(call)

    async def begin(self, first: Action[object]) -> None:
        def start(connection: sa.Connection) -> None:
            self._driver = connection.connection.driver_connection
            try:
                begin(connection, "handler")
                first(self._rows(FIRST_ANSWER, connection))
            except Exception as error:
                check_staleness(connection, error)
                raise

        async def attempt() -> None:
            await self.close()
            engine = self._engine
            self.connection = await engine.connect() if isinstance(engine, AsyncEngine) else engine.connect()
            await self._run(start)

        await on_a_live_connection(attempt)
        self._owner = self._caller()
        make: Any = _AsyncSession if isinstance(self.connection, AsyncConnection) else _Session
        self.db = make(self.connection, **_JOINED)
        self._after_commit = _HeldBack(_synchronous(self.db)).listeners

    async def commit(self, last: Action[object]) -> None:
        def commit(connection: sa.Connection) -> None:
            session = _synchronous(self.db)
            # COMMIT releases the session's savepoint, so that needs no statement of its own.
            vars(connection)["_release_savepoint_impl"] = lambda name: None
            session.commit()
            last(self._rows(LONGEST_CALL, connection))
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

        if self.connection:
            await self._run(close)
            self.connection = None

    async def cut_off(self) -> None:
        """Interrupt the transaction. The handler is still using the session, so this works on the driver."""
        if not self._ending.acquire(blocking=False):
            return
        connection, driver, self._driver = _synchronous(self.connection), self._driver, None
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
        return self.db is not None and getattr(theirs, "bind", theirs) is _synchronous(self.connection)

    async def is_usable(self) -> bool:
        status = getattr(getattr(self._driver, "info", None), "transaction_status", None)
        return self._caller() == self._owner and status != _FAILED  # the handler may yet roll back an error

    def _caller(self) -> object:
        if isinstance(self._engine, sa.Engine):
            return threading.get_ident()
        return None if BLOCKING.get() else asyncio.current_task()

    async def _run(self, action: Callable[[sa.Connection], Result]) -> Result:
        assert self.connection
        if isinstance(self.connection, AsyncConnection):
            return await self.connection.run_sync(action)
        return action(self.connection)


def _synchronous(db: object) -> Any:
    if isinstance(db, AsyncSession):
        return db.sync_session
    return db.sync_connection if isinstance(db, AsyncConnection) else db


def _refuse(*_: object) -> NoReturn:
    raise TimeoutError(CUT_OFF)
