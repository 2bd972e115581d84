"""Running the store's statements on one of Django's connections."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from time import monotonic
from typing import Any

from django.db import Error

from haspassed.stores.sql.base import PARAMETER, Answer
from haspassed.stores.store import Result
from haspassed.stores.watchdog import WATCHDOG, no_answer

Connection = Any  # a DatabaseWrapper, of which each back end has attributes of its own

VENDORS = "postgresql", "sqlite"


class Executor:
    """Executes a SqlTransaction's statements on Django's cursor, so that they show in Django's query log."""

    def __init__(self, connection: Connection, seconds: float) -> None:
        self.has_written = False
        self._connection = connection
        self._seconds = seconds

    def __call__(self, statement: str, values: Mapping[str, object]) -> Answer:
        self.has_written |= not statement.startswith("SELECT")
        with self._connection.cursor() as cursor:
            arguments = (_in_pyformat(statement), values) if values else (statement,)
            within(self._seconds, self._connection, cursor.execute, *arguments)
            return Answer(cursor.fetchall(), 0) if cursor.description else Answer((), cursor.rowcount)


@lru_cache(maxsize=1000)
def _in_pyformat(statement: str) -> str:
    return PARAMETER.sub(r"%(\1)s", statement.replace("%", "%%"))


def within(seconds: float, connection: Connection, call: Callable[..., Result], *args: Any) -> Result:
    """Make a call, and raise TimeoutError if PostgreSQL does not answer within `seconds`."""
    if connection.vendor == "sqlite" or connection.connection is None:
        return call(*args)
    deadline = monotonic() + seconds
    try:
        return WATCHDOG.until(deadline, connection.connection, call, *args)
    except Error as error:
        if monotonic() < deadline:
            raise
        raise no_answer(seconds) from error
