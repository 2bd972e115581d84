"""Which events a worker may send or handle now. It looks after it has chosen among ticks and keys."""

from collections.abc import Mapping, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from haspassed.stores.records import Claim, Keyed, Named, Wait
from haspassed.stores.store import Transaction
from haspassed.subscriber.claiming import Slots
from haspassed.subscriber.events import rows
from haspassed.subscriber.events.carriers import Carrier
from haspassed.subscriber.events.work import Chains, EventWork, Outgoing
from haspassed.subscriber.handlers import OUTBOX, SEEN, SENT, SET_ASIDE, CountdownHandler, Handlers
from haspassed.subscriber.work import Work

SENT_AT_ONCE = 200
RETRIES_COMPARED = 20
# A subscriber that has never had an event to send pays for a look this often, while it is busy.
LOOK_EVERY = 0.25

_SENDER = CountdownHandler(OUTBOX, lambda events: None, None, 1, batch=None, retry=None)


class Found(NamedTuple):
    works: Sequence[Work] = ()
    unfinished: bool = False  # some are in line, chosen or not
    retry_at: float | None = None  # of the first that has failed


class EventChoice:
    def __init__(self, carrier: Carrier | None, *, simulated: bool) -> None:
        self.sendings = 0  # by any replica, as last seen; counted only under a fake clock
        self._carrier = carrier
        self._simulated = simulated
        self._chains = Chains()
        self._next_look = 0.0
        self._has_sent = False

    def expect(self) -> None:
        self._has_sent = True

    def choose(
        self,
        tx: Transaction,
        handlers: Handlers,
        slots: Slots,
        in_hand: Mapping[Named, Claim],
        chosen: Sequence[Work],
        reached: int | None,
        retry_through: float,
        *,
        waits_for_a_lock: bool,
    ) -> Found:
        # Under a fake clock concurrent work comes first too, so that a test has one outcome.
        lanes = ("ordered", "concurrent") if self._simulated else ("ordered",)
        is_behind = (
            waits_for_a_lock
            or any(self._simulated or not work.handler.concurrency for work in chosen)
            or any(claim.lane in lanes and claim.name != OUTBOX for claim in in_hand.values())
        )
        if is_behind and (slots.only_one or (not self._has_sent and monotonic() < self._next_look)):
            return Found()
        self._next_look = monotonic() + LOOK_EVERY
        names = (OUTBOX, *handlers.event_names)
        fresh = self._tidy(tx, handlers, names, reached)
        failed = {names[index]: at for at, index in tx.heads(names, Wait.BACKOFF, len(names))}
        retried = [name for name, at in failed.items() if at <= retry_through]
        take = partial(_take, tx, in_hand, retry_through)
        works: list[Work] = []
        if OUTBOX in (*fresh, *retried):
            self._has_sent = True
            # One replica sends at a time, which keeps the order.
            if self._carrier and self._carrier.trouble is None and all(name != OUTBOX for name, _ in in_hand):
                keyed = take(OUTBOX, Wait.BACKOFF, SENT_AT_ONCE) if OUTBOX in retried else []
                keyed += take(OUTBOX, None, SENT_AT_ONCE) if OUTBOX in fresh else []
                works += [Outgoing(_SENDER, keyed)] if keyed else []
        if not is_behind and (fresh or retried):
            free = {
                each.name: each
                for each in handlers.events
                if each.name not in slots.paused and slots.free(each, chosen) > 0
            }
            found = next(
                ((name, first) for name in fresh if name in free for first in take(name, None, 1)), None
            ) or min(
                (
                    (name, each)
                    for name in retried
                    if name in free
                    for each in take(name, Wait.BACKOFF, RETRIES_COMPARED)
                ),
                key=lambda each: _place(each[1]),
                default=None,
            )
            if found:
                check = partial(self._chains.check, instant=reached or 0) if self._simulated else None
                works.append(EventWork(free[found[0]], [found[1]], check))
        later = [at for at in failed.values() if at > retry_through]
        return Found(works, bool(works) or OUTBOX in fresh, min(later, default=None))

    def _tidy(
        self, tx: Transaction, handlers: Handlers, names: tuple[str, ...], reached: int | None
    ) -> list[str]:
        """Gives those of `names` that have events in line, the earliest first. One query serves it all."""
        strays = {rows.unhandled(each.type): each.type for each in handlers.events}
        wanted = (*names, SEEN, SET_ASIDE, SENT, *strays)
        heads = {wanted[index]: at for at, index in tx.heads(wanted, None, len(wanted))}
        self.sendings = int(heads.get(SENT, 0))
        for name in SEEN, SET_ASIDE:
            if reached is not None and name in heads and heads[name] <= reached:
                rows.prune(name, reached, tx)
        if found := [event_type for name, event_type in strays.items() if name in heads]:
            for event_type in found:
                rows.adopt(handlers, event_type, tx)
            return [names[index] for _, index in tx.heads(names, None, len(names))]
        return [name for name in heads if name in names]


def _take(
    tx: Transaction, in_hand: Mapping[Named, Claim], through: float, name: str, wait: Wait | None, most: int
) -> list[Keyed]:
    places = tx.line(name, wait, None, most + len(in_hand))
    named = [
        (name, key) for at, key in places if (wait is None or at <= through) and (name, key) not in in_hand
    ]
    entries = tx.entries(named[:most], "skip")
    return sorted(((key, each) for (_, key), each in entries.items() if each.place[0] == wait), key=_place)


def _place(keyed: Keyed) -> tuple[int, str]:
    return keyed[1].due or 0, keyed[0]
