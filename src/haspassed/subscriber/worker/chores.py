"""What a worker does once a second, apart from its steps. Each chore does a bounded amount at a time."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from time import monotonic

from haspassed.leaps import LEAP
from haspassed.stores.records import NEVER, Look, Named, Ranks, rank_key
from haspassed.stores.store import LOCK_PATIENCE, Transaction
from haspassed.subscriber.events.inbox import REMEMBERED, adopt_unhandled
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.keys.calendars import Known, count_again, free_keys
from haspassed.subscriber.ticks import wrong_time
from haspassed.subscriber.ticks.deploys import Deployed, reschedule
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink
from haspassed.subscriber.worker.slots import Slots

log = logging.getLogger("haspassed.subscriber")

EVERY = 1.0
RARELY = 60  # seconds
AT_ONCE = 2000
CALENDARS_AT_ONCE = 500
_DAY = 86400


class Chores:
    def __init__(
        self, declared: Declared, link: StoreLink, time: Time, slots: Slots, wake: Callable[[], object]
    ) -> None:
        self.due_at = monotonic() + EVERY
        self.ticks_run: set[str] = set()  # the tick handlers whose history has grown
        self._declared = declared
        self._link = link
        self._time = time
        self._slots = slots
        self._wake = wake
        self._sweep_from = ""  # a subject
        self._recount_after = ""  # a calendar
        self._pruned_through = -NEVER, 0
        self._pruned_at = self._began_pruning_at = -math.inf  # on the subscriber's time line
        self._repair_at, self._times_seen = 0.0, (0.0, 0)
        self._ahead: dict[str, str] = {}

    async def do(self, deployed: Deployed, look: Look | None) -> None:
        link, has_blocked = self._link, bool(look and look.has_blocked)
        try:
            self._slots.report_long_runs()
            await self._find_lock_waits()
            changed = not self._time.is_simulated and await self._repair_wrong_time()
            if deployed.handlers.ticks:
                changed |= await link.work(
                    lambda tx: reschedule(tx, self._declared, deployed, self._time.through), "each"
                )
            changed |= await adopt_unhandled(link, deployed.handlers)
            if look and look.has_calendars:
                changed |= await self._recount()
            if changed | (has_blocked and await link.work(partial(self._sweep, deployed.ranks), "each")):
                self._wake()
            await self._prune()
            await link.store.trim()
        finally:
            self.due_at = monotonic() + EVERY

    def sweep_all(self, ranks: Ranks, tx: Transaction) -> bool:
        self._sweep_from = ""
        woken = self._sweep(ranks, tx)
        while self._sweep_from:
            woken |= self._sweep(ranks, tx)
        return woken

    def _sweep(self, ranks: Ranks, tx: Transaction) -> bool:
        """Unblock rows that no write has unblocked, as when the handler that blocked them was paused."""
        rows = tx.blocked(ranks, self._sweep_from, AT_ONCE)
        self._sweep_from = f"{rows[-1].subject}\x01" if len(rows) == AT_ONCE else ""  # just after it
        if free := [
            row[:2] for row in rows if row.by_name is None or rank_key(row.kind, row.name) not in ranks
        ]:
            tx.unblock(free)
        return any(row.by_name is None for row in rows)

    async def _recount(self) -> bool:
        """Recalculate the keys that `set_calendar` could not update, for the next batch of calendars."""

        def find(tx: Transaction) -> list[Named]:
            revisions = tx.revisions(self._recount_after, CALENDARS_AT_ONCE)
            stored = {name: each for name, each in revisions.items() if name not in self._declared.calendars}
            stale = tx.counted_otherwise(stored, AT_ONCE)
            self._recount_after = max(revisions) if len(revisions) == CALENDARS_AT_ONCE else ""
            return stale

        def recount(tx: Transaction) -> int:
            rows, known = free_keys(tx, stale), Known(self._declared.calendars)
            with suppress(ValueError):  # a later release has stored one of the calendars
                return count_again(tx, rows, known.read(tx, rows), int(self._time.now()))
            return 0

        stale = await self._link.work(find, "each")
        return bool(stale and await self._link.work(recount))

    async def _find_lock_waits(self) -> None:
        """Find the runs whose countdown calls wait for a lock, and let later work start without them."""
        for attempt in list(self._slots.attempts):
            since, named = attempt.run.calling_since, attempt.work.rows[0].named
            if since is None or attempt.is_locked_out or monotonic() < since + LOCK_PATIENCE:
                continue
            if self._slots.may_mark_stuck(attempt) and await self._link.work(
                methodcaller("is_waiting", named), "each"
            ):
                await attempt.wait_for_a_lock()

    async def _repair_wrong_time(self) -> bool:
        """Repair the times that a wrong host clock has stored. Check each minute, and when time goes back."""
        (then, reached_then), now, reached = self._times_seen, self._time.now(), self._time.reached or 0
        self._times_seen = now, reached
        if now > then - LEAP and reached >= reached_then and monotonic() < self._repair_at:
            return False

        def repair(tx: Transaction) -> bool:
            """Read the time after taking the lock, since the store may have been down for a long time."""
            progress = tx.progress(lock=True)
            latest = max(int(self._time.now()), (progress and progress.reached) or 0)
            return wrong_time.repair(tx, self._declared, latest)

        changed = await self._link.work(repair)
        self._repair_at = 0 if changed else monotonic() + RARELY
        ahead = await self._link.work(
            lambda tx: wrong_time.run_ahead(tx, self._declared, int(self._time.now())), "each"
        )
        for name in sorted(ahead.keys() - self._ahead.keys()):
            log.error("%s", ahead[name])
        self._ahead = ahead
        return changed

    async def _prune(self) -> None:
        """Delete old history and event ids.

        Each minute this continues from where it stopped. Each day it starts over, to recheck the rows it
        kept.
        """
        now, ticks_run = min(int(self._time.now()), self._time.through), self.ticks_run
        if abs(now - self._pruned_at) < RARELY:
            return
        if abs(now - self._began_pruning_at) >= _DAY:
            self._began_pruning_at, self._pruned_through = now, (-NEVER, 0)

        def prune(tx: Transaction) -> bool:
            for name in ticks_run:
                tx.cap(name, self._declared.kept_runs)
            seen = tx.prune(now - self._declared.history, self._pruned_through, AT_ONCE)
            self._pruned_through = seen[-1] if seen else self._pruned_through
            return max(len(seen), tx.forget(now - REMEMBERED + 1, AT_ONCE)) < AT_ONCE

        self.ticks_run = set()
        if await self._link.work(prune, "each"):
            self._pruned_at = now
