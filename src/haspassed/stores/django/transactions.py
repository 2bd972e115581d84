"""A transaction of the store's own, as one of Django's `atomic()` blocks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, InternalError, transaction

from haspassed.stores.django.connections import pool_of
from haspassed.stores.django.executing import Connection, within
from haspassed.stores.store import Result
from haspassed.stores.transactions import FIRST_ANSWER, OPENINGS, READ_ONLY, Purpose, Stale, state_of

_SHUT_DOWN = "57P01"
_IN_A_TRANSACTION = 2  # libpq's status


def is_in_transaction(connection: Connection) -> bool:
    return bool(connection.in_atomic_block or not connection.get_autocommit())


class Block:
    """An `atomic()` block. Inside an open transaction, such as a test's, it is only a savepoint."""

    def __init__(self, connection: Connection, purpose: Purpose, worker: int = 0) -> None:
        self._connection = connection
        self._purpose = purpose
        self._worker = worker
        self._atomic: transaction.Atomic | None = None

    def transact(self, action: Callable[[], Result], seconds: float) -> Result:
        result = self.begin(action)
        try:
            # Never retry a commit: it may have succeeded with its reply lost, and its key may have fired.
            self.commit(seconds)
        finally:
            self.roll_back()
        return result

    def begin(self, first: Callable[[], Result]) -> Result:
        """Enter the block and call `first`. If the connection is unusable, close it and raise Stale."""
        connection = self._connection
        is_outermost = not is_in_transaction(connection)
        driver = connection.connection  # Django replaces one on which a rollback has failed
        try:
            within(FIRST_ANSWER, connection, self._open, is_outermost)
            return first()
        except BaseException as error:
            self.roll_back()
            if is_outermost and isinstance(error, Error):
                check_staleness(connection, driver, error)
            raise

    def check(self) -> None:
        """Raise if the transaction is broken.

        Django would roll it back silently, and the work would look done.
        """
        connection = self._connection
        if connection.needs_rollback or not _is_sound(connection):
            raise InternalError(
                "the transaction was spoilt by an error that was caught, by set_rollback() or by closing its "
                "connection: catch a database error outside an atomic() block of its own"
            ) from connection.rollback_exc

    def commit(self, seconds: float) -> None:
        self.check()
        atomic, self._atomic = self._atomic, None
        assert atomic
        within(seconds, self._connection, atomic.__exit__, None, None, None)

    def roll_back(self) -> None:
        """Roll back, and ignore errors: after a lost connection, the database rolls back by itself."""
        atomic, self._atomic = self._atomic, None
        if atomic:
            with suppress(Error, TimeoutError):
                within(FIRST_ANSWER, self._connection, atomic.__exit__, Error, Error(), None)

    def _open(self, is_outermost: bool) -> None:
        connection, atomic = self._connection, transaction.atomic(self._connection.alias)
        if connection.vendor == "sqlite":
            # A transaction that reads first is refused the write lock at once, and does not wait for it.
            usual = connection.transaction_mode
            connection.transaction_mode = None if self._purpose == "read" else "IMMEDIATE"
            try:
                atomic.__enter__()
            finally:
                connection.transaction_mode = usual
        else:
            atomic.__enter__()
        self._atomic = atomic
        # A handler keeps the project's isolation. The store's statements must see the latest commits.
        if is_outermost and connection.vendor == "postgresql" and self._purpose in OPENINGS:
            level = "REPEATABLE READ" if self._purpose == "read" else "READ COMMITTED"
            opening = OPENINGS[self._purpose].text.replace(":worker", str(self._worker))
            with connection.cursor() as cursor:
                cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
                cursor.execute(opening)  # a prepared statement cannot hold both


def check_staleness(connection: Connection, driver: Any, error: Error) -> None:
    if connection.vendor == "sqlite":
        return
    # A session can stay read-only after its database has been made writable.
    if state_of(error) == READ_ONLY:
        driver.close()
    if driver.closed or state_of(error) == _SHUT_DOWN:
        with suppress(Error):
            connection.close()
        if pool := pool_of(connection):
            pool.check()  # the others were lost with it
        raise Stale from error


def _is_sound(connection: Connection) -> bool:
    driver = connection.connection
    if connection.vendor == "sqlite":
        return bool(driver.in_transaction)
    return bool(driver.closed or driver.info.transaction_status == _IN_A_TRANSACTION)
