"""`local://`: the host's time in place of a clock, and this process in place of a broker."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import NamedTuple
from urllib.parse import parse_qsl
from weakref import WeakKeyDictionary

from haspassed import host
from haspassed.events.domain import NO_RECEIVER
from haspassed.events.encoding import Encoded
from haspassed.events.progress import decode_report
from haspassed.leaps import LEAP, TOLERATED_SKEW, LeapGuard
from haspassed.names import suggest
from haspassed.recurrence import format_duration, format_instant, parse_duration
from haspassed.stores.records import NEVER
from haspassed.stores.store import Action, Result, Transaction
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.handlers import DECLARED
from haspassed.subscriber.time.server import ahead_of_the_database
from haspassed.subscriber.worker.link import describe_trouble
from haspassed.subscriber.worker.worker import Worker

log = logging.getLogger("haspassed.subscriber")


# The subscribers that are running in this process, with their exchanges. Any one replica of a subscriber can
# store its events.
_RUNNING: list[tuple[str, EventInbox, Worker, asyncio.AbstractEventLoop]] = []
# The subscribers that are opening their stores, and since when. Events wait for them, to stay in order.
_STARTING: "WeakKeyDictionary[LocalTime, float]" = WeakKeyDictionary()
LONGEST_START = 30


class Guards(NamedTuple):
    """The options of local://, in seconds. The defaults match the clock's flags of the same names."""

    max_catch_up: int = 30 * 86400
    accept_leap_after: int = 15 * 60


def read_guards(url: str) -> Guards:
    place, _, query = url.strip().partition("?")
    if place.lower().rstrip("/") != "local:":
        raise ValueError("local:// takes no host and no path: write local:// or local://?max-catch-up=90d")
    known, values = [name.replace("_", "-") for name in Guards._fields], {}
    for written, value in parse_qsl(query, keep_blank_values=True):
        if (name := written.strip().lower().replace("_", "-")) not in known:
            raise ValueError(f"local:// has no option {written!r}: {suggest(name, known)}")
        values[name.replace("-", "_")] = int(parse_duration(value).total_seconds())
    if values.get("max_catch_up") == 0:
        raise ValueError("max-catch-up of local:// is zero, so time would never move: give at least 1s")
    return Guards(**values)


def reason_to_hold(reached: int | None, now: float, leap: float, guards: Guards) -> str | None:
    """Return why time must not advance and how to fix that, or None. A wrong clock must not fire keys."""
    if reached is not None and reached > now + TOLERATED_SKEW:
        return (
            f"the store has reached {format_instant(reached)}, which is in the future: if this host's time "
            f"is wrong, correct it; if not, time goes on within {format_duration(guards.accept_leap_after)}"
        )
    if reached is not None and int(now) - reached > guards.max_catch_up:
        return (
            f"the store has reached {format_instant(reached)}, more than "
            f"{format_duration(guards.max_catch_up)} ago: if this host's time is wrong, correct it; if the "
            f"service was down that long, use local://?max-catch-up={(int(now) - reached) // 86400 + 2}d"
        )
    # A leap that ends near the store's time corrected a slow host.
    if leap and (reached is None or now - reached > LEAP):
        return (
            f"this host's time leapt {format_duration(round(leap / 60) * 60)} ahead: if that is wrong, "
            f"correct it; if it is right, wait for {format_duration(guards.accept_leap_after)} "
            "or restart with local://?accept-leap-after=0s"
        )
    return None


