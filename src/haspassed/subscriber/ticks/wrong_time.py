"""Recovering once a wrong host clock has been corrected.

A host that is behind looks just like a store that is ahead. So nothing here can make work early: stored
times are brought back only as far as both the host and the latest tick have come.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from time import monotonic

from haspassed.leaps import LEAP, TOLERATED_SKEW
from haspassed.recurrence import format_instant
from haspassed.stores.records import LONGEST_BACKOFF, Position, Wait
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import OUTBOX, Handlers
from haspassed.subscriber.ticks.controls import write_controls
from haspassed.subscriber.ticks.deploys import Deploys
from haspassed.subscriber.ticks.schedules import Timetable

log = logging.getLogger("haspassed.subscriber")

LOOK_EVERY = 60
AT_ONCE = 5000


class Recovery:
    def __init__(self) -> None:
        self._distrusted: int | None = None
        self._seen = 0.0, 0
        self._next_look = 0.0
        self._reported: set[str] = set()

    def note_reached(self, reached: int, now: float) -> int:
        """How far time has come. Once ticks have gone out early, it is the host's until the next is heard."""
        if reached > now + LEAP and reached != self._distrusted:
            self._distrusted = reached
            log.error(
                "the store has heard a tick of %s, which is in the future: work goes by this host's time",
                format_instant(reached),
            )
        return min(reached, int(now)) if reached == self._distrusted else reached

    def mend(self, tx: Transaction, handlers: Handlers, deploys: Deploys, now: float, reached: int) -> bool:
        """In a turn. It looks each minute, and when time has gone back. True if it has changed anything."""
        (then, reached_then), self._seen = self._seen, (now, reached)
        if now > then - LEAP and reached >= reached_then and monotonic() < self._next_look:
            return False
        latest, positions = max(int(now), reached), tx.positions()
        changed = _mend_handlers(tx, deploys, positions, latest) | _mend_retries(tx, handlers, latest)
        self._next_look = 0 if changed else monotonic() + LOOK_EVERY
        if not changed:
            self._report(deploys.timetables, positions, int(now))
        return changed

    def _report(
        self, timetables: Mapping[str, Timetable], positions: Mapping[str, Position], now: int
    ) -> None:
        ahead = {name for name, each in timetables.items() if seconds_ahead(each, positions[name], now)}
        for name in sorted(ahead - self._reported):
            log.error(
                "handler %r has run through %s, which is in the future. If this host's time is right, those "
                "ticks ran early and do not run again: `haspassed manage APP rerun` repeats them later",
                name,
                format_instant(positions[name].through),
            )
        self._reported = ahead


def is_rewound(reached: int | None, heard: int, now: float) -> bool:
    """Whether ticks went out early, and the clock has since been put right."""
    if reached is None or reached <= max(heard, now + TOLERATED_SKEW):
        return False
    return heard <= now + LEAP and (reached > now + LEAP or heard >= now - LEAP)


def seconds_ahead(timetable: Timetable, position: Position, now: int) -> int:
    """How far in the future a position is, unless a roll has put it there."""
    limit = timetable.current.start(now + LEAP).through if timetable.current else position.through
    return position.through - now if position.through > max(limit, now + LEAP) else 0


def _mend_handlers(tx: Transaction, deploys: Deploys, positions: Mapping[str, Position], now: int) -> bool:
    """A handler that was added or edited in the future begins now, unless it has run there."""
    controls, changed = dict(deploys.controls), False
    for name, timetable in deploys.timetables.items():
        position, (since, first), eras = positions[name], timetable.eras[0], controls[name].eras
        if any(era.since > now + LEAP for era in eras):
            controls[name] = replace(
                controls[name], eras=tuple(replace(era, since=min(era.since, now)) for era in eras)
            )
            changed = True
        if since > now + LEAP and first and position == first.start(since):
            tx.move(name, position, first.start(now))
        elif position.failure and position.failure.retry_at > now + LONGEST_BACKOFF + LEAP:
            tx.move(name, position, position._replace(failure=position.failure._replace(retry_at=0)))
            changed = True
    if controls != deploys.controls:
        write_controls(tx, controls)
    return changed


def _mend_retries(tx: Transaction, handlers: Handlers, now: int) -> bool:
    """No retry is further off than its longest delay."""
    names = (OUTBOX, *handlers.countdown_names, *handlers.event_names)
    heads = tx.heads(names, Wait.BACKOFF, len(names), now + LONGEST_BACKOFF + LEAP)
    lines = [(names[index], Wait.BACKOFF, [0], LONGEST_BACKOFF) for _, index in heads]
    for handler in handlers.countdowns:
        if handler.ladder:
            delays = [*handler.ladder.delays, 0]
            lines.append((handler.name, Wait.LADDER, delays, max(delays)))
    changed = False
    for name, wait, delays, longest in lines:
        named = [(name, key) for _, key in tx.line(name, wait, (now + longest + LEAP, ""), AT_ONCE)]
        keyed = [
            (key, each._replace(failure=failure._replace(retry_at=now + delays[: failure.rung or 1][-1])))
            for (_, key), each in (tx.entries(named, "skip") if named else {}).items()
            if (failure := each.failure) and each.place[0] == wait
        ]
        if keyed:
            tx.put(name, keyed)
            log.warning("%d retries of %r were too far in the future, and are brought back", len(keyed), name)
            changed = True
    return changed
