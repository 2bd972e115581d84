"""The staging clock. The process that holds the lease advances time, at a set speed or by ordered jumps."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from aio_pika.abc import AbstractConnection

from haspassed import host
from haspassed.events.series import choose_series
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import LOST, Broker, BrokerRefused, plain_errors
from haspassed.recurrence import LAST_INSTANT, format_instant
from haspassed.staging.link import Interrupted, StagingLink
from haspassed.staging.mailbox import SAVE_EVERY, Asked, Mailbox
from haspassed.staging.messages import Jump, Order, Outcome, State
from haspassed.staging.speeds import format_speed
from haspassed.stepping.link import HandlerFailed
from haspassed.stepping.stepper import Stepper

log = logging.getLogger("haspassed.clock")

SHORTEST_STEP, LONGEST_STEP = 0.1, 1.0
# Seconds. After a long wait for a subscriber, at most this much lost real time is caught up.
MOST_MADE_UP = 2.0
AFTER_A_FAILURE = 5.0
WAIT_FOR_ANYONE = 5.0
NOT_BEGUN = "time begins when the first subscriber starts, as no --start is given"


@dataclass(frozen=True)
class Settings:
    start: int | None = None
    speed: float = 0
    wait_for: Sequence[str] = ()
    units: Sequence[str] = ("day",)
    zones: Sequence[str] = ("UTC",)


class StagingClock:
    """One replica of the staging clock. With `only`, an order's id, it carries out just that order."""

    def __init__(self, broker: Broker, settings: Settings, only: str | None = None) -> None:
        self._broker = broker
        self._settings = settings
        self._wait_for = list(settings.wait_for)
        self._only = only
        self._leader: _Leader | None = None
        self._disconnected: str | None = f"not connected to {broker} yet"

    @property
    def state(self) -> State | None:
        """The clock's state, or None on a standby."""
        return self._leader.mailbox.state if self._leader else None

    def not_ready(self) -> str | None:
        return self._disconnected or (self.state.holding if self.state else None)

    async def run(self) -> None:
        await self._broker.stay_connected("staging clock", self.serve, self._lose)

    async def serve(self, connection: AbstractConnection) -> None:
        exchange = self._broker.exchange
        await topology.refuse_real_exchange(connection, exchange)
        self._disconnected = None
        log.info("connected to %s, exchange %r; standing by", self._broker, exchange)
        mailbox = await Mailbox.open(connection, exchange, self._wait_for, self._only)
        link = await StagingLink.join(self._broker, connection, mailbox)
        self._leader = _Leader(mailbox, link, self._settings, paced=not self._only)
        try:
            await self._leader.lead()
        except asyncio.CancelledError:
            if mailbox.is_unsaved:
                with suppress(*LOST), plain_errors():
                    async with asyncio.timeout(2):
                        await mailbox.save()
            raise

    def _lose(self, reason: str) -> None:
        self._leader, self._disconnected = None, reason


