"""Live keys, as domain code reads them."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice, takewhile
from operator import itemgetter
from typing import Any, Literal, NamedTuple, get_args

from haspassed.deadlines import check_count
from haspassed.masking import printable
from haspassed.names import check_text, suggest
from haspassed.recurrence import parse_instant, to_datetime, to_seconds
from haspassed.stores.records import Claim, Entry, Keyed, Named, Wait
from haspassed.stores.store import Place, Transaction
from haspassed.subscriber.handlers import CountdownHandler, Declared
from haspassed.subscriber.pending_calls import Run
from haspassed.subscriber.work import attempt_after

State = Literal["waiting", "running", "paused", "failing", "given_up"]
STATES = get_args(State)
LONGEST_PAGE = 100_000
_place = itemgetter(0, 1, 2)

# Where the keys of a state stand: in the order, or from one kind of wait to another.
_Lines = list[tuple[Wait, Wait] | None]
_LINES: dict[str | None, _Lines] = {
    None: [None, (Wait.BACKOFF, Wait.PAUSED)],
    "waiting": [None, (Wait.BACKOFF, Wait.BACKOFF)],
    "running": [],
    "paused": [(Wait.PAUSED, Wait.PAUSED)],
    "failing": [(Wait.BACKOFF, Wait.LADDER)],
    "given_up": [(Wait.GIVEN_UP, Wait.GIVEN_UP)],
}


@dataclass(frozen=True, slots=True)
class Pending:
    """A live key, and its next firing."""

    countdown: str
    key: str
    at: datetime
    """When that firing is due. A retry does not move it, and a pause moves it at the resume."""
    payload: Any
    group: str | None
    attempts: int
    """How many of that firing's attempts have failed."""
    error: str | None
    state: State


class Query(NamedTuple):
    countdowns: dict[str, CountdownHandler]
    group: str | None
    state: str | None
    before: float | None
    limit: int
    after: tuple[int, str, str] | None  # an instant, a countdown and a key


def make_query(
    declared: Declared,
    name: str | None,
    group: str | None,
    state: str | None,
    before: datetime | str | None,
    limit: int,
    after: Pending | None,
) -> Query:
    known = {handler.name: handler for handler in declared.handlers.countdowns}
    if name is not None and name not in known:
        raise ValueError(f"no countdown is named {name!r}: {suggest(str(name), known)}")
    if state is not None and (state := "_".join(str(state).lower().replace("-", " ").split())) not in STATES:
        raise ValueError(f"no state is called {state!r}: {suggest(state, STATES)}")
    if not isinstance(after, Pending | None):
        raise TypeError(f"after= takes the last Pending of the page before, not a {type(after).__name__}")
    return Query(
        known if name is None else {name: known[name]},
        None if group is None else check_text("group", group),
        state,
        None if before is None else parse_instant(before).timestamp(),
        check_count("limit", limit, LONGEST_PAGE),
        None if after is None else (to_seconds(after.at), after.countdown, after.key),
    )


def is_running(name: str, key: str, entry: Entry, claims: Iterable[Claim]) -> bool:
    """A claim outlasts its run by a moment: by then the key has another firing, or one more failure."""
    wanted = name, key, entry.firing
    return any(
        claim[:3] == wanted and claim.worker and claim.attempt >= attempt_after(entry.failure)
        for claim in claims
    )


def as_pending(handler: CountdownHandler, key: str, entry: Entry, claims: Iterable[Claim]) -> Pending:
    failure, wait = entry.failure, entry.place[0]
    state: State = "waiting"
    if is_running(handler.name, key, entry, claims):
        state = "running"
    elif wait in (Wait.PAUSED, Wait.GIVEN_UP):
        state = "paused" if wait == Wait.PAUSED else "given_up"
    elif wait is not None and failure and failure.attempts:
        state = "failing"
    payload = entry.payload
    with suppress(Exception):  # one that no longer fits is shown as its text
        payload = handler.payloads.read(payload)
    attempts, error = (
        (failure.attempts, printable(failure.error, keep_lines=True) or None) if failure else (0, None)
    )
    return Pending(
        handler.name, key, to_datetime(entry.due or 0), payload, entry.group, attempts, error, state
    )


def page(query: Query, run: Run | None, subscriber: str, tx: Transaction) -> list[Pending]:
    """By due instant, then by countdown's name, then by key. A run sees what it has itself done."""
    by_name, claims = query.countdowns, {each[:2]: each for each in tx.claims()}
    # The few keys that are in hand, or that this run has changed, are looked up. The rest come in lines.
    apart = {
        named for named in (*claims, *(run.keys_touched(subscriber) if run else ())) if named[0] in by_name
    }
    found = tx.entries(sorted(apart)) if apart else {}
    if run:
        found = run.foresee(subscriber, apart, found).entries(list(apart))

    def line(name: str, waits: tuple[Wait, Wait] | None) -> Iterator[tuple[int, str, str, Entry]]:
        for key, entry in _read(tx, name, waits, query, query.limit // len(by_name) + 1):
            if (name, key) not in apart and not (run and run.has_touched(subscriber, (name, key), entry)):
                yield entry.due or 0, name, key, entry

    def shown(named: Named, entry: Entry) -> Pending:
        return as_pending(by_name[named[0]], named[1], entry, [claims[named]] if named in claims else [])

    few = [
        (each.due or 0, *named, each) for named, each in found.items() if query.group in (None, each.group)
    ]
    lines = [line(name, waits) for name in by_name for waits in _LINES[query.state]]
    first = sorted(row for row in few if not query.after or row[:3] > query.after)
    # A key that changes its line between two reads is found in both.
    rows = (next(same) for _, same in groupby(heapq.merge(first, *lines, key=_place), _place))
    wanted = takewhile(lambda row: query.before is None or row[0] < query.before, rows)
    pending = (shown(row[1:3], row[3]) for row in wanted)
    return list(islice((each for each in pending if query.state in (None, each.state)), query.limit))


def _read(
    tx: Transaction, name: str, waits: tuple[Wait, Wait] | None, query: Query, size: int
) -> Iterator[Keyed]:
    after: Place | None = None
    if query.after:
        due, last_name, key = query.after
        after = (due, key) if name == last_name else (due + (name < last_name), "")
    while True:
        yield from (keyed := tx.page(name, waits, query.group, after, size))
        if len(keyed) < size:
            return
        after, size = (keyed[-1][1].due or 0, keyed[-1][0]), min(2 * size, query.limit + 1)
