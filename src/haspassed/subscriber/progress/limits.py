"""Deciding which due work must wait, and for whom. The worker, the metrics and `inspect` all use this."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from haspassed.recurrence import FIRST_INSTANT, to_seconds
from haspassed.stores.records import NEVER, Earliest, Kind, Look, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared, Handler
from haspassed.subscriber.progress.bounds import Sendings, bounds, own_sendings, unseen, upstream
from haspassed.subscriber.progress.stored import read_own, read_peers

Active = Iterable[tuple[Handler, Kind]]


class Wait(NamedTuple):
    handler: str
    at: int  # the instant of its work
    waits_for: str  # a subscriber, or a handler that `after=` names. It is empty for a fake clock.
    done_before: int  # how far `waits_for` has got
    is_declared: bool  # whether `after=` causes the wait


def earliest_work(tx: Transaction, active: Active) -> list[Earliest]:
    """Return the handlers' earliest unfinished work.

    Triggers and reruns are left out: nobody waits for them.
    """
    return tx.earliest([(handler.name, kind) for handler, kind in active if kind != "extra"])


def done_before(work: Iterable[Earliest], through: int) -> int:
    return min([through + 1, *(each.at for each in work)])


class Limits:
    """Decides, for one step, which rows must wait.

    It reads the store only for a due handler with `after=`.
    """

    def __init__(
        self, declared: Declared, active: Active, tx: Transaction, look: Look, through: int, simulated: bool
    ) -> None:
        self.waits: dict[str, Wait] = {}  # the first wait that `allow` has found for each handler
        self._declared = declared
        self._active = active
        self._tx = tx
        self._look = look
        self._through = through
        self._simulated = simulated
        self._peers = read_peers(look.peers)
        self._awaited: dict[str, tuple[int, str]] = {}

    def allow(self, row: WorkRow) -> bool:
        """Return whether a row may start. If not, record in `waits` what it waits for.

        No work waits for progress past the latest tick, so a fresh event is not delayed.
        """
        after, needed = self._declared.handlers.by_name[row.name].after, min(row.at, self._through)
        for name in None, *after:
            if name is not None and name not in self._awaited:
                self._awaited[name] = self._how_far(name)
            reached, who = self.in_step if name is None else self._awaited[name]
            if reached < needed:
                self.waits.setdefault(row.name, Wait(row.name, row.at, who, reached, name is not None))
                return False
        return True

    @cached_property
    def in_step(self) -> tuple[int, str]:
        """How far the slowest publisher has got, and its name."""
        if not (self._look.peers and self._declared.in_step):
            return NEVER, ""
        if self._simulated:
            return NEVER if self._peers.limit is None else self._peers.limit, ""
        return min(((at, name) for name, at in self.of_publishers.items()), default=(NEVER, ""))

    @cached_property
    def of_publishers(self) -> dict[str, int]:
        me, peers = self._declared.subscriber, self._peers
        found = bounds(me, self._sendings, upstream(me, peers, peers.publishers, peers.behind))
        if me in peers.reports and me not in peers.behind:  # it handles events of its own
            found[me] = min(unseen(self._sendings, peers.reports[me].last_sent), default=NEVER)
        return found

    @cached_property
    def own_work(self) -> list[Earliest]:
        return earliest_work(self._tx, self._active)

    @cached_property
    def _sendings(self) -> Sendings:
        return own_sendings(read_own(self._look.own), self._look.unsent_from)

    def _how_far(self, name: str) -> tuple[int, str]:
        """Return how far a name in `after=` has got, and who is holding it there.

        Another subscriber's work counts as done only once its events have been handled here too.
        """
        if name in self._declared.handlers.by_name:
            return done_before((each for each in self.own_work if each.name == name), self._through), name
        events = [(each.at, each.name) for each in self.own_work if each.publisher == name]
        return min([self._reported(name), *events])

    def _reported(self, name: str) -> tuple[int, str]:
        """Return how far a subscriber and its own publishers have all got, and the slowest's name."""
        me, peers = self._declared.subscriber, self._peers
        if self._simulated:
            limit = NEVER if peers.limit is None else peers.limit
            return min(peers.all_done_before[name], limit) if name in peers.all_done_before else NEVER, name
        if not (report := peers.reports.get(name)):
            return FIRST_INSTANT, name
        others = [(at, who) for who, at in bounds(me, self._sendings, upstream(me, peers, [name])).items()]
        return min((to_seconds(report.all_done_before or report.done_before), name), *others)
