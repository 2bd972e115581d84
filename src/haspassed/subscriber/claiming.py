"""Which work a worker may start now. Workers take turns at this, so each sees the others' claims."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from haspassed.deadlines import Calendars
from haspassed.stores.records import TICK, Claim, Keyed, Named, Position, Wait
from haspassed.stores.store import Place, Transaction
from haspassed.subscriber.handlers import CountdownHandler, Handler, Handlers, TickHandler
from haspassed.subscriber.line import Head, Line
from haspassed.subscriber.retries import BatchSize
from haspassed.subscriber.ticks.schedules import Owed
from haspassed.subscriber.work import KeyWork, TickWork, Work, is_for_then

# Of one countdown, so many keys that wait for other work are looked past. Those behind them wait too.
FURTHEST_LOOK = 1000


class Slots(NamedTuple):
    """What a worker has room for."""

    free: Callable[[Handler, Sequence[Work]], int]  # how many more pieces, besides those chosen
    sizes: Mapping[str, BatchSize]
    only_one: bool  # under the fake clock, concurrent work is ordered too
    paused: Container[str] = ()


# The line that a tick stands in, its place there, and the makings of its work. Few offers are taken.
TickOffer = tuple[Wait | None, Head, tuple[Position, Owed, bool]]


class Choice:
    """One look at the store. `works` is what was chosen, and the rest is what was seen on the way."""

    def __init__(
        self,
        tx: Transaction,
        handlers: Handlers,
        calendars: Calendars,
        slots: Slots,
        in_hand: Mapping[Named, Claim],
        *,
        patient: bool,
    ) -> None:
        self.works: list[Work] = []
        self.held: list[Named] = []  # by an application's transaction; while `patient`, they keep their place
        self.next: dict[Wait | None, float] = {}  # of each line, when its first work that is not yet due is
        self._tx = tx
        self._handlers = handlers
        self._calendars = calendars
        self._slots = slots
        self._in_hand = in_hand
        self._patient = patient
        self._busy = {key for _, key in in_hand}  # keys whose next work must not start
        self._ordered_is_taken = any(claim.lane == "ordered" for claim in in_hand.values())
        self._ticks: dict[tuple[Wait | None, Head], tuple[Position, Owed, bool]] = {}
        self._unread: list[tuple[int, str]] = []  # countdowns with earlier keys that were not looked at

    def choose(self, owed: Iterable[TickOffer], reached: int, actual: float, retry_through: float) -> None:
        """Work that has failed gets only the slots that are left, so it cannot starve the rest."""
        self._reached = reached
        ticks: defaultdict[Wait | None, list[Head]] = defaultdict(list)
        for wait, head, work in owed:
            ticks[wait].append(head)
            self._ticks[wait, head] = work
        for wait, through in (None, reached), (Wait.LADDER, actual), (Wait.BACKOFF, retry_through):
            if self._ordered_is_taken and (self._slots.only_one or not self._handlers.any_concurrent):
                return
            if ticks[wait] or self._handlers.countdowns:
                self._walk(Line(self._tx, self._handlers, wait, ticks[wait]), wait, through)

    def _walk(self, line: Line, wait: Wait | None, through: float) -> None:
        found: defaultdict[Handler, list[Keyed]] = defaultdict(list)
        passed: Counter[Handler] = Counter()
        self._unread = []
        while head := line.first():
            at, rank = head
            handler = self._handlers.all[rank]
            if handler.name in self._slots.paused and isinstance(handler, CountdownHandler):
                line.drop()
                continue
            if at > through:
                self.next[wait] = at
                break
            ordered = self._slots.only_one or not handler.concurrency
            size = self._slots.sizes[handler.name].wanted() if handler.batch else 1
            wanted = self._slots.free(handler, self.works) * size - len(found.get(handler, ()))
            if (
                wanted <= 0
                or passed[handler] > FURTHEST_LOOK
                or (ordered and self._ordered_is_taken and wait is not None)
            ):
                line.drop()
                if isinstance(handler, CountdownHandler) and wait is None:
                    self._unread.append((rank, handler.name))
                continue
            look = wanted + passed[handler] + len(self.held) + (0 if ordered else len(self._in_hand))
            places = line.pop(look, through if handler.concurrency or wait is not None else at)
            claims = [self._in_hand.get((handler.name, key)) for _, key in places]
            if any(claim and claim.lane == "ordered" for claim in claims):
                break
            free = self._free(rank, [place for place, claim in zip(places, claims, strict=True) if not claim])
            passed[handler] += claims.count(None) - len(free)
            if not free:
                continue
            if ordered and self._ordered_is_taken:
                break  # what comes after it waits
            if isinstance(handler, TickHandler):
                self.works.append(TickWork(handler, *self._ticks[wait, head]))
            elif keyed := self._lock(handler, free, wait, wanted, ordered):
                found[handler] += keyed
            elif not (ordered and self._patient and wait is None):
                continue
            if ordered:
                self._ordered_is_taken = True
                if wait is None:
                    break
        for countdown, keyed in found.items():
            assert isinstance(countdown, CountdownHandler)
            self._make_batches(countdown, keyed)

    def _free(self, rank: int, places: list[Place]) -> list[Place]:
        """Those whose key has no work in hand, and none that comes earlier in another countdown."""
        if not places or places[0][1] == TICK:
            return places
        free = [(due, key) for due, key in places if key not in self._busy]
        if free and self._unread:
            rivals = self._tx.entries([(name, key) for _, name in self._unread for _, key in free])
            ranks, dues = {name: other for other, name in self._unread}, {key: due for due, key in free}
            for (name, key), rival in rivals.items():
                wait, at = rival.place
                if wait is None and at is not None and (at, ranks[name]) < (dues[key], rank):
                    self._busy.add(key)
            free = [(due, key) for due, key in free if key not in self._busy]
        return free

    def _lock(
        self, handler: Handler, free: list[Place], wait: Wait | None, wanted: int, ordered: bool
    ) -> list[Keyed]:
        taken: list[Keyed] = []
        while free and len(taken) < wanted:
            count = wanted - len(taken) + len(self.held)
            some, free = free[:count], free[count:]
            entries = self._tx.entries([(handler.name, key) for _, key in some], "skip")
            for at, key in some:
                entry = entries.get((handler.name, key))
                if entry is None or entry.place != (wait, at):
                    self.held.append((handler.name, key))
                    if self._patient and ordered and wait is None:
                        return taken
                    if not self._patient:
                        continue
                elif len(taken) < wanted:
                    taken.append((key, entry))
                self._busy.add(key)
        self._busy.update(key for _, key in free)
        return taken

    def _make_batches(self, handler: CountdownHandler, keyed: list[Keyed]) -> None:
        sizes = self._slots.sizes[handler.name] if handler.batch else None
        size = sizes.wanted() if sizes else 1
        if sizes and (sample := sizes.sample(len(keyed))) is not None:
            keyed = [keyed[sample]]
        alike: defaultdict[object, list[Keyed]] = defaultdict(list)
        for key, entry in keyed:
            alike[handler.concurrency or entry.due, is_for_then(entry)].append((key, entry))
        batches = [
            each[start : start + size] for each in alike.values() for start in range(0, len(each), size)
        ]
        free = self._slots.free(handler, self.works)
        self.works += [KeyWork(handler, batch, self._calendars, self._reached) for batch in batches[:free]]
