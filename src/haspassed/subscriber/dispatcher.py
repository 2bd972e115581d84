"""Runs the work that a subscriber is owed. The real clock and the fake one both drive this."""

import asyncio
import logging
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any

from haspassed.host import Now
from haspassed.signals import is_cancelling
from haspassed.stores.interface import Store, View
from haspassed.stores.records import Change, Conflict, Failure, Follow, Move, Reach, Retry, TakeOver
from haspassed.subscriber.agenda import Agenda
from haspassed.subscriber.calling import Overran, call_within_timeout, start_thread, wait_for_thread
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.history import History, Totals, describe_error
from haspassed.subscriber.runs import CURRENT, FAILED, TERMINATED, Run
from haspassed.subscriber.terms import corrected
from haspassed.subscriber.work import Firing, Work

log = logging.getLogger("haspassed.subscriber")

FIRST_BACKOFF = 1.0
LONGEST_BACKOFF = 300.0
# Work that never waits must still let heartbeats and cancellation through.
YIELD_EVERY = 0.02
# A commit costs more than a quick handler with no `db`. Its effects are at least once in any case, so its
# keys of one instant are read ahead and share a commit, for this many seconds at a time.
STREAK = 0.01


class Dispatcher:
    def __init__(
        self, declared: Declared, store: Store, totals: defaultdict[str, Totals], now: Now, *, simulated: bool
    ) -> None:
        self.declared = declared
        self.name = declared.subscriber
        self.simulated = simulated
        self.reached: int | None = None
        self.paused = False  # stops `work` after the run in hand
        self.runs = 0
        self.last_error: BaseException | None = None
        self.history = History(self.name, store, totals)
        self._store = store
        self._now = now
        self._agenda: Agenda | None = None
        self._overrunning: dict[tuple[str, str | None], Future[Any]] = {}
        self._started = 0  # the version of `declared` whose handlers all have positions
        self._yielded = 0.0
        self._quick: set[str] = set()
        self._streak = 0, 0.0  # the store's writes when the keys were read, and when to stop

    async def open(self) -> list[str]:
        """Check the store and start new handlers. Gives the names that have state and no handler."""
        # Nothing is written that need not be: it would wait for a lock held by the replica at work.
        while not (progress := await self._store.read(lambda view: view.progress(self.name))):
            await self._store.write([Follow(self.name, self.simulated)])
        if progress.simulated != self.simulated:
            fix = "set simulated=True, or use" if progress.simulated else "leave simulated off, or use"
            kind = "a fake" if progress.simulated else "the real"
            raise ValueError(
                f"the store of {self.name!r} follows {kind} clock, for good: {fix} another store"
            )
        self.reached = progress.reached
        await self._start_new_handlers()
        stored = await self._store.read(lambda view: {*view.positions(self.name), *view.tally(self.name, 0)})
        return sorted(stored - set(self.declared.names))

    async def take_over(self) -> None:
        """Become the replica that works."""
        await self._store.write([TakeOver(self.name)])
        await self.history.take_over()
        self.forget()

    def forget(self) -> None:
        """Read the store afresh before the next work."""
        self._agenda = None

    async def hear(self, instant: int) -> None:
        """Time has reached an instant. Once this returns, the message that said so may be lost."""
        if self.reached is None:
            await self._store.write([Reach(self.name, instant), *await self._new_positions(instant)])
        elif instant > self.reached:
            await self._store.write([Reach(self.name, instant)])
        if self.reached is None or instant > self.reached:
            self.reached = instant

    async def retry_now(self) -> None:
        agenda = self._agenda or await self._load()
        if agenda and (names := {work.handler.name for work, _ in agenda.failed()}):
            await self._store.write([Retry(self.name, name) for name in names])
            self.forget()

    async def work(self) -> Agenda | None:
        """Run all that is owed. Gives what is left; None before time has begun.

        What fails on the way is not retried before the next call, so that this one ends.
        """
        began = self._now()
        if (agenda := self._agenda) and agenda.version != self.declared.version:
            self.forget()
        elif agenda and agenda.has_countdowns:
            await self._store.read(agenda.look)
        while (agenda := self._agenda or await self._load()) and self.reached is not None and not self.paused:
            work = agenda.choose(self.reached, began)
            if work is None:
                break
            try:
                await (self._fire(agenda, work) if isinstance(work, Firing) else self._run(agenda, work))
            except Conflict:
                self.forget()
            except BaseException:
                self.forget()
                raise
        return agenda

    async def _new_positions(self, start: int) -> list[Change]:
        stored = await self._store.read(lambda view: view.positions(self.name))
        new = (handler for handler in self.declared.ticks if handler.name not in stored)
        return [Move(self.name, handler.name, None, handler.position_at(start)) for handler in new]

    async def _start_new_handlers(self) -> None:
        version, start = self.declared.version, self.reached if self.simulated else int(self._now())
        if start is not None and (positions := await self._new_positions(start)):
            await self._store.write(positions)
        self._started = version

    async def _load(self) -> Agenda | None:
        def load(view: View) -> tuple[int | None, Agenda | None]:
            progress, positions = view.progress(self.name), view.positions(self.name)
            if progress and progress.reached is None:
                return None, None
            if not progress or any(handler.name not in positions for handler in self.declared.ticks):
                raise LookupError(
                    f"the rows of {self.name!r} are gone: restore them, or restart to begin anew"
                )
            agenda = Agenda(self.declared, positions, self.simulated)
            agenda.look(view)
            return progress.reached, agenda

        if self._started != self.declared.version:
            await self._start_new_handlers()
        reached, self._agenda = await self._store.read(load)
        if reached is not None and (self.reached is None or reached > self.reached):
            self.reached = reached
        return self._agenda

    async def _fire(self, agenda: Agenda, first: Firing) -> None:
        firing: Firing | None = first
        if not first.failure and (first.handler.batch or first.handler.name in self._quick):
            writes = self._store.writes
            firing = await self._store.read(lambda view: agenda.fill(view, first))
            self._streak = writes, monotonic() + STREAK
        if firing is None:
            return
        if any(map(corrected, {entry for _, entry in [*firing.entries, *firing.later]})):
            whole = Firing(self.name, firing.handler, [*firing.entries, *firing.later])
            await self._store.write(whole.replaced(lambda entry: corrected(entry) or entry), then=agenda.look)
            return
        while await self._run(agenda, firing):
            firing = firing.next_in_streak()

    async def _run(self, agenda: Agenda, work: Work) -> bool:
        """One attempt. True when its commit is left to the next key of a streak."""
        now = self._now()
        if work.failure and self._is_overrunning(work):
            await self._store.write(work.failed(work.failure._replace(retry_at=now + FIRST_BACKOFF)))
            self.forget()
            return False
        began = monotonic()
        if began - self._yielded > YIELD_EVERY:
            self._yielded = began
            await asyncio.sleep(0)
        self.runs += 1
        run = Run(self.name, self._store.place, work, now)
        try:
            if self.history.begin(run, began):
                await self.history.write()
            error = await self._call(agenda, work, run)
            if error is None and not work.handler.takes_db:
                if isinstance(work, Firing) and self._streak_goes_on(work, run, began):
                    return True
                try:
                    await self._store.write(work.done() + run.calls, then=agenda.look)
                except Conflict:
                    await self._commit_the_rest(work, run)
        except BaseException as interruption:
            run.status = FAILED
            if isinstance(interruption, Conflict):
                run.error = "the work was cancelled, restarted or done elsewhere, so nothing was committed"
                log.warning("%s: %s", run, run.error)
            else:
                run.error = describe_error(interruption)
            raise
        finally:
            self.history.end(run, monotonic() - began)
        if error is not None:
            await self._fail(agenda, work, run, error)
        elif isinstance(work, Firing):
            agenda.grow_batch(work.handler)
        else:
            work.committed()
        return False

    def _streak_goes_on(self, firing: Firing, run: Run, began: float) -> bool:
        """Whether the keys that were read ahead can still be trusted."""
        now, (writes, ends) = monotonic(), self._streak
        (self._quick.add if now - began < STREAK / 4 else self._quick.discard)(run.name)
        return (
            bool(firing.later)
            and now < ends
            and writes == self._store.writes
            and not (run.calls or self.paused)
        )

    async def _call(self, agenda: Agenda, work: Work, run: Run) -> BaseException | None:
        """Call the handler, and commit if it takes `db`. Gives its error; the store's are raised."""
        handler, argument = work.handler, work.argument()
        transaction, thread, keywords = None, None, {}
        if handler.takes_db:
            transaction = await self._store.begin(self.name, work.done(), asynchronous=handler.is_async)
            run.db = keywords["db"] = transaction.db
        token = CURRENT.set(run)
        try:
            if not handler.is_async:
                thread = start_thread(handler, argument, keywords)
                await wait_for_thread(handler, thread)
            elif handler.timeout is None:
                await handler.function(argument, **keywords)
            else:
                await call_within_timeout(handler, argument, keywords, transaction)
            if committing := transaction:
                transaction = None
                await committing.commit(run.succeed, agenda.look)  # fails for what the handler wrote
            run.succeed()
        except BaseException as error:
            run.status = TERMINATED if isinstance(error, Overran) else FAILED
            running = thread if thread and not thread.done() else None
            if running:
                self._overrunning.update({(handler.name, key): running for key in work.keys})
            if transaction:
                await transaction.rollback(running)
            if _is_interruption(error):
                raise
            run.error = describe_error(error)
            return error
        finally:
            CURRENT.reset(token)
        return None

    async def _commit_the_rest(self, work: Work, run: Run) -> None:
        """A key was cancelled or restarted while handlers ran. The other keys need not run again."""
        if not isinstance(work, Firing):
            raise Conflict
        for keyed in [*work.earlier, *([] if run.calls and not run.changed_own_keys else work.entries)]:
            with suppress(Conflict):
                await self._store.write(Firing(self.name, work.handler, [keyed]).done())
        if run.calls:
            progress = [] if run.changed_own_keys else Firing(self.name, work.handler, work.entries).done()
            await self._store.write(progress + run.calls)
        self.forget()

    async def _fail(self, agenda: Agenda, work: Work, run: Run, error: BaseException) -> None:
        if isinstance(work, Firing) and len(work.keys) > 1 and run.status == FAILED:
            log.warning("%s failed (%r); halving the batch to find the key", run, error)
            agenda.halve_batch(work)
            return await self._store.read(agenda.look)
        self.last_error = error
        delay = min(FIRST_BACKOFF * 2 ** min(run.attempt - 1, 20), LONGEST_BACKOFF)
        log.error("%s failed, and is retried in %g s", run, delay, exc_info=error)
        changes = work.failed(Failure(run.instant, run.attempt, self._now() + delay, run.error or ""))
        if isinstance(work, Firing):
            agenda.expect_failed_keys(run.name)
            await self._store.write(changes, then=agenda.look)
        else:
            await self._store.write(changes)
            self.forget()
        return None

    def _is_overrunning(self, work: Work) -> bool:
        self._overrunning = {key: thread for key, thread in self._overrunning.items() if not thread.done()}
        return (work.handler.name, work.keys[0]) in self._overrunning


def _is_interruption(error: BaseException) -> bool:
    """Whether to stop, as against count a failure. A handler's stray exit or cancellation is a failure."""
    if isinstance(error, asyncio.CancelledError):
        return is_cancelling()
    return not isinstance(error, Exception | SystemExit)
