"""What ran and what will fire, counted for each span of a time line.

Every count stops at a limit, so the cost does not grow with the number of keys.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from haspassed.operations.history import RETRIED, running
from haspassed.operations.overview import overview
from haspassed.operations.rows import Row, instant, key_row, run_row
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT
from haspassed.stores.records import (
    FAILED,
    NEVER,
    PENDING,
    SUCCESSFUL,
    TERMINATED,
    HistoryRow,
    Range,
    State,
    WorkRow,
)
from haspassed.stores.store import SortedBy
from haspassed.subscriber.handlers import CountdownHandler, Handler, TickHandler
from haspassed.subscriber.keys.firings import successor_of
from haspassed.subscriber.keys.listing import as_pending
from haspassed.subscriber.view import View

MOST_KEYS = 10_000
MOST_KEYS_IN_A_CROWD = 1000  # in each span, when more than a few have that many
MOST_RUNS = 2000
MOST_ROLLED_TICKS = 100  # a calendar's ticks can only be counted one by one
LISTED = 50
REPEATS_LISTED = 3

_PLACED_BY: dict[State, SortedBy] = {**dict.fromkeys(RETRIED, "retry_at_ms"), "waiting": "due"}
_FEW = 3


@dataclass
class Cell:
    """What one handler has from `start` until just before `end`. A batch counts as its keys."""

    start: int
    end: int
    ran: int = 0
    failed: int = 0
    running: int = 0
    actions: int = 0  # of operators
    due: int = 0
    retries: int = 0
    has_more: bool = False  # a count stopped at its limit

    @property
    def total(self) -> int:
        return self.ran + self.failed + self.actions + self.retries + max(self.due, self.running)


class Track(NamedTuple):
    cells: list[Cell]
    logged_since: int | None  # if earlier runs were too many to read
    next_at: int | None  # the first firing after now
    next_count: int


def summary(view: View) -> Row:
    """An overview whose counts stop at MOST_KEYS."""
    return overview(view, MOST_KEYS)


def tracks(view: View, edges: Sequence[int]) -> dict[str, Track]:
    """For each handler, with a cell between each two edges."""
    runs = running(view, view.tx.claims())
    return {
        handler.name: _track(view, handler, edges, [run for run in runs if run.name == handler.name])
        for handler in view.declared.handlers.all
    }


def contents(view: View, name: str, start: int, end: int) -> Row:
    """The first of what a cell counts. Runs that went wrong come before the rest."""
    handler = view.declared.handlers.by_name[name]
    runs = [run for run in running(view, view.tx.claims()) if run.name == name and start <= run.due < end]
    runs += sorted(view.tx.runs_due(name, start, end, MOST_RUNS), key=lambda run: run.status == SUCCESSFUL)
    ticks = (
        list(islice(_ticks(view, handler, start, end), LISTED + 1))
        if isinstance(handler, TickHandler)
        else []
    )
    rows: list[WorkRow] = []
    for state, by in _PLACED_BY.items() if isinstance(handler, CountdownHandler) else ():
        rows += view.tx.scan([_range(view, name, state, start, end)], by, LISTED + 1)[0]
    return {
        "runs": list(map(run_row, runs[:LISTED])),
        "ticks": ticks[:LISTED],
        "keys": _keys(view, rows[:LISTED]),
        "has_more": max(len(runs), len(ticks), len(rows)) > LISTED,
    }


def search(view: View, text: str) -> Row:
    """The keys that have this name or are in this group, and their runs, the latest first."""
    declared, tx = view.declared, view.tx
    found = tx.find([(name, text) for name in (*declared.handlers.countdown_names, *declared.counters)])
    in_group = tx.in_group(text, (-NEVER, "", ""), LISTED + 1)
    found |= {row.named: row for row in in_group if row.name in declared.handlers.countdown_names}
    listed = sorted(found.values(), key=lambda row: (row.key != text, row.due, row.named))[:LISTED]
    keys = {text, *(row.key for row in listed)}
    runs = [run for key in keys for run in tx.runs_of_key(key, LISTED + 1)]
    runs += [run for run in running(view, tx.claims()) if run.key in keys]
    past = sorted(runs, key=lambda run: (run.due, run.began_us), reverse=True)
    return {
        "keys": _keys(view, listed),
        "runs": list(map(run_row, past[:LISTED])),
        "has_more": max(len(found), len(past)) > LISTED,
    }


def _track(view: View, handler: Handler, edges: Sequence[int], running: list[HistoryRow]) -> Track:
    name, cells = handler.name, [Cell(*span) for span in pairwise(edges)]
    runs = view.tx.runs_due(name, edges[0], edges[-1], MOST_RUNS)
    for run in (*runs, *(run for run in running if edges[0] <= run.due < edges[-1])):
        cell = cells[bisect_right(edges, run.due) - 1]
        if run.status == SUCCESSFUL:
            cell.ran += 1
        elif run.status in (FAILED, TERMINATED):
            cell.failed += 1
        elif run.status == PENDING:
            cell.running += 1
        else:
            cell.actions += 1
    next_at, next_count = None, 1
    if isinstance(handler, TickHandler):
        _count_ticks(view, handler, cells)
        next_at = next(_ticks(view, handler, view.now + 1, LAST_INSTANT + 1), None)
    elif isinstance(handler, CountdownHandler):
        _count_keys(view, name, cells)
        next_at, next_count = _next_keys(view, name)
    return Track(cells, _logged_since(view, handler, runs, edges), next_at, next_count)


def _next_keys(view: View, name: str) -> tuple[int | None, int]:
    """When the next keys fire, and how many do."""
    states: tuple[State, ...] = "waiting", "delayed", "postponed"
    later = (
        view.tx.scan([_range(view, name, each, view.now + 1, NEVER)], _PLACED_BY[each], 1)[0]
        for each in states
    )
    if (
        at := min(
            (row.due if row.state == "waiting" else row.at for rows in later for row in rows), default=None
        )
    ) is None:
        return None, 1
    return at, sum(
        view.tx.count([_range(view, name, each, at, at + 1)], _PLACED_BY[each], MOST_KEYS)[0]
        for each in states
    )


def _logged_since(view: View, handler: Handler, runs: list[HistoryRow], edges: Sequence[int]) -> int | None:
    if len(runs) == MOST_RUNS:
        return runs[-1].due
    if view.tx.runs_due(handler.name, FIRST_INSTANT, edges[0], 1):
        return None
    if isinstance(handler, TickHandler):
        kept = view.tx.runs_due(handler.name, FIRST_INSTANT, NEVER, MOST_RUNS)
        if len(kept) >= view.declared.kept_runs:
            return kept[-1].due
    return since if (since := view.now - view.declared.history) > edges[0] else None


def _count_keys(view: View, name: str, cells: list[Cell]) -> None:
    for state, by in _PLACED_BY.items():
        ranges = [_range(view, name, state, cell.start, cell.end) for cell in cells]
        counts = view.tx.count(ranges, by, most := MOST_KEYS_IN_A_CROWD)
        if 0 < counts.count(most) <= _FEW:
            full = [each for each, count in zip(ranges, counts, strict=True) if count == most]
            again = dict(zip(full, view.tx.count(full, by, most := MOST_KEYS), strict=True))
            counts = [again.get(each, count) for each, count in zip(ranges, counts, strict=True)]
        for cell, count in zip(cells, counts, strict=True):
            cell.has_more |= count == most
            if state in ("waiting", "postponed"):
                cell.due += count
            else:
                cell.retries += count


def _range(view: View, name: str, state: State, start: int, end: int) -> Range:
    """A backoff passes in the host's time, so on a simulated time line it stands just after now."""
    if state == "deferred" and view.simulated:
        start, end = (0, NEVER) if start <= view.now + 1 < end else (0, 0)
    unit = 1 if _PLACED_BY[state] == "due" else 1000
    return Range(name, state, start * unit, "", end * unit)


