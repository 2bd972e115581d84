"""The history and the forecast, counted for each span of a time line.

Every count stops at a limit, and then says so. So the cost does not grow with the number of keys.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from haspassed.operations.history import running
from haspassed.operations.keys import with_state
from haspassed.operations.rows import Row, instant, run_row
from haspassed.recurrence import LAST_INSTANT
from haspassed.stores.records import (
    FAILED,
    GIVEN_UP,
    HOOK_FAILED,
    NEVER,
    SUCCESSFUL,
    TERMINATED,
    HistoryQuery,
    Range,
    State,
    WorkRow,
)
from haspassed.subscriber import history
from haspassed.subscriber.forecast import SORTED_BY, Firing, Forecast
from haspassed.subscriber.handlers import CountdownHandler, Handler, TickHandler
from haspassed.subscriber.view import MOST_COUNTED, View

MOST_IN_A_SPAN = 1000  # of a handler's successes, of its other entries, and of its keys in each state
MOST_FORECAST = 3000  # the keys that are read and the repeats that are worked out, over all countdowns
MOST_TICKS = 100  # in a span, of those that can only be counted one by one
LISTED = 50
_A_YEAR = 366 * 86400


@dataclass
class Cell:
    """The counts for one handler from `start` until just before `end`. Each key of a batch counts once."""

    start: int
    end: int
    ran: int = 0
    failed: int = 0
    running: int = 0
    given_up: int = 0
    actions: int = 0  # operators' changes
    due: int = 0
    retries: int = 0
    has_more: bool = False  # a count stopped at its limit

    @property
    def total(self) -> int:
        return self.ran + self.failed + self.given_up + self.running + self.actions + self.due + self.retries

    def add(self, state: str, count: int = 1) -> None:
        """Count forecast work. Running work is skipped, because `tracks` counts it separately."""
        if state == "failing":
            self.retries += count
        elif state != "running":
            self.due += count


class Track(NamedTuple):
    cells: list[Cell]
    logged_since: int | None  # if the history does not reach as far back as the time line
    counted_until: int | None  # if there are later repeats that the cells leave out
    next_at: int | None  # the first firing after now
    next_count: int


def tracks(view: View, edges: Sequence[int], live: dict[str, int]) -> dict[str, Track]:
    """Return each handler's track, with a cell between each two edges. `live` is each countdown's key count.

    Countdowns with the fewest keys are forecast first, and leave their unused budget to the others.
    """
    forecast, now, done = Forecast(view, edges[-1] - 1), running(HistoryQuery(), view), {}
    handlers, left = view.declared.handlers, MOST_FORECAST
    for handler in sorted(handlers.all, key=lambda each: live.get(each.name, 0)):
        cells, counted_until = [Cell(*span) for span in pairwise(edges)], None
        _count_past(view, handler.name, cells)
        if cell := _cell_at(cells, edges, view.now):
            cell.running = sum(entry.name == handler.name for entry in now)
        if isinstance(handler, TickHandler):
            _count_ticks(view, forecast, handler, cells)
        elif isinstance(handler, CountdownHandler):
            sharing = sum(each.name not in done and bool(live.get(each.name)) for each in handlers.countdowns)
            read = _Read(view, forecast, handler, left // max(1, sharing))
            for _, (at, state) in read:
                if cell := _cell_at(cells, edges, at):
                    cell.add(state)
            left -= read.cost
            counted_until = _count_the_rest(view, read, cells)
        since = _logged_since(view, handler, edges[0])
        done[handler.name] = Track(cells, since, counted_until, *_next(view, handler))
    return done


def contents(view: View, name: str, start: int, end: int) -> Row:
    """Return the first runs, ticks and keys that a cell counts. Successful runs come after the others."""
    handler, forecast = view.declared.handlers.by_name[name], Forecast(view, end - 1)
    query = HistoryQuery([name], after=(start, 0), before=(end, 0), newest_first=True)
    past = history.find(query, LISTED + 1, view, of_each=True)
    runs = [*running(query, view), *sorted(past, key=lambda entry: entry.status == SUCCESSFUL)]
    ticks, keys, is_cut = [], list[tuple[int, WorkRow]](), False
    if isinstance(handler, TickHandler):
        ticks = [at for at, _ in islice(_ticks_from(forecast, handler, start), LISTED + 1)]
    elif isinstance(handler, CountdownHandler):
        read = _Read(view, forecast, handler, MOST_FORECAST)
        keys = [(at, row) for row, (at, state) in read if at >= start and state != "running"]
        for state, by in SORTED_BY.items() if (is_cut := read.stopped_at is not None) else ():
            wanted = [read.unread(state, start, end)]
            keys += ((forecast.no_sooner_than(row), row) for row in view.tx.scan(wanted, by, LISTED + 1)[0])
    keys.sort(key=lambda each: (each[0], each[1].key))
    return {
        "runs": list(map(run_row, runs[:LISTED])),
        "ticks": ticks[:LISTED],
        "keys": [_firing_row(at, row, view, forecast) for at, row in keys[:LISTED]],
        "has_more": is_cut or max(len(runs), len(ticks), len(keys)) > LISTED,
    }


class _Read:
    """The firings of a countdown's first keys, as many as a budget allows."""

    def __init__(self, view: View, forecast: Forecast, handler: CountdownHandler, budget: int) -> None:
        waiting = forecast.keys_between(handler.name, "waiting", -NEVER, forecast.through + 1)
        if view.tx.count([waiting], "due", budget + 1)[0] > budget:
            budget //= 10  # they cannot all be read, so a few will do
        self.name = handler.name
        self.cost = 0
        self.stopped_at: int | None = None  # from this instant on, some firings may be left out
        self._forecast = forecast
        self._handler = handler
        self._budget = budget
        self._last: dict[str, WorkRow] = {}  # by state, the last key that was read

    def __iter__(self) -> Iterator[tuple[WorkRow, Firing]]:
        for row in self._forecast.keys_in_order(self.name, min(self._budget, 500) + 1):
            if self.cost >= self._budget:
                self._stop(self._forecast.no_sooner_than(row))
                return
            self._last[row.state], self.cost = row, self.cost + 1
            for number, firing in enumerate(self._forecast.firings(self._handler, row)):
                if number > self._budget // 2:  # one key does not use up the share of all the others
                    self._stop(firing[0])
                    break
                self.cost += bool(number)
                yield row, firing

    def unread(self, state: State, start: int, end: int) -> Range:
        """Return the Range of unread keys in one state that next run in a span.

        For "given_up" it is empty.
        """
        wanted = self._forecast.keys_between(self.name, state, start, end if state != "given_up" else start)
        if (last := self._last.get(state)) and (at := getattr(last, SORTED_BY[state])) >= wanted.after:
            wanted = wanted._replace(after=at, after_key=last.key)
        return wanted

    def _stop(self, at: int) -> None:
        self.stopped_at = at if self.stopped_at is None else min(at, self.stopped_at)


