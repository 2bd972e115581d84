"""Reading the history of runs. The Python calls, commands, dashboard and admin all use this."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from haspassed.deadlines import check_count, read_since, read_until
from haspassed.masking import printable
from haspassed.names import check_text, suggest
from haspassed.recurrence import find_zone, to_datetime
from haspassed.stores.records import NEVER, HistoryQuery, HistoryRow
from haspassed.subscriber.keys.keys import optional_text
from haspassed.subscriber.keys.listing import LONGEST_PAGE
from haspassed.subscriber.view import View

Moment = datetime | date | str


@dataclass(frozen=True, slots=True)
class Entry:
    """One attempt at a tick, key or event, or one change by an operator.

    `Subscriber.history` returns these.
    """

    name: str
    key: str | None
    """A countdown's key or an event's subject."""
    group: str | None
    id: str | None
    """The id of the tick, firing or event, if the handler received one."""
    at: datetime
    """When the work was due."""
    attempt: int
    """The number of the attempt, from 1. It is 0 for an entry that is not a run."""
    status: str
    began: datetime
    """When the attempt or change really happened. Under a fake clock, this is the fake time."""
    duration: timedelta | None
    error: str | None
    by: str | None
    """The operator who made the change."""
    size: int
    """How many keys were in the batch, or how much the change covered."""
    _place: tuple[int, int]


def find(query: HistoryQuery, limit: int, view: View, *, of_each: bool = False) -> list[Entry]:
    for name in query.names or ():
        if name not in view.declared.names and name not in (known := view.tx.history_names()):
            hint = suggest(name, sorted({*view.declared.names, *known}))
            raise ValueError(f"no handler is named {name[:300]!r}: {hint}")
    return [as_entry(row, view) for row in view.tx.history(query, limit, of_each=of_each)]


def as_entry(row: HistoryRow, view: View) -> Entry:
    began = to_datetime(row.ended) if view.simulated else datetime.fromtimestamp(row.began_us / 1e6, UTC)
    return Entry(
        row.name,
        row.key,
        row.group_name,
        row.work_id,
        to_datetime(row.due),
        row.attempt,
        row.status,
        began,
        None if row.duration_us is None else timedelta(microseconds=row.duration_us),
        row.error and printable(row.error, keep_lines=True),  # a row that 0.1 wrote may hold a password
        row.changed_by,
        row.size,
        (row.ended, row.id),
    )


def make_query(
    zone: str,
    name: str | None,
    key: str | None,
    group: str | None,
    since: Moment | None,
    until: Moment | None,
    limit: int,
    after: Entry | None,
) -> HistoryQuery:
    check_count("limit", limit, LONGEST_PAGE)
    if not isinstance(after, Entry | None):
        raise TypeError(f"after= takes the last entry of the page before, not a {type(after).__name__}")
    first = -NEVER if since is None else int(read_since(since, find_zone(zone))), 0
    return HistoryQuery(
        None if name is None else [check_text("name", name)],
        optional_text("key", key),
        optional_text("group", group),
        after=max(first, after._place) if after else first,
        before=(NEVER if until is None else read_until(until, find_zone(zone)) + 1, 0),
    )
