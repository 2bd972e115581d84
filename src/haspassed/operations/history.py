"""What has run, what a key waits for, and what runs next."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from haspassed.operations.rows import Row, instant, key_row, run_row
from haspassed.recurrence import to_seconds
from haspassed.stores.records import NEVER, PENDING, Claim, HistoryRow, Range, State
from haspassed.subscriber.handlers import OUTBOX, TickHandler
from haspassed.subscriber.keys.firings import subject_of
from haspassed.subscriber.keys.listing import Query, as_pending, page
from haspassed.subscriber.view import View

MOST_RUNS = 10_000  # that are listed of one key, or of one name since a time
RETRIED: tuple[State, ...] = "deferred", "delayed", "postponed"


def find_key(key: str, view: View) -> list[Row]:
    """The key in every countdown and counter that has it, with why it is due when it is."""
    names = [*view.declared.handlers.countdown_names, *view.declared.counters]
    found = view.tx.find([(name, key) for name in names])
    rows = {name: key_row(found[name, key]) for name in names if (name, key) in found}
    for each in view.tx.blocked(view.ranks, subject_of(key), 1000) if rows else ():
        if each.key == key and each.name in rows and each.by_name:
            rows[each.name]["why"] += f"; blocked by {each.by_name} {each.by_key}"
    return list(rows.values())


def running(view: View, claims: Iterable[Claim]) -> list[HistoryRow]:
    """A row for each key or tick that is running, as the history will have it."""
    claims = [claim for claim in claims if not claim.stuck and claim.name != OUTBOX]
    sizes = Counter(claim.number for claim in claims)
    return [
        HistoryRow(
            each.name,
            None if each.name in view.positions else each.key,
            each.subject,
            None,
            each.due,
            each.attempt,
            sizes[each.number],
            PENDING,
            each.began_us,
            view.now,
        )
        for each in sorted(claims)
    ]


def list_runs(name: str | None, key: str | None, since: float | None, view: View) -> list[Row]:
    """The oldest first. `since` is on the subscriber's time line under a fake clock, and else the host's.

    With no key and no `since`, it lists the latest `kept_runs` of each name.
    """
    most, newest = view.declared.kept_runs if since is None and key is None else MOST_RUNS, defaultdict(list)
    names = view.tx.history_names() if name is None else [name]
    for run in view.tx.latest_runs(names, most) if key is None else view.tx.runs_of_key(key, most):
        newest[run.name].append(run)
    runs = sorted((run for each in newest.values() for run in each[:most]), key=lambda run: run.id)
    return [
        run_row(run)
        for run in sorted([*runs, *running(view, view.tx.claims())], key=lambda run: run.began_us)
        if name in (None, run.name)
        and key in (None, run.key)
        and (since is None or (run.due if view.simulated else run.began_us / 1e6) >= since)
    ]


def upcoming(within: float, group: str | None, limit: int, view: View) -> list[Row]:
    """What is overdue comes first. A failing key stands at its next try, and a paused key is left out."""
    handlers, through = view.declared.handlers, int(view.now + within)

    def row(at: float, name: str, key: str | None, its_group: str | None, state: str) -> Row:
        state = state if view.control(name).paused is None else "paused"
        return {"at": instant(at), "name": name, "key": key, "group": its_group, "state": state}

    def ticks(handler: TickHandler) -> Iterator[Row]:
        position, timetable = view.position(handler), view.timetable(handler)
        is_failing = any(each.attempts for each in view.ticks[handler.name] if each.kind == "tick")
        if view.control(handler.name).paused is not None or handler.only_latest:
            latest = timetable.next_tick(position, view.now)  # a backlog of these would hide all else
            position = latest[2].position_at(latest[1][0] - 1) if latest and handler.every == 1 else position
        for at, _, _ in takewhile(lambda tick: tick[0] <= through, timetable.after(position)):
            yield row(at, handler.name, None, None, "failing" if is_failing else "waiting")
            is_failing = False

    countdowns, keys = {each.name: each for each in handlers.countdowns}, []
    for state in "waiting", "running":
        for each in page(Query(countdowns, group, state, through + 1, limit), "", None, view.tx):
            keys.append(row(to_seconds(each.at), each.countdown, each.key, each.group, state))
    ends = {
        "deferred": NEVER if view.simulated else through,
        "delayed": through,
        "postponed": through,
    }  # a backoff is in the host's time
    ranges = [Range(name, state, before=1000 * (ends[state] + 1)) for name in countdowns for state in RETRIED]
    failed = [
        each
        for rows in view.tx.scan(ranges, "retry_at_ms", limit)
        for each in rows
        if group in (None, each.group_name)
    ]
    claims = view.tx.claims([each.subject for each in failed], live=True)
    for failure in failed:
        if (shown := as_pending(countdowns[failure.name], failure, claims).state) != "running":
            at = 0 if view.simulated and failure.state == "deferred" else (failure.retry_at_ms or 0) // 1000
            keys.append(row(max(at, view.now), failure.name, failure.key, failure.group_name, shown))
    keys.sort(key=lambda each: each["at"])
    lists = [*(map(ticks, handlers.ticks) if group is None else ()), keys]
    return list(islice(heapq.merge(*lists, key=lambda each: each["at"]), limit))
