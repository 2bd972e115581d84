"""One claimed piece of work: call the handler, and then commit its success or record its failure."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from time import monotonic
from typing import cast

from haspassed import host
from haspassed.masking import gist, printable, shortened, shown_error
from haspassed.recurrence import format_instant
from haspassed.stores.records import (
    ERASED,
    FAILED,
    GIVEN_UP,
    HOOK_FAILED,
    SUCCESSFUL,
    TERMINATED,
    Claim,
    Conflict,
    HistoryRow,
    Locked,
    Named,
    WorkRow,
    new_token,
)
from haspassed.stores.store import LOCK_PATIENCE, Action, Result, Transaction
from haspassed.subscriber.keys.firings import postponed
from haspassed.subscriber.keys.retries import DEATHS_BEFORE_ALONE, backed_off, in_words, one_more_failure
from haspassed.subscriber.later import postponed_to
from haspassed.subscriber.run import Run
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.tracing import Around, is_traced, note_failure, report_failure, surrounded, traced
from haspassed.subscriber.worker.batches import BatchSize
from haspassed.subscriber.worker.calling import HandlerCall, Overran
from haspassed.subscriber.worker.link import CallFailed, StoreLink
from haspassed.subscriber.worker.recording import history_of
from haspassed.subscriber.worker.work import Work

log = logging.getLogger("haspassed.subscriber")

LONGEST_ERROR = 8000
LONGEST_GIST = 200
_LOST = "the work was cancelled, restarted or done elsewhere, so nothing was committed"
_HALVED = " in a batch, which is tried again in halves to find the key"


class Attempt:
    def __init__(
        self,
        link: StoreLink,
        time: Time,
        work: Work,
        claims: list[Claim],
        sizes: BatchSize | None,
        wake: Callable[[], object],
        arounds: Sequence[Around],
    ) -> None:
        self._arounds = arounds
        self.work = work
        self.claims = claims
        # of its claims, and of the claims that a hung call keeps
        self.numbers = claims[0].number, new_token()
        self.run = Run(link.subscriber, link.store.place, work)
        self.since = monotonic()
        self.is_ordered = claims[0].ordered
        self.is_released = False  # if this stays False, the worker's next step deletes the claims
        self.is_locked_out = False  # it waits for a row that another transaction holds
        self.status: str | None = None  # None if the work was not tried after all
        self.duration = 0.0
        self.error: BaseException | None = None  # once its failure is stored
        self.was_expected = False
        self.dropped: list[WorkRow] = []  # firings that were given up
        self.unfinished: asyncio.Future[object] | None = None  # a handler that overran, and goes on
        self._outcome: tuple[str, str | None] = SUCCESSFUL, None  # the status and error that a commit records
        self._ids: dict[Named, str] = {}  # the ids that the handler received
        self._erased: set[str] = set()  # subjects that were erased during the run, and get no history
        self._link = link
        self._time = time
        self._sizes = sizes
        self._wake = wake

    @property
    def hook_error(self) -> BaseException | None:
        return self.run.session.hook_error if self.run.session else None

    async def make(self, *, in_a_test: bool) -> None:
        work = self.work
        if work.moves:
            await self._move()
            return
        if work.rows[0].deaths >= DEATHS_BEFORE_ALONE:
            log.warning(
                "%s was running when two workers died, so it runs alone: this replica starts nothing else",
                self.run,
            )
        if work.slot:
            await asyncio.sleep(work.slot.opens - monotonic())
            self.since = monotonic()
        with suppress(Conflict):
            await self._try(in_a_test)

    async def _try(self, in_a_test: bool) -> None:
        work, failure = self.work, cast(BaseException | None, self.work.error)
        try:
            argument = None if failure else work.argument(self.run.subscriber, self._time)
        except Exception as unreadable:
            argument, failure = None, unreadable
        given = argument if isinstance(argument, list) else [argument] if argument else []
        self._ids |= {row.named: each.id for row, each in zip(work.rows, given, strict=False)}
        parents = [row.traceparent for row in work.rows]
        with traced(self.run.subscriber, work.info(argument), parents) if is_traced() else nullcontext():
            await self._run(argument, failure, in_a_test)

    async def _run(self, argument: object, failure: BaseException | None, in_a_test: bool) -> None:
        if was_called := failure is None:
            failure = await self._link.persist(partial(self._call, argument, in_a_test), fatal=Conflict)
        self.duration = monotonic() - self.since
        if failure is None:
            try:
                await self._succeed()
                return
            except CallFailed as failed:
                failure, self.run.status = failed.__cause__ or failed, FAILED
        if (until := postponed_to(failure, self._time.now())) is not None:
            await self._postpone(until)
            return
        self.status = TERMINATED if isinstance(failure, Overran) else FAILED
        note_failure(failure)
        await self._fail(failure, was_called, in_a_test)

    def cut_short(self, error: BaseException) -> list[HistoryRow]:
        """Return the history rows for an attempt that a shutdown has interrupted."""
        if self.run.has_committed:
            log.error("%s has committed, and the stop loses those of its hooks that have not run", self.run)
            return []
        self.status, self.duration = FAILED, monotonic() - self.since
        return self._history(self.work.rows, FAILED, describe_error(error))

    async def wait_for_a_lock(self) -> None:
        log.warning("%s waits for a row that another transaction holds; later work goes on", self.run)
        await self.mark_stuck()
        self.is_locked_out = True
        self._wake()

    async def mark_stuck(self) -> None:
        """Mark this run's claims as stuck, so that it blocks only the work of its own subjects."""
        self.claims = claims = [claim._replace(ordered=False, stuck=True) for claim in self.claims]
        await self._link.work(lambda tx: tx.hold(claims), "each")
        self.is_released = False

    def _history(self, rows: Sequence[WorkRow], status: str, error: str | None = None) -> list[HistoryRow]:
        """Return a history row for each row of work. In a batch, only the first has the whole traceback."""
        times = self.claims[0].began_us, int(self._time.now()), int(self.duration * 1e6)
        size, brief = len(self.work.rows), error and gist(error)[:LONGEST_GIST]
        errors = [brief if number else error for number in range(len(rows))]
        if status == SUCCESSFUL and self.work.function is self.work.handler.then:
            status, errors = GIVEN_UP, [row.last_expected for row in rows]  # the handler never succeeded
        return [
            history_of(row, size, status, *times, its_error, self._ids.get(row.named))
            for row, its_error in zip(rows, errors, strict=True)
            if row.subject not in self._erased
        ]

    async def _move(self) -> None:
        work = self.work
        noted = [self._note(row, GIVEN_UP, row.error) for row in work.dropped]
        done = await self._link.finish(work.moves, noted)
        self.dropped = [row for row in work.dropped if row.named in done]
        for row in self.dropped:
            why = f"key {row.key!r} is due again" if row.kind == "key" else "its later ticks are to run"
            log.error(
                "%r drops its firing of %s, which was given up, as %s", row.name, format_instant(row.due), why
            )
        for old, new in work.moves:
            if new and old.state == new.state == "postponed":
                _warn_of_missed_hours(self.run.subscriber, old.name, new.at)

    async def _postpone(self, until: int) -> None:
        def postpone(rows: list[WorkRow], tx: Transaction) -> None:
            tx.put(postponed(row._replace(tried=True, deaths=0), until, row.place) for row in rows)

        await self._settle(self.work.rows, postpone)
        log.info("%s is tried again at %s, as it has raised Later", self.run, format_instant(until))

    def _note(self, row: WorkRow, status: str, error: str | None) -> HistoryRow:
        """Return a history row that is not an attempt."""
        times = int(host.now() * 1e6), int(self._time.now()), None
        return history_of(row, 1, status, *times, error, self._ids.get(row.named))._replace(attempt=0)

    async def _call(self, argument: object, in_a_test: bool) -> BaseException | None:
        function, link = self.work.function, self._link
        if function.takes_db or link.store.is_ambient:
            self.run.session = link.store.session(link.subscriber, asynchronous=function.is_async)
        around = surrounded(self._arounds, self.work.info(argument)) if self._arounds else nullcontext()
        call = HandlerCall(self.run, argument, self._begin, self._end, around, in_a_test=in_a_test)
        leaves_gaps = self.run.session and link.store.has_one_writer and not self._time.is_simulated
        try:
            async with link.write_gaps.take() if leaves_gaps else nullcontext():
                self.since = monotonic() if leaves_gaps else self.since
                return await call.make()
        finally:
            self.unfinished = call.unfinished

    def _begin(self, tx: Transaction) -> None:
        """Lock the rows and write their success, as the first statement in a handler's transaction."""
        if len(tx.replace(self.work.changes, worker=self._link.worker)) < len(self.work.changes):
            raise Conflict

    def _end(self, tx: Transaction) -> None:
        self.duration, self.run.calling_since = monotonic() - self.since, monotonic()
        self.run.apply_calls(tx)
        self.run.calling_since = None
        self.is_released = self._record(self._history(self.work.rows, *self._outcome), tx, self.claims)

    def _record(self, runs: Sequence[HistoryRow], tx: Transaction, claims: Sequence[Claim] = ()) -> bool:
        """Write the history once the run's calls are applied. Return whether `claims` were released."""
        is_released = tx.record(runs, claims)
        self.run.erase_own_history(tx)
        return is_released

    async def _succeed(self) -> None:
        self.status = self._outcome[0]
        if error := self.hook_error:
            noted = [self._note(self.work.rows[0], HOOK_FAILED, describe_error(error))]
            await self._link.work(partial(self._record, noted))
        if self.unfinished:  # a commit hook is still running
            await self.mark_stuck()
        elif not self.run.session and not await self._commit():
            self.status = FAILED
            log.warning("%s: %s", self.run, _LOST)
        elif self._sizes and self.status == SUCCESSFUL:
            self._sizes.succeeded([row.key for row in self.work.rows])

    async def _commit(self) -> bool:
        """Commit the success of a handler with no session.

        Return False if its work was cancelled or restarted.
        """
        work, left = self.work, self.work.rows
        self.run.status = SUCCESSFUL
        if not self.run.unapplied:
            done = await self._link.finish(work.changes, self._history(left, *self._outcome))
            if not (left := [row for row in left if row.named not in done]):
                self.is_released = True
                return True

        def commit(rows: list[WorkRow], tx: Transaction) -> bool:
            # If some keys of a batch were lost, the others still commit. But if the handler made calls, those
            # may belong to a lost key, so no key commits.
            lost = {row.key for row in left} - {row.key for row in rows} - self.run.changed_by_itself
            lost = {row.key for row in left} if lost and self.run.unapplied else lost
            if kept := [row for row in left if row.key not in lost]:
                try:
                    tx.replace(work.changes if rows == work.rows else work.completion(rows))
                    self.run.apply_calls(tx)
                except self._link.store.errors:
                    raise
                except Exception as error:
                    raise CallFailed from error
            failures = self._history([row for row in left if row.key in lost], FAILED, _LOST)
            self._record(self._history(kept, *self._outcome) + failures, tx)
            return len(lost) < len(work.rows)

        return await self._settle(left, commit) is not False

    async def _fail(self, error: BaseException, was_called: bool, in_a_test: bool) -> None:
        work, now, timed_out, text = self.work, host.now(), isinstance(error, Overran), describe_error(error)
        retry = (
            work.handler.retry
            if work.function is work.handler.function and was_called and not timed_out
            else None
        )
        retry = retry if retry and retry.expects(error) else None
        keys, sizes = [row.key for row in work.rows], self._sizes
        is_halved = bool(sizes and not timed_out and sizes.note_failure(keys, now, expected=bool(retry)))
        still_held = [
            claim._replace(number=self.numbers[1], ordered=False, stuck=True) for claim in self.claims
        ]

        def after_it(row: WorkRow) -> WorkRow:
            row = one_more_failure(row, text, tried=was_called)
            return work.placed(retry.after(row, error, self._time.now())) if retry else backed_off(row, now)

        if retry and work.handler.each and not is_halved:
            await self._call_each(error, after_it, in_a_test)
            return

        def fail(rows: list[WorkRow], tx: Transaction) -> list[WorkRow]:
            failed = [after_it(row) for row in rows if not is_halved]
            tx.put(failed)
            # The error of a batch may quote one key, which does not belong in the history of the others.
            shown = f"{type(error).__name__}{_HALVED}" if is_halved else text
            tx.record(self._history(work.rows, self.status or FAILED, shown))
            if self.unfinished:
                tx.hold(still_held)
            return failed

        failed = await self._settle(work.rows, fail)
        self.claims, self.is_released = still_held, self.is_released and not self.unfinished
        if is_halved:
            if not retry:
                report_failure(error)
            log.warning("%s failed (%s); halving the batch to find the key", self.run, shown_error(error))
            return
        if not failed:
            log.warning("%s failed%s", self.run, "" if failed is None else f", and {_LOST}", exc_info=error)
            return
        self._report(error, failed[0], is_expected=bool(retry))
        if sizes and not retry:
            sizes.backed_off((failed[0].retry_at_ms or 0) / 1000, timed_out=timed_out)

    async def _call_each(
        self, error: BaseException, after_it: Callable[[WorkRow], WorkRow], in_a_test: bool
    ) -> None:
        """Call the Retry's `each`.

        If it fails, the expected error is not recorded and the handler is retried.
        """
        self.work, self._outcome = (
            self.work.for_each(in_words(error), after_it),
            (FAILED, describe_error(error)),
        )
        self.run = Run(self.run.subscriber, self.run.place, self.work)
        await self._try(in_a_test)
        if self.run.status == SUCCESSFUL and (row := self.work.changes[0][1]):
            self._report(error, row, is_expected=True)

    def _report(self, error: BaseException, row: WorkRow, *, is_expected: bool) -> None:
        self.error, self.was_expected = error, is_expected
        is_given_up = "given_up" in (row.state, row.state_before_pause)
        if is_given_up or not is_expected:
            report_failure(error)
        if not is_expected:
            wait = (row.retry_at_ms or 0) / 1000 - host.now()
            log.error("%s failed, and is retried in %.0f s", self.run, wait, exc_info=error)
        elif is_given_up:
            advice = ": retry or skip it with `haspassed inspect`" if row.kind == "key" else ""
            log.error("%s failed, and is given up%s", self.run, advice, exc_info=error)
        else:
            shown = shown_error(error)
            log.info("%s failed as expected (%s), and goes on at %s", self.run, shown, format_instant(row.at))

    async def _settle(
        self, rows: Sequence[WorkRow], write: Callable[[list[WorkRow], Transaction], Result]
    ) -> Result | None:
        """Release the rows' claims, and call `write` with the rows that have not been cancelled or restarted.

        If the claims are gone, nothing is written. So a commit whose reply was lost is not written twice.
        """
        subjects = {row.subject for row in rows}

        def settle(tx: Transaction) -> Result | None:
            if not (released := tx.release([claim for claim in self.claims if claim.subject in subjects])):
                return None
            self._erased |= {subject for subject, firing in released.items() if firing == ERASED}
            return write(self.work.still_running(tx.find([row.named for row in rows], "wait")), tx)

        outcome = await self._write(settle)
        self.is_released = True
        return outcome

    async def _write(self, change: Action[Result]) -> Result:
        began, has_waited = monotonic(), False
        while True:
            try:
                return await self._link.write_outcome(change, has_waited=has_waited)
            except Locked:
                has_waited = True
                if not self.is_locked_out and monotonic() > began + LOCK_PATIENCE:
                    await self.wait_for_a_lock()
                await asyncio.sleep(0.5 if self.is_locked_out else 0.02)


@lru_cache(maxsize=256)
def _warn_of_missed_hours(subscriber: str, name: str, opens: int) -> None:
    log.warning(
        "%s/%s has work that could not start within its during= hours, and waits until %s: it is behind, "
        "or no tick came in those hours",
        *(subscriber, name, format_instant(opens)),
    )


def describe_error(error: BaseException) -> str:
    """Return an error's traceback, shortened and made safe for any database and terminal."""
    text = printable("".join(traceback.format_exception(error)), keep_lines=True).rstrip()
    return shortened(text, LONGEST_ERROR)
