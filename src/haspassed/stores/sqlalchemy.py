"""The store on SQLite or PostgreSQL, through SQLAlchemy."""

from collections.abc import Callable, Hashable
from functools import partial

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from haspassed.stores import StoreSetting
from haspassed.stores.callers import on_outcome, with_connection
from haspassed.stores.engines import Engines, place_of
from haspassed.stores.memory import MemoryTransaction
from haspassed.stores.migrations import REVISION, migrate, revision_of, script
from haspassed.stores.queries import SqlTransaction
from haspassed.stores.sessions import SqlSession
from haspassed.stores.statements import Statements
from haspassed.stores.store import BLOCKING, Action, Db, Result, Transaction, blocking
from haspassed.stores.tables import Tables
from haspassed.stores.transactions import (
    LONGEST_CALL,
    NO_TABLE,
    Purpose,
    begin,
    check_staleness,
    hold_still,
    on_a_live_connection,
    roll_back,
    state_of,
    take_write_lock,
    worker_errors,
)
from haspassed.stores.watchdog import WATCHDOG
from haspassed.threads import WORKERS, Threads

# The application's writes may all be waiting for a handler's lock, so its reads and its worker have others.
_THREADS = {
    "write": Threads("haspassed write", limit=12),
    "read": Threads("haspassed read", limit=4),
    "work": WORKERS,
}
LONGEST_LOOK = 30


class SqlStore:
    is_ambient = False

    def __init__(self, setting: StoreSetting, prefix: str, *, scratch: bool = False) -> None:
        self._engines = Engines(setting, durable=not scratch)
        self._tables = Tables(prefix)
        self._statements = Statements(self._tables, self._engines.dialect)
        self._scratch = scratch
        self._revision: int | None = None
        self.place: Hashable = (self._engines.place, str(self._engines.schemas), prefix)

    def room(self, *, asynchronous: bool) -> int | None:
        return self._engines.room("async handlers" if asynchronous else "plain handlers")

    async def migrate(self) -> None:
        if (await self._look() or 0) < REVISION:
            await self._transact("write", partial(migrate, self._tables))
            self._revision = REVISION

    def script(self) -> list[str]:
        """The statements that do what `migrate` does. It opens nothing."""
        return script(self._tables, self._engines.dialect, self._engines.schemas or None)

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        def ask(connection: sa.Connection) -> Result:
            if self._revision is None and revision_of(self._tables, connection) is None:
                return query(MemoryTransaction(subscriber))
            return query(self._rows(subscriber, LONGEST_CALL, connection))

        if self._revision is None or (self._revision < REVISION and db is None):
            await self._look()
        if db is not None and not await self._is_elsewhere(db):
            return await self._join(db, ask)
        return await self._transact("read", ask)

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        def ask(connection: sa.Connection) -> Result:
            hold_still(connection)
            return query(self._rows(subscriber, LONGEST_CALL, connection))

        if await self._look() is None:
            return query(MemoryTransaction(subscriber))
        return await self._transact("read", ask)

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        def apply(connection: sa.Connection) -> None:
            change(self._rows(subscriber, LONGEST_CALL, connection))

        def make_tables_and_apply(connection: sa.Connection) -> None:
            take_write_lock(connection, fresh=False)
            if self._revision is None:
                migrate(self._tables, connection)
            apply(connection)

        joins = db is not None and not await self._is_elsewhere(db)
        is_new = (self._revision or 0) < REVISION and await self._look() is None
        if db is not None and joins and self._engines.dialect == "sqlite":
            # The caller may hold the file's only write lock, and may yet roll the tables back.
            return await self._join(db, make_tables_and_apply)
        if is_new:
            await self.migrate()
        if db is None:
            return await self._write_alone(apply)
        if joins:
            return await self._join(db, apply)
        return await on_outcome(db, committed=lambda: blocking(self._transact)("write", apply))

    async def work(self, subscriber: str, worker: int, action: Action[Result], seconds: float = 10) -> Result:
        with worker_errors(sa.exc.DBAPIError):
            return await self._transact(
                "work",
                lambda connection: action(self._rows(subscriber, seconds, connection)),
                worker,
                seconds,
            )

    def session(self, subscriber: str, worker: int, *, asynchronous: bool) -> SqlSession:
        engine = self._engines.get("async handlers" if asynchronous else "plain handlers")
        return SqlSession(engine, worker, partial(self._rows, subscriber, LONGEST_CALL))

    async def close(self) -> None:
        await self._engines.close()

    def _rows(self, subscriber: str, seconds: float, connection: sa.Connection) -> Transaction:
        execute = partial(WATCHDOG.within, seconds, connection, connection.execute)
        return SqlTransaction(execute, self._statements, subscriber, migrated=bool(self._revision))

    async def _write_alone(self, apply: Callable[[sa.Connection], None]) -> None:
        try:
            await self._transact("write", apply)
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", None) == "SQLITE_BUSY":
                error.add_detail(
                    "SQLite has one writer: if a handler or a session waits for this call, pass db="
                )
            raise

    async def _look(self) -> int | None:
        def look(connection: sa.Connection) -> int | None:
            return WATCHDOG.within(LONGEST_LOOK, connection, revision_of, self._tables, connection)

        self._revision = await self._transact("read", look)
        return self._revision

    async def _is_elsewhere(self, db: Db) -> bool:
        """Only under a fake clock may it be: an application goes on passing sessions on its own database."""
        url = await with_connection(db, lambda connection: connection.engine.url)
        dialect = url.get_backend_name()
        # Many URLs reach one PostgreSQL database. A wrong one is found out by its lack of the tables.
        if dialect == self._engines.dialect and (dialect != "sqlite" or place_of(url) == self._engines.place):
            return False
        if not self._scratch:
            raise _another_database(url)
        return True

    async def _join(self, db: Db, action: Callable[[sa.Connection], Result]) -> Result:
        def act(connection: sa.Connection) -> Result:
            try:
                return action(connection)
            except sa.exc.DBAPIError as error:
                if state_of(error) == NO_TABLE:
                    raise _another_database(connection.engine.url) from error
                raise

        return await with_connection(db, act)

    async def _transact(
        self,
        purpose: Purpose,
        action: Callable[[sa.Connection], Result],
        worker: int = 0,
        seconds: float = LONGEST_CALL,
    ) -> Result:
        def transact(connection: sa.Connection) -> Result:
            try:
                begin(connection, purpose, worker)
                result = action(connection)
            except Exception as error:
                check_staleness(connection, error)
                roll_back(connection)
                raise
            # Never made twice: a commit whose answer is lost may have happened, and its key may have fired.
            WATCHDOG.within(seconds, connection, connection.commit)
            return result

        def in_this_thread() -> Result:
            with self._engines.get("calls").connect() as connection:
                return transact(connection)

        async def attempt() -> Result:
            if BLOCKING.get():
                return in_this_thread()
            if isinstance(self._engines.given, AsyncEngine):
                async with self._engines.given.connect() as connection:
                    return await connection.run_sync(transact)
            return await _THREADS[purpose].run(in_this_thread)

        return await on_a_live_connection(attempt)


def _another_database(url: sa.URL) -> ValueError:
    return ValueError(f"db= is on {url.set(query={})}, which is not the database of the subscriber's store")
