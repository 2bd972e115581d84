"""Changing a live key. Each change happens in one transaction, and returns the key's resulting row."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from haspassed import deadlines
from haspassed.deadlines import Deadline
from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.records import WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.firings import (
    NextFiring,
    changed_throughout,
    deadline_of,
    ending_after,
    followed_by,
    has_begun,
    is_running,
    next_firings,
    successor_of,
    with_deadline,
    with_extra_attempt,
    with_next_firings,
)

Rule = Callable[[WorkRow], WorkRow | None]


class KeyChange(NamedTuple):
    name: str
    key: str
    now: int
    calendars: Known

    def extend(self, by: Callable[[Deadline], Deadline], tx: Transaction) -> WorkRow | None:
        def extend(row: WorkRow) -> WorkRow:
            return changed_throughout(with_deadline(row, by(deadline_of(row))), row, by)

        return self._apply(tx, extend)

    def update(self, fields: Mapping[str, Any], terms: Mapping[str, Any], tx: Transaction) -> WorkRow | None:
        """Set the row's `fields`, and apply new `terms` to the firings that are not due yet."""

        def changed(deadline: Deadline) -> Deadline | None:
            return deadlines.updated(deadline, terms, self.now, self.calendars)

        def update(row: WorkRow) -> WorkRow | None:
            row = row.changed(**fields) if fields else row
            firings = next_firings(row)
            if firings and "payload" in fields:
                row = with_next_firings(
                    row, firings := [each._replace(payload=row.payload) for each in firings]
                )
            if not terms:
                return row
            waits_for_its_hours = row.state == "postponed" and row.place > row.due
            if not has_begun(row) and (waits_for_its_hours or not self._is_due(deadline_of(row))):
                deadline = changed(deadline_of(row))
                return deadline and changed_throughout(with_deadline(row, deadline), row, changed)
            last = firings[-1].deadline if firings else deadline_of(row)
            if firings and not self._is_due(last):
                *firings, first = firings
            elif row.next_firings != "[]" and (after := self._first_to_come(last)):
                first = NextFiring(
                    *after, row.started, firings[-1].payload if firings else row.payload, self.now
                )
            else:
                changed(last)  # bad terms are still refused
                return row if row.next_firings is not None else self._with_later_end(row, terms)
            if deadline := changed(first.deadline):
                return with_next_firings(row, [*firings, first._replace(**deadline._asdict())])
            return ending_after(row, firings, first.after)

        return self._apply(tx, update)

    def skip(self, tx: Transaction) -> WorkRow | None:
        return self._apply(tx, lambda row: successor_of(row, self.calendars))

    def pause(self, tx: Transaction) -> WorkRow | None:
        def stopped(deadline: Deadline) -> Deadline:
            return deadlines.pause(deadline, self.now, self.calendars)

        def pause(row: WorkRow) -> WorkRow:
            if row.state == "paused":
                return row
            paused = pause_as_it_is(row) if has_begun(row) else with_deadline(row, stopped(deadline_of(row)))
            return changed_throughout(paused, row, stopped)

        def pause_as_it_is(row: WorkRow) -> WorkRow:
            terms, _ = deadlines.pause(deadline_of(row), self.now, self.calendars, tried=True)
            return (
                row
                if row.state == "paused"
                else row.changed(terms=terms, state="paused", state_before_pause=row.state)
            )

        return self._apply(tx, pause, pause_as_it_is)

    def resume(self, tx: Transaction) -> WorkRow | None:
        def going(deadline: Deadline) -> Deadline | None:
            return deadlines.resume(deadline, self.now, self.calendars)

        def resume(row: WorkRow) -> WorkRow | None:
            row = changed_throughout(row, row, going)
            if (since := deadlines.paused_since(deadline_of(row))) is None:
                return row
            if has_begun(row):
                row, length = resume_as_it_is(row), self.now - since
                if row.state == "delayed":
                    return row._replace(at=row.at + length, retry_at_ms=1000 * (row.at + length))
                row = row._replace(delay_ends=row.delay_ends and row.delay_ends + length)
                return row if row.state in ("given_up", "postponed") else self._due_now(row, tx)
            if not (deadline := going(deadline_of(row))):
                return None
            resumed = with_deadline(row, deadline)._replace(next_firings=row.next_firings)
            return self._due_now(resumed, tx) if deadline.due == row.due <= self.now else resumed

        def resume_as_it_is(row: WorkRow) -> WorkRow:
            terms = (deadlines.resume(deadline_of(row), self.now, self.calendars, tried=True) or row).terms
            return row if terms == row.terms else _unpaused(row).changed(terms=terms)

        return self._apply(tx, resume, resume_as_it_is)

    def fire(self, seen: WorkRow, tx: Transaction) -> WorkRow | None:
        """Make the key due now. If the firing that the caller has `seen` has run since, do nothing."""
        row, running = self._lock(tx)
        if row and not running and (row.due == seen.due or _which(row) == _which(seen)):
            tx.put([row := self._due_now(with_extra_attempt(row, self.now), tx)])
        return row

    def _with_later_end(self, row: WorkRow, terms: Mapping[str, Any]) -> WorkRow:
        """Apply new `repeat`, `times` or `until` to a key whose last firing is due, so it may fire again."""
        ends = {name: terms[name] for name in ("repeat", "times", "until") if name in terms}
        new = deadlines.updated(deadline_of(row), ends, self.now, self.calendars)
        return row.changed(terms=new.terms) if new and new.due == row.due else row

    def _is_due(self, deadline: Deadline) -> bool:
        due = (deadlines.corrected(deadline, self.calendars) or deadline).due
        return due <= self.now and deadlines.paused_since(deadline) is None

    def _first_to_come(self, deadline: Deadline) -> Deadline | None:
        return deadlines.following(
            deadlines.latest_missed(deadline, self.now, self.calendars), self.calendars
        )

    def _due_now(self, row: WorkRow, tx: Transaction) -> WorkRow:
        """Return the row, changed to run at once. Its due instant and its id stay the same.

        The row is placed no later than the time that the store has reached, so it need not wait for a tick.
        """
        progress = tx.progress()
        reached = FIRST_INSTANT if progress is None or progress.reached is None else progress.reached
        at = min(row.at, self.now, reached)
        return row.changed(
            state="waiting", state_before_pause=None, at=at, held_at=None, fired_at=self.now, retry_at_ms=None
        )

    def _apply(
        self, tx: Transaction, rule: Rule, in_case_it_fails: Callable[[WorkRow], WorkRow] = lambda row: row
    ) -> WorkRow | None:
        """Lock the key, and change it by `rule`.

        If the key is running, `rule` applies to its next firing, and `in_case_it_fails` to the running one.
        """
        row, running = self._lock(tx)
        if row is None:
            return None
        if running:
            following = successor_of(row, self.calendars)
            changed, this = following and rule(following), in_case_it_fails(row)
            if (this, changed) != (row, following):
                tx.put([followed_by(this, changed)])
        elif (changed := rule(row)) != row:
            tx.replace([(row, changed)])
        return changed

    def _lock(self, tx: Transaction) -> tuple[WorkRow | None, bool]:
        """Lock the key's row, and return it with whether it is running."""
        if not (row := tx.find([self[:2]], "wait").get(self[:2])):
            return None, False
        tx.check_snapshot(row.subject)
        self.calendars.read(tx, [row])
        return row, is_running(row, tx.claims([row.subject], live=True))


def _which(row: WorkRow) -> tuple[int, int]:
    """Return an identity for a firing that does not change when the firing is moved."""
    return row.started, deadlines.read_terms(row.terms or "").number


def _unpaused(row: WorkRow) -> WorkRow:
    if row.state != "paused":
        return row
    return row._replace(state=row.state_before_pause or "waiting", state_before_pause=None)