def _count_ticks(view: View, handler: TickHandler, cells: list[Cell]) -> None:
    timetable, counted_from = view.timetable(handler), _counted_from(view, handler)
    schedule = timetable.current
    for cell in cells:
        if schedule and not schedule.calendar and (cell.start > counted_from or len(timetable.versions) == 1):
            count, every = schedule.series.instants.count, schedule.every
            cell.due = (
                count(counted_from, cell.end - 1) // every - count(counted_from, cell.start - 1) // every
            )
        else:
            cell.due = len(list(islice(_ticks(view, handler, cell.start, cell.end), MOST_ROLLED_TICKS)))
            cell.has_more = cell.due == MOST_ROLLED_TICKS


def _counted_from(view: View, handler: TickHandler) -> int:
    """Where the count of `every` begins, under the latest declaration."""
    *earlier, (since, _) = view.timetable(handler).versions
    through = view.position(handler).through
    return max(through, since) if earlier else through


def _ticks(view: View, handler: TickHandler, start: int, end: int) -> Iterator[int]:
    """When the ticks that it has yet to run are due, in a span. It does not walk through all those before."""
    timetable, position = view.timetable(handler), view.position(handler)
    schedule, counted_from = timetable.current, _counted_from(view, handler)
    if schedule and start > counted_from:
        if schedule.every == 1:
            position = max(position, schedule.start(start - 1), key=lambda each: each.through)
        else:
            passed = schedule.series.instants.count(counted_from, start - 1)
            passed -= passed % schedule.every
            through = schedule.series.nth_after(counted_from, passed) if passed else counted_from
            position = schedule.position_at(through)
    instants = takewhile(lambda at: at < end, (tick[0] for tick in timetable.after(position)))
    return (at for at in instants if at >= start)


def _keys(view: View, rows: list[WorkRow]) -> list[Row]:
    claims = view.tx.claims([row.subject for row in rows], live=True)

    def shown(row: WorkRow) -> Row:
        handler = view.declared.handlers.by_name.get(row.name)
        if not isinstance(handler, CountdownHandler):
            return key_row(row) | {"state": "counting", "repeats": []}
        state, repeats = as_pending(handler, row, claims).state, list[str | None]()
        with suppress(Exception):  # a row that cannot be read is still shown
            this, calendars = row, view.calendars([row])
            while len(repeats) < REPEATS_LISTED and (later := successor_of(this, calendars)):
                repeats.append(instant((this := later).due))
        return key_row(row) | {"state": state, "repeats": [] if state in ("paused", "given_up") else repeats}

    return list(map(shown, rows))
