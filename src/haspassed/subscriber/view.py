"""Reading a subscriber's declarations together with its stored state, for metrics and operators' tools."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, get_args

from haspassed import host
from haspassed.leaps import LEAP
from haspassed.stores.records import (
    NEVER,
    SUCCESSFUL,
    Claim,
    HistoryQuery,
    Range,
    Ranks,
    State,
    Want,
    WorkRow,
    rank_key,
)
from haspassed.stores.store import Transaction
from haspassed.subscriber.events.sender import has_no_receiver
from haspassed.subscriber.handlers import OUTBOX, Declared, TickHandler
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.progress.limits import Limits, Wait
from haspassed.subscriber.progress.stored import read_peers
from haspassed.subscriber.ticks.controls import NO_CONTROL, Control, Controls, read_controls
from haspassed.subscriber.ticks.rows import position_of
from haspassed.subscriber.ticks.schedules import Position, Timetable
from haspassed.subscriber.ticks.wrong_time import seconds_ahead

MOST_COUNTED = 10_000  # so that a scrape or a check costs no more with a million keys
GONE_AFTER = 30  # seconds with no heartbeat
_STATES = get_args(State)
_IN_ITS_PLACE: tuple[State, ...] = "waiting", "deferred"
_MOVED: tuple[State, ...] = "delayed", "postponed"


class WorkStats(NamedTuple):
    """Counts and timings of one handler's or counter's work, or of the outbox."""

    live: int = 0
    overdue: int = 0
    failing: int = 0
    given_up: int = 0
    paused: int = 0
    next_due: int | None = None
    lag_seconds: int = 0  # how long its oldest due work has waited; what is paused is not late
    last_success: int | None = None


class View:
    """A subscriber's state, read in one transaction. `now` is the host's time, or a fake clock's."""

    def __init__(self, declared: Declared, tx: Transaction) -> None:
        self.declared = declared
        self.tx = tx
        progress = tx.progress()
        self.simulated = progress.simulated if progress else None
        self.reached = progress.reached if progress else None
        self.moved_to = progress.moved_to if progress else ""
        self.peers = read_peers(progress.peers if progress else "")
        self.now = (self.reached or 0) if self.simulated else int(host.now())

    @cached_property
    def ticks(self) -> defaultdict[str, list[WorkRow]]:
        """By name: a tick handler's own row, and then those of its triggers and reruns."""
        rows = defaultdict(list)
        for row in self.tx.ticks():
            rows[row.name].append(row)
        return rows

    @cached_property
    def positions(self) -> dict[str, Position]:
        return {
            name: position_of(row) for name, rows in self.ticks.items() for row in rows if row.kind == "tick"
        }

    @cached_property
    def controls(self) -> Controls:
        return read_controls(self.tx)

    @cached_property
    def names_with_keys(self) -> list[str]:
        return self.tx.names()

    @cached_property
    def live_workers(self) -> int:
        return self.tx.live_workers(GONE_AFTER)

    @cached_property
    def live_claims(self) -> list[Claim]:
        """The claims of running work. Those of workers with no recent heartbeat are left out."""
        return self.tx.claims(live=True)

    @property
    def paused_names(self) -> set[str]:
        return {name for name, each in self.controls.items() if each.paused is not None}

    @property
    def undeclared(self) -> list[str]:
        return self.declared.without_a_handler(self.positions, self.names_with_keys)

    @property
    def ranks(self) -> Ranks:
        active = [each for each in self.declared.handlers.all if self.control(each.name).paused is None]
        return {rank_key(each.kind, each.name): rank for rank, each in enumerate(active)}

    def calendars(self, rows: Iterable[WorkRow]) -> Known:
        return Known(self.declared.calendars).read(self.tx, rows)

    def control(self, name: str) -> Control:
        return self.controls.get(name, NO_CONTROL)

    def lock(self, name: str) -> Control:
        """Lock the subscriber's progress row before a change, and return the handler's current control."""
        self.tx.follow(bool(self.simulated))
        self.tx.progress(lock=True)
        self.controls = read_controls(self.tx)
        return self.control(name)

    def begin_at(self, now: int) -> None:
        """Use `now` as the current time, if the store has not heard any time yet."""
        self.now = now if self.reached is None else self.now

    def timetable(self, handler: TickHandler) -> Timetable:
        return self.control(handler.name).timetable(handler, self.declared.calendars)

    def position(self, handler: TickHandler) -> Position:
        """Return a handler's stored position, or the position it would get if it started now."""
        return self.positions.get(handler.name) or handler.schedule.start(self.now)

    def seconds_ahead(self, handler: TickHandler) -> int:
        return seconds_ahead(self.timetable(handler), self.position(handler), self.now)

    def stats(self, most: int = NEVER) -> dict[str, WorkStats]:
        """Return the stats of each name that is declared or has keys, and of the outbox.

        Counting stops at about `most`.
        """
        names, stats = self.names_with_keys, dict.fromkeys(self.declared.names, WorkStats())
        states = [Range(name, state) for name in names for state in _STATES]
        late = [Range(name, state, before=self.now + 1) for name in names for state in _IN_ITS_PLACE]
        counts = dict(zip(states + late, self.tx.count(states + late, "due", most), strict=True))
        firsts = self.tx.scan(
            [each for each in states if counts[each] and each.state in _IN_ITS_PLACE], "due", 1
        )
        # A Retry's delay or a postponement does not count as lag.
        delayed = [each for each in states if counts[each] and each.state in _MOVED]
        dues = defaultdict(list)
        for rows in *firsts, *self.tx.scan(delayed, "retry_at_ms", 1):
            for row in rows:
                dues[row.name].append(row.at if row.state in _MOVED else row.due)
        for name in names:
            count = {state: counts[Range(name, state)] for state in _STATES}
            overdue = sum(counts[Range(name, state, before=self.now + 1)] for state in _IN_ITS_PLACE)
            failing, due = count["delayed"] + count["deferred"], min(dues[name], default=None)
            stats[name] = WorkStats(
                sum(count.values()), overdue, failing, count["given_up"], count["paused"], due
            )
        for handler in self.declared.handlers.ticks:
            rows = self.ticks[handler.name]
            due = next(
                (
                    row.at if row.state in _MOVED else row.due
                    for row in rows
                    if row.kind == "tick" and row.state != "idle"
                ),
                None,
            )
            failing = any(row.attempts for row in rows)
            stats[handler.name] = stats[handler.name]._replace(failing=int(failing), next_due=due)
        if late_events := [row for row in self.tx.outbox(1) if not has_no_receiver(row)]:
            sizes = {row.kept_as: self.tx.count_outbox(row.kept_as, most) for row in late_events}
            refused, first_due = sum(sizes.values()) - sizes.get("", 0), late_events[0].published_at
            stats[OUTBOX] = WorkStats(sum(sizes.values()), 0, refused, next_due=first_due)
        # Ignore successes that a host with a wrong clock dated in the future.
        wanted = HistoryQuery(list(self.declared.handlers.by_name), status=SUCCESSFUL, newest_first=True)
        successes = self.tx.history(wanted._replace(before=(self.now + LEAP, 0)), 1, of_each=True)
        ended = {run.name: (run.began_us + (run.duration_us or 0)) // 10**6 for run in successes}
        return {
            name: each._replace(lag_seconds=self._lag(name, each.next_due), last_success=ended.get(name))
            for name, each in stats.items()
        }

    def failing_unexpectedly(self, names: list[str], most: int) -> dict[str, int]:
        """Return, by name, how many rows are waiting for a backoff to end."""
        return dict(
            zip(
                names,
                self.tx.count([Range(name, "deferred", 1) for name in names], "retry_at_ms", most),
                strict=True,
            )
        )

    def waits(self) -> list[Wait]:
        """Return a Wait for each handler whose first due work waits for a publisher or for its `after=`."""
        active = [
            (each, each.kind) for each in self.declared.handlers.all if self.control(each.name).paused is None
        ]
        if self.reached is None or not (self.peers != read_peers("") or self.declared.handlers.has_after):
            return []
        wants = [Want(each.name, kind, 0, 1, True) for each, kind in active]
        if not (look := self.tx.look(wants, self.ranks, len(wants))):
            return []
        limits = Limits(self.declared, active, self.tx, look, self.reached, bool(self.simulated))
        for row, _ in look.rows:
            if row.at <= self.reached:
                limits.allow(row)
        return list(limits.waits.values())

    def with_no_receiver(self, most: int = NEVER) -> dict[str, int]:
        """Return, by type, how many events in the outbox have no receiver. They do not count as late."""
        firsts = filter(has_no_receiver, self.tx.outbox(0))
        return {row.kept_as: self.tx.count_outbox(row.kept_as, most) for row in firsts}

    def _lag(self, name: str, due: int | None) -> int:
        return 0 if due is None or self.control(name).paused is not None else max(0, self.now - due)
