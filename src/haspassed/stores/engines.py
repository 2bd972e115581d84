"""A sync and an async engine on one database, from a URL or from either of them."""

import os
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from haspassed.stores import StoreSetting

_DRIVERS = {"sqlite": ("pysqlite", "aiosqlite"), "postgresql": ("psycopg", "psycopg")}
# Without these a database that vanishes is waited for without end.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}  # fmt: skip # noqa: E501
_SQLITE_TIMEOUTS = {"timeout": 30}


class Engines:
    def __init__(self, setting: StoreSetting, *, durable: bool = True) -> None:
        self.given = setting if isinstance(setting, sa.Engine | AsyncEngine) else None
        self._url = url = _parse(setting.url if isinstance(setting, sa.Engine | AsyncEngine) else setting)
        self._durable = durable
        self.dialect = url.get_backend_name()
        self.place = place_of(url)

    @cached_property
    def blocking(self) -> sa.Engine:
        if isinstance(self.given, sa.Engine):
            return self.given
        return self._tuned(self._create(sa.create_engine, 0, max_overflow=-1))

    @cached_property
    def asynchronous(self) -> AsyncEngine:
        if isinstance(self.given, AsyncEngine):
            return self.given
        # A pooled aiosqlite connection is a thread, which would outlive its event loop.
        pool = {"poolclass": sa.NullPool} if self.dialect == "sqlite" else {}
        engine: AsyncEngine = self._create(create_async_engine, 1, **pool)
        self._tuned(engine.sync_engine)
        return engine

    async def close(self) -> None:
        """Close the pools made here. One that was given is its owner's to close."""
        for engine in vars(self).get("blocking"), vars(self).get("asynchronous"):
            if isinstance(engine, AsyncEngine) and engine is not self.given:
                await engine.dispose()
            elif isinstance(engine, sa.Engine) and engine is not self.given:
                engine.dispose()

    def _create(self, create: Any, which: int, **pool: object) -> Any:
        url = self._url.set(drivername=f"{self.dialect}+{_DRIVERS[self.dialect][which]}")
        timeouts = _POSTGRESQL_TIMEOUTS if self.dialect == "postgresql" else _SQLITE_TIMEOUTS
        defaults = {name: value for name, value in timeouts.items() if name not in url.query}
        try:
            return create(url, connect_args=defaults, **pool)
        except ImportError:
            raise ValueError(
                "a PostgreSQL store needs psycopg: install haspassed's `postgres` extra"
            ) from None

    def _tuned(self, engine: sa.Engine) -> sa.Engine:
        if not self._durable:
            sa.event.listen(
                engine, "connect", lambda raw, _: raw.cursor().execute("PRAGMA synchronous = OFF")
            )
        return engine


def place_of(url: sa.URL) -> tuple[object, ...]:
    if url.get_backend_name() == "sqlite":
        return ("sqlite", os.path.realpath(url.database or ""))
    return (url.username, url.host, url.port, url.database, *url.query.items())


def begin_writing(connection: sa.Connection) -> None:
    """Make sure that what follows is one transaction, whatever the driver's settings."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        # Left alone, sqlite3 begins late: a savepoint opened first would survive the rollback.
        if not driver.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
    elif getattr(connection.connection.dbapi_connection, "autocommit", False):
        connection.execution_options(isolation_level="READ COMMITTED")


def commit_each_statement(connection: sa.Connection) -> None:
    """Save the round trips of a transaction. sqlite3 needs none to read, and begins its own to write."""
    if connection.dialect.name == "postgresql":
        connection.execution_options(isolation_level="AUTOCOMMIT")


def begin_briefly(connection: sa.Connection) -> None:
    """Begin a transaction of the store's own, which times out if this process freezes between statements."""
    begin_writing(connection)
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")


def _parse(setting: str | sa.URL) -> sa.URL:
    choices = 'use "sqlite:///file.db", "postgresql://user:password@host/database" or "memory://"'
    try:
        url = sa.make_url(setting.strip() if isinstance(setting, str) else setting)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(f"the store is not a URL or an engine: {choices}") from None
    if "@" in (url.host or ""):
        raise ValueError("the store's URL cannot be read: write an @ in its password as %40")
    backend = url.get_backend_name().lower()
    url = url.set(drivername="postgresql" if backend == "postgres" else backend)
    if url.drivername not in _DRIVERS:
        raise ValueError(f"a store cannot be kept in {backend}: {choices}")
    if backend == "sqlite" and (url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"):
        raise ValueError(f"SQLite in memory is another database on each connection: {choices}")
    return url
