"""Recording that this worker is alive, and freeing the claims of dead workers."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from operator import methodcaller

from haspassed import host
from haspassed.stores.records import FAILED, LONGEST_SILENCE, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.keys.firings import is_running
from haspassed.subscriber.keys.retries import DEATH, after_death
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink, describe_trouble
from haspassed.subscriber.worker.recording import history_of

log = logging.getLogger("haspassed.subscriber")

INTERVAL = 1.0
LEASE = LONGEST_SILENCE  # heartbeats


class Heartbeat:
    """Writes this worker's heartbeats, and watches those of the other workers.

    A worker counts as dead when another has written LEASE heartbeats in a row and it has written none. No
    clocks are compared, so a database outage that affects all workers makes none of them dead.
    """

    def __init__(self, link: StoreLink, time: Time, cut_off: Callable[[], Awaitable[None]]) -> None:
        self._link = link
        self._time = time
        self._cut_off = cut_off
        self._others: dict[int, tuple[int, int]] = {}  # by worker: its beats, and ours since those changed

    async def run(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            await self._link.persist(self.beat)
            try:
                await self.rescue()
            except Exception as error:
                log.warning("a dead worker's claims are not free yet: %s", describe_trouble(error))

    async def beat(self) -> None:
        """Write a heartbeat, and count the beats that other workers have missed.

        If the database has timed out, first cut off the running handlers. They could otherwise wait for ever,
        while the database keeps their locks.
        """
        link, earlier, self._others = self._link, self._others, {}
        if link.was_silent:
            await self._cut_off()
            await link.end_transactions()
        counts = await link.at_once(partial(_beat, link.worker), "each")
        for worker, beats in counts.items():
            if worker != link.worker:
                seen, missed = earlier.get(worker, (None, 0))
                self._others[worker] = beats, missed + 1 if beats == seen else 0

    async def rescue(self) -> None:
        """Free dead workers' claims.

        Their transactions are ended one beat earlier, to release their locks.
        """
        for worker, (_, missed) in self._others.items():
            if missed >= LEASE - 1:
                await self._link.at_once(methodcaller("end_transactions", worker), "each")
            if missed >= LEASE:
                for row in await self._link.at_once(
                    partial(remove, worker, int(self._time.now()), has_died=True)
                ):
                    which = f" for key {row.key!r}" if row.kind == "key" else ""
                    log.warning("the worker that ran %r%s died, so it is free to run again", row.name, which)


def _beat(worker: int, tx: Transaction) -> dict[int, int]:
    tx.beat(worker)
    return tx.workers()


def remove(worker: int, now: int, tx: Transaction, *, has_died: bool) -> list[WorkRow]:
    """Delete a worker and its claims. If it died, record its runs as failed and return a row of each."""
    tx.set_progress("changes", 1, add=True)  # the schedules that only it had apply no longer
    claims = {(claim.name, claim.key): claim for claim in tx.claims() if claim.worker == worker}
    tx.release(list(claims.values()))
    tx.remove_worker(worker)
    found = tx.find(list(claims) if has_died else [], "skip")
    rows = [row for named, row in sorted(found.items()) if is_running(row, [claims[named]])]
    runs = [(row, claims[row.named]) for row in rows]
    sizes = Counter(claim.number for _, claim in runs)
    tx.put([after_death(row, host.now()) for row in rows])
    tx.record(
        [
            history_of(row, sizes[claim.number], FAILED, claim.began_us, now, None, DEATH)
            for row, claim in runs
        ]
    )
    return list({claim.number: row for row, claim in reversed(runs)}.values())
