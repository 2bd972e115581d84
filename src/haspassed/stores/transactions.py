"""Beginning and ending the store's own transactions, whatever the engine's settings, on a live connection."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Literal

import sqlalchemy as sa

from haspassed.stores.records import Locked
from haspassed.stores.store import LOCK_PATIENCE, Commit, Result
from haspassed.stores.watchdog import WATCHDOG

Purpose = Literal["read", "write", "handler"] | Commit

FIRST_ANSWER = 10  # seconds, for a statement that waits for no lock
LONGEST_CALL = 600
READ_ONLY, NO_TABLE, NOT_SERIALIZABLE, _LOCK_TIMEOUT = "25006", "42P01", "40001", "55P03"

# These settings end with the transaction, so they suit a pooler. The first frees what a frozen process holds.
_BRIEF = "set_config('idle_in_transaction_session_timeout', '10s', true)"
_MARKED = "pg_advisory_xact_lock_shared(CAST(:worker AS bigint))"
OPENINGS = {
    # On a large table PostgreSQL would compile the counting queries, which takes longer than they do.
    "read": sa.text("SELECT set_config('jit', 'off', true)"),
    "write": sa.text(f"SELECT {_BRIEF}"),
    "together": sa.text(f"SELECT {_BRIEF}, {_MARKED}, set_config('lock_timeout', '{LOCK_PATIENCE}s', true)"),
    "outcome": sa.text(f"SELECT {_BRIEF}, {_MARKED}, set_config('lock_timeout', '100ms', true)"),
}


def begin(connection: sa.Connection, purpose: Purpose, worker: int = 0) -> None:
    if connection.dialect.name == "sqlite":
        if _ignores_commit(connection.connection.driver_connection):
            _heed_commit_while_lent(connection)
        if purpose != "read":
            take_write_lock(connection, fresh=True)
        return
    # A handler keeps its engine's isolation. The store's own statements must see what has just committed.
    if purpose != "handler" or getattr(connection.connection.dbapi_connection, "autocommit", False):
        connection.execution_options(isolation_level="AUTOCOMMIT" if purpose == "each" else "READ COMMITTED")
    if purpose in OPENINGS:
        WATCHDOG.within(FIRST_ANSWER, connection, connection.execute, OPENINGS[purpose], {"worker": worker})


def take_write_lock(connection: sa.Connection, *, fresh: bool) -> None:
    """Take SQLite's write lock now.

    By default sqlite3 begins a transaction late, and a savepoint opened first would survive the rollback.
    """
    driver: Any = connection.connection.driver_connection
    if not connection.in_transaction():
        connection.begin()
    if fresh and driver.in_transaction:  # the engine has sent a BEGIN of its own, which takes no lock
        connection.exec_driver_sql("ROLLBACK")
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _ignores_commit(driver: Any) -> bool:
    """Return whether sqlite3 has `autocommit=True` (Python 3.12+). aiosqlite's connection is in `_conn`."""
    return getattr(getattr(driver, "_conn", driver), "autocommit", None) is True


def _heed_commit_while_lent(connection: sa.Connection) -> None:
    lent: Any = connection.connection
    inner = getattr(lent.driver_connection, "_conn", lent.driver_connection)
    inner.autocommit = -1  # sqlite3.LEGACY_TRANSACTION_CONTROL
    lent._connection_record.finalize_callback.append(lambda _: setattr(inner, "autocommit", True))


def all_or_nothing(change: Callable[[sa.Connection], None], connection: sa.Connection) -> None:
    """Make a change atomically on a caller's connection. In autocommit mode, open a transaction for it."""
    if not connection.in_transaction():
        connection.begin()
    if not _is_in_autocommit(connection):
        return change(connection)
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.dialect.name == "sqlite" else "BEGIN")
    try:
        change(connection)
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        with suppress(sa.exc.SQLAlchemyError):
            connection.exec_driver_sql("ROLLBACK")
        raise


def _is_in_autocommit(connection: sa.Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        return not driver.in_transaction and (driver.isolation_level is None or _ignores_commit(driver))
    if not getattr(connection.connection.dbapi_connection, "autocommit", False):
        return False
    return not (driver.info.transaction_status if hasattr(driver, "info") else driver.is_in_transaction())


def hold_still(connection: sa.Connection) -> None:
    """Make a transaction that was begun for reading see the database as of one moment."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name != "sqlite":
        connection.rollback()
        connection.execution_options(isolation_level="REPEATABLE READ")
    elif not driver.in_transaction:
        connection.exec_driver_sql("BEGIN")


def limit_pings(dialect: Any) -> None:
    """Put a deadline on `pool_pre_ping`, which would otherwise wait for ever on a silent connection."""

    def ping(connection: Any) -> Any:
        deadline, driver = monotonic() + FIRST_ANSWER, dialect.get_driver_connection(connection)
        return WATCHDOG.until(deadline, driver, type(dialect).do_ping, dialect, connection)

    dialect.do_ping = ping


def roll_back(connection: sa.Connection) -> None:
    """Roll back, and ignore errors: after a lost connection, the database rolls back by itself."""
    if not connection.invalidated:
        with suppress(sa.exc.SQLAlchemyError, TimeoutError):
            WATCHDOG.within(FIRST_ANSWER, connection, connection.rollback)


class Stale(Exception):
    """A pooled connection was unusable, and nothing was committed on it.

    `__cause__` is the original error.
    """


def check_staleness(connection: sa.Connection, error: BaseException) -> None:
    if state_of(error) == READ_ONLY:  # a session can stay so after its database has been made writable
        connection.invalidate()
        connection.engine.pool.dispose()
    if isinstance(error, sa.exc.DBAPIError) and connection.invalidated:
        raise Stale from error


async def on_a_live_connection(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Run `attempt`, and run it once more if its connection was stale."""
    with suppress(Stale):
        return await attempt()
    try:
        return await attempt()
    except Stale as stale:
        error = stale.__cause__
    assert error
    raise error


@contextmanager
def worker_errors(kind: type[Exception]) -> Iterator[None]:
    """Turn a driver's lock timeout into Locked, and its connection timeout into TimeoutError."""
    try:
        yield
    except kind as error:
        if state_of(error) == _LOCK_TIMEOUT:
            raise Locked("another transaction holds a row") from None
        if type(_original(error)).__name__ == "ConnectionTimeout":  # psycopg's, which may not be installed
            raise TimeoutError("the database did not answer a new connection in time") from error
        raise


def _original(error: BaseException) -> object:
    """Return the driver's error that SQLAlchemy or Django has wrapped."""
    return getattr(error, "orig", error.__cause__)


def state_of(error: BaseException) -> str | None:
    """Return PostgreSQL's SQLSTATE code for an error, or None."""
    original = _original(error)
    return getattr(original, "sqlstate", None) or getattr(original, "pgcode", None)
