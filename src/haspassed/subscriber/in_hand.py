"""What a worker has in hand, and what room that leaves."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from time import monotonic

from haspassed.stores.records import Named
from haspassed.stores.store import Store
from haspassed.subscriber.attempt import Attempt
from haspassed.subscriber.claiming import Slots
from haspassed.subscriber.handlers import Handler, Handlers
from haspassed.subscriber.retries import DEATHS_BEFORE_ALONE, BatchSize
from haspassed.subscriber.rounds import Claims
from haspassed.subscriber.work import Work

log = logging.getLogger("haspassed.subscriber")

MOST_HUNG = 8  # of one handler's calls that have overrun their timeout and go on
LONG_RUN = 60


class InHand:
    def __init__(self, store: Store, *, only_one: bool) -> None:
        self.attempts: dict[Attempt, asyncio.Task[None] | None] = {}
        self.sizes: dict[str, BatchSize] = {}
        self._store = store
        self._only_one = only_one
        self._handlers: Handlers | None = None
        self._reported: dict[Attempt, float] = {}

    def claims(self) -> Claims:
        return {claim[:2]: claim for attempt in self.attempts for claim in attempt.claims}

    def follow(self, handlers: Handlers) -> None:
        if handlers is not self._handlers:
            self._handlers = handlers
            self.sizes = {
                each.name: BatchSize(each.batch) for each in handlers.all if each.batch
            } | self.sizes

    def slots(self, claims: Claims) -> Slots | None:
        """None while something runs alone. It is a snapshot, as a round may be made in another thread."""
        if any(each.deaths >= DEATHS_BEFORE_ALONE and each.lane != "aside" for each in claims.values()):
            return None
        running = [attempt.work for attempt in self.attempts if not attempt.is_aside]
        hung = [attempt.work.handler for attempt in self.attempts if attempt.unfinished]
        return Slots(partial(self._free, running, hung), self.sizes, self._only_one)

    def _free(
        self, running: list[Work], hung: Sequence[Handler], handler: Handler, chosen: Sequence[Work]
    ) -> int:
        if hung.count(handler) >= MOST_HUNG:
            return 0
        if self._only_one or not handler.concurrency:
            return 1
        others: list[Handler] = [work.handler for work in (*running, *chosen) if work.handler.concurrency]
        free = handler.concurrency - others.count(handler)
        always = self._store.is_ambient
        if (always or handler.takes_db) and (
            room := self._store.room(asynchronous=handler.function.is_async)
        ):
            free = min(free, room - sum(always or other.takes_db for other in others))
        return free

    def keep_until_it_ends(self, attempt: Attempt) -> None:
        """A call that overran keeps its key, so that the key never runs twice at once."""
        assert attempt.unfinished
        self.attempts[attempt] = None
        attempt.unfinished.add_done_callback(lambda _: self.attempts.pop(attempt, None))
        handler = attempt.work.handler
        if sum(each.work.handler is handler and bool(each.unfinished) for each in self.attempts) >= MOST_HUNG:
            log.error("%r starts nothing more until one of its %d hung calls ends", handler.name, MOST_HUNG)

    async def cut_off(self) -> None:
        await asyncio.gather(*(each.run.session.cut_off() for each in self.attempts if each.run.session))

    def report_long_runs(self) -> None:
        """After a minute, and then each time that the run's age has doubled."""
        now, earlier = monotonic(), self._reported
        self._reported = {attempt: earlier.get(attempt, LONG_RUN) for attempt in self.attempts}
        for attempt, limit in self._reported.items():
            if (age := now - attempt.since) >= limit:
                log.warning("%s has been in hand for %.0f s", attempt.run, age)
                self._reported[attempt] = 2 * age

    def gauges(self, held: Sequence[Named]) -> tuple[Counter[str], dict[str, float]]:
        """By handler: the keys that wait for a lock, and the age of the oldest run. For any thread."""
        attempts, now = list(self.attempts), monotonic()
        locked = Counter(name for name, _ in held)
        locked.update(attempt.work.handler.name for attempt in attempts if attempt.run.is_locked_out)
        return locked, {attempt.work.handler.name: now - attempt.since for attempt in reversed(attempts)}
