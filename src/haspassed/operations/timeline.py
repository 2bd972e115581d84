"""What ran and what will fire, counted for each span of a time line.

Every count stops at a limit, so the cost does not grow with the number of keys.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from haspassed.deadlines import following
from haspassed.operations.overview import overview
from haspassed.operations.rows import Row, instant, key_row, run_row
from haspassed.operations.view import View
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT
from haspassed.stores.records import (
    FAILED,
    PENDING,
    SUCCESSFUL,
    TERMINATED,
    Claim,
    Entry,
    Named,
    RunRecord,
    Tally,
    Wait,
)
from haspassed.subscriber.handlers import SEEN, SENT, CountdownHandler, EventHandler, TickHandler
from haspassed.subscriber.pending import as_pending
from haspassed.subscriber.run_log import runs_in_hand
from haspassed.subscriber.work import deadline_of

MOST_KEYS = 10_000
MOST_KEYS_IN_A_CROWD = 1000  # in each span, when more than a few have that many
MOST_RUNS = 2000
MOST_ROLLED_TICKS = 100  # a calendar's ticks can only be counted one by one
LISTED = 50
REPEATS_LISTED = 3

_ALL_TIME = FIRST_INSTANT, LAST_INSTANT + 1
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
    logged_since: int | None  # if earlier runs have left the log, or were too many to read
    next_at: int | None  # the first firing after now
    next_count: int


def summary(view: View) -> Row:
    """An overview whose counts stop at MOST_KEYS, and which leaves counters out."""

    def count(name: str, wait: Wait | None) -> int:
        return view.tx.count(name, wait, [_ALL_TIME], MOST_KEYS)[0]

    def tally(name: str) -> Tally:
        waiting, backoff, ladder, given_up, paused = (count(name, wait) for wait in (None, *Wait))
        failing = backoff + ladder
        return Tally(waiting + failing + given_up + paused, 0, failing, given_up, paused)

    names = {*view.tx.names()} - {*view.declared.counters, SEEN, SENT}
    return overview(view, {name: tally(name) for name in names})


def tracks(view: View, edges: Sequence[int]) -> dict[str, Track]:
    """For each handler, with a cell between each two edges."""
    in_hand = runs_in_hand(view.tx.claims())
    return {
        handler.name: _track(view, handler, edges, [run for run in in_hand if run.name == handler.name])
        for handler in view.declared.handlers.all
    }


def contents(view: View, name: str, start: int, end: int) -> Row:
    """The first of what a cell counts. Runs that went wrong come before the rest."""
    handler, claims = view.declared.handlers.by_name[name], view.tx.claims()
    runs = [run for run in runs_in_hand(claims) if run.name == name and start <= run.instant < end]
    runs += sorted(view.tx.runs_of(name, (start, end), MOST_RUNS), key=lambda run: run.status == SUCCESSFUL)
    ticks: list[int] = []
    named: list[Named] = []
    if isinstance(handler, TickHandler):
        ticks = list(islice(_ticks(view, handler, start, end), LISTED + 1))
    elif not isinstance(handler, EventHandler):
        for wait in Wait.BACKOFF, Wait.LADDER, None:
            low, high = _span_in_line(view, wait, start, end)
            line = view.tx.line(name, wait, (low, ""), LISTED + 1)
            named += [(name, key) for at, key in line if at < high]
    found = view.tx.entries(named[:LISTED])
    return {
        "runs": list(map(run_row, runs[:LISTED])),
        "ticks": ticks[:LISTED],
        "keys": [_key(view, each, found[each], claims) for each in named if each in found],
        "has_more": max(len(runs), len(ticks), len(named)) > LISTED,
    }


def search(view: View, text: str) -> Row:
    """The keys that have this name or are in this group, and their runs, the latest first."""
    declared, tx = view.declared, view.tx
    names, claims = declared.handlers.countdown_names, tx.claims()
    found = tx.entries([(name, text) for name in (*names, *declared.counters)])
    for name in names:
        for waits in None, (Wait.BACKOFF, Wait.PAUSED):
            found |= {(name, key): entry for key, entry in tx.page(name, waits, text, None, LISTED + 1)}
    listed = sorted(found, key=lambda named: (named[1] != text, found[named].due or 0, named))[:LISTED]
    keys = {text, *(key for _, key in listed)}
    keyed = [*names, *(handler.name for handler in declared.handlers.events)]
    logged = [run for name in keyed for run in tx.runs_of(name, _ALL_TIME, MOST_RUNS)] + runs_in_hand(claims)
    # The log names only the first key of a batch, and a busy handler's log is short.
    latest = tx.last_runs([(name, key) for name in keyed for key in keys]).values()
    runs = {(run.name, run.key, run.began): run for run in (*latest, *logged) if run.key in keys}
    past = sorted(runs.values(), key=lambda run: (run.instant, run.began), reverse=True)
    return {
        "keys": [_key(view, named, found[named], claims) for named in listed],
        "runs": list(map(run_row, past[:LISTED])),
        "has_more": max(len(found), len(past)) > LISTED,
    }


def _track(
    view: View, handler: TickHandler | CountdownHandler, edges: Sequence[int], in_hand: list[RunRecord]
) -> Track:
    name, cells = handler.name, [Cell(*span) for span in pairwise(edges)]
    runs = view.tx.runs_of(name, (edges[0], edges[-1]), MOST_RUNS)
    for run in (*runs, *(run for run in in_hand if edges[0] <= run.instant < edges[-1])):
        cell = cells[bisect_right(edges, run.instant) - 1]
        if run.status == SUCCESSFUL:
            cell.ran += run.size
        elif run.status in (FAILED, TERMINATED):
            cell.failed += 1
        elif run.status == PENDING:
            cell.running += run.size
        else:
            cell.actions += 1
    next_at, next_count = None, 1
    if isinstance(handler, TickHandler):
        _count_ticks(view, handler, cells)
        next_at = next(_ticks(view, handler, view.now + 1, LAST_INSTANT + 1), None)
    elif not isinstance(handler, EventHandler):
        _count_keys(view, name, cells)
        waits, after = (None, Wait.LADDER), (view.now + 1, "")
        if heads := [int(at) for wait in waits for at, _ in view.tx.line(name, wait, after, 1)]:
            next_at = min(heads)
            next_count = sum(
                view.tx.count(name, wait, [(next_at, next_at + 1)], MOST_KEYS)[0] for wait in waits
            )
    return Track(cells, _logged_since(view, name, runs, edges), next_at, next_count)


def _logged_since(view: View, name: str, runs: list[RunRecord], edges: Sequence[int]) -> int | None:
    if len(runs) == MOST_RUNS:
        return runs[-1].instant
    if view.tx.runs_of(name, (FIRST_INSTANT, edges[0]), 1):
        return None
    oldest = runs or view.tx.runs_of(name, (edges[-1], LAST_INSTANT + 1), MOST_RUNS)
    return oldest[-1].instant if oldest and oldest[-1].number > 1 else None


def _count_keys(view: View, name: str, cells: list[Cell]) -> None:
    for wait in None, Wait.BACKOFF, Wait.LADDER:
        spans = [_span_in_line(view, wait, cell.start, cell.end) for cell in cells]
        counts = view.tx.count(name, wait, spans, most := MOST_KEYS_IN_A_CROWD)
        if 0 < counts.count(most) <= _FEW:
            full = [span for span, count in zip(spans, counts, strict=True) if count == most]
            again = dict(zip(full, view.tx.count(name, wait, full, most := MOST_KEYS), strict=True))
            counts = [again.get(span, count) for span, count in zip(spans, counts, strict=True)]
        for cell, count in zip(cells, counts, strict=True):
            cell.has_more |= count == most
            if wait is None:
                cell.due = count
            else:
                cell.retries += count


def _span_in_line(view: View, wait: Wait | None, start: int, end: int) -> tuple[int, int]:
    """A backoff passes in the host's time, so on a simulated time line it stands just after now."""
    if wait == Wait.BACKOFF and view.simulated:
        return _ALL_TIME if start <= view.now + 1 < end else (start, start)
    return start, end


