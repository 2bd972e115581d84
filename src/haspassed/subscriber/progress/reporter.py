"""Reporting a subscriber's progress. The sender sends each report after the events, under the same claim."""

import math
from collections.abc import Sequence
from datetime import datetime
from time import monotonic
from typing import Protocol
from uuid import uuid4

from haspassed import host
from haspassed.events.encoding import Encoded
from haspassed.events.progress import Report, Sending, encode_report
from haspassed.recurrence import FIRST_INSTANT, to_datetime, to_seconds
from haspassed.stores.records import Look, OutboxRow, Progress
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.progress.bounds import upstream
from haspassed.subscriber.progress.limits import Active, done_before, earliest_work
from haspassed.subscriber.progress.stored import Own, read_own, read_peers
from haspassed.subscriber.time.time import Time

WHILE_BUSY = 0.1  # the minimum seconds between two reports while work is running
WHILE_BEHIND = 1.0  # the maximum while work is due, as a cancel or a pause can also end that work
SENDINGS_KEPT = 8


class Audience(Protocol):
    """Delivers progress reports to the subscribers that wait for this one."""

    @property
    def is_connected(self) -> bool: ...

    @property
    def may_listen(self) -> bool:
        """False while a report would reach nobody."""

    async def tell(self, report: Encoded) -> bool:
        """Send a report. Return False if nobody received it."""


class Reporter:
    def __init__(self, declared: Declared, time: Time) -> None:
        self.audience: Audience | None = None  # the source of real time sets it
        self.has_news = False
        self._declared = declared
        self._time = time
        self._active: Active = ()
        self._news: object = None
        self._reported: object = None
        self._tried_at = -math.inf
        self._is_behind = False

    def is_due(self, look: Look, active: Active, work_done: int, *, is_busy: bool) -> bool:
        """Return whether to send a report now. `work_done` counts the attempts that have ended."""
        self.has_news = False
        if not (self.audience and self.audience.may_listen and look.reached is not None):
            return False
        through, unreported = self._time.through, read_own(look.own).unreported
        self._active, self._news = active, (through, look.peers, look.changes, self._is_behind and work_done)
        age = monotonic() - self._tried_at
        self.has_news = (
            self._news != self._reported
            or (unreported is not None and unreported <= through)  # later events hold back nobody yet
            or (self._is_behind and age >= WHILE_BEHIND)
        )
        return self.has_news and (age >= WHILE_BUSY or not is_busy)

    def begin(self) -> object:
        """Note that a report is being tried, and return the `news` to pass to `send`."""
        self._tried_at = monotonic()
        return self._news

    def read(self, tx: Transaction, progress: Progress) -> Report:
        """Build a report. To miss no work, read `progress` before this call and the outbox after it."""
        me, through, peers = self._declared.subscriber, self._time.through, read_peers(progress.peers)
        work = earliest_work(tx, self._active)
        followed = {*peers.publishers} - peers.behind.keys() if self._declared.in_step else set()
        followed &= peers.reports.keys()
        return Report(
            subscriber=me,
            done_before=_moment(done_before((each for each in work if each.is_in_order), through)),
            all_done_before=_moment(done_before(work, through)),
            seen={name: peers.reports[name].last_sent for name in sorted(followed)},
            upstream=tuple(upstream(me, peers, sorted(followed), peers.behind).values()),
        )

    async def send(self, own: Own, report: Report, news: object) -> Own:
        """Send a report, and return the state to store. Sending comes first, as a duplicate does no harm."""
        assert self.audience
        report = _numbered(report, own)
        if report == own.report or await self.audience.tell(encode_report(report, uuid4().hex)):
            self._reported = news
            self._is_behind = to_seconds(report.all_done_before or report.done_before) <= self._time.through
            return Own(report=report)
        return own


def after_sending(own: Own, tried: Sequence[OutboxRow]) -> Own:
    """Note the earliest time of the events just tried. Kept events are left out: nobody waits for them."""
    times = [row.published_at for row in tried if not row.kept_as]
    times += [] if own.unreported is None else [own.unreported]
    return Own(report=own.report, unreported=min(times, default=None))


def _moment(instant: int) -> datetime:
    return to_datetime(max(FIRST_INSTANT, instant))


def _numbered(report: Report, own: Own) -> Report:
    """Return the report with its serial and its list of sendings.

    Serials follow the host's time, so they still rise after the store is restored from a backup.
    """
    serial, sent = (own.report.serial, own.report.sent) if own.report else (0, ())
    report = report.model_copy(update={"serial": serial, "sent": sent})
    if own.report and own.unreported is None and report.stage == own.report.stage:
        return report
    serial = max(serial + 1, int(host.now() * 1e6))
    if own.unreported is not None:
        sent = (*sent, Sending(serial=serial, earliest=_moment(own.unreported)))
    if len(sent) > SENDINGS_KEPT:
        first, second, *rest = sent
        sent = (Sending(serial=second.serial, earliest=min(first.earliest, second.earliest)), *rest)
    return report.model_copy(update={"serial": serial, "sent": sent})
