"""A store's SQLAlchemy engines, made from a URL or from the application's own engine."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.util import greenlet_spawn

from haspassed import forks
from haspassed.stores import StoreSetting
from haspassed.stores.store import Result
from haspassed.stores.transactions import limit_pings
from haspassed.stores.urls import parse, place_of
from haspassed.threads import WORKERS

# Handlers have pools of their own, so that they cannot take the connection that a heartbeat needs.
Use = Literal["calls", "plain handlers", "async handlers"]

_DRIVERS = {"sqlite": ("pysqlite", "aiosqlite"), "postgresql": ("psycopg", "psycopg")}
CONNECT_OPTIONS: dict[str, dict[str, object]] = {
    "sqlite": {"timeout": 30},
    "postgresql": {
        "client_encoding": "utf8",
        "connect_timeout": 10,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
        "prepare_threshold": None,  # behind a pooler, another process's statement can have the same name
    },
}
# Connections reserved in the application's pool: for the heartbeat, claims and the ordered handler.
RESERVED = 3
_CAN_BE_CUT_OFF = "psycopg", "psycopg2", "asyncpg"
SURROUNDINGS = "CAST(current_database() AS text), current_setting('search_path'), CAST(current_user AS text)"


class Surplus:
    """Detects that a pool has had more idle connections than it needs, for many checks in a row."""

    KEPT, LOOKS = 2, 15

    def __init__(self) -> None:
        self._looks = 0

    def has_lasted(self, idle: int) -> bool:
        self._looks = self._looks % self.LOOKS + 1 if idle > self.KEPT else 0
        return self._looks == self.LOOKS


class Engines:
    def __init__(self, setting: StoreSetting, *, durable: bool = True) -> None:
        self.given = setting if isinstance(setting, sa.Engine | AsyncEngine) else None
        self._url = url = parse(setting.url if isinstance(setting, sa.Engine | AsyncEngine) else setting)
        self._durable = durable
        self._made: dict[Use, Any] = {}
        self._surplus: defaultdict[Use, Surplus] = defaultdict(Surplus)
        self.dialect = url.get_backend_name()
        self.place = place_of(url)
        self.schemas = self.given and self.given.get_execution_options().get("schema_translate_map")
        self.surroundings: Sequence[str] = ()  # of the given engine's connections, once one was asked
        if self.given and self.dialect == "postgresql":
            if self.given.driver not in _CAN_BE_CUT_OFF:
                raise ValueError(
                    f"a store cannot use the driver {self.given.driver}, whose statements cannot be cut off: "
                    "give it a URL, or an engine of psycopg, psycopg2 or asyncpg"
                )
            limit_pings(self.given.dialect)
        if self.given:
            engine: Any = getattr(self.given, "sync_engine", self.given)
            engine.raw_connection = partial(_connect_in_this_process, engine)
        _ALL.add(self)

    def get(self, use: Use) -> Any:
        forks.notice()
        if self._is_given(use):
            return self.given
        return self._made.get(use) or self._made.setdefault(use, self._create(use == "async handlers"))

    def block_on_the_given(self, action: Callable[[sa.Connection], Result]) -> Result:
        """Run a blocking action with the application's async engine.

        That engine's connections belong to the application's loop, so this opens a new one, which is slow.
        """
        assert isinstance(self.given, AsyncEngine)
        engine = self.given.sync_engine

        def act(pool: sa.Pool) -> Result:
            try:
                with sa.Connection(engine, pool.connect()) as connection:
                    return action(connection)
            finally:
                pool.dispose()

        return WORKERS.submit(lambda: asyncio.run(greenlet_spawn(act, engine.pool.recreate()))).result()

    def room(self, use: Use) -> int | None:
        """Return how many concurrent handlers can have a connection at once, or None for no limit."""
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
        """Close the engines that were created here. The application closes its own engine."""
        forks.notice()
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
        if self.given and self.dialect == "postgresql":
            sa.event.listen(getattr(engine, "sync_engine", engine), "connect", self._match_the_given)
        return engine

    def _match_the_given(self, connection: Any, _: object) -> None:
        """Give a new connection the search path and role of the application's engine.

        The URL does not show that engine's `connect_args`, nor what its listeners set.
        """
        (database, *settings), cursor = self.surroundings, connection.cursor()
        cursor.execute(f"SELECT {SURROUNDINGS}")
        reached, *found = cursor.fetchone()
        if reached != database:
            raise ValueError(
                f"the store's engine is on the database {database!r}, and its URL alone leads to "
                f"{reached!r}: put the host and the database in the URL, which a second engine is made from"
            )
        for name, wanted, own in zip(("search_path", "role"), settings, found, strict=True):
            if wanted != own:
                cursor.execute("SELECT set_config(%s, %s, false)", [name, wanted])
        connection.commit()


_ALL: WeakSet[Engines] = WeakSet()


def _after_fork() -> None:
    for engines in _ALL:
        engines.leave_to_parent()


forks.after_a_fork(_after_fork)


def _connect_in_this_process(engine: sa.Engine) -> Any:
    """Check for a fork before connecting, so that a child never gets one of its parent's connections."""
    forks.notice()
    return type(engine).raw_connection(engine)


def _skip_syncing(connection: Any, _: object) -> None:
    connection.cursor().execute("PRAGMA synchronous = OFF")
