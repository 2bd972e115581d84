"""One step of a worker: read the next rows, choose among them, and claim them. It takes no shared lock."""

import logging
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from haspassed import host
from haspassed.stores.records import Claim, Look, Named, Want, WorkRow, new_token, rank_key
from haspassed.stores.store import LOCK_PATIENCE, Transaction
from haspassed.subscriber.handlers import CountdownHandler, Declared, EventHandler, Handler, TickHandler
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.retries import DEATHS_BEFORE_ALONE
from haspassed.subscriber.progress.limits import Limits
from haspassed.subscriber.progress.waiting import bring_forward
from haspassed.subscriber.rates import Pace, Slot
from haspassed.subscriber.ticks.deploys import Deployed, rows_are_gone
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.choose import ORDERED, Choice, Situation, choose, choose_retries
from haspassed.subscriber.worker.slots import Room
from haspassed.subscriber.worker.work import EventWork, KeyWork, TickWork, Work

log = logging.getLogger("haspassed.subscriber")

LOST_BEFORE_PROBING = 2  # steps in a row; a claim that is lost once was lost to another replica


class Step(NamedTuple):
    look: Look
    claimed: list[tuple[Work, list[Claim]]]
    again: bool = False  # the next step may find more at once
    waits_for_a_lock: bool = False
    limits: Limits | None = None  # with the work that waits for others


