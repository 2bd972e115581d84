"""Changing a live key. Each change is one step inside a transaction, and gives the firing that it leaves."""

from collections.abc import Callable
from typing import NamedTuple

from haspassed import deadlines
from haspassed.deadlines import Calendars, Deadline
from haspassed.stores.records import Entry, Failure, Sequel, Wait
from haspassed.stores.store import Transaction
from haspassed.subscriber.pending import is_running
from haspassed.subscriber.work import deadline_of, new_token, successor_of, with_deadline

Rule = Callable[[Entry], Entry | None]


class KeyChange(NamedTuple):
    name: str
    key: str
    now: int
    calendars: Calendars

    def extend(self, by: Callable[[Deadline], Deadline], tx: Transaction) -> Entry | None:
        def extend(entry: Entry) -> Entry:
            later = with_deadline(entry, by(deadline_of(entry)))
            if entry.sequel is None:
                return later
            following = successor_of(entry, self.calendars)
            return _followed_by(later, following and extend(following))

        return self._apply(tx, extend)

    def skip(self, tx: Transaction) -> Entry | None:
        return self._apply(tx, lambda entry: successor_of(entry, self.calendars))

    def pause(self, tx: Transaction) -> Entry | None:
        def pause(entry: Entry) -> Entry:
            deadline = deadlines.pause(
                deadline_of(entry), self.now, self.calendars, tried=bool(entry.failure)
            )
            paused = with_deadline(entry, deadline)
            return paused._replace(failure=entry.failure, sequel=_kept(entry, paused))

        def hold(running: Entry) -> Entry:
            held = deadlines.pause(deadline_of(running), self.now, self.calendars, tried=True)
            return running._replace(terms=held.terms, paused=deadlines.paused_since(held))

        return self._apply(tx, pause, hold)

    def resume(self, tx: Transaction) -> Entry | None:
        def release(running: Entry) -> Entry:
            if running.paused is None:
                return running
            released = deadlines.resume(deadline_of(running), self.now, self.calendars, tried=True)
            return running._replace(terms=(released or running).terms, paused=None)

        return self._apply(tx, self._resumed, release)

    def fire(self, due: int | None, tx: Transaction) -> Entry | None:
        """`due` names the firing that the caller saw. If that has since run, the next is left alone."""
        entry = self._lock(tx)
        if entry and entry.due == due and not is_running(self.name, self.key, entry, tx.claims()):
            entry = self._due_now(entry)
            tx.put(self.name, [(self.key, entry)])
        return entry

    def _resumed(self, entry: Entry) -> Entry | None:
        if entry.sequel and (following := successor_of(entry, self.calendars)):
            entry = _followed_by(entry, self._resumed(following))
        since = deadlines.paused_since(deadline_of(entry))
        if since is None:
            return entry
        failure = entry.failure
        deadline = deadlines.resume(deadline_of(entry), self.now, self.calendars, tried=bool(failure))
        if deadline is None:
            return None
        resumed = with_deadline(entry, deadline)
        resumed = resumed._replace(failure=failure, sequel=_kept(entry, resumed))
        if not failure and (deadline.due != entry.due or deadline.due > self.now):
            return resumed
        if failure and failure.wait == Wait.LADDER:
            return resumed._replace(failure=failure._replace(retry_at=failure.retry_at + self.now - since))
        return resumed if failure and failure.wait == Wait.GIVEN_UP else self._due_now(resumed)

    def _due_now(self, entry: Entry) -> Entry:
        """As a backoff that has ended, it keeps its due instant, and so its id, and waits for no tick."""
        failure = entry.failure or Failure(self.now, 0, "")
        return entry._replace(
            failure=failure._replace(instant=self.now, wait=Wait.BACKOFF, retry_at=0), paused=None
        )

    def _apply(
        self, tx: Transaction, rule: Rule, in_case_it_fails: Callable[[Entry], Entry] | None = None
    ) -> Entry | None:
        if (entry := self._lock(tx)) is None:
            return None
        if is_running(self.name, self.key, entry, tx.claims()):
            following = successor_of(entry, self.calendars)
            changed = following and rule(following)
            running = in_case_it_fails(entry) if in_case_it_fails else entry
            if (running, changed) != (entry, following):
                tx.put(self.name, [(self.key, _followed_by(running, changed))])
        elif (changed := rule(entry)) is None:
            tx.take(self.name, [(self.key, entry)])
        elif changed != entry:
            tx.put(self.name, [(self.key, changed)])
        return changed

    def _lock(self, tx: Transaction) -> Entry | None:
        named = self.name, self.key
        if entry := tx.entries([named], "wait").get(named):
            tx.check_snapshot(named)
        return entry


def _followed_by(entry: Entry, following: Entry | None) -> Entry:
    """The new token has a run in hand read the row again before it commits."""
    terms, due = deadline_of(following) if following else (None, None)
    return entry._replace(token=new_token(), sequel=Sequel(entry.firing, terms, due))


def _kept(old: Entry, new: Entry) -> Sequel | None:
    return old.sequel and old.sequel._replace(firing=new.token)
