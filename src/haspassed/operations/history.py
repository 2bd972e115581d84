"""The history as operators see it, with what is running now."""

from collections import Counter, defaultdict

from haspassed.operations.rows import Row, run_row
from haspassed.stores.records import NEVER, PENDING, HistoryQuery, HistoryRow, key_in
from haspassed.subscriber import history
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.history import Entry
from haspassed.subscriber.view import View

MOST_RUNS = 10_000  # the most that are listed for one key, or since a time


def running(query: HistoryQuery, view: View) -> list[Entry]:
    """Return an entry for each piece of running work that the query would match once it has ended."""
    claims = [claim for claim in view.live_claims if not claim.stuck and claim.name != OUTBOX]
    sizes, rows = Counter(claim.number for claim in claims), []
    found = view.tx.find([(claim.name, claim.key) for claim in claims])
    for each in sorted(claims, key=lambda claim: (claim.began_us, claim.key)):
        group = row.group_name if (row := found.get((each.name, each.key))) else None
        where = each.name, key_in(each.subject), each.subject, group, each.due
        rows.append(HistoryRow(*where, each.attempt, sizes[each.number], PENDING, each.began_us, view.now))
    return [
        history.as_entry(row, view)
        for row in rows
        if (query.names is None or row.name in query.names)
        and (query.key in (None, row.key) and query.group in (None, row.group_name))
        and (query.status in (None, PENDING) and query.after < (view.now, NEVER) < query.before)
    ]


def latest(queries: list[HistoryQuery], limit: int, view: View) -> list[Entry]:
    """Return the entries that match any of the queries: running work, and then the newest first."""
    found = {
        entry._place: entry
        for query in queries
        for entry in history.find(query._replace(newest_first=True), limit, view)
    }
    now = dict.fromkeys(entry for query in queries for entry in reversed(running(query, view)))
    return [*now, *(found[place] for place in sorted(found, reverse=True)[:limit])]


def list_runs(name: str | None, key: str | None, since: int | None, view: View) -> list[Row]:
    """Return runs, the oldest first. With no key and no `since`, only the latest `kept_runs` of each name."""
    query = HistoryQuery(None if name is None else [name], key, after=(since or -NEVER, 0))
    if key is not None or since is not None:
        return list(map(run_row, reversed(latest([query], MOST_RUNS, view))))
    most, of_each = view.declared.kept_runs, defaultdict(list)
    for entry in history.find(query._replace(newest_first=True), most, view, of_each=True):
        of_each[entry.name].append(entry)
    entries = sorted(
        (entry for each in of_each.values() for entry in each[:most]), key=lambda each: each._place
    )
    return list(map(run_row, [*entries, *running(query, view)]))