def _count_past(view: View, name: str, cells: list[Cell]) -> None:
    past = [cell for cell in cells if cell.start <= view.now]
    spans = [(cell.start, cell.end) for cell in past]
    for cell, counts in zip(past, view.tx.count_history(name, spans, MOST_IN_A_SPAN + 1), strict=True):
        cell.ran, cell.given_up = counts[SUCCESSFUL], counts[GIVEN_UP]
        cell.failed = counts[FAILED] + counts[TERMINATED] + counts[HOOK_FAILED]
        cell.actions = counts.total() - cell.ran - cell.failed - cell.given_up
        cell.has_more = max(cell.ran, counts.total() - cell.ran) > MOST_IN_A_SPAN


def _count_the_rest(view: View, read: _Read, cells: list[Cell]) -> int | None:
    """Add the unread keys' next firings to the cells. Return the instant from which repeats are left out."""
    if read.stopped_at is None:
        return None
    later = [cell for cell in cells if cell.end > read.stopped_at]
    for state, by in SORTED_BY.items():
        ranges = [read.unread(state, cell.start, cell.end) for cell in later]
        for cell, count in zip(later, view.tx.count(ranges, by, MOST_IN_A_SPAN), strict=True):
            cell.add("failing" if state in ("delayed", "deferred") else state, count)
            cell.has_more |= count == MOST_IN_A_SPAN or cell.end > view.now
    return max(read.stopped_at, view.now)


