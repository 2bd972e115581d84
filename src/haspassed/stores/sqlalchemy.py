"""The store on SQLite or PostgreSQL, through SQLAlchemy."""

import logging
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from haspassed.stores import StoreSetting, migrations
from haspassed.stores.callers import on_outcome, with_connection
from haspassed.stores.engines import SURROUNDINGS, Engines
from haspassed.stores.memory import MemoryTransaction
from haspassed.stores.migrations import LONGEST_MIGRATION, VERSION
from haspassed.stores.sessions import SqlSession
from haspassed.stores.sql import Answer, Execute, SqlTransaction
from haspassed.stores.store import BLOCKING, Action, Commit, Db, Result, Transaction, blocking
from haspassed.stores.tables import Tables
from haspassed.stores.transactions import (
    LONGEST_CALL,
    NO_TABLE,
    NOT_SERIALIZABLE,
    Purpose,
    all_or_nothing,
    begin,
    check_staleness,
    hold_still,
    on_a_live_connection,
    roll_back,
    state_of,
    take_write_lock,
    worker_errors,
)
from haspassed.stores.urls import place_of
from haspassed.stores.watchdog import WATCHDOG
from haspassed.threads import WORKERS, Threads

log = logging.getLogger("haspassed.subscriber")

# Writes may all be waiting for a handler's lock, so reads and the worker use separate threads.
_THREADS = {"write": Threads("haspassed write", limit=12), "read": Threads("haspassed read", limit=4)}
LONGEST_LOOK = 30
_MAY_NOT_CREATE = "42501", "3F000"  # no such right, and no schema that it may use

_text = lru_cache(maxsize=1000)(sa.text)


