"""Building the history row for a piece of work."""

from haspassed.stores.records import GIVEN_UP, SUCCESSFUL, HistoryRow, WorkRow, key_in
from haspassed.subscriber.keys.firings import instant_of


def history_of(
    row: WorkRow,
    size: int,
    status: str,
    began_us: int,
    ended: int,
    duration_us: int | None,
    error: str | None,
    work_id: str | None = None,
) -> HistoryRow:
    return HistoryRow(
        row.name,
        key_in(row.subject),
        row.subject,
        row.group_name,
        row.due,
        row.attempts + 1,
        size,
        status,
        began_us,
        ended,
        duration_us,
        error,
        status in (SUCCESSFUL, GIVEN_UP) and instant_of(row) < row.due,
        work_id,
        row.kind == "event",
    )
