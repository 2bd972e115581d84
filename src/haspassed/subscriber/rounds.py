"""A round: the one short transaction in which a worker gives back what it has done, and claims more."""

from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

from haspassed import host
from haspassed.stores.records import Claim, Lane, Named, Position, Wait
from haspassed.stores.store import LOCK_PATIENCE, Transaction
from haspassed.subscriber.claiming import Choice, Slots
from haspassed.subscriber.event_claiming import EventChoice
from haspassed.subscriber.handlers import Declared, Handlers, TickHandler
from haspassed.subscriber.retries import DEATHS_BEFORE_ALONE
from haspassed.subscriber.work import KeyWork, OwedTicks, Work, attempt_after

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
        self._owed: dict[TickHandler, OwedTicks] = {}
        self._held_since: float | None = None

    def positions(self, tx: Transaction, handlers: Handlers, reached: int | None) -> dict[str, Position]:
        """A handler that has none begins now."""
        positions = tx.positions() if handlers.ticks else {}
        new = [handler for handler in handlers.ticks if handler.name not in positions]
        if not new or (start := reached if self._simulated else int(host.now())) is None:
            return positions
        if any(handler in self._owed for handler in new):
            raise self._gone()
        for handler in new:
            tx.move(handler.name, None, handler.position_at(start))
        return tx.positions()

    def make(self, tx: Transaction, slots: Slots | None, mine: Claims, retry_through: float) -> Round:
        """`mine` is what this worker still has in hand. With no `slots` it claims nothing."""
        if (turn := tx.take_turn()) is None:
            raise self._gone()
        reached, is_older_at_work = turn
        in_hand, dead = self._give_back(tx, mine)
        lanes = {claim.lane for claim in in_hand.values()}
        if slots is None or (reached is None and self._simulated) or is_older_at_work:
            return Round(reached, [], lanes <= {"aside"}, False, [], {})
        handlers, now = self._declared.handlers, host.now()
        positions = self.positions(tx, handlers, reached)
        if len(self._owed) < len(handlers.ticks):
            self._owed = {handler: OwedTicks(handler) for handler in handlers.ticks} | self._owed
        patient = self._held_since is None or monotonic() - self._held_since < LOCK_PATIENCE
        choice = Choice(tx, handlers, self._declared.calendars, slots, in_hand, patient=patient)
        through = BEFORE_TIME if reached is None else reached
        choice.choose(positions, self._owed, through, through if self._simulated else now, retry_through)
        self._held_since = (self._held_since or monotonic()) if choice.held else None
        locked = bool(choice.held and patient)
        events = self._events.choose(
            tx, handlers, slots, in_hand, choice.works, reached, retry_through, waits_for_a_lock=locked
        )
        if events.retry_at is not None:
            choice.next[Wait.BACKOFF] = min(events.retry_at, choice.next.get(Wait.BACKOFF, events.retry_at))
        works = [*choice.works, *events.works]
        works = _isolate(works, dead, mine) if dead else works
        # Each piece has a `began` of its own, by which its keys are known to be one batch.
        claimed = [self._claims(work, slots, dead, now + index / 1e6) for index, work in enumerate(works)]
        if claimed:
            tx.claim([claim for each in claimed for claim in each.claims])
        settled = not (choice.works or locked or events.unfinished) and lanes <= {"aside"}
        failing = Wait.BACKOFF in choice.next or "aside" in lanes
        return Round(reached, claimed, settled, failing, choice.held, choice.next)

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

    def _gone(self) -> LookupError:
        name = self._declared.subscriber
        return LookupError(f"the rows of {name!r} are gone: restore them, or restart to begin anew")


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