def _count_ticks(view: View, handler: TickHandler, cells: list[Cell]) -> None:
    timetable, counted_from = view.timetable(handler), _counted_from(view, handler)
    schedule = timetable.current
    for cell in cells:
        if schedule and not schedule.calendar and (cell.start > counted_from or len(timetable.eras) == 1):
            count, every = schedule.series.instants.count, schedule.every
            cell.due = (
                count(counted_from, cell.end - 1) // every - count(counted_from, cell.start - 1) // every
            )
        else:
            cell.due = len(list(islice(_ticks(view, handler, cell.start, cell.end), MOST_ROLLED_TICKS)))
            cell.has_more = cell.due == MOST_ROLLED_TICKS


def _counted_from(view: View, handler: TickHandler) -> int:
    """Where the count of `every` begins, under the latest declaration."""
    *earlier, (since, _) = view.timetable(handler).eras
    through = view.position(handler).through
    return max(through, since) if earlier else through


def _ticks(view: View, handler: TickHandler, start: int, end: int) -> Iterator[int]:
    """When the ticks that it is owed run, in a span. It does not walk through all those before."""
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
    instants = takewhile(lambda at: at < end, (owed[0] for owed in timetable.after(position)))
    return (at for at in instants if at >= start)


def _key(view: View, named: Named, entry: Entry, claims: list[Claim]) -> Row:
    handler = view.declared.handlers.by_name.get(named[0])
    if not isinstance(handler, CountdownHandler):
        return key_row(*named, entry) | {"state": "counting", "repeats": []}
    state, repeats = as_pending(handler, named[1], entry, claims).state, list[str | None]()
    with suppress(Exception):  # a row that cannot be read is still shown
        deadline = deadline_of(entry)
        while len(repeats) < REPEATS_LISTED and (later := following(deadline, view.declared.calendars)):
            repeats.append(instant((deadline := later).due))
    return key_row(*named, entry) | {
        "state": state,
        "repeats": [] if state in ("paused", "given_up") else repeats,
    }