class SqlStore:
    is_ambient = False
    errors: tuple[type[Exception], ...] = sa.exc.SQLAlchemyError, TimeoutError

    def __init__(self, setting: StoreSetting, prefix: str, *, scratch: bool = False) -> None:
        self._engines = Engines(setting, durable=not scratch)
        self._dialect = self._engines.dialect
        self._tables = self._as_named = Tables(prefix, (self._engines.schemas or {}).get(None))
        self.has_one_writer = self._is_located = self._dialect == "sqlite"
        self._scratch = scratch
        self._is_ready = False  # the tables are there, and of this version

    @property
    def place(self) -> Hashable:
        return self._engines.place, self._tables.schema, self._tables.prefix

    async def locate(self) -> None:
        if not self._is_located:
            await self._version()

    def room(self, *, asynchronous: bool) -> int | None:
        return self._engines.room("async handlers" if asynchronous else "plain handlers")

    async def migrate(self) -> bool:
        if is_behind := await self._version() != VERSION:
            self._upgrade() if BLOCKING.get() else await WORKERS.run(self._upgrade)
        self._is_ready = True
        return is_behind

    def script(self) -> list[str]:
        """Return the statements that do what `migrate` does, without connecting."""
        statements = migrations.script(self._as_named, self._dialect)
        return ["BEGIN IMMEDIATE", *statements, "COMMIT"] if self._dialect == "sqlite" else statements

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        def ask(connection: sa.Connection) -> Result:
            if not self._is_ready and not self._prepare(connection, create=False):
                return query(MemoryTransaction(subscriber))
            return query(self._rows(subscriber, LONGEST_CALL, connection))

        joins = db is not None and not await self._is_elsewhere(db)
        await self._open(db if joins else None, create=False)
        return await (self._join(db, ask) if db is not None and joins else self._transact("read", ask))

    def glance(self, subscriber: str, query: Action[Result]) -> Result:
        return blocking(self.read)(subscriber, query)

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        def ask(connection: sa.Connection) -> Result:
            hold_still(connection)
            return query(self._rows(subscriber, LONGEST_CALL, connection))

        await self._open(None, create=False)
        return await self._transact("read", ask) if self._is_ready else query(MemoryTransaction(subscriber))

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        def apply(connection: sa.Connection) -> None:
            if self._dialect == "sqlite":
                take_write_lock(connection, fresh=False)
            if not self._is_ready:
                self._prepare(connection, create=True)
            change(self._rows(subscriber, LONGEST_CALL, connection))

        joins = db is not None and not await self._is_elsewhere(db)
        await self._open(db if joins else None, create=True)
        if db is None:
            return await self._write_alone(apply)
        if joins:
            return await self._join(db, partial(all_or_nothing, apply))
        return await on_outcome(db, committed=lambda: blocking(self._transact)("write", apply))

    async def work(
        self, subscriber: str, worker: int, action: Action[Result], commit: Commit, seconds: float = 10
    ) -> Result:
        def act(connection: sa.Connection) -> Result:
            return action(self._rows(subscriber, seconds, connection))

        with worker_errors(sa.exc.DBAPIError):
            try:
                return await self._transact(commit, act, worker, seconds)
            except sa.exc.DBAPIError as error:
                if commit != "each" or state_of(error) != NOT_SERIALIZABLE:
                    raise
            # Outside a transaction a statement has the server's default isolation, which may be stricter.
            return await self._transact("together", act, worker, seconds)

    def session(self, subscriber: str, *, asynchronous: bool) -> SqlSession:
        engine = self._engines.get("async handlers" if asynchronous else "plain handlers")
        return SqlSession(engine, partial(self._rows, subscriber))

    async def trim(self) -> None:
        await self._engines.trim()

    async def close(self) -> None:
        await self._engines.close()

    def _rows(self, subscriber: str, seconds: float, connection: sa.Connection) -> Transaction:
        return SqlTransaction(partial(_execute, seconds, connection), self._tables, self._dialect, subscriber)

    async def _open(self, db: "Db | None", *, create: bool) -> None:
        """Migrate old tables, and with `create` make missing ones, before their first use."""
        if self._is_ready:
            return
        version = await self._version()
        # On SQLite the caller may hold the only write lock. Then `_prepare` does it in that transaction.
        may_be_locked = version != VERSION and self._dialect == "sqlite"
        if (
            may_be_locked
            and db is not None
            and (not version or await with_connection(db, _is_in_a_transaction))
        ):
            return
        if version is not None or create:
            await self.migrate()

    def _prepare(self, connection: sa.Connection, *, create: bool) -> bool:
        """Create or migrate the tables in a transaction that may yet roll back.

        Return False if none exist.
        """
        execute = partial(_execute, LONGEST_MIGRATION, connection)
        version = migrations.version_of(self._tables, self._dialect, execute)
        if version == VERSION or (version is None and not create):
            return version is not None
        if self._dialect == "sqlite" and version and migrations.workers(self._tables, execute):
            raise ValueError(migrations.STILL_RUNNING)  # our lock would stop their heartbeats
        migrations.apply(self._tables, self._dialect, execute)
        return True

    async def _version(self) -> int | None:
        def look(connection: sa.Connection) -> int | None:
            execute = partial(_execute, LONGEST_LOOK, connection)
            if self._dialect == "postgresql" and not self._is_ready:
                self._find_the_tables(execute)
            return migrations.version_of(self._tables, self._dialect, execute)

        return await self._transact("read", look)

    def _find_the_tables(self, execute: Execute) -> None:
        """Find the tables' schema.

        Later statements name it, so that every connection uses the same tables.
        """
        prefix, schema = self._as_named.prefix, self._as_named.schema
        having = f"""SELECT CAST(nspname AS text) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = '{prefix}version'"""
        [[found, first, other, *self._engines.surroundings]] = execute(
            f"""SELECT ({having} AND pg_table_is_visible(c.oid)), CAST(current_schema() AS text),
                ({having} LIMIT 1), {SURROUNDINGS}""",
            {},
        ).rows
        if other and not (schema or found or self._is_located):
            log.warning(
                "the search path %r has no tables %s*, so new ones are used, though the schema %r has some: "
                "if those are meant, look for a SET search_path that has outlived its transaction",
                *(self._engines.surroundings[1], prefix, other),
            )
        if (schema := schema or found or first) != self._tables.schema:
            self._tables = Tables(prefix, schema)
        self._is_located = True

    def _upgrade(self) -> None:
        def transact(action: Callable[[Execute], Result]) -> Result:
            return blocking(self._transact)(
                "write", lambda each: action(partial(_execute, LONGEST_MIGRATION, each))
            )

        try:
            migrations.migrate(self._tables, self._dialect, transact)
        except sa.exc.DBAPIError as error:
            if state_of(error) not in _MAY_NOT_CREATE:
                raise
            raise PermissionError(
                f"the tables {self._tables.prefix}* are missing or out of date, and this role may not change "
                f"that, or its search path has no schema ({str(error.orig).splitlines()[0]}): as a role that "
                "may, run "
                "`haspassed manage APP migrate`, or apply what `haspassed manage APP sql` prints"
            ) from None

    async def _write_alone(self, apply: Callable[[sa.Connection], None]) -> None:
        try:
            await self._transact("write", apply)
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", None) == "SQLITE_BUSY":
                error.add_detail(
                    "SQLite has one writer: if a handler or a session waits for this call, pass db="
                )
            raise

    async def _is_elsewhere(self, db: Db) -> bool:
        """Return whether `db` is on another database than the store.

        That raises, except with a fake clock's temporary store, where the application still passes its own
        sessions.
        """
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
            # Never retry a commit: it may have succeeded with its reply lost, and its key may have fired.
            try:
                WATCHDOG.within(seconds, connection, connection.commit)
            finally:
                roll_back(connection)  # SQLite keeps its lock after a commit that has failed
            return result

        def in_this_thread() -> Result:
            with self._engines.get("calls").connect() as connection:
                return transact(connection)

        async def attempt() -> Result:
            given = self._engines.given
            if BLOCKING.get():
                # Only the given engine knows where the tables are, or are to be made.
                if isinstance(given, AsyncEngine) and self._dialect == "postgresql" and not self._is_ready:
                    return self._engines.block_on_the_given(transact)
                return in_this_thread()
            if isinstance(given, AsyncEngine):
                async with given.connect() as connection:
                    return await connection.run_sync(transact)
            return await _THREADS.get(purpose, WORKERS).run(in_this_thread)

        return await on_a_live_connection(attempt)


def _execute(
    seconds: float, connection: sa.Connection, statement: str, values: Mapping[str, object]
) -> Answer:
    result = WATCHDOG.within(seconds, connection, connection.execute, _text(statement), values)
    return Answer(result.all(), 0) if result.returns_rows else Answer((), result.rowcount)


def _is_in_a_transaction(connection: sa.Connection) -> bool:
    return bool(getattr(connection.connection.driver_connection, "in_transaction", False))


def _another_database(url: sa.URL) -> ValueError:
    return ValueError(f"db= is on {url.set(query={})}, which is not the database of the subscriber's store")
