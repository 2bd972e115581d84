"""The worker's loop: take a step, start the claimed work, and repeat. Real and fake time both drive it."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import NamedTuple

from haspassed import host
from haspassed.events.progress import Report
from haspassed.stores.records import ERASED, HistoryRow, Look, Progress, Range, Want
from haspassed.stores.store import Transaction, refuse_moved
from haspassed.subscriber.events.inbox import adopt_unhandled
from haspassed.subscriber.events.sender import Carrier, Sender
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.progress.limits import done_before, earliest_work
from haspassed.subscriber.progress.reporter import WHILE_BUSY, Reporter
from haspassed.subscriber.progress.stored import Peers, change_peers, read_peers, with_reports, write_peers
from haspassed.subscriber.progress.waiting import Waiting
from haspassed.subscriber.ticks import deploys
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker import failed, heartbeat
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.subscriber.worker.chores import Chores
from haspassed.subscriber.worker.link import StoreLink, describe_trouble
from haspassed.subscriber.worker.slots import Room, Slots
from haspassed.subscriber.worker.step import Step, Steps

log = logging.getLogger("haspassed.subscriber")

POLL = 1.0  # for what other replicas, operators and the application have stored
QUICK_POLL = 0.05  # while somebody waits for all to be done, or a locked row holds back the rest
COOLDOWN = 0.005  # after concurrent work has started, so that the next step fills several slots
YIELD_EVERY = 0.02  # work that never waits must still let a cancellation through
TIME_TO_LEAVE = 3
AFTER_A_COMMIT = (0, 0.01, 0.04, 0.2)  # seconds; the commit hook runs just before others can see the commit


class Drained(NamedTuple):
    next_due: int | None  # may be in the past, if work waits for a fake clock to raise its limit
    failure: str | None  # the first work that waits for a backoff, with its traceback
    waiting_from: int | None = None  # the instant of the first work that `after=` holds back


class Worker:
    def __init__(
        self, declared: Declared, link: StoreLink, time: Time, slots: type[Slots], carrier: Carrier
    ) -> None:
        self.declared = declared
        self.link = link
        self.time = time
        self.busy_steps = 0
        self.peers = Peers()  # as the store last showed them
        self.on_attempt: list[Callable[[Attempt], object]] = []  # each is called when an attempt has ended
        self._woken = asyncio.Event()
        self._slots = slots(link.store, self.wake)
        self.heartbeat = heartbeat.Heartbeat(link, time, self._slots.cut_off)
        self._steps = Steps(declared, link.worker, time)
        self._chores = Chores(declared, link, time, self._slots, self.wake)
        self.reporter = Reporter(declared, time)
        self.sender = Sender(link, time, carrier, self.reporter, self.wake)
        self._waiting = Waiting(declared, link, time)
        self._attempts_ended = 0
        self._deployed: deploys.Deployed | None = None
        self._last: Look | None = None
        self._check_claims_at = 0.0
        self._yielded = monotonic()
        self._interrupted: list[HistoryRow] = []
        self._asked: list[asyncio.Future[Drained]] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._beating: asyncio.Task[None] | None = None
        self._stopping = False

    async def open(self) -> list[str]:
        """Check the store and start new handlers. Return the names that have state but no handler."""
        store, declared, simulated = self.link.store, self.declared, self.time.is_simulated
        await store.migrate()

        def look(tx: Transaction) -> tuple[Progress | None, bool, list[str]]:
            ticks = [row.name for row in tx.ticks()]
            return (
                tx.progress(),
                deploys.is_stored(tx, declared),
                declared.without_a_handler(ticks, tx.names()),
            )

        progress, is_stored, undeclared = await store.read(declared.subscriber, look)
        if progress is None:
            await self.link.once(lambda tx: tx.follow(simulated))
            return await self.open()  # another kind of replica may have come first
        refuse_moved(declared.subscriber, progress)
        if progress.simulated != simulated:
            fix = "set simulated=True, or use" if progress.simulated else "leave simulated off, or use"
            kind = "a fake" if progress.simulated else "the real"
            raise ValueError(
                f"the store of {declared.subscriber!r} follows {kind} clock, for good: {fix} another store"
            )
        self.time.see(progress.reached)
        self.peers = read_peers(progress.peers)
        # Write only if necessary: on SQLite, a write would wait for another replica's running handler.
        if not (is_stored or simulated):
            await self._deploy()
        elif not is_stored and progress.reached is not None:
            # A fake clock has yet to say when this deploy is.
            await self.link.once(lambda tx: deploys.begin(tx, declared.handlers, self.time.through))
        return undeclared

    async def hear(self, instant: int) -> None:
        """Store that time has reached an instant. The message that said so can then be acknowledged."""
        is_first, is_rewound = self.time.reached is None, self.time.is_rewound(instant)

        def reach(tx: Transaction) -> None:
            if is_first and self.time.is_simulated:
                deploys.begin(tx, self.declared.handlers, instant)
            tx.set_progress("reached", instant) if is_rewound else tx.reach(instant)

        await self.link.once(reach, "each")
        if is_first or is_rewound or instant > self.time.through:
            self.time.see(instant if is_rewound else max(instant, self.time.reached or instant))

    @property
    def followed(self) -> set[str]:
        """The subscribers whose progress reports this worker needs."""
        return {*self.declared.handlers.awaited, *(self.peers.publishers if self.declared.in_step else ())}

    async def hear_reports(self, reports: Sequence[Report]) -> None:
        """Store progress reports. The events that were sent before them must be stored already."""
        await self.link.once(partial(change_peers, partial(with_reports, reports, self.time.through)))
        self.wake()

    async def hear_limit(self, limit: int | None, all_done_before: Mapping[str, int]) -> None:
        """Store how far a fake clock says that its other subscribers have got."""
        awaited = {name: at for name, at in all_done_before.items() if name in self.declared.handlers.awaited}
        text = write_peers(Peers(limit=limit, all_done_before=awaited))
        await self.link.once(lambda tx: tx.set_progress("peers", text), "each")

    async def all_done_before(self) -> int:
        """Return the instant before which all work is done. A fake clock asks for this after `drain`."""
        active = self._deployed.active if self._deployed else ()
        return done_before(
            await self.link.work(lambda tx: earliest_work(tx, active), "each"), self.time.through
        )

    def wake(self) -> None:
        self._woken.set()

    def expect_events(self) -> None:
        """Check the outbox soon, because a transaction with events is committing. This is thread-safe."""

        def look(loop: asyncio.AbstractEventLoop) -> None:
            self._forget_timers()
            self._timers = [loop.call_later(delay, self.wake) for delay in AFTER_A_COMMIT]

        if self._loop and not self._stopping:
            with suppress(RuntimeError):  # its loop has closed
                self._loop.call_soon_threadsafe(look, self._loop)

    async def serve(self) -> None:
        """Work until `stop`, and then until all that is running has ended."""
        self._loop = asyncio.get_running_loop()
        await self.link.persist(self.heartbeat.beat)
        self._keep_beating()
        while not self._stopping:
            if asked := self._asked:
                self._asked, drained = [], await self.drain()
                for answer in asked:
                    if not (answer.done() or self._stopping):
                        answer.set_result(drained)
            elif not (step := await self._step(int(host.now() * 1000))) or not step.again:
                if step and step.claimed and all(work.handler.concurrency for work, _ in step.claimed):
                    await asyncio.sleep(COOLDOWN)
                longest = WHILE_BUSY if self.reporter.has_news else POLL
                await self._nap(self._steps.until_a_slot(min(longest, _time_to_nap(step))))
        while self._slots.tasks:
            await asyncio.wait(self._slots.tasks)

    async def drain(self) -> Drained:
        """Work until no replica has anything to do. Work that fails is left for later, so that this ends."""
        began = 0 if self.time.is_simulated else int(host.now() * 1000)  # a fake clock ends backoffs itself
        while not self._stopping:
            is_idle = not self._slots.attempts or Room(self._slots, frozenset()).is_empty
            if not (step := await self._step(began)) or not (deployed := self._deployed):
                break
            look = step.look
            is_sending = self.sender.is_due(look)
            if (
                step.claimed
                or step.again
                or step.waits_for_a_lock
                or look.is_busy
                or is_sending
                or not is_idle
            ):
                self.busy_steps += bool(step.claimed or look.is_busy or is_sending or not is_idle)
                if not (step.again or self._woken.is_set()):
                    await self._nap(QUICK_POLL)
            elif not (
                look.has_blocked
                and await self.link.work(partial(self._chores.sweep_all, deployed.ranks), "each")
            ):
                return await self._outcome(deployed, step)
        return Drained(None, None)

    def drained(self) -> asyncio.Future[Drained]:
        """Ask a worker that is in `serve` to `drain`, and return a future for the result."""
        self._asked.append(asyncio.get_running_loop().create_future())
        self.wake()
        return self._asked[-1]

    async def retry_now(self) -> None:
        self.sender.try_kept_now()
        await self.link.work(partial(failed.retry_all, self.declared), "each")

    async def do_chores(self) -> None:
        """Do the chores now, for a test that moves time too fast for them to come up once a second."""
        if self._deployed:
            await self._chores.do(self._deployed, self._last)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def close(self) -> None:
        """Cancel running work and remove this worker.

        Interrupted work is free at once, and uses no attempt.
        """
        self.stop()
        for attempt in self._slots.attempts:
            attempt.run.is_stopped = True
        if tasks := [task for task in (*self._slots.tasks, self._beating) if task and task.cancel()]:
            await asyncio.wait(tasks, timeout=TIME_TO_LEAVE)

        def leave(tx: Transaction) -> None:
            erased = {claim.subject for claim in tx.claims() if claim.firing == ERASED}
            heartbeat.remove(self.link.worker, 0, tx, has_died=False)
            tx.record([run for run in interrupted if run.subject not in erased])

        interrupted, self._interrupted = self._interrupted, []
        try:
            async with asyncio.timeout(TIME_TO_LEAVE):
                await self.link.at_once(leave)
        except Exception as error:
            log.warning("%s; any claims of this worker's are freed by the next", describe_trouble(error))

    def gauges(self) -> tuple[Counter[str], dict[str, float]]:
        return self._slots.gauges(self._steps.locked)

    async def _deploy(self) -> deploys.Deployed:
        declared, announced = self.declared, self._deployed.handlers.ticks if self._deployed else ()
        while await adopt_unhandled(self.link, declared.handlers):
            pass
        self._deployed = deployed = await self.link.once(
            lambda tx: deploys.deploy(tx, declared, self.link.worker, announced, int(self.time.now()))
        )
        for note in deployed.notes:
            log.warning("%s", note)
        return deployed

    async def _step(self, retries_by: int) -> Step | None:
        """Claim and start the work that is due. Return None if a fake clock's time has not begun."""
        self._woken.clear()
        if broken := self._slots.broken:
            self._slots.broken = None
            raise broken
        if (now := monotonic()) - self._yielded > YIELD_EVERY:
            self._yielded = now
            await asyncio.sleep(0)
        if self.time.is_simulated and self.time.reached is None:
            progress = await self.link.work(lambda tx: tx.progress(), "each")
            self.time.see(progress.reached if progress else None)
            if self.time.reached is None:
                return None
        deployed, last = self._deployed, self._last
        if (
            not deployed
            or deployed.handlers is not self.declared.handlers
            or (last and last.changes > deployed.changes)
        ):
            deployed = await self.link.persist(self._deploy)
        step = await self.link.persist(partial(self._claim, deployed, retries_by))
        self._last = look = step.look
        self.peers = read_peers(look.peers)
        if look.changes < deployed.changes:  # the store was put back from a backup
            self._deployed = deployed._replace(changes=-1)
        for work, claims in () if self._stopping else step.claimed:
            sizes = self._slots.batch_size(work.handler)
            attempt = Attempt(self.link, self.time, work, claims, sizes, self.wake, self.declared.arounds)
            self._slots.attempts.add(attempt)
            await self._slots.start(self._make(attempt))
        is_busy, audience = bool(self._slots.attempts), self.reporter.audience
        has_news = self.reporter.is_due(look, deployed.active, self._attempts_ended, is_busy=is_busy)
        if (has_news or self.sender.is_due(look)) and self.sender.reserve():
            self._forget_timers()
            await self._slots.start(self.sender.send(has_news and self.reporter.begin()))
        if await self._waiting.note(look, step.limits, is_listening=bool(audience and audience.is_connected)):
            self.wake()
        if now >= self._chores.due_at:
            self._chores.due_at = math.inf  # until they are done
            await self._slots.start(self._chores.do(deployed, look))
        return step

    async def _claim(self, deployed: deploys.Deployed, retries_by: int) -> Step:
        """Take a step. Now and then, first delete this worker's stray claims, such as a lost reply leaves."""
        check = monotonic() >= self._check_claims_at
        room, own = Room(self._slots, deployed.handlers.concurrent), {self.sender.number}
        own.update(number for attempt in self._slots.attempts if check for number in attempt.numbers)

        def step(tx: Transaction) -> Step:
            claims = tx.claims() if check else []
            if strays := [
                each for each in claims if each.worker == self.link.worker and each.number not in own
            ]:
                tx.release(strays)
            return self._steps.take(deployed, room, retries_by, tx)

        self._check_claims_at = monotonic() + POLL if check else self._check_claims_at
        try:
            return await self.link.once(step, "each")
        except BaseException:
            self._check_claims_at = 0
            raise

    async def _make(self, attempt: Attempt) -> None:
        try:
            await attempt.make(in_a_test=self._slots.is_inline)
        except BaseException as error:
            self._interrupted += attempt.cut_short(error)
            raise
        finally:
            self._slots.attempts.discard(attempt)
            self._attempts_ended += 1
            if attempt.unfinished:
                self._slots.keep_until_it_ends(attempt)
                attempt.unfinished.add_done_callback(lambda _: self._expect_stray_claims())
            if not attempt.is_released:
                self._expect_stray_claims()
            if attempt.work.handler.kind == "tick":
                self._chores.ticks_run.add(attempt.work.handler.name)
            for listener in self.on_attempt:
                listener(attempt)
            self.wake()

    async def _outcome(self, deployed: deploys.Deployed, step: Step) -> Drained:
        look, waits = step.look, step.limits.waits.values() if step.limits else ()
        rows, failure = look.rows, None
        if deployed.handlers.concurrent and not self._slots.is_inline:  # whose later rows a step does not see
            wants = [Want(each.name, kind, 0, 1, True) for each, kind in deployed.active]
            rows = (await self.link.work(lambda tx: tx.look(wants, deployed.ranks, 1), "each") or look).rows
        if look.next_retry_ms is not None or look.has_kept:
            failure = await self.link.work(partial(failed.first_failure, deployed), "each")
        dues = [row.at for row, _ in rows if row.at > self.time.through]
        dues += [wait.at for wait in waits if not wait.is_declared]
        # these may hide the work they wait for
        if waiting := [wait.at for wait in waits if wait.is_declared]:
            after = 1000 * self.time.through + 1
            ranges = [Range(each.name, "postponed", after) for each, _ in deployed.active]
            firsts = await self.link.work(lambda tx: tx.scan(ranges, "retry_at_ms", 1), "each")
            dues += [row.at for rows in firsts for row in rows]
        return Drained(min(dues, default=None), failure, min(waiting, default=None))

    def _expect_stray_claims(self) -> None:
        self._check_claims_at = 0
        self.wake()

    def _forget_timers(self) -> None:
        for timer in self._timers[1:]:
            timer.cancel()

    def _keep_beating(self) -> None:
        self._beating = self._beating or asyncio.create_task(self.heartbeat.run())

    async def _nap(self, seconds: float) -> None:
        self._keep_beating()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()


def _time_to_nap(step: Step | None) -> float:
    if step is None or step.waits_for_a_lock:
        return POLL if step is None else QUICK_POLL
    wait = POLL if step.look.next_retry_ms is None else step.look.next_retry_ms / 1000 - host.now()
    return min(POLL, wait + 0.001) if wait > -QUICK_POLL else POLL
