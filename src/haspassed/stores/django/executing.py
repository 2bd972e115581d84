"""Running the store's statements on one of Django's connections."""

from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any

import sqlalchemy as sa
from django.db import Error
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.engine.result import IteratorResult, SimpleResultMetaData

from haspassed.stores.store import Result
from haspassed.stores.watchdog import WATCHDOG, no_answer

Connection = Any  # a DatabaseWrapper, of which each back end has attributes of its own

_MAKERS: dict[str, Any] = {"postgresql": PGDialect_psycopg, "sqlite": SQLiteDialect_pysqlite}
DIALECTS: dict[str, sa.Dialect] = {vendor: make(paramstyle="pyformat") for vendor, make in _MAKERS.items()}


class _Rows(IteratorResult[Any]):
    rowcount = 0


class _Compiled:
    def __init__(self, statement: Any, vendor: str, names: tuple[str, ...]) -> None:
        dialect = DIALECTS[vendor]
        self.compiled = statement.compile(dialect=dialect, column_keys=list(names))
        self.writes = statement.is_dml
        columns = list(getattr(statement, "selected_columns", ()))
        # SQLite gives a boolean as a number.
        self.readers: Any = [bool if isinstance(each.type, sa.Boolean) else None for each in columns]
        self.columns: SimpleResultMetaData | None = None

    def bind(self, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if self.compiled.post_compile_params:
            expanded = self.compiled.construct_expanded_state(values)
            return expanded.statement, expanded.parameters
        return self.compiled.string, self.compiled.construct_params(values)

    def read(self, cursor: Any) -> _Rows:
        description = cursor.description if self.columns is None else None
        self.columns = self.columns or SimpleResultMetaData(
            [column[0] for column in description or ()], _processors=self.readers or None
        )
        rows = _Rows(self.columns, iter(cursor.fetchall() if self.columns.keys else ()))
        rows.rowcount = cursor.rowcount
        return rows


_compile = lru_cache(maxsize=1000)(_Compiled)


class Executor:
    """What a SqlTransaction calls. Statements pass through Django's cursor, and so show in its query log."""

    def __init__(self, connection: Connection, seconds: float) -> None:
        self.has_written = False
        self._connection = connection
        self._seconds = seconds

    def __call__(self, statement: sa.Executable, values: dict[str, Any]) -> Any:
        compiled = _compile(statement, self._connection.vendor, tuple(values))
        self.has_written |= compiled.writes
        with self._connection.cursor() as cursor:
            within(self._seconds, self._connection, cursor.execute, *compiled.bind(values))
            return compiled.read(cursor)


def within(seconds: float, connection: Connection, call: Callable[..., Result], *args: Any) -> Result:
    """Give up on a PostgreSQL that does not answer."""
    if connection.vendor == "sqlite" or connection.connection is None:
        return call(*args)
    deadline = monotonic() + seconds
    try:
        return WATCHDOG.until(deadline, connection.connection, call, *args)
    except Error as error:
        if monotonic() < deadline:
            raise
        raise no_answer(seconds) from error
