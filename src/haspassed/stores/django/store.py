"""The store on one alias of Django's DATABASES."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from functools import cache, partial
from pathlib import Path
from weakref import WeakSet

from django.db import Error, connections

from haspassed import forks
from haspassed.stores import DEFAULT_PREFIX
from haspassed.stores.django.connections import USED, Pool, pool_of, vendor_of
from haspassed.stores.django.executing import Connection, Executor, within
from haspassed.stores.django.sessions import DjangoSession
from haspassed.stores.django.threads import as_the_orm_would
from haspassed.stores.django.transactions import Block, check_staleness, is_in_transaction
from haspassed.stores.engines import RESERVED
from haspassed.stores.migrations import VERSION, version_of
from haspassed.stores.sql import Answer, SqlTransaction
from haspassed.stores.store import BLOCKING, Action, Commit, Db, Result, Transaction, blocking
from haspassed.stores.tables import Tables
from haspassed.stores.transactions import (
    FIRST_ANSWER,
    LONGEST_CALL,
    NOT_SERIALIZABLE,
    Purpose,
    on_a_live_connection,
    state_of,
    worker_errors,
)
from haspassed.threads import WORKERS

log = logging.getLogger("haspassed.subscriber")


class DjangoStore:
    """A store on a Django database. With `under_test`, the worker and handlers use the test's connection."""

    is_ambient = True
    errors: tuple[type[Exception], ...] = Error, TimeoutError

    def __init__(self, alias: str, prefix: str, *, under_test: bool = False) -> None:
        if prefix != DEFAULT_PREFIX:
            raise ValueError(
                f"migrate makes the tables of a django:// store: leave table_prefix={prefix!r} out"
            )
        self.place: Hashable = ("django", alias)
        self._alias = alias
        self._vendor = vendor_of(alias)
        self.has_one_writer = self._vendor == "sqlite"
        self._tables = Tables(prefix)
        self._is_checked = False
        self._opened: WeakSet[Connection] = WeakSet()
        self._tests: Connection = None  # if the test is a transaction, which other threads cannot see
        self._for_work = None if under_test else Pool(alias, least_age=60)
        self._for_handlers = None if under_test else Pool(alias, least_age=1)

    def room(self, *, asynchronous: bool) -> int | None:
        if self._vendor == "sqlite":
            return 1  # it has one writer
        pool = pool_of(connections[self._alias])
        return max(1, pool.max_size - RESERVED) if pool else None

    async def locate(self) -> None:
        pass

    async def migrate(self) -> bool:
        """Check that Django's `migrate` has created the tables. This changes nothing."""

        def check(pool: Pool) -> None:
            with pool.lend() as connection:
                pool.connect(connection)
                within(FIRST_ANSWER, connection, self._check_tables, connection)

        if not self._for_work:
            await as_the_orm_would(self._adopt_the_tests_connection)
        if self._for_work and not BLOCKING.get():
            await WORKERS.run(partial(check, self._for_work))  # a thread that cannot hold up an exit
        else:
            await self.read("", lambda tx: None)
        return False

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        _refuse(db)
        return await as_the_orm_would(partial(self._call, subscriber, None, query))

    def glance(self, subscriber: str, query: Action[Result]) -> Result:
        def read() -> Result:
            connection = self._connection()
            was_closed = connection.connection is None
            try:
                return self._call(subscriber, None, query)
            finally:
                if was_closed:  # this thread may be in no request, at whose end Django would close it
                    connection.close()

        # Django refuses a query on a thread that has a running loop.
        return WORKERS.submit(read).result() if asyncio._get_running_loop() else read()

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        return await as_the_orm_would(partial(self._call, subscriber, "read", query))

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        _refuse(db)
        await as_the_orm_would(partial(self._call, subscriber, "write", change))

    async def work(
        self, subscriber: str, worker: int, action: Action[Result], commit: Commit, seconds: float = 10
    ) -> Result:
        def transact(connection: Connection) -> Result:
            act = partial(action, self._rows(subscriber, Executor(connection, seconds)))

            def attempt() -> Result:
                if self._for_work:
                    self._for_work.connect(connection)
                if commit == "each" and self._for_work and self._vendor == "postgresql":
                    try:
                        return _in_autocommit(connection, act)
                    except Error as error:
                        # Outside a transaction a statement has the server's default isolation.
                        if state_of(error) != NOT_SERIALIZABLE:
                            raise
                return Block(connection, "together" if commit == "each" else commit, worker).transact(
                    act, seconds
                )

            with worker_errors(Error):
                return _again_if_stale(attempt)

        def on_its_own_connection(pool: Pool) -> Result:
            _warn_of_deferred_locks(self._alias)
            with pool.lend() as connection:
                return transact(connection)

        if not self._for_work:
            return await as_the_orm_would(lambda: transact(self._connection()))
        call = partial(on_its_own_connection, self._for_work)
        return call() if BLOCKING.get() else await WORKERS.run(call)

    def session(self, subscriber: str, *, asynchronous: bool) -> DjangoSession:
        def rows(seconds: float, connection: Connection) -> Transaction:
            return self._rows(subscriber, Executor(connection, seconds))

        return DjangoSession(self._alias, self._for_handlers, rows)

    async def trim(self) -> None:
        for pool in filter(None, [self._for_work, self._for_handlers]):
            await WORKERS.run(pool.trim)

    async def close(self) -> None:
        def close_what_calls_opened() -> None:
            connection = connections[self._alias]
            if connection in self._opened and not connection.in_atomic_block:
                connection.close()

        for pool in filter(None, [self._for_work, self._for_handlers]):
            await WORKERS.run(pool.close)
        if self._opened:
            await as_the_orm_would(close_what_calls_opened)

    def _call(self, subscriber: str, purpose: Purpose | None, action: Action[Result]) -> Result:
        """Run an application's call on its thread's connection. With no `purpose`, begin no transaction."""
        connection = self._connection()
        is_new, execute = connection.connection is None, Executor(connection, LONGEST_CALL)

        def act() -> Result:
            self._check_tables(connection)
            return action(self._rows(subscriber, execute))

        def alone() -> Result:
            if purpose:
                return Block(connection, purpose).transact(act, LONGEST_CALL)
            return _in_autocommit(connection, act)

        try:
            if not is_in_transaction(connection):
                return _again_if_stale(alone)
            try:
                return act()
            except BaseException:
                # As a model's save() does. A savepoint for each call would slow a long transaction down.
                if execute.has_written and connection.in_atomic_block:
                    connection.set_rollback(True)
                raise
        finally:
            if is_new:
                self._opened.add(connection)
                # This thread may be in no request, at whose end the pool would get it back.
                if pool_of(connection) and connection.connection and not is_in_transaction(connection):
                    connection.close()

    def _connection(self) -> Connection:
        forks.notice()
        connection: Connection = connections[self._alias]
        if self._tests not in (None, connection) and self._tests.in_atomic_block:
            raise RuntimeError(
                "this thread cannot see the rows of the test's transaction, in which the fake clock was "
                "entered: use django_db(transaction=True) or TransactionTestCase, or the _sync calls"
            )
        USED.add(connection)
        return connection

    def _rows(self, subscriber: str, execute: Executor) -> Transaction:
        return SqlTransaction(execute, self._tables, self._vendor, subscriber)

    def _check_tables(self, connection: Connection) -> None:
        """Raise if the tables are missing or out of date.

        This bypasses Django's query log, so that a test's query count does not depend on which test ran
        first.
        """

        def execute(statement: str, values: object) -> Answer:
            with connection.cursor() as cursor, connection.wrap_database_errors:
                cursor.cursor.execute(statement)
                return Answer(cursor.fetchall(), 0)

        if not self._is_checked and version_of(self._tables, self._vendor, execute) != VERSION:
            raise ValueError(
                f"the database {self._alias!r} lacks haspassed's tables, or has those of an earlier release: "
                'put "haspassed.django" in INSTALLED_APPS, and run manage.py migrate'
            )
        self._is_checked = True

    def _adopt_the_tests_connection(self) -> None:
        from django.test.utils import _TestState

        connection: Connection = connections[self._alias]
        name, its_tests = connection.settings_dict["NAME"], connection.settings_dict["TEST"]["NAME"]
        is_disposable = (
            Path(name or "").name.startswith(("test_", *([Path(its_tests).stem] if its_tests else [])))
            or (self._vendor == "sqlite" and connection.is_in_memory_db())
            or any(block._from_testcase for block in connection.atomic_blocks)
        )
        if not (hasattr(_TestState, "saved_data") and is_disposable):
            raise ValueError(
                f"the database {self._alias!r} is not that of a test run, and a fake clock would leave it "
                "simulated for good: use the clock in a TestCase, or in a test marked django_db"
            )
        self._tests = connection if connection.in_atomic_block else None


def _in_autocommit(connection: Connection, action: Callable[[], Result]) -> Result:
    connection.ensure_connection()
    driver = connection.connection
    try:
        return action()
    except Error as error:
        check_staleness(connection, driver, error)
        raise


def _again_if_stale(attempt: Callable[[], Result]) -> Result:
    async def once() -> Result:
        return attempt()

    return blocking(on_a_live_connection)(once)


@cache
def _warn_of_deferred_locks(alias: str) -> None:
    connection = connections[alias]
    if connection.vendor == "sqlite" and not connection.settings_dict["OPTIONS"].get("transaction_mode"):
        log.warning(
            'beside a worker, a view that reads and then writes in atomic() can fail with "database is '
            'locked": set "OPTIONS": {"transaction_mode": "IMMEDIATE"} in DATABASES[%r]',
            alias,
        )


def _refuse(db: object) -> None:
    if db is not None:
        raise TypeError("a django:// store takes no db=: every call joins the current atomic() by itself")
