"""One claim: call the handler, and then commit its work or record its failure."""

import asyncio
import logging
from functools import partial
from time import monotonic

from haspassed import host
from haspassed.masking import printable
from haspassed.recurrence import format_instant
from haspassed.stores.records import (
    FAILED,
    SUCCESSFUL,
    TERMINATED,
    Claim,
    Conflict,
    Failure,
    Locked,
    RunRecord,
    Wait,
)
from haspassed.stores.store import Action, Transaction
from haspassed.subscriber.calling import HandlerCall, Overran
from haspassed.subscriber.pending_calls import Run
from haspassed.subscriber.retries import DEATHS_BEFORE_ALONE, BatchSize, backed_off, one_more_failure
from haspassed.subscriber.rounds import Claimed
from haspassed.subscriber.run_log import describe_error
from haspassed.subscriber.store_link import StoreLink
from haspassed.subscriber.work import KeyWork

log = logging.getLogger("haspassed.subscriber")

_LOST = "the work was cancelled, restarted or done elsewhere, so nothing was committed"


class Attempt:
    def __init__(
        self, link: StoreLink, claimed: Claimed, sizes: BatchSize | None, *, in_a_test: bool = False
    ) -> None:
        self._in_a_test = in_a_test
        self.work, self._claims = claimed
        self.run = Run(link.subscriber, link.store.place, self.work)
        self.since = monotonic()
        self.error: BaseException | None = None  # once its failure is stored
        self.was_expected = False
        self.unfinished: asyncio.Future[object] | None = None  # a handler that overran, and goes on
        self._link = link
        self._sizes = sizes

    @property
    def is_aside(self) -> bool:
        return self.run.is_locked_out or self.unfinished is not None

    @property
    def hook_error(self) -> BaseException | None:
        return self.run.session.hook_error if self.run.session else None

    @property
    def claims(self) -> list[Claim]:
        return [claim._replace(lane="aside") for claim in self._claims] if self.is_aside else self._claims

    async def make(self, simulated: bool) -> RunRecord | None:
        """Gives nothing when the handler was not called after all."""
        work, text, was_called = self.work, None, False
        if self._claims[0].deaths >= DEATHS_BEFORE_ALONE:
            log.warning(
                "%s was in hand at two deaths, so it runs alone and this replica starts nothing else",
                self.run,
            )
        try:
            argument = work.argument(self.run.subscriber, simulated)
            if isinstance(work, KeyWork):
                _ = work.moved, work.successors  # a row that cannot be read fails here, and alone
        except Exception as unreadable:
            error: BaseException | None = unreadable
        else:
            was_called = True
            try:
                error = await self._link.persist(partial(self._call, argument), fatal=Conflict)
            except Conflict:
                return None
        duration, status = monotonic() - self.since, SUCCESSFUL
        if error is not None:
            status, text = TERMINATED if isinstance(error, Overran) else FAILED, describe_error(error)
            await self._fail(error, text, simulated, was_called)
        elif not self.run.session and not await self._commit():
            status, text = FAILED, _LOST
            log.warning("%s: %s", self.run, text)
        elif self._sizes:
            self._sizes.succeeded(work.tokens)
        return self.record(status, text, duration)

    def cut_short(self, error: BaseException) -> RunRecord:
        if not self.run.has_committed:
            return self.record(FAILED, describe_error(error), monotonic() - self.since)
        log.error("%s has committed, and the stop loses those of its hooks that have not run", self.run)
        return self.record(SUCCESSFUL, None, monotonic() - self.since)

    def record(self, status: str, error: str | None, duration: float | None = None) -> RunRecord:
        work = self.work
        key, size = next(iter(work.tokens)) or None, len(work.tokens)
        return RunRecord(
            work.handler.name,
            0,
            key,
            size,
            work.instant,
            work.attempt,
            self._claims[0].began,
            status,
            duration,
            error,
        )

    async def _call(self, argument: object) -> BaseException | None:
        function, link = self.work.function, self._link
        if function.takes_db or link.store.is_ambient:
            self.run.session = link.store.session(
                link.subscriber, link.worker, asynchronous=function.is_async
            )
        call = HandlerCall(self.run, argument, in_a_test=self._in_a_test)
        try:
            return await call.make()
        finally:
            self.unfinished = call.unfinished

    async def _commit(self) -> bool:
        """For a handler with no `db`. False if a cancel or a restart from elsewhere has won."""
        for complete in self.work.complete, self._complete_what_is_left:
            try:
                await self._write(partial(self._with_calls, complete))
            except Conflict:
                continue
            return True
        return False

    def _with_calls(self, complete: Action[None], tx: Transaction) -> None:
        complete(tx)
        self.run.apply_calls(tx)

    def _complete_what_is_left(self, tx: Transaction) -> None:
        """The other keys need not run again, unless calls were made that may be the lost key's."""
        if not isinstance(self.work, KeyWork):
            raise Conflict
        left = self.work.unchanged(tx)
        lost = self.work.tokens.keys() - dict(left).keys() - self.run.changed_by_itself
        if lost and (self.run.calls or not left):
            raise Conflict
        if left:
            self.work.only(left).complete(tx)

    async def _fail(self, error: BaseException, text: str, simulated: bool, was_called: bool) -> None:
        work, now, timed_out = self.work, host.now(), isinstance(error, Overran)
        ladder = work.handler.ladder if work.function is work.handler.function and not timed_out else None
        ladder = ladder if ladder and was_called and isinstance(error, ladder.expected) else None
        if (
            self._sizes
            and not timed_out
            and self._sizes.note_failure(work.tokens, now, expected=bool(ladder))
        ):
            log.warning("%s failed (%s); halving the batch to find the key", self.run, printable(repr(error)))
            return
        failures: list[Failure] = []

        def fail(tx: Transaction) -> None:
            progress = tx.progress() if simulated and ladder else None

            def verdict(earlier: Failure | None, instant: int) -> Failure:
                failure = one_more_failure(earlier, instant, text)
                actual = now if progress is None or progress.reached is None else progress.reached
                failures.append(ladder.climb(failure, error, actual) if ladder else backed_off(failure, now))
                return failures[-1]

            work.fail(tx, verdict)

        try:
            await self._write(fail)
        except Conflict:
            failures.clear()
        if not failures:
            log.warning("%s failed, and %s", self.run, _LOST, exc_info=error)
            return
        self.error, self.was_expected = error, bool(ladder)
        if failures[0].wait == Wait.BACKOFF:
            log.error(
                "%s failed, and is retried in %g s", self.run, failures[0].retry_at - now, exc_info=error
            )
            if self._sizes:
                self._sizes.backed_off(failures[0].retry_at, timed_out=timed_out)
        elif failures[0].wait == Wait.GIVEN_UP:
            log.error("%s failed, and is given up: fire or skip it", self.run, exc_info=error)
        else:
            retry_at = format_instant(int(failures[0].retry_at))
            log.info(
                "%s failed as expected (%s), and goes on at %s", self.run, printable(repr(error)), retry_at
            )

    async def _write(self, change: Action[None]) -> None:
        """Work whose row the application holds stands aside, so that only its own key waits."""
        while True:
            try:
                return await self._link.finish(change)
            except Locked:
                self.run.stand_aside()
                await asyncio.sleep(0.5)
