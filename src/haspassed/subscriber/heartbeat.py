"""Showing that this worker lives, and freeing the claims of those that do not."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from operator import methodcaller

from haspassed import host
from haspassed.stores.records import FAILED, TICK, Claim, Entry
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import EXTRA
from haspassed.subscriber.retries import DEATH, after_death
from haspassed.subscriber.run_log import UnwrittenRuns, runs_in_hand
from haspassed.subscriber.store_link import StoreLink, describe_trouble
from haspassed.subscriber.work import attempt_after, instant_of

log = logging.getLogger("haspassed.subscriber")

INTERVAL = 1.0
LEASE = 10  # heartbeats
DEATHS_REMEMBERED = 7 * 86400  # seconds, for a key that was cancelled before it could run again


class Heartbeat:
    """A worker is dead when another has beaten LEASE times in a row and it has not.

    No clocks are compared, and a database that is down for all of them makes nobody dead.
    """

    def __init__(self, link: StoreLink, cut_off: Callable[[], Awaitable[None]], kept_runs: int) -> None:
        self._kept_runs = kept_runs
        self._link = link
        self._cut_off = cut_off
        self._others: dict[int, tuple[int, int]] = {}  # their beats, and ours since those last changed

    async def run(self) -> None:
        while True:
            await self._link.persist(self.beat)
            try:
                await self.rescue()
            except Exception as error:
                log.warning("a dead worker's claims are not free yet: %s", describe_trouble(error))
            await asyncio.sleep(INTERVAL)

    async def beat(self) -> None:
        """Handlers would wait for ever on a database that has gone silent, and it would keep their locks."""
        link, earlier, self._others = self._link, self._others, {}
        if link.was_silent:
            await self._cut_off()
            await link.end_transactions()
        counts = await link.once(partial(_beat, link.worker))
        for worker, beats in counts.items():
            if worker != link.worker:
                seen, missed = earlier.get(worker, (None, 0))
                self._others[worker] = beats, missed + 1 if beats == seen else 0

    async def rescue(self) -> None:
        """Its transactions are ended a beat before its claims are freed, so that its locks have gone."""
        for worker, (_, missed) in self._others.items():
            if missed >= LEASE - 1:
                await self._link.once(methodcaller("end_transactions", worker))
            if missed >= LEASE:
                for run in await self._link.once(partial(_rescue, worker, self._kept_runs)):
                    log.warning("the worker that had %s died, so it is free to run again", run)


def _beat(worker: int, tx: Transaction) -> dict[int, int]:
    tx.beat(worker)
    return tx.workers()


def _rescue(worker: int, kept_runs: int, tx: Transaction) -> list[str]:
    tx.take_turn()
    now, claims, deaths = host.now(), tx.claims(), UnwrittenRuns(kept_runs)
    theirs = [claim for claim in claims if claim.worker == worker]
    unfinished = _count_deaths(tx, theirs, now)
    forgotten = [claim for claim in claims if not claim.worker and abs(now - claim.began) > DEATHS_REMEMBERED]
    tx.release([claim[:2] for claim in theirs + forgotten])
    tx.claim([claim._replace(worker=None, deaths=claim.deaths + 1) for claim in unfinished])
    for run in (runs := runs_in_hand(unfinished)):
        deaths.add(run._replace(status=FAILED, error=DEATH), [run.key or TICK])
    deaths.write(tx)
    tx.remove_worker(worker)
    return [repr(run.name) + (f" for key {run.key!r}" if run.key else "") for run in runs]


def _count_deaths(tx: Transaction, claims: list[Claim], now: float) -> list[Claim]:
    """Gives those whose outcome was not written before their worker died."""
    unfinished, failed = [], defaultdict(list)
    positions = tx.positions()
    entries = tx.entries([claim[:2] for claim in claims if claim.key != TICK], "skip")
    for claim in claims:
        extra = positions.get(EXTRA + claim.name)
        name = EXTRA + claim.name if extra and extra.through == claim.token else claim.name
        row = positions.get(name) if claim.key == TICK else entries.get(claim[:2])
        token = row.firing if isinstance(row, Entry) else row and row.through
        if row is None or token != claim.token or attempt_after(row.failure) > claim.attempt:
            continue
        unfinished.append(claim)
        instant = instant_of(row) if isinstance(row, Entry) else claim.instant
        failure = after_death(row.failure, instant, claim.deaths + 1, now)
        if isinstance(row, Entry):
            failed[claim.name].append((claim.key, row._replace(failure=failure)))
        else:
            tx.move(name, row, row._replace(failure=failure))
    for name, keyed in failed.items():
        tx.put(name, keyed)
    return unfinished
