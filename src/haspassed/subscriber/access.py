"""How application code reads and writes a subscriber's store, inside or outside a handler or transaction."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from time import monotonic

from haspassed import host
from haspassed.deadlines import Calendars
from haspassed.recurrence import to_datetime
from haspassed.stores import MEMORY, StoreSetting, check_prefix, make_store
from haspassed.stores.memory import MemoryStore, MemoryTransaction
from haspassed.stores.records import NEVER, SUCCESSFUL, subject_of
from haspassed.stores.store import BLOCKING, Db, Result, Store, Transaction, refuse_moved
from haspassed.subscriber.handlers import Handlers
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.run import IN_TRANSACTION, AnyCall, Call, Run, copy_of, current_run
from haspassed.subscriber.worker.calling import not_plain

log = logging.getLogger("haspassed.subscriber")

# Seconds. A call may wait for a handler in the same process, which may itself be waiting for that call.
WARN_AFTER = 5
LONGEST_WAIT = 600


class StoreAccess:
    def __init__(
        self, subscriber: str, setting: "StoreSetting | None", prefix: str, simulated: bool | None
    ) -> None:
        self.subscriber = subscriber
        self.prefix = check_prefix(prefix)
        self.simulated_setting = simulated
        self.lent: Store | None = None  # a fake clock's store, which replaces the subscriber's own
        self.setting = setting
        self._own: Store | None = None
        self._own_is_real = self._has_not_moved = False

    @property
    def store(self) -> Store:
        if self.lent:
            return self.lent
        if self.setting is None:
            raise ValueError(
                f"subscriber {self.subscriber!r} has no store: give it a database, such as "
                f'store="sqlite:///{self.subscriber}.db" or "postgresql://...", '
                'or store="memory://" to forget everything when the process ends'
            )
        self._own = self._own or make_store(self.setting, self.prefix)
        return self._own

    @property
    def simulated(self) -> bool:
        if self.simulated_setting is not None:
            return self.simulated_setting
        return is_yes("HASPASSED_SIMULATED", os.environ.get("HASPASSED_SIMULATED", ""))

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

    async def now(self, db: "Db | None" = None, *, actual: bool = False) -> datetime:
        """Return the time that countdowns count from.

        In a handler this is the instant of its work, except after a Retry's delay, when it is the actual
        time.
        """
        if not actual and (run := current_run(db)) and not run.work.counts_from_actual:
            return to_datetime(run.work.now)
        if self.lent or not self._own_is_real:
            progress = await self.store.read(self.subscriber, lambda tx: tx.progress(), db)
            refuse_moved(self.subscriber, progress)
            self._has_not_moved = not self.lent
            if progress.simulated if progress else self.simulated:
                if progress is None or progress.reached is None:
                    raise RuntimeError(
                        f"the time of {self.subscriber!r} has not begun: "
                        "it is simulated, and has heard no fake clock"
                    )
                return to_datetime(progress.reached)
            self._own_is_real = progress is not None
        return datetime.fromtimestamp(host.now(), UTC)

    async def write(self, call: AnyCall, db: "Db | None") -> None:
        """Apply a call to the store.

        In a handler the call commits with the run, unless `db` is some other transaction.
        """
        await self.store.locate()
        run = self.run(db)
        if run and (db is None or (run.session and run.session.is_under(db))):
            run.add(call)
            try:
                await self._join(run, db, None if db is None else call)
            except BaseException:
                run.withdraw(call)
                raise
            return
        if not (run or self.lent or self._has_not_moved):
            refuse_moved(
                self.subscriber, await self.store.read(self.subscriber, lambda tx: tx.progress(), db)
            )
            self._has_not_moved = True
        if run or (db is None and BLOCKING.get()):
            self._refuse_deadlock(call, run)
        if db is not None and not run:
            await self._let_this_loops_handlers_finish(call)
        await self.store.write(self.subscriber, call.apply, db)
        if run:
            run.changed_by_itself.update(run.own_keys_in(call))

    async def answer(self, call: Call[Result], db: "Db | None") -> Result:
        """Like `write`, but return the call's result.

        If the call has to wait for a commit, the result is predicted on an in-memory copy of its keys.
        """

        def foresee(run: Run | None, tx: Transaction) -> Result:
            names = [call.name] if call.name else tx.names() if call.keys else []
            wanted = [(name, key) for name in names for key in call.keys or ()]
            wanted += run.started_in(self.subscriber, call.group) if run else ()
            found = tx.find(wanted)
            if call.group is not None:
                found |= {row.named: row for row in tx.in_group(call.group, (-NEVER, "", ""), NEVER)}
            copy = run.foresee(self.subscriber, {*wanted, *found}, found, call) if run else copy_of(found)
            if call.known is not None:
                call.known.read(tx, found.values())
            return call.change(copy, call.keys or ())

        await self.write(call, db)
        return call.answers[-1] if call.answers else await self.read(foresee, db)

    async def read(self, query: Callable[[Run | None, Transaction], Result], db: "Db | None") -> Result:
        """Run a query on the store.

        In a handler whose transaction cannot be used from here, the query also receives the current run, so
        that it can take the run's uncommitted calls into account.
        """
        await self.store.locate()
        run = self.run(db)
        if run and run.session and (db is None or run.session.is_under(db)) and await self._join(run, db):
            db, run = db or run.session.connection, None
        return await self.store.read(self.subscriber, partial(query, run), db)

    async def look(
        self, name: str, key: str, db: "Db | None", *, state: bool = False, known: Known | None = None
    ) -> MemoryTransaction:
        """Return an in-memory copy of one key. In a handler, the copy includes the handler's changes so far.

        With `state`, the copy also shows whether the key is running or its handler is paused. The stored
        calendars that the key uses are read into `known`.
        """

        def read(run: Run | None, tx: Transaction) -> MemoryTransaction:
            found = tx.find(wanted := [(name, key)])
            copy = run.foresee(self.subscriber, wanted, found) if run else copy_of(found)
            if state:
                copy.hold(tx.claims([subject_of(key)], live=True))
                for each, handler in tx.handlers().items():
                    copy.put_handler(each, handler)
            if known is not None:
                known.read(tx, rows := copy.find(wanted).values()).read(copy, rows)
            return copy

        return await self.read(read, db)

    async def calendars(self, declared: Calendars, names: Iterable[object], db: "Db | None") -> Known:
        """Return the declared calendars and any stored calendars among `names`, as the caller sees them."""
        known = Known(declared)

        def read(run: Run | None, tx: Transaction) -> None:
            known.read(tx, (), stored)
            if run:
                known.read(run.foresee(self.subscriber, (), {}), (), stored)

        if stored := known.to_read(names):
            await self.read(read, db)
        return known

    def runs_here(self, name: str, key: str, db: "Db | None") -> bool:
        """Return whether the caller is the handler that is running this key."""
        run = self.run(db)
        return bool(
            run
            and run.subscriber == self.subscriber
            and any(row.named == (name, key) for row in run.work.rows)
        )

    def run(self, db: "Db | None") -> Run | None:
        """Return the caller's run, if there is one and it uses the same tables as this store."""
        run = current_run(db)
        return run if run and run.place == self.store.place else None

    async def _join(self, run: Run, db: "Db | None", with_db: AnyCall | None = None) -> bool:
        """Apply a run's waiting calls in its transaction. Return False if that cannot be used from here.

        Applying calls at once takes their locks in the order of the handler's code, as the application's own
        statements do. If the handler rolls its session back, the call `with_db` is dropped, and the other
        calls are applied again later.
        """
        if not run.session or (db is None and not await run.session.is_usable()):
            return False
        own = db or run.session.connection
        for call in run.waiting_calls():
            run.calling_since = monotonic()
            try:
                await self.store.write(self.subscriber, call.apply, own)
            finally:
                run.calling_since = None
            run.unapplied.discard(call)
            if own is not None:
                from haspassed.stores.callers import on_outcome

                await on_outcome(
                    own, undone=partial(run.withdraw if call is with_db else run.unapplied.add, call)
                )
        return True

    async def _let_this_loops_handlers_finish(self, call: AnyCall) -> None:
        """Wait until no handler on this event loop has locked the call's keys.

        Otherwise a sync session would wait for the lock on the very thread that the handler needs to commit.
        """
        deadline = monotonic() + LONGEST_WAIT
        while holders := [
            run
            for run in list(IN_TRANSACTION)
            if (run.thread, run.place) == (threading.get_ident(), self.store.place)
            and (run.status != SUCCESSFUL or not BLOCKING.get())  # a hook after its commit may call
            and run.locked_keys_in(call)
        ]:
            if BLOCKING.get() or monotonic() > deadline:
                raise RuntimeError(
                    f"the key is locked by its running handler on this event loop, {holders[0]}: "
                    "await the call without _sync, or try again later"
                )
            await asyncio.sleep(0.01)

    def _refuse_deadlock(self, call: AnyCall, caller: Run | None) -> None:
        """Raise if a handler in this process has locked the call's keys and may be waiting for the call.

        The database cannot detect this deadlock. Code outside any handler first waits for the lock.
        """
        for run in list(IN_TRANSACTION):
            if run.place != self.store.place or not run.unlocked or not (keys := run.locked_keys_in(call)):
                continue
            if run.status == SUCCESSFUL:  # its hooks run after its locks are released
                continue
            trouble = (
                f"key {keys[0]!r} is locked by its running handler in this process, {run}. If that "
                "handler is waiting for this call, it would wait for ever: pass its session as db=db"
            )
            if run is caller:
                raise RuntimeError(trouble)
            if not (caller or run.unlocked.wait(WARN_AFTER)):
                log.warning("%s", trouble)
                if not run.unlocked.wait(LONGEST_WAIT):
                    raise RuntimeError(trouble)


def check_handlers(handlers: Handlers, store: Store) -> None:
    """Raise ValueError if a handler cannot run on this store."""
    for handler in handlers.all:
        if handler.takes_db and isinstance(store, MemoryStore):
            raise ValueError(f"handler {handler.name!r} takes db, and {MEMORY} has none: use a SQL store")
        if handler.takes_db and store.is_ambient:
            raise ValueError(f"handler {handler.name!r} runs inside atomic(), and gets no db: leave that out")
        if store.is_ambient and any(each.is_async for each in handler.functions):
            raise ValueError(not_plain(handler.name))


def is_yes(name: str, written: object) -> bool:
    if (value := str(written).strip().lower()) not in _YES + _NO:
        raise ValueError(f"{name} is {value!r}: write true or false")
    return value in _YES


_YES = ("1", "true", "t", "yes", "y", "on")
_NO = ("", "0", "false", "f", "no", "n", "off")
