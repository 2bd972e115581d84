"""A key's row from one firing to the next. Pure."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from haspassed.deadlines import Calendars, Deadline, following, paused_since
from haspassed.stores.records import Claim, State, WorkRow, new_token


def subject_of(key: str) -> str:
    return f"key:{key}"


def new_key(
    name: str, key: str, started: int, deadline: Deadline, payload: str | None, group: str | None
) -> WorkRow:
    (terms, due), token = deadline, new_token()
    state: State = "waiting" if paused_since(deadline) is None else "paused"
    return WorkRow(
        name, key, "key", subject_of(key), token, token, started, due, due, state, terms, payload, group
    )


def deadline_of(row: WorkRow) -> Deadline:
    return Deadline(row.terms or "", row.due)


def with_deadline(row: WorkRow, deadline: Deadline) -> WorkRow:
    """A new firing of the same key."""
    return new_key(row.name, row.key, row.started, deadline, row.payload, row.group_name)


def successor_of(row: WorkRow, calendars: Calendars) -> WorkRow | None:
    """What a key becomes once this firing is over."""
    return successor_by(row, partial(following, calendars=calendars))


def successor_by(row: WorkRow, after: Callable[[Deadline], Deadline | None]) -> WorkRow | None:
    if row.next_firing is None:
        deadline = after(deadline_of(row))
        return deadline and with_deadline(row, deadline)
    if not (fields := json.loads(row.next_firing)):
        return None
    return with_deadline(successor := row._replace(**fields), deadline_of(successor))


def followed_by(row: WorkRow, successor: WorkRow | None) -> WorkRow:
    """The same firing, with another one after it, or with none."""
    names = ("terms", "due", "started", "payload", "group_name") if successor else ()
    return row.changed(next_firing=json.dumps({name: getattr(successor, name) for name in names}))


def in_state(row: WorkRow, state: State, **fields: Any) -> WorkRow:
    """A row that was paused while it ran stays paused, and enters the state when it is resumed."""
    return row.changed(**{"state_before_pause" if row.state == "paused" else "state": state}, **fields)


def has_begun(row: WorkRow) -> bool:
    """Whether this firing has been tried or fired, so that its due instant and its id are fixed."""
    return bool(row.tried) or row.fired_at is not None


def instant_of(row: WorkRow) -> int:
    return row.due if row.fired_at is None else row.fired_at


def is_running(row: WorkRow, claims: Iterable[Claim]) -> bool:
    """A claim may outlast its run. By then the row has another firing, or one more failure."""
    return any(
        (claim.name, claim.key, claim.firing) == (row.name, row.key, row.firing)
        and claim.attempt > row.attempts
        for claim in claims
    )
