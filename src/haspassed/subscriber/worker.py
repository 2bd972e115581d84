"""Does a subscriber's work: claim, fill the slots, and again. Real and fake time both drive it."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from time import monotonic

from haspassed import host
from haspassed.stores.records import Named, Progress, Turn, Wait
from haspassed.stores.store import Transaction
from haspassed.subscriber import failed_work
from haspassed.subscriber.attempt import Attempt
from haspassed.subscriber.events.carriers import Carrier
from haspassed.subscriber.events.claiming import EventChoice
from haspassed.subscriber.events.outbox import Sending
from haspassed.subscriber.events.work import Outgoing
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.heartbeat import Heartbeat
from haspassed.subscriber.in_hand import InHand
from haspassed.subscriber.rounds import Claims, Round, Rounds
from haspassed.subscriber.run_log import Totals, UnwrittenRuns
from haspassed.subscriber.store_link import StoreLink, describe_trouble
from haspassed.subscriber.ticks.wrong_time import is_rewound

log = logging.getLogger("haspassed.subscriber")

POLL = 1.0  # for what other replicas, operators and the application have stored
QUICK_POLL = 0.05  # while somebody waits for all to be done
LOG_EVERY = 0.25
YIELD_EVERY = 0.02  # work that never waits must still let a cancellation through
TIME_TO_LEAVE = 3
AFTER_A_COMMIT = (0, 0.01, 0.04, 0.2)  # word of it comes just before others can see it


class Worker:
    """With `only_one` all work runs in order, in the task that asks for it."""

    def __init__(
        self,
        declared: Declared,
        link: StoreLink,
        totals: defaultdict[str, Totals],
        *,
        simulated: bool,
        only_one: bool = False,
        on_failure: Callable[[Attempt], object] = lambda attempt: None,
        carrier: Carrier | None = None,
    ) -> None:
        self.declared = declared
        self.link = link
        self.simulated = simulated
        self.reached: int | None = None
        self.busy_rounds = 0
        self._in_hand = InHand(link.store, only_one=only_one)
        self.heartbeat = Heartbeat(link, self._in_hand.cut_off, declared.kept_runs)
        self._totals = totals
        self._only_one = only_one
        self._on_failure = on_failure
        self._carrier = carrier
        self.events = EventChoice(carrier, simulated=simulated)
        self._rounds = Rounds(declared, link.worker, self.events, simulated=simulated)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._looks: list[asyncio.TimerHandle] = []
        self._unwritten = UnwrittenRuns(declared.kept_runs)
        self._written = self._yielded = monotonic()
        self._held: list[Named] = []
        self._reported: set[Named] = set()
        self._woken = asyncio.Event()
        self._asked: list[asyncio.Future[Round]] = []
        self._beating: asyncio.Task[None] | None = None
        self._broken: Exception | None = None
        self._stopping = False

    async def open(self) -> list[str]:
        """Check the store and start new handlers. Gives the names that have state and no handler."""
        store, name = self.link.store, self.declared.subscriber
        await store.migrate()

        deploys = self._rounds.deploys

        def look(tx: Transaction) -> tuple[Progress | None, Turn | None, set[str]]:
            return tx.progress(), tx.take_turn(), set(tx.positions())

        def begin(tx: Transaction) -> None:
            tx.follow(self.simulated)
            if not self.simulated and (turn := tx.take_turn()):
                deploys.reconcile(
                    tx, self.declared.handlers, turn.controls, max(int(host.now()), turn.reached or 0)
                )
            elif self.reached is not None:  # a fake clock has yet to say when this deploy is
                deploys.begin(tx, self.declared.handlers, self.reached)

        progress, turn, positions = await store.read(name, look)
        if progress and progress.simulated != self.simulated:
            fix = "set simulated=True, or use" if progress.simulated else "leave simulated off, or use"
            kind = "a fake" if progress.simulated else "the real"
            raise ValueError(f"the store of {name!r} follows {kind} clock, for good: {fix} another store")
        self.reached = progress.reached if progress else None
        # Nothing is written that need not be: on SQLite it would wait for the handler of a replica at work.
        if not (progress and turn and deploys.is_stored(turn.controls, positions)):
            await self.link.once(begin)
            deploys.committed()
        if progress is None:  # another kind of replica may have come first
            return await self.open()
        return self.declared.without_a_handler(positions, await store.read(name, methodcaller("tally", 0)))

    async def hear(self, instant: int | None) -> None:
        """Time has reached an instant. Once this returns, the message that said so may be lost."""

        def reach(tx: Transaction) -> None:
            tx.reach(instant)
            if instant is None:
                return
            if self.simulated and self.reached is None:
                self._rounds.deploys.begin(tx, self.declared.handlers, instant)
            elif not self.simulated and is_rewound(self.reached, instant, host.now()):
                tx.rewind(instant)

        await self.link.once(reach)
        if instant is not None and (self.reached is None or instant > self.reached):
            self.reached = instant

    def wake(self) -> None:
        self._woken.set()

    def expect_events(self) -> None:
        """From any thread: a transaction with events is committing."""

        def look(loop: asyncio.AbstractEventLoop) -> None:
            self.events.expect()
            for timer in self._looks[1:]:
                timer.cancel()
            self._looks = [loop.call_later(delay, self.wake) for delay in AFTER_A_COMMIT]

        if self._loop and not self._stopping:
            with suppress(RuntimeError):  # its loop has closed
                self._loop.call_soon_threadsafe(look, self._loop)

    async def retry_now(self) -> None:
        await self.link.work(partial(failed_work.retry_all, self.declared))

    async def failure(self, last: Round) -> str | None:
        """The first work that has failed and is still owed, with its traceback."""
        return (
            await self.link.work(partial(failed_work.first_failure, self.declared)) if last.failing else None
        )

    async def drain(self) -> Round:
        """Until no replica has anything to do. What fails on the way is left for later, so that this ends."""
        began = host.now()
        while not (last := await self._step(began)).settled:
            if not (self._only_one and (last.claimed or last.has_moved)):
                await self._nap(QUICK_POLL)
        return last

    def drained(self) -> asyncio.Future[Round]:
        """`drain`, for a worker that is serving."""
        self._asked.append(asyncio.get_running_loop().create_future())
        self.wake()
        return self._asked[-1]

    async def serve(self) -> None:
        """Work until `stop`, and then until all that is in hand has ended."""
        self._loop = asyncio.get_running_loop()
        self._keep_beating()
        while not self._stopping or any(self._in_hand.attempts.values()):
            asked, self._asked = self._asked, []
            last = await (self.drain() if asked else self._step(host.now()))
            for answer in asked:
                if not (answer.done() or self._stopping):
                    answer.set_result(last)
            waits = [Wait.BACKOFF] if self.simulated else [Wait.BACKOFF, Wait.LADDER]
            retries = [last.next[wait] - host.now() for wait in waits if wait in last.next]
            soon = self._unwritten or (last.held and not last.settled)
            if not (self._asked or (self._stopping and not any(self._in_hand.attempts.values()))):
                await self._nap(max(0.01, min([LOG_EVERY if soon else POLL, *retries])))

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def rest(self) -> None:
        """Write the run log, and give back what is no longer in hand."""
        await self.link.once(partial(self._round, self._in_hand.claims(), self._take_runs()))

    async def close(self) -> None:
        """What is cut short here counts as no attempt, and is free for another replica at once."""
        self.stop()
        for attempt in self._in_hand.attempts:
            attempt.run.stop()
        if tasks := [
            task for task in (*self._in_hand.attempts.values(), self._beating) if task and task.cancel()
        ]:
            await asyncio.wait(tasks, timeout=TIME_TO_LEAVE)

        def leave(tx: Transaction) -> None:
            self._round({}, runs, tx)
            tx.remove_worker(self.link.worker)

        runs = self._take_runs()
        try:
            async with asyncio.timeout(TIME_TO_LEAVE):
                await self.link.once(leave)
        except Exception as error:
            log.warning("%s; any claims of this worker's are freed by the next", describe_trouble(error))

    def gauges(self) -> tuple[Counter[str], dict[str, float]]:
        return self._in_hand.gauges(self._held)

    async def _step(self, retry_through: float) -> Round:
        self._woken.clear()
        if broken := self._broken:
            self._broken = None
            raise broken
        now, runs = monotonic(), None
        if now - self._yielded > YIELD_EVERY:
            self._yielded = now
            self._in_hand.report_long_runs()
            await asyncio.sleep(0)
        if self._unwritten and now - self._written > LOG_EVERY:
            runs = self._take_runs()
        mine = self._in_hand.claims()
        self._in_hand.follow(self.declared.handlers)
        slots = None if self._stopping else self._in_hand.slots(mine)

        def make(tx: Transaction) -> Round:
            made = self._rounds.make(tx, slots, mine, retry_through)
            if runs:
                runs.write(tx)
            return made

        last = await self.link.work(make)
        self._rounds.deploys.committed()
        self.reached, self._held = last.reached, last.held
        self.busy_rounds += not last.settled
        if last.has_moved:
            self.wake()
        if last.held or self._reported:
            self._report_held()
        for claimed in () if self._stopping else last.claimed:
            if self._carrier and isinstance(claimed.work, Outgoing):
                attempt: Attempt = Sending(self.link, claimed, self._carrier)
            else:
                sizes = self._in_hand.sizes.get(claimed.work.handler.name)
                attempt = Attempt(self.link, claimed, sizes, in_a_test=self._only_one)
            self._in_hand.attempts[attempt] = None
            if self._only_one:
                await self._make(attempt)
            else:
                self._in_hand.attempts[attempt] = asyncio.create_task(self._make(attempt))
        return last

    def _round(self, mine: Claims, runs: UnwrittenRuns, tx: Transaction) -> None:
        self._rounds.make(tx, None, mine, 0)
        runs.write(tx)

    async def _make(self, attempt: Attempt) -> None:
        record = None
        try:
            record = await attempt.make(self.simulated)
        except BaseException as error:
            record = attempt.cut_short(error)
            if self._only_one or not isinstance(error, Exception):
                raise
            self._broken = error  # raised where the worker was called
        finally:
            if record:
                self._unwritten.add(record, attempt.work.tokens)
                self._totals[record.name].add(record)
            if attempt.error is not None or attempt.hook_error:
                self._on_failure(attempt)
            del self._in_hand.attempts[attempt]
            if attempt.unfinished:
                self._in_hand.keep_until_it_ends(attempt)
            self.wake()

    def _take_runs(self) -> UnwrittenRuns:
        runs, self._unwritten, self._written = (
            self._unwritten,
            UnwrittenRuns(self.declared.kept_runs),
            monotonic(),
        )
        return runs

    def _report_held(self) -> None:
        if new := [named for named in self._held if named not in self._reported]:
            (name, key), more = new[0], f" and {len(new) - 1} more" if new[1:] else ""
            log.warning(
                "key %r of %r%s is due, and waits for a lock that another transaction holds", key, name, more
            )
        self._reported = set(self._held)

    def _keep_beating(self) -> None:
        self._beating = self._beating or asyncio.create_task(self.heartbeat.run())

    async def _nap(self, seconds: float) -> None:
        self._keep_beating()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
