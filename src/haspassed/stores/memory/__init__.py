"""A store that lasts as long as the process."""

import threading
from collections.abc import Hashable
from typing import NoReturn

from haspassed.stores.memory.rows import MemoryTransaction
from haspassed.stores.store import Action, Commit, Db, Result

__all__ = ["MemoryStore", "MemoryTransaction"]


class MemoryStore:
    is_ambient = has_one_writer = False
    errors: tuple[type[Exception], ...] = ()

    def __init__(self) -> None:
        self.place: Hashable = id(self)
        self._of = MemoryTransaction("").of
        self._lock = threading.Lock()

    def room(self, *, asynchronous: bool) -> None:
        return None

    async def locate(self) -> None:
        pass

    async def migrate(self) -> bool:
        return False

    async def read(self, subscriber: str, query: Action[Result], db: "Db | None" = None) -> Result:
        return self._apply(subscriber, query)

    def glance(self, subscriber: str, query: Action[Result]) -> Result:
        return self._apply(subscriber, query)

    async def snapshot(self, subscriber: str, query: Action[Result]) -> Result:
        return self._apply(subscriber, query)

    async def write(self, subscriber: str, change: Action[object], db: "Db | None" = None) -> None:
        if db is None:
            self._apply(subscriber, change)
        else:
            from haspassed.stores.callers import on_outcome

            await on_outcome(db, committed=lambda: self._apply(subscriber, change))

    async def work(
        self, subscriber: str, worker: int, action: Action[Result], commit: Commit, seconds: float = 10
    ) -> Result:
        return self._apply(subscriber, action)

    def session(self, subscriber: str, *, asynchronous: bool) -> NoReturn:
        raise TypeError("the memory store has no database")

    async def trim(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def _apply(self, subscriber: str, action: Action[Result]) -> Result:
        with self._lock:
            return action(self._of(subscriber))