def _count_ticks(view: View, forecast: Forecast, handler: TickHandler, cells: list[Cell]) -> None:
    timetable, rows = view.timetable(handler), view.ticks[handler.name]
    schedule, counted_from = timetable.current, timetable.counted_from(view.position(handler))
    is_plain = schedule and not (schedule.calendar or handler.during or any(row.attempts for row in rows))
    for cell in cells:
        if schedule and is_plain and cell.start > max(counted_from, view.now):
            count, every = schedule.series.instants.count, schedule.every
            cell.due = (
                count(counted_from, cell.end - 1) // every - count(counted_from, cell.start - 1) // every
            )
            continue
        for number, (at, state) in enumerate(
            islice(_ticks_from(forecast, handler, cell.start), MOST_TICKS + 1)
        ):
            if at >= cell.end:
                break
            cell.add(state)
            cell.has_more |= number == MOST_TICKS


def _ticks_from(forecast: Forecast, handler: TickHandler, start: int) -> Iterator[Firing]:
    """Yield the ticks that run from `start` on, including those delayed by a failure or `during=`."""
    first = next(forecast.ticks(handler), None)
    if first is None or first[0] >= start:
        return forecast.ticks(handler)
    zone, wait = handler.zone or "UTC", 0
    while handler.during and handler.during.first_from(start - wait - 1, zone) >= start and wait < _A_YEAR:
        wait = 2 * wait + 3600  # back to when its hours last ended
    return (tick for tick in forecast.ticks(handler, start - wait) if tick[0] >= start)


def _next(view: View, handler: Handler) -> tuple[int | None, int]:
    """Return when the next tick or keys fire, and how many fire then."""
    forecast, start = Forecast(view, LAST_INSTANT), view.now + 1
    if isinstance(handler, TickHandler):
        return next((at for at, _ in _ticks_from(forecast, handler, start)), None), 1
    if not isinstance(handler, CountdownHandler):
        return None, 1
    states: tuple[State, ...] = "waiting", "delayed", "postponed"
    firsts = [
        (forecast.no_sooner_than(row), state)
        for state in states
        for row in view.tx.scan(
            [forecast.keys_between(handler.name, state, start, NEVER)], SORTED_BY[state], 1
        )[0]
    ]
    if not firsts:
        return None, 1
    at = min(firsts)[0]
    return at, sum(
        view.tx.count(
            [forecast.keys_between(handler.name, state, at, at + 1)], SORTED_BY[state], MOST_COUNTED
        )[0]
        for first, state in firsts
        if first == at
    )


def _logged_since(view: View, handler: Handler, start: int) -> int | None:
    if isinstance(handler, TickHandler):
        most = view.declared.kept_runs
        kept = view.tx.history(HistoryQuery([handler.name], newest_first=True), min(most, MOST_IN_A_SPAN))
        if len(kept) == most:
            return kept[-1].ended if kept[-1].ended > start else None
    return since if (since := view.now - view.declared.history) > start else None


def _cell_at(cells: list[Cell], edges: Sequence[int], at: int) -> Cell | None:
    return cells[bisect_right(edges, at) - 1] if edges[0] <= at < edges[-1] else None


def _firing_row(at: int, row: WorkRow, view: View, forecast: Forecast) -> Row:
    """Return the row to show for a key's current firing, or for its later repeat at `at`."""
    shown = with_state(row, view)
    if row.state != "given_up" and at == forecast.no_sooner_than(row):
        return shown
    state = "paused" if row.name in view.paused_names else "waiting"
    return shown | {"due": instant(at), "failure": None, "state": state}
