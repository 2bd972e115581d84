"""The engines of a store, from a URL or from the one that the application gave."""

import os
import re
import sqlite3
from collections import defaultdict
from typing import Any, Literal
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.util import greenlet_spawn

from haspassed.stores import StoreSetting
from haspassed.stores.transactions import limit_pings

# Handlers have pools of their own, so that they cannot take the connection that a heartbeat needs.
Use = Literal["calls", "plain handlers", "async handlers"]

_DRIVERS = {"sqlite": ("pysqlite", "aiosqlite"), "postgresql": ("psycopg", "psycopg")}
CONNECT_OPTIONS: dict[str, dict[str, int | None]] = {
    "sqlite": {"timeout": 30},
    "postgresql": {
        "connect_timeout": 10,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
        "prepare_threshold": None,  # behind a pooler, another process's statement can have the same name
    },
}
# Of a pool that was given: for the heartbeat, for claims, and for the ordered handler.
RESERVED = 3
_OLDEST_SQLITE = (3, 30)  # the first with FILTER on an aggregate


class Surplus:
    """Tells when a pool has had more idle connections than it needs, for many looks in a row."""

    KEPT, LOOKS = 2, 15

    def __init__(self) -> None:
        self._looks = 0

    def has_lasted(self, idle: int) -> bool:
        self._looks = self._looks % self.LOOKS + 1 if idle > self.KEPT else 0
        return self._looks == self.LOOKS


class Engines:
    def __init__(self, setting: StoreSetting, *, durable: bool = True) -> None:
        self.given = setting if isinstance(setting, sa.Engine | AsyncEngine) else None
        self._url = url = _parse(setting.url if isinstance(setting, sa.Engine | AsyncEngine) else setting)
        self._durable = durable
        self._made: dict[Use, Any] = {}
        self._surplus: defaultdict[Use, Surplus] = defaultdict(Surplus)
        self.dialect = url.get_backend_name()
        self.place = place_of(url)
        self.schemas = self.given and self.given.get_execution_options().get("schema_translate_map")
        if self.given and self.dialect == "postgresql":
            limit_pings(self.given.dialect)
        _ALL.add(self)

    def get(self, use: Use) -> Any:
        if self._is_given(use):
            return self.given
        return self._made.get(use) or self._made.setdefault(use, self._create(use == "async handlers"))

    def room(self, use: Use) -> int | None:
        """How many concurrent handlers can have a connection at once."""
        if self.dialect == "sqlite":
            return 1  # it has one writer
        pool = self.get(use).pool if self._is_given(use) else None
        if isinstance(pool, sa.QueuePool) and pool.size() and pool._max_overflow >= 0:
            return max(1, pool.size() + pool._max_overflow - RESERVED)
        return None

    async def trim(self) -> None:
        for use, engine in list(self._made.items()):
            if isinstance(engine.pool, sa.QueuePool) and self._surplus[use].has_lasted(
                engine.pool.checkedin()
            ):
                await greenlet_spawn(engine.pool.dispose)  # it closes only those that are idle

    async def close(self) -> None:
        """Close the pools made here. One that was given is its owner's to close."""
        for engine in list(self._made.values()):
            await engine.dispose() if isinstance(engine, AsyncEngine) else engine.dispose()

    def leave_to_parent(self) -> None:
        for engine in filter(None, [self.given, *self._made.values()]):
            getattr(engine, "sync_engine", engine).dispose(close=False)

    def _is_given(self, use: Use) -> bool:
        return isinstance(self.given, AsyncEngine if use == "async handlers" else sa.Engine)

    def _create(self, asynchronous: bool) -> Any:
        url = self._url.set(drivername=f"{self.dialect}+{_DRIVERS[self.dialect][asynchronous]}")
        if "ssl" in url.query:  # asyncpg's word
            url = url.update_query_dict({"sslmode": str(url.query["ssl"])})
        url = url.difference_update_query(["ssl", "prepared_statement_cache_size"])
        options: dict[str, Any] = {"pool_size": 0, "pool_use_lifo": True}  # as many as are needed at once
        if asynchronous and self.dialect == "sqlite":
            options = {"poolclass": sa.NullPool}  # a pooled connection is a thread, which outlives its loop
        if self.schemas:
            options["execution_options"] = {"schema_translate_map": self.schemas}
        defaults = {
            name: value for name, value in CONNECT_OPTIONS[self.dialect].items() if name not in url.query
        }
        create: Any = create_async_engine if asynchronous else sa.create_engine
        try:
            engine = create(url, connect_args=defaults, **options)
        except ImportError:
            raise ValueError(
                "a PostgreSQL store needs psycopg: install haspassed's `postgres` extra"
            ) from None
        if not self._durable:
            sa.event.listen(getattr(engine, "sync_engine", engine), "connect", _skip_syncing)
        return engine


_ALL: WeakSet[Engines] = WeakSet()


def _after_fork() -> None:
    for engines in _ALL:
        engines.leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)


def _skip_syncing(connection: Any, _: object) -> None:
    connection.cursor().execute("PRAGMA synchronous = OFF")


def place_of(url: sa.URL) -> tuple[object, ...]:
    if url.get_backend_name() == "sqlite":
        return ("sqlite", os.path.realpath(url.database or ""))
    return (url.username, url.host, url.port, url.database, *url.query.items())


def _with_hosts_in_query(text: str) -> str | sa.URL:
    """libpq takes several hosts with commas between them, and SQLAlchemy takes them as `host=`."""
    found = re.fullmatch(r"([^/]+//(?:[^/]*@)?)([^/@?]+,[^/@?]+)(.*)", text)
    if not found:
        return text
    return sa.make_url(found[1] + found[3]).update_query_dict({"host": found[2].split(",")})


def _parse(setting: str | sa.URL) -> sa.URL:
    choices = 'use "sqlite:///file.db", "postgresql://user:password@host/database" or "memory://"'
    try:
        url = sa.make_url(_with_hosts_in_query(setting.strip()) if isinstance(setting, str) else setting)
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
    if backend == "sqlite" and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed, found = (".".join(map(str, each)) for each in (_OLDEST_SQLITE, sqlite3.sqlite_version_info))
        raise ValueError(
            f"a store needs SQLite {needed} or later, and this Python has {found}: "
            "upgrade it, or use PostgreSQL"
        )
    return url
