"""The clock's loop: stand by, lead, publish what is due."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

from aio_pika.abc import AbstractConnection

from haspassed import host
from haspassed.clock.metrics import ClockMetrics
from haspassed.clock.rules import (
    LONGEST_RENEWAL,
    declare,
    describe_leap,
    difference,
    next_batch,
    reason_to_hold,
    renewal_period,
)
from haspassed.events.encoding import encode_tick
from haspassed.events.series import Series, Timeline
from haspassed.events.ticks import Tick
from haspassed.host import Now
from haspassed.leaps import LeapGuard
from haspassed.rabbitmq.checkpoint import Checkpoint
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.cursor_copy import glance_at_copy, read_copy
from haspassed.rabbitmq.lease import BLOCKED, Lease
from haspassed.rabbitmq.publishing import BATCH, CONFIRMED
from haspassed.rabbitmq.topology import count_consumers, refuse_staging_exchange, replicas_queue
from haspassed.recurrence import ambiguity_of, format_instant
from haspassed.signals import stop_task

log = logging.getLogger("haspassed.clock")

# Timers follow the monotonic clock, so the host's time is looked at this often in case it has stepped.
LONGEST_NAP = 1.0
FINISH_ON_STOP = 3.0
# Tries at the copy, about 25 s: a reader that stalls hides it until the broker misses its heartbeats.
OUTWAIT_A_READER = 500
# When every replica holds, the lease goes round no more often than this.
HAND_OVER_AGAIN = 20.0


class Clock:
    def __init__(
        self,
        broker: Broker,
        series: list[Series],
        max_catch_up: timedelta,
        now: Now,
        *,
        accept_leap_after: timedelta = timedelta(0),
        since_boot: Now = host.since_boot,
    ) -> None:
        self._broker = broker
        self._series = series
        self._max_catch_up = max_catch_up
        self._now = now
        self._since_boot = since_boot
        self._accept_leap_after = accept_leap_after
        self._guard = LeapGuard(accept_leap_after.total_seconds(), host.boot_id())
        self._leap: str | None = None
        self._handed_over = -math.inf
        self._lease: Lease | None = None
        self._disconnected = f"not connected to {broker} yet"
        self._leading = False
        self._holding: str | None = None
        self._publishing = asyncio.Lock()
        self.metrics = ClockMetrics(series, now, self.not_ready)
        broker.on_unreadable = self.metrics.unreadable.inc

    def not_ready(self) -> str | None:
        """Why this replica could not publish if it led; None when it could."""
        if self._lease is None:
            return self._disconnected
        if self._lease.blocked:
            return BLOCKED
        return self._holding if self._leading else self._leap

    async def run(self) -> None:
        """Publish until cancelled. A batch in flight gets its checkpoint, so a clean stop repeats nothing."""
        announce(self._series, self._now())
        watching = asyncio.create_task(self._watch_the_host())
        connected = asyncio.create_task(self._broker.stay_connected("clock", self._serve, self._lose))
        try:
            await asyncio.shield(connected)
        finally:
            watching.cancel()
            finished = asyncio.create_task(self._publishing.acquire())
            await asyncio.wait([finished], timeout=FINISH_ON_STOP)
            finished.cancel()
            await stop_task(connected)

    async def _watch_the_host(self) -> None:
        """A standby looks too, or it would take a leap that it shares with the leader for the right time."""
        while True:
            self._read_time()
            await asyncio.sleep(LONGEST_NAP)

    def _read_time(self) -> float:
        now = self._now()  # first, so that a freeze between the two readings is no leap forward
        if ahead := self._guard.observe(now, self._since_boot()):
            if not self._leap:
                self._leap = describe_leap(ahead, self._accept_leap_after)
                log.warning("%s", self._leap)
        elif self._leap:
            self._leap = None
            log.info("this host's time is believed again, at %s", format_instant(int(now)))
        return now

    def _lose(self, reason: str) -> None:
        self._lease, self._leading, self._holding, self._disconnected = None, False, None, reason
        self.metrics.disconnected()

    async def _serve(self, connection: AbstractConnection) -> None:
        exchange = self._broker.exchange
        await refuse_staging_exchange(connection, exchange)
        if copy := await glance_at_copy(connection, exchange):
            declare(copy, self._series)  # a standby learns of a bad setting now, not at a failover
            if changes := difference(copy, self._series):
                log.warning("this replica's series are not the last leader's: leading, it will %s", changes)
        while True:
            self._lease = lease = await Lease.join(connection, exchange)
            log.info("connected to %s, exchange %r; standing by", self._broker, exchange)
            await lease.acquire()
            checkpoint = lease.checkpoint or await self._start_afresh(connection)
            while moved := await self._lead(connection, lease, checkpoint):
                checkpoint = moved
                log.warning("the cursor was moved to %s", format_instant(checkpoint.cursor))
            log.warning("handing the lease to a standby, whose host may have the right time")
            await lease.leave()
            self._leading, self._holding, self._handed_over = False, None, self._since_boot()
            self.metrics.standing_by()

    async def _start_afresh(self, connection: AbstractConnection) -> Checkpoint:
        now = int(self._now())
        if copy := await read_copy(connection, self._broker.exchange, tries=OUTWAIT_A_READER):
            log.warning("the lease queue has lost the cursor: going on from its copy in the status queue")
            return copy
        log.warning(
            "no cursor found, so ticks start from now. That is normal at the first start. If a clock has run "
            "on this exchange before, its record of the last tick is lost, and the ticks since then are a gap"
        )
        return Checkpoint(cursor=now)

    async def _lead(
        self, connection: AbstractConnection, lease: Lease, start: Checkpoint
    ) -> Checkpoint | None:
        """Publish from a checkpoint. Return a newer one that somebody else wrote, or None to hand over."""
        try:
            start = declare(start, self._series)
        finally:  # or a replica that keeps being refused would use up the checkpoint's delivery limit
            ours = await lease.save(start)
        self._leading = True
        self._guard.recall(ours.boot)
        log.info("leading; published through %s", format_instant(ours.cursor))
        timeline = Timeline(self._series, ours.cursor)
        catching_up = False
        period = renewal_period(self._max_catch_up)
        renewed = -math.inf
        while lease.checkpoint is ours:
            cursor, now = ours.cursor, self._read_time()
            self.metrics.leading(cursor)
            self._hold(reason_to_hold(cursor, now, self._max_catch_up, self._leap))
            due = not self._holding and timeline.next_end is not None and timeline.next_end <= now
            behind = due and now - cursor > 3 * LONGEST_RENEWAL
            if behind and not catching_up:
                log.warning("catching up from %s to %s", format_instant(cursor), format_instant(int(now)))
            catching_up = behind
            if due or self._holding != ours.holding or time.monotonic() - renewed >= period:
                renewed = time.monotonic()
                async with self._publishing:
                    changes: dict[str, object] = {"holding": self._holding}
                    if not self._holding:
                        ticks, cursor = next_batch(timeline, max(cursor, int(now)), BATCH)
                        changes |= {"cursor": cursor, "boot": self._guard.note}
                        await self._publish(lease, ticks)
                    ours = await lease.save(ours.model_copy(update=changes))
            elif self._holding and await self._may_hand_over(connection):
                return None
            else:
                await lease.idle(min(period, LONGEST_NAP if self._holding else _nap(timeline, self._now())))
        return lease.checkpoint

    async def _may_hand_over(self, connection: AbstractConnection) -> bool:
        if self._since_boot() - self._handed_over < HAND_OVER_AGAIN:
            return False
        return (await count_consumers(connection, replicas_queue(self._broker.exchange)) or 0) > 1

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
        if warning := ambiguity_of(each.recurrence):
            log.warning("series %s: %s", each.name, warning)


def _nap(timeline: Timeline, now: float) -> float:
    return LONGEST_NAP if timeline.next_end is None else max(0, min(LONGEST_NAP, timeline.next_end - now))
