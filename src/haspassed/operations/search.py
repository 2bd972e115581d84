"""Everything about one key or group: its history, its live or blocked work, and the next twelve months."""

from haspassed.operations.history import latest
from haspassed.operations.keys import blocked_in, with_state
from haspassed.operations.rows import Row, run_row, upcoming_row
from haspassed.stores.records import NEVER, HistoryQuery
from haspassed.subscriber.forecast import upcoming
from haspassed.subscriber.view import View

MOST_KEYS = 50
MOST_ENTRIES = 400  # of the past, and of the future
A_YEAR = 366 * 86400


def of_key_or_group(text: str, query: HistoryQuery) -> list[HistoryQuery]:
    return [query._replace(key=text), query._replace(group=text)]


def search(view: View, text: str) -> Row:
    """Search for `text` as both a key and a group. Past runs are listed the newest first."""
    declared, tx = view.declared, view.tx
    names = {*declared.handlers.countdown_names, *declared.counters}
    found = tx.find([(name, text) for name in names])
    found |= {
        row.named: row for row in tx.in_group(text, (-NEVER, "", ""), MOST_KEYS + 1) if row.name in names
    }
    keys = sorted(found.values(), key=lambda row: (row.key != text, row.due, row.named))[:MOST_KEYS]
    past = latest(of_key_or_group(text, HistoryQuery()), MOST_ENTRIES + 1, view)
    future = upcoming(A_YEAR, None, None, text, MOST_ENTRIES + 1, view)
    future += (
        each for each in upcoming(A_YEAR, None, text, None, MOST_ENTRIES + 1, view) if each.group != text
    )
    future.sort(key=lambda each: each.at)
    subjects = dict.fromkeys([text, *(row.key for row in keys if row.at <= view.now or row.attempts)])
    return {
        "keys": [with_state(row, view) for row in keys],
        "runs": list(map(run_row, past[:MOST_ENTRIES])),
        "upcoming": list(map(upcoming_row, future[:MOST_ENTRIES])),
        "blocked": [each for key in subjects for each in blocked_in(key, view)],
        "more_keys": len(found) > MOST_KEYS,
        "more_runs": len(past) > MOST_ENTRIES,
        "more_upcoming": len(future) > MOST_ENTRIES,
    }
