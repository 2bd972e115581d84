"""Starting keys, some of which may be live already."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import takewhile

from haspassed.deadlines import (
    Calendars,
    Deadline,
    corrected,
    following,
    has_same_firings,
    latest_missed,
    paused_since,
    read_terms,
    repeats,
)
from haspassed.stores.records import WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.firings import (
    NextFiring,
    as_next_firing,
    deadline_of,
    ending_after,
    followed_by,
    has_begun,
    is_running,
    next_firings,
    successor_of,
    with_deadline,
    with_next_firings,
)

_AT_ONCE = 1000


def start_keys(
    rows: Mapping[str, WorkRow], replace: bool, calendars: Known, tx: Transaction, keys: Collection[str]
) -> WorkRow | None:
    """Start `keys`, and return the last key's resulting row."""
    # Sorted, so that two transactions with keys in common cannot deadlock.
    new = left = [rows[key] for key in sorted(keys)]
    if tx.put(new, replace=False) < len(new):
        for start in range(0, len(new), _AT_ONCE):
            some = new[start : start + _AT_ONCE]
            left = _replace(some, calendars, tx) if replace else _keep(some, calendars, tx)
    return left[-1] if left else None


def restarted(live: WorkRow, new: WorkRow, calendars: Calendars) -> WorkRow:
    """Return the row of a live key that is started again. Only a repeating key keeps any of its old state."""
    firings, now = next_firings(live), new.started

    def is_due(deadline: Deadline) -> bool:
        is_going = repeats(deadline) and paused_since(deadline) is None
        return is_going and (corrected(deadline, calendars) or deadline).due <= now

    with suppress(ValueError):  # a start is the way to repair terms that cannot be read
        if firings and has_same_firings(firings[-1].deadline, deadline_of(new)):
            firings[-1] = firings[-1]._replace(payload=new.payload)
            return with_next_firings(live._replace(group_name=new.group_name), firings)
        if live.next_firings is None and has_same_firings(deadline_of(live), deadline_of(new)):
            is_same = (live.payload, live.group_name) == (new.payload, new.group_name)
            return live if is_same else live.changed(payload=new.payload, group_name=new.group_name)
        if live.tried and live.attempts:  # a failing firing is replaced, but not the untried ones behind it
            behind = successor_of(live, calendars) if repeats(deadline_of(live)) else None
            return restarted(behind, new, calendars) if behind else new
        is_fired = has_begun(live) and live.state != "paused" and repeats(deadline_of(live))
        if is_fired or is_due(deadline_of(live)):
            kept = list(takewhile(lambda each: is_due(each.deadline), firings))
            after = next((each.after for each in firings[len(kept) :]), now)
            return _behind(live, kept, new, None if live.next_firings == "[]" else after, calendars)
        previous = read_terms(live.terms or "").previous
        if previous is not None and new.due <= previous <= now and repeats(deadline_of(new)):  # it has fired
            later = following(latest_missed(deadline_of(new), previous, calendars), calendars)
            return with_deadline(new, later) if later else new
    return new


def _behind(
    live: WorkRow, kept: list[NextFiring], new: WorkRow, after: int | None, calendars: Calendars
) -> WorkRow:
    """Queue the new terms after the firings that are due. An instant that both have fires only once."""
    last = kept[-1].deadline if kept else deadline_of(live)
    first: Deadline | None = deadline_of(new)
    if new.due <= max(last.due, after or last.due) and latest_missed(last, new.due, calendars).due == new.due:
        first = following(deadline_of(new), calendars)
    live = live._replace(group_name=new.group_name)
    if first:
        return with_next_firings(live, [*kept, as_next_firing(new, after)._replace(**first._asdict())])
    return ending_after(live, kept, after)


def _replace(new: list[WorkRow], calendars: Known, tx: Transaction) -> list[WorkRow]:
    found = tx.find([row.named for row in new], "wait")
    calendars.read(tx, found.values())
    pairs = ((found.get(row.named), row) for row in new)
    left = [
        restarted(live, row, calendars) if live and live.token != row.token else row for live, row in pairs
    ]
    tx.put(row for row in left if row.named not in found or found[row.named].token != row.token)
    return left


def _keep(new: list[WorkRow], calendars: Known, tx: Transaction) -> list[WorkRow]:
    """Start keys for `replace=False`.

    A live key is kept. But a key whose last firing is running is about to end, so it starts again after that.
    """
    wanted = {row.named: row for row in new}
    claims = {(each.name, each.key): each for each in tx.claims([row.subject for row in new], live=True)}
    for named, row in tx.find([named for named in claims if named in wanted], "wait").items():
        if is_running(row, [claims[named]]) and not successor_of(row, calendars.read(tx, [row])):
            tx.put([followed_by(row, wanted[named])])
    found = tx.find(list(wanted))
    tx.put((row for named, row in wanted.items() if named not in found), replace=False)  # it has just ended
    return [found.get(named, row) for named, row in wanted.items()]
