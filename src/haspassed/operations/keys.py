"""Finding keys by name, and changing one."""

from typing import Literal

from haspassed.operations.acting import OperatorView, Seen, as_seen
from haspassed.operations.rows import Row, key_row
from haspassed.stores.records import SUCCESSFUL, HistoryQuery, WorkRow, subject_of
from haspassed.subscriber.keys.changes import KeyChange
from haspassed.subscriber.keys.firings import is_running
from haspassed.subscriber.keys.listing import Query, Shown, state_of, stored_states
from haspassed.subscriber.view import View

Verb = Literal["fire", "skip", "pause", "resume", "cancel"]
DONE = {"fire": "fired", "skip": "skipped", "pause": "paused", "resume": "resumed", "cancel": "cancelled"}
MOST_BLOCKED = 100


def find_key(key: str, view: View) -> list[Row]:
    """Return the key from every countdown and counter that has it, with the reason for its due time."""
    names = [*view.declared.handlers.countdown_names, *view.declared.counters]
    found = view.tx.find([(name, key) for name in names])
    rows = {name: with_state(found[name, key], view) for name in names if (name, key) in found}
    for each in blocked_in(key, view) if rows else ():
        if each["key"] == key and each["name"] in rows:
            rows[each["name"]]["why"] += f"; blocked by {' '.join(each['waits_for'].values())}"
    return list(rows.values())


def with_state(row: WorkRow, view: View) -> Row:
    state = "counting" if row.kind == "counter" else state_of(row, view.live_claims, view.paused_names)
    return key_row(row) | {"state": state}


def blocked_in(key: str, view: View) -> list[Row]:
    """Return the key's firings, and the events about it, that are blocked by earlier work of its subject."""
    return [
        {
            "name": each.name,
            "key": each.key,
            "subject": key,
            "waits_for": {"name": each.by_name, "key": each.by_key},
        }
        for each in view.tx.blocked(view.ranks, subject_of(key), MOST_BLOCKED)
        if each.subject == subject_of(key) and each.by_name
    ]


def beginning_with(
    prefix: str, query: Query, after: tuple[str, str], view: View
) -> list[tuple[WorkRow, Shown]]:
    """Return a page of the keys that begin with `prefix`, sorted by key and countdown.

    Keys whose group equals `query.group` are left out.
    """
    found: list[tuple[WorkRow, Shown]] = []

    def add(rows: list[WorkRow]) -> int:
        states = ((row, state_of(row, view.live_claims, view.paused_names)) for row in rows)
        wanted = [
            (row, state)
            for row, state in states
            if query.state in (None, state) and row.kind == "key" and row.group_name != query.group
            if row.key.startswith(prefix) and (row.key, row.name) > after
        ]
        found.extend(wanted)
        return len(wanted)

    for name in query.countdowns:
        if query.state == "running":
            add(
                list(
                    view.tx.find(
                        [(name, each.key) for each in view.live_claims if each.name == name]
                    ).values()
                )
            )
        elif states := stored_states(query.state, is_paused=name in view.paused_names):
            last, count = after[0], add(list(view.tx.find([(name, after[0])]).values()))
            while count < query.limit and (rows := view.tx.by_key(name, last, query.limit, prefix, states)):
                last, count = rows[-1].key, count + add(rows)
    return sorted(found, key=lambda each: (each[0].key, each[0].name))[: query.limit]


def change(name: str, key: str, verb: Verb, seen: Seen | None, view: OperatorView) -> WorkRow | None:
    """Change one key, and return its new row. Raise ValueError, with the reason, if nothing can be changed.

    The lock waits for a handler that is running in a transaction, so the result is never out of date.
    """
    row = view.tx.find([(name, key)], "wait").get((name, key))
    if seen and (row is None or as_seen(row) != seen):
        raise ValueError(_what_became_of(name, key, seen, row, view))
    if row is None or row.kind != "key":
        raise ValueError(f"key {key!r} of {name!r} is not there")
    if is_running(row, view.tx.claims([row.subject], live=True)):
        raise ValueError(
            f"key {key!r} of {name!r} has fired, and is running now: look again when it has ended"
        )
    if refusal := _why_not(verb, row, is_handler_paused=name in view.paused_names):
        raise ValueError(refusal)
    of_key = KeyChange(name, key, view.now, view.calendars([]))
    if verb == "cancel":
        view.tx.cancel(name, key=key)
        changed = None
    else:
        changed = of_key.fire(row, view.tx) if verb == "fire" else getattr(of_key, verb)(view.tx)
    view.tx.wake([row.subject])
    view.record_each([row], DONE[verb])
    return changed


def _why_not(verb: Verb, row: WorkRow, *, is_handler_paused: bool) -> str | None:
    which = f"key {row.key!r} of {row.name!r}"
    if is_handler_paused and (verb == "fire" or (verb == "resume" and row.state != "paused")):
        return f"{row.name!r} is paused, and fires no key: resume it first"
    if verb == "fire" and row.state == "waiting" and row.fired_at is not None:
        return f"{which} has been fired already, and waits for a worker"
    if verb == "pause" and row.state == "paused":
        return f"{which} is paused already"
    return f"{which} is not paused" if verb == "resume" and row.state != "paused" else None


def _what_became_of(name: str, key: str, seen: Seen, row: WorkRow | None, view: View) -> str:
    last = view.tx.history(HistoryQuery([name], key, status=SUCCESSFUL, newest_first=True), 1)
    if last and last[0].due >= seen.due:
        return f"key {key!r} of {name!r} has fired since it was listed: look again"
    return (
        f"key {key!r} of {name!r} has been {'changed' if row else 'removed'} since it was listed: look again"
    )
