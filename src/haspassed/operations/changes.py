"""Changes that an operator makes in one transaction. Each is recorded in the history."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from uuid import uuid4

from haspassed.operations.acting import OperatorView
from haspassed.operations.rows import Row, instant
from haspassed.stores.records import Conflict, HistoryQuery, WorkRow
from haspassed.subscriber.handlers import TickHandler
from haspassed.subscriber.ticks.controls import Control, write_control
from haspassed.subscriber.ticks.rows import Extra, after_tick, extra_row
from haspassed.subscriber.ticks.schedules import NextTick

LONGEST_RERUN = 1_000_000
MOST_EXTRAS = 100


def pause(name: str, view: OperatorView) -> Row:
    """Pause a handler, and cancel its remaining triggers and reruns."""
    for row in (extras := _extras(view, name)):  # before the lock, as a cancel waits for a running rerun
        view.tx.cancel(name, key=row.key)
    control = view.lock(name)
    since = view.now if control.paused is None else control.paused
    if control.paused is None or extras:
        write_control(view.tx, name, replace(control, paused=since))
    if control.paused is None:
        view.record(name, "paused")
    if extras:
        view.record(name, "called off", len(extras))
    was_paused = control.paused is not None
    return {"name": name, "paused_since": instant(since), "was_paused": was_paused, "called_off": len(extras)}


def resume(name: str, unless_since: float | None, view: OperatorView) -> Row:
    _refuse_if_done_since(view, name, "paused", unless_since)
    if (control := view.lock(name)).paused is not None:
        write_control(view.tx, name, replace(control, paused=None))
        view.record(name, "resumed")
    return {"name": name, "was_paused": control.paused is not None}


def trigger(handler: TickHandler, unless_since: float | None, view: OperatorView) -> Row:
    _refuse_if_done_since(view, handler.name, "triggered", unless_since)
    view.lock(handler.name)
    _ask(view, handler, Extra("trigger", view.now - 1, view.now, 0), view.now, "triggered", 1)
    return {"name": handler.name, "key": None, "at": instant(view.now)}


def rerun(handler: TickHandler, start: int, end: int, really: bool, view: OperatorView) -> Row:
    """Queue past ticks to run again. Ticks that have not run yet, or that end in the future, are left out."""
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


def skip_missed_ticks(handler: TickHandler, really: bool, view: OperatorView) -> Row:
    position, timetable = view.positions.get(handler.name), view.timetable(handler)
    ticks = timetable.after(position) if position else iter(())
    count, first, last = _span(takewhile(lambda each: each[0] <= view.now, ticks))
    if really and last:
        row = view.ticks[handler.name][0]
        if not view.tx.replace([(row, after_tick(row, last, timetable))]):
            raise Conflict
        view.record(handler.name, "skipped", count)
    return {"count": count, "first": instant(first and first[0]), "last": instant(last and last[0])}


def forget(name: str, keys: int, view: OperatorView) -> None:
    """Delete a name's tick rows, schedules and pause. The caller has removed its keys. Its history stays."""
    view.lock(name)
    view.tx.replace([(row, None) for row in view.ticks[name]])
    write_control(view.tx, name, Control())
    view.record(name, "forgotten", keys)


def _refuse_if_done_since(view: OperatorView, name: str, status: str, since: float | None) -> None:
    if since is not None:
        view.tx.progress(lock=True)  # the two requests of a double click overlap
        latest = view.tx.history(HistoryQuery([name], status=status, newest_first=True), MOST_EXTRAS)
        if any(each.key is None and each.began_us >= int(since * 1e6) for each in latest):
            raise ValueError(f"it has just been {status}: look again")


def _extras(view: OperatorView, name: str) -> list[WorkRow]:
    return [row for row in view.ticks[name] if row.kind == "extra"]


def _span(ticks: Iterator[NextTick]) -> tuple[int, NextTick | None, NextTick | None]:
    first = last = next(ticks, None)
    count = int(first is not None)
    for each in ticks:
        count, last = count + 1, each
    return count, first, last


def _ask(view: OperatorView, handler: TickHandler, extra: Extra, first: int, status: str, size: int) -> None:
    if len(earlier := _extras(view, handler.name)) >= MOST_EXTRAS:
        raise ValueError(f"{handler.name!r} has {MOST_EXTRAS} requests waiting: is a replica running?")
    place = max([view.now, *(row.at + 1 for row in earlier)])
    view.tx.put([extra_row(handler.name, uuid4().hex, extra, first, place)])
    view.record(handler.name, status, size)