class LocalTime:
    """Stores the host's time at the start of each second. No work is due in between."""

    def __init__(self, worker: Worker, inbox: EventInbox, exchange: str, guards: Guards) -> None:
        self.attempted = asyncio.Event()
        self.trouble: str | None = "not started yet"
        self._inbox = inbox
        self._worker = worker
        self._exchange = exchange
        self._guards = guards
        self._leaps = LeapGuard(guards.accept_leap_after, host.boot_id())
        self._noted: str | None = None
        self._agreed_at = host.since_boot()
        worker.reporter.audience = LocalAudience(exchange, worker.declared.subscriber)
        _STARTING[self] = monotonic()

    async def run(self) -> None:
        running = self._exchange, self._inbox, self._worker, asyncio.get_running_loop()
        _RUNNING.append(running)
        _STARTING.pop(self, None)
        log.info("%s follows this host's time, with no broker", self._worker.declared.subscriber)
        try:
            await self._wait_for_the_outboxes()
            while True:
                await self._worker.link.persist(self.step)
                self.attempted.set()
                await asyncio.sleep(1.001 - host.now() % 1)
        finally:
            _RUNNING.remove(running)

    async def _wait_for_the_outboxes(self) -> None:
        """Wait until the events left in this process's outboxes are sent, so that no tick overtakes them."""
        began, deadline, types = host.now(), monotonic() + LONGEST_START, self._inbox.types

        def send_again(tx: Transaction) -> None:
            for event_type in types & {row.kept_as for row in tx.outbox(0)}:
                tx.send_again(event_type, NEVER)

        def has_unsent(tx: Transaction) -> bool:
            return any(row.published_at < began for row in tx.outbox(1) if not row.kept_as)

        async def is_waiting() -> bool:
            if monotonic() > deadline:
                log.warning("time moves on, though some events of this process are not sent yet")
                return False
            return _is_one_starting() or any(await self._in_each_store(has_unsent))

        if types:
            await self._worker.link.persist(partial(self._in_each_store, send_again))
        while bool(types) and await self._worker.link.persist(is_waiting):
            await asyncio.sleep(0.02)

    async def _in_each_store(self, action: Action[Result]) -> list[Result]:
        """Run an action on the store of each subscriber that is running on this exchange in this process."""

        async def act(inbox: EventInbox) -> Result:
            inbox.wake()  # its events may have waited for this one to start
            return await inbox.link.once(action, "each")

        return [
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(act(inbox), loop))
            for exchange, inbox, _, loop in list(_RUNNING)
            if exchange == self._exchange
        ]

    async def step(self) -> None:
        link = self._worker.link
        if self._noted is None:
            progress = await link.once(lambda tx: tx.progress(), "each")
            self._noted = progress.boot if progress else ""
            self._leaps.recall(self._noted)
        now = host.now()
        leap = self._leaps.observe(now, host.since_boot())
        reached, guards = self._worker.time.reached, self._guards
        if reached is None or reached <= now + LEAP:
            self._agreed_at = host.since_boot()
        elif host.since_boot() - self._agreed_at >= guards.accept_leap_after:
            reached = None  # the host's time has stayed behind, so trust it; `hear` then rewinds the store
        trouble = reason_to_hold(reached, now, leap, guards)
        if not trouble and guards.accept_leap_after:
            trouble = await ahead_of_the_database(link)
        if trouble and trouble != self.trouble:
            log.error("time stands still for %s, as %s", self._worker.declared.subscriber, trouble)
        self.trouble = trouble
        if not trouble:
            await self._worker.hear(int(now))
            self._worker.wake()
            if (note := self._leaps.note) != self._noted:
                await link.once(lambda tx: tx.set_progress("boot", note), "each")
                self._noted = note


def _is_one_starting() -> bool:
    return any(monotonic() < since + LONGEST_START for since in list(_STARTING.values()))


class LocalAudience:
    is_connected = True

    def __init__(self, exchange: str, subscriber: str) -> None:
        self._exchange = exchange
        self._subscriber = subscriber

    @property
    def may_listen(self) -> bool:
        return bool(self._followers())

    async def tell(self, report: Encoded) -> bool:
        reports = [decode_report(report.body)]
        for worker, loop in (followers := self._followers()):
            with suppress(Exception):  # the follower logs its own store errors, and another report will come
                await asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(worker.hear_reports(reports), loop)
                )
        return bool(followers)

    def _followers(self) -> list[tuple[Worker, asyncio.AbstractEventLoop]]:
        return [
            (worker, loop)
            for exchange, _, worker, loop in list(_RUNNING)
            if exchange == self._exchange and self._subscriber in worker.followed
        ]


class LocalCarrier:
    """Delivers events to the subscribers in this process."""

    def __init__(self, exchange: str) -> None:
        self._exchange = exchange

    @property
    def trouble(self) -> str | None:
        return "a subscriber of this process is starting" if _is_one_starting() else None

    async def send(self, messages: Sequence[Encoded]) -> list[str | None]:
        """Deliver events. An event counts as refused if any receiver in this process cannot take it."""
        if trouble := self.trouble:
            raise ConnectionError(trouble)
        running = {
            inbox.declared.subscriber: (inbox, loop)
            for exchange, inbox, _, loop in list(_RUNNING)
            if exchange == self._exchange
        }
        refusals = {
            handler.type: f"{declared.subscriber} handles it and is not running in this process"
            for declared in list(DECLARED)
            if declared.subscriber not in running
            for handler in declared.handlers.events
        }
        handled = set[str]().union(*(inbox.types for inbox, _ in running.values()))
        refusals = {
            each.routing_key: NO_RECEIVER for each in messages if each.routing_key not in handled
        } | refusals
        for name, (inbox, loop) in running.items():
            types = inbox.types
            if bodies := [each.body for each in messages if each.routing_key in types]:
                try:
                    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(inbox.take(bodies), loop))
                except Exception as error:
                    refusals |= dict.fromkeys(types, f"{name} did not take it, as {describe_trouble(error)}")
        return [refusals.get(each.routing_key) for each in messages]
