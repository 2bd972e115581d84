"""What has run, what a key waits for, and what runs next."""

import heapq
from collections.abc import Iterator
from itertools import islice, takewhile

from haspassed.operations.rows import Row, instant, key_row, run_row
from haspassed.operations.view import View
from haspassed.recurrence import to_seconds
from haspassed.stores.records import PENDING, RunRecord, Wait
from haspassed.subscriber.handlers import TickHandler
from haspassed.subscriber.pending import Query, as_pending, page
from haspassed.subscriber.run_log import runs_in_hand


def find_key(key: str, view: View) -> list[Row]:
    """The key in every countdown and counter that has it, with why it is due when it is."""
    names = [*view.declared.handlers.countdown_names, *view.declared.counters]
    found = view.tx.entries([(name, key) for name in names])
    return [key_row(name, key, found[name, key]) for name in names if (name, key) in found]


def list_runs(name: str | None, key: str | None, since: float | None, view: View) -> list[Row]:
    """The oldest first. `since` is on the subscriber's time line under a fake clock, and else the host's.

    A run in hand has the number that it would have if it ended first. A key's latest run that has left
    the log has 0.
    """
    runs, claims = view.tx.runs(), view.tx.claims()
    numbers = {run.name: run.number for run in runs}
    for run in runs_in_hand(claims):
        numbers[run.name] = numbers.get(run.name, 0) + 1
        runs.append(run._replace(number=numbers[run.name]))
    if key is not None:
        latest = view.tx.last_runs([(each, key) for each in {*numbers, *view.declared.names}])
        in_hand = {(claim.name, claim.began) for claim in claims if claim.key == key}
        unlogged = {_identity(run): run for run in latest.values()}
        runs = [
            run._replace(key=key)
            for run in runs
            if unlogged.pop(_identity(run), None)
            or run.key == key
            or (run.status == PENDING and (run.name, run.began) in in_hand)
        ]
        runs += unlogged.values()
    return [
        run_row(run)
        for run in sorted(runs, key=lambda run: run.began)
        if name in (None, run.name)
        and (since is None or (run.instant if view.simulated else run.began) >= since)
    ]


def _identity(run: RunRecord) -> object:
    """A batch is logged under its first key alone."""
    return run.name, run.began, run.duration


def upcoming(within: float, group: str | None, limit: int, view: View) -> list[Row]:
    """What is overdue comes first. A failing key stands at its next try, and a paused key is left out."""
    handlers, through = view.declared.handlers, view.now + within

    def row(at: float, name: str, key: str | None, its_group: str | None, state: str) -> Row:
        state = state if view.control(name).paused is None else "paused"
        return {"at": instant(at), "name": name, "key": key, "group": its_group, "state": state}

    def ticks(handler: TickHandler) -> Iterator[Row]:
        position, timetable = view.position(handler), view.timetable(handler)
        state = "failing" if position.failure else "waiting"
        if view.control(handler.name).paused is not None or handler.only_latest:
            latest = timetable.owed(position, view.now)  # a backlog of these would hide all else
            position = latest[2].position_at(latest[1][0] - 1) if latest and handler.every == 1 else position
        for at, _, _ in takewhile(lambda owed: owed[0] <= through, timetable.after(position)):
            yield row(at, handler.name, None, None, state)
            state = "waiting"

    countdowns = {each.name: each for each in handlers.countdowns}
    keys, claims = [], view.tx.claims()
    for state in ("waiting", "running") if countdowns else ():
        for each in page(Query(countdowns, group, state, through + 1, limit, None), None, "", view.tx):
            keys.append(row(to_seconds(each.at), each.countdown, each.key, each.group, state))
    for wait in Wait.BACKOFF, Wait.LADDER:
        for _, index in view.tx.heads(handlers.countdown_names, wait, len(countdowns)):
            handler = handlers.countdowns[index]
            times = {key: at for at, key in view.tx.line(handler.name, wait, None, limit) if at <= through}
            for (name, key), entry in view.tx.entries([(handler.name, key) for key in times]).items():
                if (
                    group in (None, entry.group)
                    and as_pending(handler, key, entry, claims).state == "failing"
                ):
                    at = view.now if view.simulated and wait == Wait.BACKOFF else max(times[key], view.now)
                    keys.append(row(at, name, key, entry.group, "failing"))
    keys.sort(key=lambda each: each["at"])
    lines = [*(map(ticks, handlers.ticks) if group is None else ()), keys]
    return list(islice(heapq.merge(*lines, key=lambda each: each["at"]), limit))
