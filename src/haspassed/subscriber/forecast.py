"""Predicting which ticks and firings will run. The Python calls, commands and dashboard all use this."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import count, islice
from operator import attrgetter

from haspassed.deadlines import (
    Deadline,
    corrected,
    following,
    is_past_its_until,
    latest_missed,
    read_terms,
)
from haspassed.names import suggest
from haspassed.recurrence import to_datetime
from haspassed.stores.records import NEVER, Range, State, WorkRow
from haspassed.stores.store import SortedBy
from haspassed.subscriber.handlers import CountdownHandler, Handler, TickHandler
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.firings import (
    deadline_of,
    has_begun,
    instant_of,
    repeats_through,
    successor_by,
    with_deadline,
)
from haspassed.subscriber.keys.listing import Shown, state_of
from haspassed.subscriber.ticks.rows import extra_of
from haspassed.subscriber.view import View

# The states of keys that will fire, each with the column by which the store sorts them.
SORTED_BY: dict[State, SortedBy] = {
    "waiting": "due",
    "postponed": "retry_at_ms",
    "delayed": "retry_at_ms",
    "deferred": "retry_at_ms",
    "given_up": "due",  # only its repeats
}
Firing = tuple[int, Shown]  # when it will run, and its state


@dataclass(frozen=True, slots=True)
class Upcoming:
    """A tick or a countdown firing that has not run yet. `Subscriber.upcoming` returns these."""

    name: str
    key: str | None
    at: datetime
    """When it will run. For work that has failed, this is the time of the next attempt."""
    group: str | None
    state: Shown


def upcoming(
    within: int, name: str | None, key: str | None, group: str | None, limit: int, view: View
) -> list[Upcoming]:
    """Return the ticks and firings of the next `within` seconds. Overdue work comes first."""
    handlers = view.declared.handlers
    known = [each.name for each in (*handlers.ticks, *handlers.countdowns)]
    if name is not None and name not in known:
        raise ValueError(f"no tick handler or countdown is named {name!r:.300}: {suggest(str(name), known)}")
    forecast = Forecast(view, view.now + within)
    lists = [
        forecast.of_ticks(each) for each in handlers.ticks if name in (None, each.name) and not (key or group)
    ]
    lists += (
        forecast.of_keys(each, key, group, limit) for each in handlers.countdowns if name in (None, each.name)
    )
    return list(islice(heapq.merge(*lists, key=attrgetter("at")), limit))


class Forecast:
    """Predicts what will run up to the instant `through`, if nothing is changed and every run succeeds."""

    def __init__(self, view: View, through: int) -> None:
        self._view = view
        self.through = through
        self._calendars = Known(view.declared.calendars)
        self._claims = {each.subject: [each] for each in view.live_claims}
        # Keys that were started together have the same deadlines.
        self._following: Callable[[Deadline], Deadline | None] = cache(
            partial(following, calendars=self._calendars)
        )
        self._corrected = cache(partial(corrected, calendars=self._calendars))

    def of_ticks(self, handler: TickHandler) -> Iterator[Upcoming]:
        for at, state in self.ticks(handler):
            yield Upcoming(handler.name, None, to_datetime(at), None, state)

    def of_keys(
        self, handler: CountdownHandler, key: str | None, group: str | None, page: int
    ) -> Iterator[Upcoming]:
        """Yield a countdown's firings in time order. Keys are read only as far as the caller iterates."""
        heap: list[tuple[int, str, int, Shown, WorkRow, Iterator[Firing]]] = []
        numbers = count()

        def add(row: WorkRow, firings: Iterator[Firing]) -> None:
            if firing := next(firings, None):
                heapq.heappush(heap, (firing[0], row.key, next(numbers), firing[1], row, firings))

        def before(instant: int) -> Iterator[Upcoming]:
            while heap and heap[0][0] < instant:
                at, _, _, state, row, firings = heapq.heappop(heap)
                yield Upcoming(row.name, row.key, to_datetime(at), row.group_name, state)
                add(row, firings)

        for row in self._rows(handler.name, key, group, page):
            yield from before(self.no_sooner_than(row))
            add(row, self.firings(handler, row))
        yield from before(NEVER)

    def ticks(self, handler: TickHandler, start: int = -NEVER) -> Iterator[Firing]:
        """Yield the ticks that are due from `start` on, and the triggers and reruns that have not run."""
        extras = (
            self._extra(handler, row, start) for row in self._view.ticks[handler.name] if row.kind == "extra"
        )
        return heapq.merge(self._regular(handler, start), *extras)

    def _extra(self, handler: TickHandler, row: WorkRow, start: int) -> Iterator[Firing]:
        state = state_of(row, self._claims.get(row.subject, ()), ())
        if start <= (at := self._next_try(row)) <= self.through:
            for number, _ in enumerate(extra_of(row).ticks(self._view.timetable(handler))):
                yield at, state if not number and (row.attempts or state == "running") else "waiting"

    def _regular(self, handler: TickHandler, start: int) -> Iterator[Firing]:
        """Yield a handler's scheduled ticks.

        Later ticks wait behind a failed tick. Of ticks that then run together, `missed="latest"` keeps one.
        """
        view = self._view
        row = next((each for each in view.ticks[handler.name] if each.kind == "tick"), None)
        position, timetable = view.position(handler), view.timetable(handler)
        later = self._state_of_later_work(handler)
        if handler.only_latest and (latest := timetable.next_tick(position, view.now)):
            start = max(start, latest[0])
        first = self._next_try(row) if row and SORTED_BY.get(row.state) == "retry_at_ms" else -NEVER
        previous = None
        for due, _, _ in timetable.after(timetable.position_before(start, position)):
            if (at := max(first, self._next_allowed(handler, due, handler.zone or "UTC"))) > self.through:
                return
            state = self._state(row) if row and row.due == due else later
            if due >= start and state != "given_up" and not (handler.only_latest and at == previous):
                yield (previous := at), state

    def firings(self, handler: CountdownHandler, row: WorkRow) -> Iterator[Firing]:
        """Yield one key's firings. Stop early if the key cannot be read or its calendar raises."""
        if row.state == "paused":
            return
        at, zone, later = self._next_try(row), "UTC", self._state_of_later_work(handler)
        with suppress(Exception):
            zone = read_terms(row.terms or "").zone
            self._calendars.read_new(self._view.tx, [row])
            if not has_begun(row) and row.state == "waiting":
                row = self._as_it_will_run(handler, row)
                at = row.due
        if row.state != "given_up" and not _is_dropped(row):
            if (at := self._next_allowed(handler, at, zone)) > self.through:
                return
            yield at, self._state(row)
        previous = None if has_begun(row) else at
        with suppress(Exception):
            while (successor := successor_by(row, self._following)) and successor.state != "paused":
                row, at = successor, max(at, self._next_allowed(handler, successor.due, zone))
                if at > self.through:
                    return
                if not (handler.only_latest and at == previous):
                    yield (previous := at), later

    def _as_it_will_run(self, handler: CountdownHandler, row: WorkRow) -> WorkRow:
        """Return the row as a worker will move it, for zone rules, a calendar or `missed="latest"`."""
        deadline = self._corrected(deadline_of(row)) or deadline_of(row)
        if handler.only_latest:
            deadline = latest_missed(deadline, min(self._view.now, repeats_through(row)), self._calendars)
        if deadline == deadline_of(row):
            return row
        return with_deadline(row, deadline)._replace(next_firings=row.next_firings, firing=row.firing)

    def keys_between(self, name: str, state: State, start: int, end: int) -> Range:
        """Return the Range of the keys in one state whose next run is from `start` to just before `end`."""
        if state == "deferred" and (self._view.simulated or start <= self._view.now):
            is_now = start <= self._view.now < end  # see `_next_try`
            start, end = (-NEVER, NEVER if self._view.simulated else end) if is_now else (0, 0)
        unit = 1 if SORTED_BY[state] == "due" else 1000
        return Range(name, state, start * unit, "", end * unit)

    def no_sooner_than(self, row: WorkRow) -> int:
        return min(row.due, instant_of(row)) if SORTED_BY.get(row.state) == "due" else self._next_try(row)

    def keys_in_order(self, name: str, page: int) -> Iterator[WorkRow]:
        """Yield a countdown's keys, sorted by `no_sooner_than`. They are read a page at a time."""
        return heapq.merge(*(self._in_state(name, each, page) for each in SORTED_BY), key=self.no_sooner_than)

    def _rows(self, name: str, key: str | None, group: str | None, page: int) -> Iterable[WorkRow]:
        if key is None and group is None:
            return self.keys_in_order(name, page)
        rows = (
            self._view.tx.find([(name, key)]).values()
            if key
            else self._in_group(group or "", max(page, 1000))
        )
        return (
            row for row in rows if (row.name, row.kind) == (name, "key") and group in (None, row.group_name)
        )

    def _in_group(self, group: str, page: int) -> Iterator[WorkRow]:
        after = -NEVER, "", ""
        while rows := self._view.tx.in_group(group, after, page):
            yield from sorted(rows, key=self.no_sooner_than)
            if len(rows) < page or rows[-1].due > self.through:
                return
            after = rows[-1].due, *rows[-1].named

    def _in_state(self, name: str, state: State, page: int) -> Iterator[WorkRow]:
        wanted, by = self.keys_between(name, state, -NEVER, self.through + 1), SORTED_BY[state]
        while rows := self._view.tx.scan([wanted], by, page)[0]:
            yield from (row for row in rows if row.kind == "key")
            if len(rows) < page:
                return
            wanted = wanted._replace(after=getattr(rows[-1], by), after_key=rows[-1].key)

    def _next_try(self, row: WorkRow) -> int:
        """Return when a row is next tried.

        A backoff is measured in the host's time, so under a fake clock the retry is shown as due now.
        """
        if row.state == "deferred":
            return max(self._view.now, 0 if self._view.simulated else (row.retry_at_ms or 0) // 1000)
        return row.at if row.state in ("delayed", "postponed") else instant_of(row)

    def _next_allowed(self, handler: Handler, at: int, zone: str) -> int:
        if not handler.during:
            return at
        opens = handler.during.first_from(max(at, self._view.now), zone)
        return opens if opens > self._view.now else handler.during.first_from(at, zone)

    def _state(self, row: WorkRow) -> Shown:
        return state_of(row, self._claims.get(row.subject, ()), self._view.paused_names)

    def _state_of_later_work(self, handler: Handler) -> Shown:
        return "paused" if handler.name in self._view.paused_names else "waiting"


def _is_dropped(row: WorkRow) -> bool:
    with suppress(ValueError):
        return not has_begun(row) and is_past_its_until(deadline_of(row))
    return False
