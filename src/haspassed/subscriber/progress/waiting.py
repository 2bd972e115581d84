"""Logging work that waits for other services, and no longer waiting for a publisher that has stalled."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from time import monotonic

from haspassed.recurrence import FIRST_INSTANT, format_instant
from haspassed.stores.records import NEVER, Look, Range
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.keys.firings import postponed
from haspassed.subscriber.progress.limits import Limits, Wait
from haspassed.subscriber.progress.stored import change_peers, read_peers, with_behind, without
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink

log = logging.getLogger("haspassed.subscriber")

PATIENCE = 30  # seconds to wait for a publisher that makes no progress
LOGGED_AFTER = 5
BRING_FORWARD_AFTER = 0.5
RETIRED_AFTER = 7 * 86400


def bring_forward(names: Iterable[str], before: int, through: int, tx: Transaction) -> bool:
    """Move due work that `Later` has put at or after `before` back to its original place in the order.

    The work at `before` may be waiting for just that work, which would then never start. Return whether any
    rows moved.
    """
    ranges = [Range(name, "postponed", 1000 * before, before=1000 * through + 1) for name in names]
    rows = [row for rows in tx.scan(ranges, "retry_at_ms", NEVER) for row in rows] if ranges else []
    changes = [(row, postponed(row, row.place, row.place)) for row in rows if row.place < before <= row.at]
    return bool(changes and tx.replace(changes))


def _in_words(wait: Wait) -> str:
    if wait.done_before == FIRST_INSTANT:
        return f"{wait.waits_for!r}, which has not reported its progress"
    return f"{wait.waits_for!r} to finish the work of {format_instant(wait.done_before)}"


class Waiting:
    def __init__(self, declared: Declared, link: StoreLink, time: Time) -> None:
        self._declared = declared
        self._link = link
        self._time = time
        self._stalled: tuple[int, float] | None = None  # how far the publishers have got, and since when
        self._waits: dict[str, tuple[float, float]] = {}  # by awaited name: since when, and when to log next
        self._behind: set[str] = set()

    async def note(self, look: Look, limits: Limits | None, *, is_listening: bool) -> bool:
        """Track what work is waiting for, after each step. Return True if some of it may now start."""
        waits = [wait for wait in limits.waits.values() if wait.waits_for] if limits else []
        if waits or self._waits:
            self._log(waits)
        if self._time.is_simulated:
            return False
        await self._track_stalled_publishers(read_peers(look.peers).behind)
        if not limits:
            return False
        reached, through = limits.in_step[0], self._time.through
        # While the broker is down no report can arrive, so the publishers are not to blame. Otherwise a stall
        # is timed even if no work waits here, since a receiver's `after=` may be waiting through this
        # service.
        if reached >= through or not is_listening:
            self._stalled = None
            return False
        if not self._stalled or self._stalled[0] != reached:
            self._stalled = reached, monotonic()
        if (age := monotonic() - self._stalled[1]) < PATIENCE:
            if not waits or age < BRING_FORWARD_AFTER:
                return False
            first, names = min(wait.at for wait in waits), self._declared.handlers.by_name
            return await self._link.work(partial(bring_forward, names, first, through), "each")
        slowest = [name for name, at in limits.of_publishers.items() if at == reached]
        await self._link.work(partial(change_peers, partial(with_behind, slowest, self._time.through)))
        self._stalled = None
        return True

    def _log(self, waits: Sequence[Wait]) -> None:
        """Log each wait after a few seconds, and again each time that its length has doubled."""
        now, earlier = monotonic(), self._waits
        self._waits = {}
        for wait in {wait.waits_for: wait for wait in reversed(waits)}.values():
            since, log_after = earlier.get(wait.waits_for, (now, LOGGED_AFTER))
            if now - since >= log_after:
                log.warning(
                    "%s/%s is due at %s, and has waited %.0f s for %s",
                    *(self._link.subscriber, wait.handler, format_instant(wait.at), now - since),
                    _in_words(wait),
                )
                log_after = 2 * (now - since)
            self._waits[wait.waits_for] = since, log_after

    async def _track_stalled_publishers(self, behind: dict[str, int]) -> None:
        name, before, self._behind = self._link.subscriber, self._behind, {*behind}
        for each in sorted(behind.keys() - before):
            log.warning(
                "%s does not wait for %r until it has caught up, as its progress stood still for %d s",
                *(name, each, PATIENCE),
            )
        for each in sorted(before - behind.keys()):
            log.info("%s waits for %r again, whenever that reports its progress", name, each)
        if retired := [each for each, since in behind.items() if since < self._time.through - RETIRED_AFTER]:
            await self._link.work(partial(change_peers, partial(without, retired)))
