"""What an operator changes in one transaction. Each change is in the history."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, takewhile
from uuid import uuid4

from haspassed import host
from haspassed.operations.rows import Row, instant
from haspassed.stores.records import Conflict, HistoryRow, Range, State, WorkRow
from haspassed.subscriber.handlers import Handler, TickHandler
from haspassed.subscriber.keys.firings import subject_of, successor_of, with_extra_attempt
from haspassed.subscriber.ticks.controls import Control, write_control
from haspassed.subscriber.ticks.rows import Extra, after_tick, extra_row, next_tick, tick_row
from haspassed.subscriber.ticks.schedules import NextTick
from haspassed.subscriber.view import View

LONGEST_RERUN = 1_000_000
MOST_EXTRAS = 100
CHANGED_AT_ONCE = 10_000
FAILED_STATES: tuple[State, ...] = "deferred", "delayed", "given_up"


def record(view: View, name: str, status: str, size: int = 1, key: str | None = None) -> None:
    began = int(host.now() * 1e6)
    view.tx.record(
        [HistoryRow(name, key, key and subject_of(key), None, view.now, 0, size, status, began, view.now)]
    )


def pause(name: str, view: View) -> Row:
    """It also calls off what is left of a rerun."""
    for row in (extras := _extras(view, name)):  # before the lock, as this waits for one that is running
        view.tx.cancel(name, key=row.key)
    control = view.lock(name)
    since = view.now if control.paused is None else control.paused
    if control.paused is None or extras:
        write_control(view.tx, name, replace(control, paused=since))
        record(view, name, "paused")
    was_paused = control.paused is not None
    return {"name": name, "paused_since": instant(since), "was_paused": was_paused, "called_off": len(extras)}


def resume(name: str, view: View) -> Row:
    if (control := view.lock(name)).paused is not None:
        write_control(view.tx, name, replace(control, paused=None))
        record(view, name, "resumed")
    return {"name": name, "was_paused": control.paused is not None}


def failed_keys(handler: Handler, key: str | None, view: View) -> list[str]:
    """The keys of all of a handler's failed work, or of one piece. It is an error if there are none."""
    name, keys = handler.name, list[str]()
    if isinstance(handler, TickHandler):
        if key is not None:
            raise ValueError(f"{name!r} is a tick handler, which has no keys")
        keys = [row.key for row in view.ticks[name] if row.attempts][:1]
    elif key is not None:
        keys = [row.key for row in view.tx.find([(name, key)]).values() if row.attempts]
    else:
        ranges = [Range(name, state) for state in FAILED_STATES]
        while pages := [page for page in view.tx.scan(ranges, "due", CHANGED_AT_ONCE) if page]:
            keys += (row.key for page in pages for row in page if row.attempts)
            ranges = [Range(name, page[-1].state, page[-1].due, page[-1].key) for page in pages]
    if keys:
        return sorted({*keys})
    if handler.kind == "key":
        raise ValueError(f"countdown {name!r} has no failed key{'s' if key is None else f' {key!r}'}")
    which = "" if key is None else f" {key!r}: `inspect` shows each one's key, as SOURCE/ID"
    raise ValueError(
        f"handler {name!r} has no failed {'event' if handler.kind == 'event' else 'work'}{which}"
    )


def retry(handler: Handler, keys: list[str], view: View) -> int:
    """Have failed work tried again now, and return how much."""

    def again(row: WorkRow) -> WorkRow:
        if row.state == "paused":
            return row
        row = with_extra_attempt(row, view.now)
        return row.changed(state="deferred", at=min(row.at, view.now), retry_at_ms=0)

    return _change(view, handler, keys, again, "retried")


def skip(handler: Handler, keys: list[str], view: View) -> int:
    """Count failed work as done without running it, and return how much."""

    def skipped(row: WorkRow) -> WorkRow | None:
        if not isinstance(handler, TickHandler):
            return successor_of(row, view.calendars([row])) if row.kind == "key" else None
        tick = next_tick(row, timetable := view.timetable(handler), row.due if handler.only_latest else None)
        if tick:
            return after_tick(row, tick, timetable)
        return tick_row(row.name, view.position(handler)) if row.kind == "tick" else None

    return _change(view, handler, keys, skipped, "skipped")


