"""The store on SQLite or PostgreSQL."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from haspassed.stores import StoreSetting
from haspassed.stores.callers import on_outcome, with_connection
from haspassed.stores.engines import Engines, begin_briefly, commit_each_statement, place_of
from haspassed.stores.interface import BLOCKING, Db, Result, Transaction, View
from haspassed.stores.memory import MemoryState
from haspassed.stores.records import Change, Move, Record, Take
from haspassed.stores.schema import Tables
from haspassed.stores.sql_state import SqlState, is_one_statement
from haspassed.stores.statements import Statements
from haspassed.stores.transactions import SqlTransaction


class SqlStore:
    def __init__(self, setting: StoreSetting, prefix: str, *, scratch: bool = False) -> None:
        self._engines = Engines(setting, durable=not scratch)
        self._tables = Tables(prefix)
        self._statements = Statements(self._tables, self._engines.dialect)
        self._scratch = scratch
        self._exists = False
        self.writes = 0
        self.place: Hashable = (self._engines.place, prefix)

    async def read(self, query: Callable[[View], Result], db: "Db | None" = None) -> Result:
        def ask(connection: sa.Connection) -> Result:
            if self._exists or self._tables.exist(connection):
                return query(SqlState(connection, self._statements))
            return query(MemoryState())

        def ask_alone(connection: sa.Connection) -> Result:
            commit_each_statement(connection)
            return ask(connection)

        if not self._exists:
            self._exists = await self._connected(self._tables.exist)
        if db is not None and not await self._is_elsewhere(db):
            return await with_connection(db, ask)
        return await self._connected(ask_alone)

    async def write(
        self, changes: Sequence[Change], db: "Db | None" = None, then: Callable[[View], Any] | None = None
    ) -> Any:
        def apply(connection: sa.Connection) -> Any:
            state = SqlState(connection, self._statements)
            state.apply(changes)
            return then(state) if then else None

        def transact(connection: sa.Connection) -> Any:
            if is_one_statement(changes):
                commit_each_statement(connection)
            else:
                begin_briefly(connection)
                # A process that freezes within a statement, as in psycopg's pipeline, is never timed out.
                if changes and isinstance(changes[0], Move | Take | Record):  # a replica's work
                    SqlState(connection, self._statements).mark(changes[0].subscriber)
            answer = apply(connection)
            connection.commit()
            return answer

        self.writes += 1
        if db is None:
            await self._create()
            return await self._connected(transact)
        if await self._is_elsewhere(db):
            await self._create()
            return await on_outcome(db, committed=lambda: self._inline(transact))
        await self._create(db)
        return await with_connection(db, apply)

    async def begin(self, subscriber: str, claim: Sequence[Change], *, asynchronous: bool) -> Transaction:
        await self._create()
        engine = self._engines.asynchronous if asynchronous else self._engines.blocking
        return await SqlTransaction.begin(engine, self._statements, subscriber, claim)

    async def close(self) -> None:
        await self._engines.close()

    async def _create(self, db: "Db | None" = None) -> None:
        def upgrade(connection: sa.Connection) -> None:
            begin_briefly(connection)
            self._tables.upgrade(connection)

        def upgrade_and_commit(connection: sa.Connection) -> None:
            upgrade(connection)
            connection.commit()

        self._exists = self._exists or await self._connected(self._tables.exist)
        if self._exists:
            return
        if db is not None and self._engines.dialect == "sqlite":
            # The caller may hold the file's only write lock, and may yet roll the tables back.
            await with_connection(db, upgrade)
        else:
            await self._connected(upgrade_and_commit)
            self._exists = True

    async def _is_elsewhere(self, db: Db) -> bool:
        """Only under a fake clock may it be: an application goes on passing sessions on its own database."""
        url = await with_connection(db, lambda connection: connection.engine.url)
        dialect = url.get_backend_name()
        # Many URLs reach one PostgreSQL database. A wrong one gives an error, for it lacks the tables.
        if dialect == self._engines.dialect and (dialect != "sqlite" or place_of(url) == self._engines.place):
            return False
        if not self._scratch:
            raise ValueError(
                f"db= is on {url.set(query={})}, which is not the database of the subscriber's store"
            )
        return True

    async def _connected(self, action: Callable[[sa.Connection], Result]) -> Result:
        """A pooled connection may have died. Every change is safe to make twice, and a ping costs more."""
        try:
            return await self._once(action)
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
        return await self._once(action)

    async def _once(self, action: Callable[[sa.Connection], Result]) -> Result:
        if BLOCKING.get():
            return self._inline(action)
        if isinstance(self._engines.given, AsyncEngine):
            async with self._engines.given.connect() as connection:
                return await connection.run_sync(action)
        return await asyncio.to_thread(self._inline, action)

    def _inline(self, action: Callable[[sa.Connection], Result]) -> Result:
        with self._engines.blocking.connect() as connection:
            return action(connection)
