"""A handler's transaction: the `atomic()` block that its ORM writes share with its progress."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from django.db import connections

from haspassed.stores.django.connections import Pool, pool_of
from haspassed.stores.django.executing import Connection
from haspassed.stores.django.threads import as_the_orm_would, on_the_callers_thread
from haspassed.stores.django.transactions import Block
from haspassed.stores.sessions import CUT_OFF, CUTTING
from haspassed.stores.store import BLOCKING, Action, Db, Result, Transaction
from haspassed.stores.transactions import FIRST_ANSWER, LONGEST_CALL, on_a_live_connection
from haspassed.stores.watchdog import cancel, cut
from haspassed.threads import HANDLERS

log = logging.getLogger("haspassed.subscriber")


class DjangoSession:
    """A handler's transaction on Django. With no pool, it uses the connection of the running test."""

    db = None
    connection: Any = None  # a call joins the thread's transaction by itself

    def __init__(
        self, alias: str, pool: Pool | None, rows: Callable[[float, Connection], Transaction]
    ) -> None:
        self.has_committed = False
        self.hook_error: BaseException | None = None
        self._alias = alias
        self._pool = pool
        self._rows = rows
        self._connection: Connection = None
        self._driver: Any = None  # while its transaction is open
        self._is_cut_off = False
        self._executing = threading.RLock()
        self._ending = threading.Lock()
        self._stack = ExitStack()

    def in_thread(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        return HANDLERS.run(call) if self._pool else on_the_callers_thread(call)

    async def begin(self, first: Action[object]) -> None:
        pool = self._pool
        connection = self._stack.enter_context(pool.lend()) if pool else connections[self._alias]
        self._connection, self._block = connection, Block(connection, "handler")

        def start() -> None:
            self._driver = connection.connection
            first(self._rows(FIRST_ANSWER, connection))

        async def attempt() -> None:
            if pool:
                pool.connect(connection)
            self._block.begin(start)

        await on_a_live_connection(attempt)
        self._earlier_hooks = len(connection.run_on_commit)
        connection.execute_wrappers.insert(0, self._execute)

    async def commit(self, last: Action[object]) -> None:
        connection = self._connection
        if self._is_cut_off:
            raise TimeoutError(CUT_OFF)
        self._block.check()
        last(self._rows(LONGEST_CALL, connection))
        # Run the on_commit hooks here. Django would not run them inside a test's transaction, and would raise
        # their errors as if the commit had failed.
        hooks = self._take_hooks()
        self._block.commit(LONGEST_CALL)
        self.has_committed = True
        self._let_go()
        token = BLOCKING.set(False)  # a hook may run a loop of its own
        try:
            while hooks:
                try:
                    hooks.pop(0)()
                except (Exception, SystemExit) as error:
                    self.hook_error = self.hook_error or error
                    log.exception("an on_commit hook failed, and the work stays committed")
                hooks[:0] = self._take_hooks()
        finally:
            BLOCKING.reset(token)

    async def close(self) -> None:
        with self._stack:
            if self._connection:
                self._let_go()
                self._block.roll_back()

    async def cut_off(self) -> None:
        if self._driver is not None:
            self._is_cut_off = True
            if self._pool:
                await CUTTING.run(self._interrupt)

    def is_under(self, db: Db) -> bool:
        return False

    async def is_usable(self) -> bool:
        return await as_the_orm_would(lambda: connections[self._alias] is self._connection)

    def _execute(self, execute: Callable[..., Result], *arguments: Any) -> Result:
        with self._executing:
            if self._is_cut_off:
                raise TimeoutError(CUT_OFF)
            return execute(*arguments)

    def _interrupt(self) -> None:
        connection = self._connection
        with self._ending, suppress(Exception):  # it has closed already, or the database is out of reach
            if (driver := self._driver) is None:
                return
            if connection.vendor == "postgresql":
                with suppress(Exception):
                    cancel(driver)
                cut(driver)
            while not self._executing.acquire(timeout=0.05):
                if connection.vendor == "sqlite":
                    driver.interrupt()
            try:
                if connection.vendor == "sqlite":
                    driver.rollback()
                elif pool_of(connection):
                    connection.close()  # or a hung thread would keep its place in the pool
            finally:
                self._executing.release()

    def _let_go(self) -> None:
        with self._ending:
            self._driver = None
        with suppress(ValueError):
            self._connection.execute_wrappers.remove(self._execute)

    def _take_hooks(self) -> list[Callable[[], object]]:
        waiting, earlier = self._connection.run_on_commit, self._earlier_hooks
        hooks, waiting[earlier:] = waiting[earlier:], []
        return [hook for _, hook, _ in hooks]
