"""A round: the one short transaction in which a worker gives back what it has done, and claims more."""

import logging
import math
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

from haspassed import host
from haspassed.stores.records import Claim, Lane, Named, Wait
from haspassed.stores.store import LOCK_PATIENCE, Transaction
from haspassed.subscriber.claiming import Choice, Slots
from haspassed.subscriber.events.claiming import EventChoice
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.retries import DEATHS_BEFORE_ALONE
from haspassed.subscriber.ticks.deploys import Deploys, rows_are_gone
from haspassed.subscriber.ticks.offers import extra_ticks, owed_ticks
from haspassed.subscriber.ticks.wrong_time import Recovery
from haspassed.subscriber.work import KeyWork, Work, attempt_after

log = logging.getLogger("haspassed.subscriber")

Claims = dict[Named, Claim]

BEFORE_TIME = -(10**11)  # until the first tick, only work that waits for none is done


class Claimed(NamedTuple):
    work: Work
    claims: list[Claim]


class Round(NamedTuple):
    reached: int | None
    claimed: list[Claimed]
    settled: bool  # no replica has anything to do, apart from failed work and keys that the application holds
    failing: bool  # some work may be waiting for a backoff
    held: list[Named]
    next: Mapping[Wait | None, float]
    has_moved: bool = False  # some keys were not due after all, so other work may be

    @property
    def next_due(self) -> int | None:
        """When there is work next on the subscriber's time line."""
        dues = [self.next[wait] for wait in (None, Wait.LADDER) if wait in self.next]
        return int(min(dues)) if dues else None


class Rounds:
    def __init__(self, declared: Declared, worker: int, events: EventChoice, *, simulated: bool) -> None:
        self._events = events
        self._declared = declared
        self._worker = worker
        self._simulated = simulated
        self._held_since: float | None = None
        self._reported: dict[str, float] = {}
        self._recovery = Recovery()
        self.deploys = Deploys(declared, worker)

    def make(self, tx: Transaction, slots: Slots | None, mine: Claims, retry_through: float) -> Round:
        """`mine` is what this worker still has in hand. With no `slots` it claims nothing."""
        if (turn := tx.take_turn()) is None:
            raise rows_are_gone(self._declared)
        reached, deploys = turn.reached, self.deploys
        in_hand, dead = self._give_back(tx, mine)
        lanes = {claim.lane for claim in in_hand.values()}
        if slots is None or (reached is None and self._simulated) or turn.is_older_at_work:
            return Round(reached, [], lanes <= {"aside"}, False, [], {})
        handlers, now = self._declared.handlers, host.now()
        through = BEFORE_TIME if reached is None else reached
        actual = through if self._simulated else now
        latest = max(int(actual), through)  # a slow host must not date a deploy in the past
        positions = deploys.reconcile(tx, handlers, turn.controls, latest)
        if not self._simulated:
            if self._recovery.mend(tx, handlers, deploys, now, through):
                positions = deploys.reconcile(tx, handlers, tx.controls(), latest)
            through = self._recovery.note_reached(through, now)
        if deploys.paused:
            slots = slots._replace(paused=deploys.paused)
        report = _raise if slots.only_one else self._report
        ticks = [*owed_ticks(handlers, deploys, positions, through, report)]
        if deploys.has_extras or len(positions) > len(handlers.ticks):
            ticks += extra_ticks(tx, handlers, deploys, positions, in_hand, retry_through, report)
        patient = self._held_since is None or monotonic() - self._held_since < LOCK_PATIENCE
        choice = Choice(tx, handlers, self._declared.calendars, slots, in_hand, patient=patient)
        choice.choose(ticks, through, actual, retry_through)
        self._held_since = (self._held_since or monotonic()) if choice.held else None
        locked = bool(choice.held and patient)
        events = self._events.choose(
            tx,
            handlers,
            slots,
            in_hand,
            choice.works,
            reached and through,
            retry_through,
            waits_for_a_lock=locked,
        )
        if events.retry_at is not None:
            choice.next[Wait.BACKOFF] = min(events.retry_at, choice.next.get(Wait.BACKOFF, events.retry_at))
        due = [work for work in choice.works if not _move(tx, work)]
        works = [*due, *events.works]
        works = _isolate(works, dead, mine) if dead else works
        # Each piece has a `began` of its own, by which its keys are known to be one batch.
        claimed = [self._claims(work, slots, dead, now + index / 1e6) for index, work in enumerate(works)]
        if claimed:
            tx.claim([claim for each in claimed for claim in each.claims])
        settled = not (choice.works or locked or events.unfinished) and lanes <= {"aside"}
        failing = Wait.BACKOFF in choice.next or "aside" in lanes
        return Round(
            reached, claimed, settled, failing, choice.held, choice.next, len(due) < len(choice.works)
        )

    def _report(self, name: str, error: Exception) -> None:
        if monotonic() > self._reported.get(name, -math.inf) + 60:
            self._reported[name] = monotonic()
            log.error("handler %r waits, as its calendar has failed", name, exc_info=error)

    def _claims(self, work: Work, slots: Slots, dead: Claims, began: float) -> Claimed:
        name = work.handler.name
        lane: Lane = "concurrent" if work.handler.concurrency and not slots.only_one else "ordered"
        keyed = work.keyed if isinstance(work, KeyWork) else ()
        attempts = {key: attempt_after(entry.failure) for key, entry in keyed}
        claims = []
        for key, token in work.tokens.items():
            attempt, deaths = attempts.get(key, work.attempt), _deaths(work, key, dead) if dead else 0
            claims.append(Claim(name, key, token, self._worker, lane, work.instant, attempt, began, deaths))
        return Claimed(work, claims)

    def _give_back(self, tx: Transaction, mine: Claims) -> tuple[Claims, Claims]:
        """Gives what is in anybody's hands, and what has died in some. A lost answer is mended here too."""
        in_hand, dead, done, aside = {}, {}, [], []
        for claim in tx.claims():
            named = claim[:2]
            if claim.worker is None:
                dead[named] = claim
            elif claim.worker != self._worker:
                in_hand[named] = claim
            elif named not in mine:
                done.append(named)
            elif mine[named].lane != claim.lane:
                aside.append(mine[named])
        if done:
            tx.release(done)
        if aside:
            tx.claim(aside)
        return in_hand | mine, dead


def _raise(name: str, error: Exception) -> None:
    error.add_note(f"in the calendar of handler {name!r}")
    raise error


def _move(tx: Transaction, work: Work) -> bool:
    """Keys that are to fire at another instant go back in line."""
    try:
        moved = work.moved if isinstance(work, KeyWork) else []
    except Exception:
        return False  # its attempt meets the same error, and fails alone
    if moved:
        tx.put(work.handler.name, moved)
    return bool(moved)


def _deaths(work: Work, key: str, dead: Claims) -> int:
    claim = dead.get((work.handler.name, key))
    return claim.deaths if claim and claim.token == work.tokens[key] else 0


def _isolate(works: list[Work], dead: Claims, mine: Claims) -> list[Work]:
    """What may have been killing the process waits for all else in it to end, and then runs by itself."""
    for work in works:
        if suspects := [key for key in work.tokens if _deaths(work, key, dead) >= DEATHS_BEFORE_ALONE]:
            if any(claim.lane != "aside" for claim in mine.values()):
                return []
            if isinstance(work, KeyWork):
                return [work.only([keyed for keyed in work.keyed if keyed[0] == suspects[0]])]
            return [work]
    return works
