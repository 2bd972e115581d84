"""Listing live keys and their states."""

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Any, Literal, NamedTuple, get_args

from haspassed.deadlines import check_count
from haspassed.masking import printable
from haspassed.names import check_text, suggest
from haspassed.recurrence import parse_instant, to_datetime, to_seconds
from haspassed.stores.records import NEVER, Claim, Range, State, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import CountdownHandler, Declared
from haspassed.subscriber.keys.firings import is_running
from haspassed.subscriber.run import Run

Shown = Literal["waiting", "running", "postponed", "paused", "failing", "given_up"]
STATES = get_args(Shown)
LONGEST_PAGE = 100_000
_SHOWN_AS: dict[State, Shown] = {
    "waiting": "waiting",
    "delayed": "failing",
    "deferred": "failing",
    "postponed": "postponed",
    "paused": "paused",
    "given_up": "given_up",
}


@dataclass(frozen=True, slots=True)
class Pending:
    """A live key and its next firing, as `Countdown.get` and `Subscriber.pending` return it."""

    countdown: str
    key: str
    at: datetime
    """When the firing is due. A retry does not change this. A pause changes it when the key is resumed."""
    payload: Any
    group: str | None
    attempts: int
    """How many attempts at this firing have failed."""
    error: str | None
    state: Shown


class Query(NamedTuple):
    countdowns: dict[str, CountdownHandler]
    group: str | None
    state: str | None
    before: int
    limit: int
    after: tuple[int, str, str] = -NEVER, "", ""  # an instant, a countdown and a key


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
    query = Query(
        known if name is None else {name: known[name]},
        None if group is None else check_text("group", group),
        state,
        NEVER if before is None else ceil(parse_instant(before).timestamp()),
        check_count("limit", limit, LONGEST_PAGE),
    )
    return (
        query if after is None else query._replace(after=(to_seconds(after.at), after.countdown, after.key))
    )


def paused_names(tx: Transaction) -> set[str]:
    return {name for name, row in tx.handlers().items() if row.paused_at is not None}


def state_of(row: WorkRow, claims: Iterable[Claim], paused: Container[str]) -> Shown:
    """Return a key's state as users see it. `paused` has the names of the paused handlers."""
    return "running" if is_running(row, claims) else _shown_as(row.state, row.name in paused)


def stored_states(shown: str | None, *, is_paused: bool) -> list[State]:
    """Return the stored states that users see as `shown`. `is_paused` is about the key's handler."""
    return [state for state in _SHOWN_AS if shown in (None, "running", _shown_as(state, is_paused))]


def _shown_as(state: State, is_paused: bool) -> Shown:
    return "paused" if is_paused and state != "given_up" else _SHOWN_AS.get(state, "waiting")


def as_pending(handler: CountdownHandler, row: WorkRow, state: Shown) -> Pending:
    payload, error = row.payload, printable(row.error, keep_lines=True) if row.error else None
    with suppress(Exception):  # a payload that no longer fits its type is shown as JSON text
        payload = handler.payloads.read(payload)
    return Pending(
        row.name, row.key, to_datetime(row.due), payload, row.group_name, row.attempts, error, state
    )


def pending(query: Query, subscriber: str, run: Run | None, tx: Transaction) -> list[Pending]:
    return [
        as_pending(query.countdowns[row.name], row, state) for row, state in page(query, tx, subscriber, run)
    ]


def page(
    query: Query, tx: Transaction, subscriber: str = "", run: Run | None = None
) -> list[tuple[WorkRow, Shown]]:
    """Return one page of keys, sorted by due instant, countdown and key. A run sees its own changes."""
    # By sort key, so that a key which is read twice is listed once.
    shown: dict[tuple[int, str, str], tuple[WorkRow, Shown]] = {}
    paused = paused_names(tx)

    def add(rows: Iterable[WorkRow]) -> None:
        rows = [row for row in rows if row.kind == "key" and row.name in query.countdowns]
        rows = [row for row in rows if query.group in (None, row.group_name)]
        rows = [row for row in rows if query.after < _place(row) and row.due < query.before]
        claims = (
            {each.subject: [each] for each in tx.claims([row.subject for row in rows], live=True)}
            if rows
            else {}
        )
        for row in rows:
            if query.state in (None, state := state_of(row, claims.get(row.subject, ()), paused)):
                shown[_place(row)] = row, state

    def add_stored(rows: Iterable[WorkRow]) -> tuple[int, str, str]:
        """Add stored rows. Return the sort key after which no row can be on this page."""
        add(
            row
            for row in rows
            if not run or not (row.named in touched or run.cancels_group_of(subscriber, row))
        )
        return sorted(shown)[query.limit - 1] if len(shown) >= query.limit else (query.before, "", "")

    touched = set(run.keys_touched(subscriber) if run else ())
    if run:
        add(run.foresee(subscriber, touched, tx.find(list(touched))).find(list(touched)).values())
    if query.state == "running":
        add_stored(tx.find([(each.name, each.key) for each in tx.claims(live=True)]).values())
    elif query.group is not None:
        rows = tx.in_group(query.group, query.after, query.limit)
        while (
            add_stored(rows) > (last := _place(rows[-1]) if rows else query.after)
            and len(rows) == query.limit
        ):
            rows = tx.in_group(query.group, last, query.limit)
    else:
        _read_by_state(query, paused, tx, add_stored)
    return [shown[place] for place in sorted(shown)[: query.limit]]


def _read_by_state(
    query: Query,
    paused: Container[str],
    tx: Transaction,
    add: Callable[[list[WorkRow]], tuple[int, str, str]],
) -> None:
    """Read the store's sorted list for each countdown and state, until `add` has a full page."""
    due, last_name, key = query.after
    ranges = [
        Range(
            name, state, *((due, key) if name == last_name else (due + (name < last_name), "")), query.before
        )
        for name in query.countdowns
        for state in stored_states(query.state, is_paused=name in paused)
    ]
    size = query.limit // max(1, len(query.countdowns)) + 1
    while ranges:
        pages = tx.scan(ranges, "due", size)
        end = add([row for rows in pages for row in rows])
        ranges = [
            each._replace(after=rows[-1].due, after_key=rows[-1].key)
            for each, rows in zip(ranges, pages, strict=True)
            if len(rows) == size and _place(rows[-1]) < end
        ]
        size = min(4 * size, query.limit)


def _place(row: WorkRow) -> tuple[int, str, str]:
    return row.due, row.name, row.key
