"""Pure functions that take a key's row from one firing to the next."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from haspassed.deadlines import Calendars, Deadline, calendars_of, ending_by, following, paused_since
from haspassed.stores.records import NEVER, Claim, State, WorkRow, new_token, subject_of


class NextFiring(NamedTuple):
    """A firing that replaces a key's usual repeats, because the key was changed while due or running."""

    terms: str
    due: int
    started: int
    payload: str | None
    after: int | None = None  # the earlier terms' repeats still fire up to and including this instant

    @property
    def deadline(self) -> Deadline:
        return Deadline(self.terms, self.due)


def new_key(
    name: str,
    key: str,
    started: int,
    deadline: Deadline,
    payload: str | None,
    group: str | None,
    revisions: Mapping[str | None, int | None],
) -> WorkRow:
    """Return the row of a new key. `revisions` are those of the stored calendars used for its deadline."""
    (terms, due), token = deadline, new_token()
    state: State = "waiting" if paused_since(deadline) is None else "paused"
    row = WorkRow(
        name, key, "key", subject_of(key), token, token, started, due, due, state, terms, payload, group
    )
    if names := calendars_of(terms):
        return row._replace(calendar=names[0], revision=revisions.get(names[0]) or 0)
    return row


def deadline_of(row: WorkRow) -> Deadline:
    return Deadline(row.terms or "", row.due)


def with_deadline(row: WorkRow, deadline: Deadline) -> WorkRow:
    """Return the row for a new firing of the same key."""
    return new_key(
        row.name, row.key, row.started, deadline, row.payload, row.group_name, {row.calendar: row.revision}
    )._replace(traceparent=row.traceparent)


def successor_of(row: WorkRow, calendars: Calendars) -> WorkRow | None:
    """Return the key's row once this firing is over, or None if the key ends."""
    return successor_by(row, partial(following, calendars=calendars))


def successor_by(row: WorkRow, after: Callable[[Deadline], Deadline | None]) -> WorkRow | None:
    if (through := repeats_through(row)) > row.due:
        deadline = after(deadline_of(row))
        if deadline and deadline.due <= through:
            return with_deadline(row, deadline)._replace(next_firings=row.next_firings)
    if not (firings := next_firings(row)):
        return None
    first, *rest = firings
    successor = with_deadline(row._replace(started=first.started, payload=first.payload), first.deadline)
    return with_next_firings(successor, rest) if rest else successor


def repeats_through(row: WorkRow) -> int:
    """Return the last instant at which the row's own terms apply."""
    if row.next_firings is None:
        return NEVER
    after = next((each.after for each in next_firings(row)), None)
    return row.due if after is None else after


def next_firings(row: WorkRow) -> list[NextFiring]:
    return [NextFiring(**fields) for fields in json.loads(row.next_firings or "[]")]


def with_next_firings(row: WorkRow, firings: Iterable[NextFiring]) -> WorkRow:
    """Return the row with `firings` queued after its current firing. With none, that firing is its last."""
    return row.changed(next_firings=json.dumps([each._asdict() for each in firings]))


def ending_after(row: WorkRow, firings: list[NextFiring], through: int | None) -> WorkRow:
    """Like `with_next_firings`, but the last terms keep repeating up to the instant `through`."""
    if through is None:
        return with_next_firings(row, firings)
    if not firings:
        return row.changed(terms=ending_by(deadline_of(row), through).terms, next_firings=None)
    *earlier, last = firings
    return with_next_firings(row, [*earlier, last._replace(terms=ending_by(last.deadline, through).terms)])


def as_next_firing(row: WorkRow, after: int | None = None) -> NextFiring:
    return NextFiring(*deadline_of(row), row.started, row.payload, after)


def followed_by(row: WorkRow, successor: WorkRow | None) -> WorkRow:
    """Return the row with `successor` queued after its current firing. With None, that firing is its last."""
    if successor is None:
        return with_next_firings(row, [])
    firings = as_next_firing(successor), *next_firings(successor)
    return with_next_firings(row._replace(group_name=successor.group_name), firings)


def changed_throughout(
    changed: WorkRow, row: WorkRow, change: Callable[[Deadline], Deadline | None]
) -> WorkRow:
    """Return `changed`, followed by the queued firings of `row` with `change` applied to each."""
    before = next_firings(row)
    after = [each._replace(**new._asdict()) for each in before if (new := change(each.deadline))]
    return (
        changed._replace(next_firings=row.next_firings)
        if after == before
        else with_next_firings(changed, after)
    )


def with_extra_attempt(row: WorkRow, now: int) -> WorkRow:
    """If running the row now would cut a Retry's delay short, record when that delay ends."""
    is_cut_short = row.state_before_pause == "delayed" or (row.state == "delayed" and row.at > now)
    return row._replace(delay_ends=row.at) if is_cut_short else row


def in_state(row: WorkRow, state: State, **fields: Any) -> WorkRow:
    """Return the row in a new state. A paused row stays paused, and enters the state when it is resumed."""
    return row.changed(**{"state_before_pause" if row.state == "paused" else "state": state}, **fields)


def postponed(row: WorkRow, at: int, place: int) -> WorkRow:
    """Return the row, set to start no sooner than `at`. It blocks its subject's work after `place`."""
    return in_state(row, "postponed", at=at, held_at=place, retry_at_ms=1000 * at)


def has_begun(row: WorkRow) -> bool:
    """Return whether this firing has been tried or fired, which fixes its due instant and its id."""
    return bool(row.tried) or row.fired_at is not None


def instant_of(row: WorkRow) -> int:
    return row.due if row.fired_at is None else row.fired_at


def is_running(row: WorkRow, claims: Iterable[Claim]) -> bool:
    """Return whether one of the claims is for the row's current attempt.

    A claim may outlast its run, but by then the row has another firing or one more failure.
    """
    return any(
        (claim.name, claim.key, claim.firing) == (row.name, row.key, row.firing)
        and claim.attempt > row.attempts
        for claim in claims
    )