def trigger(handler: TickHandler, unless_since: float | None, view: View) -> Row | None:
    view.lock(handler.name)
    if unless_since is not None:
        runs = view.tx.latest_runs([handler.name], MOST_EXTRAS)
        if any(run.status == "triggered" and run.began_us >= int(unless_since * 1e6) for run in runs):
            return None
    _ask(view, handler, Extra("trigger", view.now - 1, view.now, 0), view.now, "triggered", 1)
    return {"name": handler.name, "key": None, "at": instant(view.now)}


def rerun(handler: TickHandler, start: int, end: int, really: bool, view: View) -> Row:
    """A tick that has not run yet, or that ends in the future, is not among them."""
    if start > end:
        raise ValueError(f"the rerun begins at {instant(start)}, which is after its end at {instant(end)}")
    if really:
        view.lock(handler.name)
    position = view.position(handler).through
    extra = Extra("rerun", start - 1, min(end, position), position)
    ticks = takewhile(lambda tick: tick[0] <= view.now, extra.ticks(view.timetable(handler)))
    count, first, last = _span(islice(ticks, LONGEST_RERUN + 1))
    if not (first and last):
        raise ValueError(
            f"{handler.name!r} has no past tick that ends from {instant(start)} to {instant(end)}: "
            f"it has come as far as {instant(min(position, view.now))}"
        )
    if count > LONGEST_RERUN:
        raise ValueError(f"that is more than {LONGEST_RERUN:,} ticks: rerun a shorter time")
    if really:
        _ask(view, handler, extra._replace(through=last[1][0]), first[0], "rerun", count)
    return {"name": handler.name, "count": count, "first": instant(first[1][0]), "last": instant(last[1][0])}


def skip_missed_ticks(handler: TickHandler, really: bool, view: View) -> Row:
    position, timetable = view.positions.get(handler.name), view.timetable(handler)
    ticks = timetable.after(position) if position else iter(())
    count, first, last = _span(takewhile(lambda each: each[0] <= view.now, ticks))
    if really and last:
        row = view.ticks[handler.name][0]
        if not view.tx.replace([(row, after_tick(row, last, timetable))]):
            raise Conflict
        record(view, handler.name, "skipped", count)
    return {"count": count, "first": instant(first and first[0]), "last": instant(last and last[0])}


def forget(name: str, keys: int, view: View) -> None:
    """All but its keys, which have gone, and its history, which stays."""
    view.lock(name)
    view.tx.replace([(row, None) for row in view.ticks[name]])
    write_control(view.tx, name, Control())
    record(view, name, "forgotten", keys)


def _change(
    view: View, handler: Handler, keys: list[str], rule: Callable[[WorkRow], WorkRow | None], status: str
) -> int:
    """Work that has succeeded since its key was read is left alone."""
    is_ticks = handler.kind == "tick"
    found = view.tx.find([(handler.name, key) for key in keys], None if is_ticks else "wait").values()
    if count := len(view.tx.replace([(row, rule(row)) for row in found if row.attempts])):
        view.tx.wake([row.subject for row in found])
        record(view, handler.name, status, count, None if is_ticks or keys[1:] else keys[0])
    return count


def _extras(view: View, name: str) -> list[WorkRow]:
    return [row for row in view.ticks[name] if row.kind == "extra"]


def _span(ticks: Iterator[NextTick]) -> tuple[int, NextTick | None, NextTick | None]:
    first = last = next(ticks, None)
    count = int(first is not None)
    for each in ticks:
        count, last = count + 1, each
    return count, first, last


def _ask(view: View, handler: TickHandler, extra: Extra, first: int, status: str, size: int) -> None:
    if len(earlier := _extras(view, handler.name)) >= MOST_EXTRAS:
        raise ValueError(f"{handler.name!r} has {MOST_EXTRAS} requests waiting: is a replica running?")
    place = max([view.now, *(row.at + 1 for row in earlier)])
    view.tx.put([extra_row(handler.name, uuid4().hex, extra, first, place)])
    record(view, handler.name, status, size)
