"""A subscriber's store as domain code reaches it: inside a handler, a transaction, or neither."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from haspassed import host
from haspassed.recurrence import to_datetime
from haspassed.stores import StoreSetting, check_prefix, make_store
from haspassed.stores.interface import Db, Store
from haspassed.stores.records import Cancel, Entry, Start
from haspassed.subscriber.runs import as_changed, current_run


class Keeper:
    def __init__(
        self, subscriber: str, setting: "StoreSetting | None", prefix: str, simulated: bool | None
    ) -> None:
        self.subscriber = subscriber
        self.prefix = check_prefix(prefix)
        self.simulated_setting = simulated
        self.lent: Store | None = None  # a fake clock's store, in place of its own
        self._setting = setting
        self._own: Store | None = None
        self._own_is_real = False

    @property
    def store(self) -> Store:
        if self.lent:
            return self.lent
        if self._setting is None:
            raise ValueError(
                f"subscriber {self.subscriber!r} has no store: give it a database, such as "
                f'store="sqlite:///{self.subscriber}.db" or "postgresql://...", '
                'or store="memory://" to forget everything when the process ends'
            )
        self._own = self._own or make_store(self._setting, self.prefix)
        return self._own

    @property
    def simulated(self) -> bool:
        if self.simulated_setting is not None:
            return self.simulated_setting
        value = os.environ.get("HASPASSED_SIMULATED", "").strip().lower()
        if value not in _YES + _NO:
            raise ValueError(f"HASPASSED_SIMULATED is {value!r}: write true or false")
        return value in _YES

    @contextmanager
    def borrow(self, store: Store) -> Iterator[None]:
        if self.lent:
            raise RuntimeError(
                f"subscriber {self.subscriber!r} already follows a FakeClock: leave that first"
            )
        self.lent = store
        try:
            yield
        finally:
            self.lent = None

    async def now(self, db: "Db | None" = None) -> datetime:
        if run := current_run():
            return to_datetime(run.instant)
        if self.lent or not self._own_is_real:
            progress = await self.store.read(lambda view: view.progress(self.subscriber), db)
            if progress.simulated if progress else self.simulated:
                if progress is None or progress.reached is None:
                    raise RuntimeError(
                        f"the time of {self.subscriber!r} has not begun: "
                        "it is simulated, and has heard no fake clock"
                    )
                return to_datetime(progress.reached)
            self._own_is_real = progress is not None
        return datetime.fromtimestamp(host.now(), UTC)

    async def write(self, change: Start | Cancel, db: "Db | None") -> None:
        run, store = current_run(), self.store
        if run is None or run.place != store.place or db not in (None, run.db):
            await store.write([change], db)
            if run and (change.subscriber, change.name) == (run.subscriber, run.name):
                run.changed_own_keys = True
            return
        if db is not None:
            from haspassed.stores.callers import on_outcome

            await on_outcome(db, undone=lambda: run.withdraw(change))
        run.calls.append(change)

    async def entry(self, name: str, key: str, db: "Db | None") -> Entry | None:
        run, store = current_run(), self.store
        entry = await store.read(lambda view: view.entry(self.subscriber, name, key), db)
        if run is None or run.work is None or run.place != store.place:
            return entry
        return as_changed(entry, run.work.done() + run.calls, self.subscriber, name, key)


_YES = ("1", "true", "t", "yes", "y", "on")
_NO = ("", "0", "false", "f", "no", "n", "off")