class _Leader:
    def __init__(self, mailbox: Mailbox, link: StagingLink, settings: Settings, *, paced: bool) -> None:
        self.mailbox = mailbox
        self._link = link
        self._settings = settings
        self._paced = paced
        self._has_discovered = mailbox.state.begun
        self._is_in_step = False

    async def lead(self) -> None:
        mailbox, flag = self.mailbox, self._settings.speed
        mailbox.change(paced=self._paced, jumping=False, holding=None)
        if self._paced and mailbox.state.units_flag != (units := list(self._settings.units)):
            mailbox.change(units=units, units_flag=units)
        if self._paced and mailbox.state.speed_flag != flag:
            mailbox.change(speed=flag, speed_flag=flag)
        while True:
            if mailbox.orders:
                await self._obey(mailbox.orders.popleft())
            elif self._paced:
                with suppress(Interrupted):
                    await self._keep_pace()
            else:
                await mailbox.attend(LONGEST_STEP)

    async def _keep_pace(self) -> None:
        """Advance time at the set speed until an order arrives."""
        mailbox, fraction, counted = self.mailbox, 0.0, monotonic()
        self._link.work_for(None)
        if not self._is_in_step:
            await self._begin()
            counted = monotonic()
        while not mailbox.orders:
            speed, began = mailbox.state.speed, monotonic()
            whole, fraction = divmod(fraction + speed * min(began - counted, MOST_MADE_UP), 1)
            counted, pause = began, max(SHORTEST_STEP, LONGEST_STEP / max(speed, 1))
            try:
                await self._walk(min(mailbox.state.cursor + int(whole), LAST_INSTANT))
                mailbox.change(holding=None)
            except BrokerRefused:
                raise
            except (HandlerFailed, ValueError) as error:
                if (why := first_and_last_line(error)) != mailbox.state.holding:
                    log.error("time stands still: %s", why)
                mailbox.change(holding=why)
                await self._rest(monotonic() + AFTER_A_FAILURE)
                fraction, counted = 0, monotonic()
            else:
                await self._rest(began + pause)

    async def _rest(self, until: float) -> None:
        """Handle messages until the given time. Return early on an order, a new speed or a new subscriber."""
        mailbox = self.mailbox
        before = mailbox.state.subscribers, mailbox.state.speed
        await mailbox.attend()
        while (left := until - monotonic()) > 0 and not mailbox.orders:
            if (mailbox.state.subscribers, mailbox.state.speed) != before:
                return
            await mailbox.attend(min(left, SAVE_EVERY))

    async def _begin(self) -> None:
        mailbox, start = self.mailbox, self._settings.start
        await self._discover_subscribers(0)
        if start is not None and not mailbox.state.begun:
            mailbox.change(cursor=start, begun=True)
        if not (mailbox.state.begun or mailbox.awaited):  # the first subscriber may bring a time of its own
            log.info("%s", NOT_BEGUN)
        while not (mailbox.state.begun or mailbox.awaited):
            await mailbox.attend(LONGEST_STEP)
            if mailbox.orders:
                raise Interrupted
        now = where_to_resume(mailbox.state.now, await self._link.where())
        mailbox.change(cursor=int(host.now()) if now is None else now, begun=True)
        self._is_in_step = True
        log.info(
            "time is at %s, at speed %s",
            format_instant(mailbox.state.cursor),
            format_speed(mailbox.state.speed),
        )

    async def _discover_subscribers(self, patience: float) -> None:
        if not self._has_discovered:
            await self._link.discover_subscribers(patience)
            self._has_discovered = True

    async def _obey(self, asked: Asked) -> None:
        mailbox, why = self.mailbox, ""
        outcome: Outcome = "done"
        if not await mailbox.reply(asked.reply_to, "moving"):
            return
        self._link.work_for(asked)
        try:
            await (self._reset(asked.order.reset) if asked.order.reset else self._jump(asked.order))
        except Interrupted:
            log.info("the jump is called off, as its asker has gone")
        except BrokerRefused:
            raise
        except ValueError as error:
            outcome, why = "refused", str(error)
        except TimeoutError as error:
            outcome, why = "silent", str(error)
        except HandlerFailed as error:
            outcome, why = "failed", first_and_last_line(error)
        mailbox.change(jumping=False, holding=None)
        await mailbox.save()
        await mailbox.reply(asked.reply_to, outcome, why)

    async def _jump(self, order: Order) -> None:
        mailbox = self.mailbox
        await self._discover_subscribers(min(order.timeout, WAIT_FOR_ANYONE) if order.start is None else 0)
        reached = await self._link.where()
        now, jump = where_to_resume(mailbox.state.now, reached), mailbox.state.jump
        if jump is None or jump.id != order.id:
            if self._paced and now is not None:
                reached["the staging clock"] = now
            now = self._settings.start if now is None else now
            if now is None and (order.wait_for or mailbox.awaited):
                now = int(host.now())
            jump = plan_jump(order, now, reached)
            now = jump.start
        assert now is not None
        mailbox.change(cursor=now, begun=True, jump=jump, jumping=True)
        await mailbox.save()
        log.info("jumping from %s to %s", format_instant(now), format_instant(jump.end))
        await self._walk(max(now, jump.end), order.units, order.zones)

    async def _walk(self, target: int, units: Sequence[str] = (), zones: Sequence[str] = ()) -> None:
        """Advance time to `target`, publishing the ticks on the way.

        Units and zones are remembered, because a consumer that counts their ticks needs them in later moves
        too.
        """
        state, settings = self.mailbox.state, self._settings
        units = sorted({*settings.units, *(units or state.units)})
        zones = sorted({*settings.zones, *state.zones, *zones})
        series = choose_series(units, zones)
        declarations = {each.key: each.recurrence.canonical for each in series}
        self.mailbox.change(units=units, zones=zones, declarations=declarations)
        await Stepper(self._link, self.mailbox.state.cursor, series, None, None, ask_again=True).advance(
            target
        )

    async def _reset(self, names: list[str]) -> None:
        """Reset subscribers. Time itself is reset only if no other subscriber follows this clock."""
        await self.mailbox.forget(names, for_good=False)
        if not self.mailbox.state.subscribers:
            self.mailbox.change(cursor=0, begun=False, jump=None, units=[], zones=[])
            self._has_discovered = self._is_in_step = False
        log.info("reset %s", ", ".join(names))


def where_to_resume(stored: int | None, reached: dict[str, int]) -> int | None:
    """Return the instant to continue from, given the stored time and the subscribers' times.

    After a crash or a replay, all subscribers may be past the stored time. Time then skips to the earliest of
    them, so one subscriber that is ahead does not move the others.
    """
    if stored is None:
        return max(reached.values(), default=None)
    return max(stored, min(reached.values(), default=stored))


def plan_jump(order: Order, now: int | None, reached: dict[str, int]) -> Jump:
    if (start := now if order.start is None else order.start) is None:
        raise ValueError(
            "time has not begun on this exchange, and no subscriber has answered: "
            "give --start, or name one that is starting in --wait-for"
        )
    for name, instant in reached.items():
        if order.start is not None and instant > start:
            raise ValueError(
                f"start {format_instant(start)} is in the past of {name}, which has reached "
                f"{format_instant(instant)}: leave the start out to resume, or run `haspassed reset`"
            )
    end = start + (order.by or 0) if order.to is None else order.to
    if end < start:
        raise ValueError(
            f"time never goes backwards: {format_instant(end)} is before {format_instant(start)}"
        )
    if end > LAST_INSTANT:
        raise ValueError(f"that would take time past {format_instant(LAST_INSTANT)}, the limit")
    return Jump(id=order.id, start=start, end=end)


def first_and_last_line(failure: Exception) -> str:
    """Return what failed and why. The subscriber's log has the traceback in between."""
    what, *traceback = str(failure).strip().splitlines()
    return ": ".join([what, *traceback[-1:]])
