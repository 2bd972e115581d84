"""The clock's loop: stand by, lead, publish what is due."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

from aio_pika.abc import AbstractConnection

from haspassed.clock.metrics import ClockMetrics
from haspassed.clock.rules import (
    LONGEST_RENEWAL,
    declare,
    difference,
    next_batch,
    reason_to_hold,
    renewal_period,
)
from haspassed.events.encoding import encode_tick
from haspassed.events.series import Series, Timeline
from haspassed.events.ticks import Tick
from haspassed.host import Now
from haspassed.rabbitmq.checkpoint import Checkpoint, read_copy
from haspassed.rabbitmq.connection import Broker, stop_task
from haspassed.rabbitmq.lease import BLOCKED, Lease
from haspassed.rabbitmq.publishing import BATCH, CONFIRMED
from haspassed.recurrence import format_instant

log = logging.getLogger("haspassed.clock")

# Timers follow the monotonic clock, so the host's time is looked at this often in case it has stepped.
LONGEST_NAP = 1.0
FINISH_ON_STOP = 3.0
# Tries at the copy, about 25 s: a reader that stalls hides it until the broker misses its heartbeats.
OUTWAIT_A_READER = 500


class Clock:
    def __init__(self, broker: Broker, series: list[Series], max_catch_up: timedelta, now: Now) -> None:
        self._broker = broker
        self._series = series
        self._max_catch_up = max_catch_up
        self._now = now
        self._lease: Lease | None = None
        self._disconnected = f"not connected to {broker} yet"
        self._holding: str | None = None
        self._publishing = asyncio.Lock()
        self.metrics = ClockMetrics(series, now, self.not_ready)

    def not_ready(self) -> str | None:
        """Why this replica could not publish if it led; None when it could."""
        if self._lease is None:
            return self._disconnected
        return BLOCKED if self._lease.blocked else self._holding

    async def run(self) -> None:
        """Publish until cancelled. A batch in flight gets its checkpoint, so a clean stop repeats nothing."""
        announce(self._series, self._now())
        connected = asyncio.create_task(self._broker.stay_connected("clock", self._serve, self._lose))
        try:
            await asyncio.shield(connected)
        finally:
            finished = asyncio.create_task(self._publishing.acquire())
            await asyncio.wait([finished], timeout=FINISH_ON_STOP)
            finished.cancel()
            await stop_task(connected)

    def _lose(self, reason: str) -> None:
        self._lease, self._holding, self._disconnected = None, None, reason
        self.metrics.disconnected()

    async def _serve(self, connection: AbstractConnection) -> None:
        exchange = self._broker.exchange
        if copy := await read_copy(connection, exchange, tries=1):
            declare(copy, self._series)  # a standby learns of a bad setting now, not at a failover
            if changes := difference(copy, self._series):
                log.warning("this replica's series are not the last leader's: leading, it will %s", changes)
        self._lease = lease = await Lease.join(connection, exchange)
        log.info("connected to %s, exchange %r; standing by", self._broker, exchange)
        await lease.acquire()
        checkpoint = lease.checkpoint or await self._start_afresh(connection)
        while True:
            await self._lead(lease, declare(checkpoint, self._series))
            assert lease.checkpoint
            checkpoint = lease.checkpoint
            log.warning("the cursor was moved to %s", format_instant(checkpoint.cursor))

    async def _start_afresh(self, connection: AbstractConnection) -> Checkpoint:
        now = int(self._now())
        if copy := await read_copy(connection, self._broker.exchange, tries=OUTWAIT_A_READER):
            log.warning("the lease queue has lost the cursor: going on from its copy in the status queue")
            return copy
        log.warning(
            "no cursor found: starting at now. That is right for a first start; after an earlier clock on "
            "this exchange it means that the cursor is lost, and the ticks since its last are a gap"
        )
        return Checkpoint(cursor=now)

    async def _lead(self, lease: Lease, start: Checkpoint) -> None:
        """Publish from a checkpoint, until somebody else writes a newer one."""
        ours = await lease.save(start)
        log.info("leading; published through %s", format_instant(ours.cursor))
        timeline = Timeline(self._series, ours.cursor)
        catching_up = False
        period = renewal_period(self._max_catch_up)
        renewed = -math.inf
        while lease.checkpoint is ours:
            cursor, now = ours.cursor, self._now()
            self.metrics.leading(cursor)
            self._hold(reason_to_hold(cursor, now, self._max_catch_up))
            due = not self._holding and timeline.next_end is not None and timeline.next_end <= now
            behind = due and now - cursor > 3 * LONGEST_RENEWAL
            if behind and not catching_up:
                log.warning("catching up from %s to %s", format_instant(cursor), format_instant(int(now)))
            catching_up = behind
            if due or self._holding != ours.holding or time.monotonic() - renewed >= period:
                renewed = time.monotonic()
                async with self._publishing:
                    if not self._holding:
                        ticks, cursor = next_batch(timeline, max(cursor, int(now)), BATCH)
                        await self._publish(lease, ticks)
                    ours = await lease.save(
                        ours.model_copy(update={"cursor": cursor, "holding": self._holding})
                    )
            else:
                await lease.listen(min(period, LONGEST_NAP if self._holding else _nap(timeline, self._now())))

    async def _publish(self, lease: Lease, ticks: list[Tick]) -> None:
        outcomes = await lease.publish(map(encode_tick, ticks))
        self.metrics.published(ticks, outcomes)
        if ticks:
            log.debug("published %d ticks, through %s", len(ticks), ticks[-1].id)
        if refused := [(tick, how) for tick, how in zip(ticks, outcomes, strict=True) if how != CONFIRMED]:
            tick, how = refused[0]
            log.warning(
                "%d ticks from %s on were %s: a queue is full or has lost its majority; the rest have them",
                len(refused),
                tick.id,
                how,
            )

    def _hold(self, reason: str | None) -> None:
        if reason and reason != self._holding:
            log.error("holding, because %s", reason)
        elif self._holding and not reason:
            log.info("no longer holding")
        self._holding = reason


async def run_without_broker(series: list[Series], now: Now, show: Callable[[Tick], None]) -> NoReturn:
    """The same ticks, from now on, for a look at them."""
    announce(series, now())
    timeline = Timeline(series, int(now()))
    while True:
        for tick in timeline.take(int(now())):
            show(tick)
        await asyncio.sleep(_nap(timeline, now()))


def announce(series: list[Series], now: float) -> None:
    for each in series:
        # Counting from the epoch is slow only the first time, and this keeps it out of a failover.
        period = next(each.periods(int(now)), None)
        upcoming = "it has ended" if period is None else f"next at {format_instant(period[0])}"
        log.info("series %s in %s: %s", each.name, each.zone.name, upcoming)


def _nap(timeline: Timeline, now: float) -> float:
    return LONGEST_NAP if timeline.next_end is None else max(0, min(LONGEST_NAP, timeline.next_end - now))