class Steps:
    def __init__(self, declared: Declared, worker: int, time: Time) -> None:
        self.locked: set[Named] = set()  # due rows that the application's transactions hold
        self._declared = declared
        self._worker = worker
        self._time = time
        self._paces: dict[str, Pace] = {}
        self._lost = 0
        self._locked_since = self._looked_at = 0.0
        self._reported: set[Named] = set()
        self._retried_last: set[str] = set()  # lanes; retries and fresh work alternate in each

    def take(self, deployed: Deployed, room: Room, retries_by: int, tx: Transaction) -> Step:
        wants = self._wants(deployed, room)
        most = 1 + sum(want.wanted for want in wants if not want.ordered) + 2 * len(self.locked)
        look = self._look(tx, deployed, wants, most)
        self._time.see(look.reached)
        if look.changes != deployed.changes:
            return Step(look, [], again=True)
        failed = []
        if look.next_retry_ms is not None and look.next_retry_ms <= retries_by:
            failed = self._look(tx, deployed, wants, most + len(wants), retries_by).rows
        if (self.locked or self._lost >= LOST_BEFORE_PROBING) and self._probe(tx, [*look.rows, *failed]):
            return Step(look, [], again=True)
        is_patient = bool(self.locked) and monotonic() < self._locked_since + LOCK_PATIENCE
        now = Situation(room.concurrent, look.order_is_taken or room.order_is_taken, self.locked, is_patient)
        limits, through = None, self._time.through
        if look.peers or deployed.handlers.has_after:
            limits = Limits(self._declared, deployed.active, tx, look, through, self._time.is_simulated)

        def may_start(row: WorkRow, has_chosen: bool) -> bool:
            return self._time.may_start(row, has_chosen or look.is_busy) and (not limits or limits.allow(row))

        fresh = choose(look.rows, now, may_start)
        for wait in limits.waits.values() if limits else ():
            if limits and wait.is_declared and wait.handler not in room.concurrent:
                names = {each.name for each in limits.own_work if not each.is_in_order and each.at < wait.at}
                if bring_forward(names, wait.at, through, tx):
                    return Step(look, [], again=True)
        retries = choose_retries(failed, now) if failed else Choice({}, [])
        if not (fresh.lanes or fresh.to_park or failed):
            self._lost = 0
            return Step(look, [], waits_for_a_lock=is_patient, limits=limits)
        claimed, has_lost = self._claim_lanes(tx, deployed, room, self._alternate(fresh, retries), retries_by)
        behind = [
            (row, by) for choice, by in ((fresh, None), (retries, retries_by)) for row in choice.to_park
        ]
        parked = [tx.park(_want(deployed, row, 1), deployed.ranks, by) for row, by in behind]
        # A row that can be neither claimed nor parked may be locked.
        self._lost = self._lost + 1 if (has_lost and not claimed) or not all(parked) else 0
        return Step(look, claimed, has_lost or bool(behind), is_patient, limits)

    def until_a_slot(self, most: float) -> float:
        """Return the seconds until a handler with a rate can next reserve a slot, up to `most`."""
        waits = (pace.ask_at - monotonic() for pace in self._paces.values() if pace.ask_at > self._looked_at)
        return min([most, *waits])

    def _pace(self, handler: Handler) -> Pace | None:
        if handler.rate and not self._time.is_simulated and handler.name not in self._paces:
            self._paces[handler.name] = Pace(handler.name, handler.rate)
        return self._paces.get(handler.name)

    def _wants(self, deployed: Deployed, room: Room) -> list[Want]:
        wants, locked = [], Counter(name for name, _ in self.locked) if self.locked else {}
        self._looked_at = monotonic()
        for rank, (handler, kind) in enumerate(deployed.active):
            pace = self._pace(handler)
            if (free := room.free(handler)) > 0 and not (pace and pace.ask_at > self._looked_at):
                is_ordered = handler.name not in room.concurrent
                # Replicas race for the first rows, so each looks at twice as many as it can take.
                wanted = 1 if is_ordered else free * (room.size(handler) if handler.batch else 2)
                wants.append(
                    Want(handler.name, kind, rank, wanted + 2 * locked.get(handler.name, 0), is_ordered)
                )
        return wants

    def _look(
        self, tx: Transaction, deployed: Deployed, wants: list[Want], most: int, retries_by: int | None = None
    ) -> Look:
        if (look := tx.look(wants, deployed.ranks, most, retries_by)) is None:
            raise rows_are_gone(self._declared)
        return look

    def _probe(self, tx: Transaction, seen: Sequence[tuple[WorkRow, bool]]) -> bool:
        """Find the due rows that are locked but not claimed. Return True if there are more than before."""
        due = [row for row, _ in seen if row.state == "deferred" or self._time.may_start(row, False)]
        named, free = [row.named for row in due], tx.find([row.named for row in due], "skip")
        claimed = {claim.subject for claim in tx.claims([row.subject for row in due])}
        before = self.locked
        self.locked = {
            each for each, row in tx.find(named).items() if each not in free and row.subject not in claimed
        }
        self._lost, self._locked_since = 0, self._locked_since if before else monotonic()
        if new := sorted(self.locked & before - self._reported):
            (name, key), more = new[0], f" and {len(new) - 1} more" if new[1:] else ""
            log.warning(
                "key %r of %r%s is due, and waits for a lock that another transaction holds", key, name, more
            )
        self._reported = self.locked & before
        return len(self.locked) > len(before)

    def _alternate(self, fresh: Choice, retries: Choice) -> dict[str, list[WorkRow]]:
        if not retries.lanes:
            self._retried_last -= fresh.lanes.keys()
            return fresh.lanes
        lanes = {}
        for lane in fresh.lanes | retries.lanes:
            first, second = (fresh, retries) if lane in self._retried_last else (retries, fresh)
            lanes[lane] = rows = first.lanes.get(lane, []) + second.lanes.get(lane, [])
            (self._retried_last.add if rows[0].state == "deferred" else self._retried_last.discard)(lane)
        return lanes

    def _claim_lanes(
        self,
        tx: Transaction,
        deployed: Deployed,
        room: Room,
        lanes: dict[str, list[WorkRow]],
        retries_by: int,
    ) -> tuple[list[tuple[Work, list[Claim]]], bool]:
        """Claim the chosen rows. Return the claimed work, and whether a lost claim left a slot free."""
        claimed, has_lost = list[tuple[Work, list[Claim]]](), False
        suspects = [
            (lane, row) for lane, rows in lanes.items() for row in rows if row.deaths >= DEATHS_BEFORE_ALONE
        ]
        # work that may be killing the process waits for all other runs to end, and then runs alone
        if suspects:
            lanes = {lane: [row] for lane, row in suspects[:1] if room.is_empty}
        for lane, rows in lanes.items():
            handler = deployed.handlers.by_name[rows[0].name]
            free = room.free(handler, [work.handler for work, _ in claimed])
            # A tick handler's triggers and reruns have the subject of its ticks.
            rows = rows[:1] if lane == ORDERED or handler.kind == "tick" else rows
            if lane == ORDERED and handler.batch and not suspects:
                rows = self._rest_of_batch(tx, deployed, rows[0], room.size(handler), retries_by)
            pieces = room.batches(handler, rows)[:free] if handler.batch else [[row] for row in rows]
            slots: list[Slot] = []
            if free > 0 and pieces and (pace := self._pace(handler)):
                free = len(slots := pace.take(tx, min(free, len(pieces))))
                pieces, has_lost = pieces[:free] if handler.batch else pieces, has_lost or not free
            if free > 0 and pieces:
                won = self._claim(tx, deployed, handler, pieces, free, is_ordered=lane == ORDERED)
                for work in (work for work, _ in won if slots and not work.moves):
                    work.slot = slots.pop(0)
                if slots:
                    self._paces[handler.name].give_back(tx, len(slots))
                claimed, has_lost = claimed + won, has_lost or len(won) < min(free, len(pieces))
        return claimed, has_lost

    def _rest_of_batch(
        self, tx: Transaction, deployed: Deployed, first: WorkRow, size: int, retries_by: int
    ) -> list[WorkRow]:
        """Return the ordered batch that begins with `first`.

        It has keys of one instant only, since other work may be due between two instants.
        """
        want = _want(deployed, first, size)._replace(ordered=False)
        seen = self._look(tx, deployed, [want], size, retries_by if first.state == "deferred" else None).rows
        rest = (row for row, is_behind in seen if not is_behind and row.key != first.key)
        return [
            first,
            *(
                row
                for row in rest
                if (row.at, row.due) == (first.at, first.due) and row.deaths < DEATHS_BEFORE_ALONE
            ),
        ]

    def _claim(
        self,
        tx: Transaction,
        deployed: Deployed,
        handler: Handler,
        pieces: list[list[WorkRow]],
        free: int,
        *,
        is_ordered: bool,
    ) -> list[tuple[Work, list[Claim]]]:
        began, tried = int(host.now() * 1e6), list[tuple[Claim, int]]()
        for rows in pieces:
            number = new_token()
            for row in rows:
                ordered = is_ordered and not tried  # only a batch's first key takes the ordered claim
                claim = Claim(
                    row.subject,
                    row.name,
                    row.key,
                    row.firing,
                    self._worker,
                    number,
                    ordered,
                    False,
                    row.due,
                    row.attempts + 1,
                    began,
                )
                tried.append((claim, row.token))
        first, rest = (tried[:1], tried[1:]) if is_ordered else (tried, [])
        won = tx.claim(first, len(first) if handler.batch else free, deployed.changes)
        won |= tx.claim(rest, len(rest), deployed.changes) if won and rest else {}
        claims, claimed = {claim.subject: claim for claim, _ in tried}, []
        keys = (row for rows in pieces for row in rows if row.kind == "key" and row.subject in won)
        calendars, unreadable = Known(self._declared.calendars), None
        try:
            calendars.read(tx, keys)
        except ValueError as error:  # a later release stored the calendar: fail its keys, not the step
            unreadable = error
        for rows in pieces:
            if own := [row for row in rows if row.subject in won]:
                work = self._work(deployed, handler, own, won, calendars)
                work.plan(self._time.through, int(self._time.now()))
                work.error = work.error and (unreadable or work.error)
                claimed.append((work, [claims[row.subject] for row in own]))
        return claimed

    def _work(
        self, deployed: Deployed, handler: Handler, rows: list[WorkRow], won: dict[str, int], calendars: Known
    ) -> Work:
        if isinstance(handler, TickHandler):
            return TickWork(handler, rows[0], deployed.timetables[handler.name])
        if isinstance(handler, CountdownHandler):
            return KeyWork(handler, rows, calendars, won)
        assert isinstance(handler, EventHandler)
        return EventWork(handler, rows)


def _want(deployed: Deployed, row: WorkRow, wanted: int) -> Want:
    return Want(row.name, row.kind, deployed.ranks[rank_key(row.kind, row.name)], wanted, True)
