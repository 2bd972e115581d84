"""What an operator changes in one transaction. Each change takes the workers' turn, and is in the run log."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

from haspassed import host
from haspassed.operations.rows import Row, instant
from haspassed.operations.view import View
from haspassed.stores.records import RunRecord
from haspassed.subscriber.handlers import EXTRA, TickHandler
from haspassed.subscriber.ticks.controls import Control, Extra, write_controls
from haspassed.subscriber.ticks.schedules import Owed

LONGEST_RERUN = 1_000_000
MOST_EXTRAS = 100


def record(view: View, name: str, status: str, size: int = 1, key: str | None = None) -> None:
    """Tables that only 0.1 has used have no turn, and get no record."""
    if view.tx.take_turn():
        run = RunRecord(name, 1, key, size, view.now, 0, host.now(), status)
        view.tx.record(name, [run], view.declared.kept_runs)


def pause(name: str, view: View) -> Row:
    """It also calls off what is left of a rerun."""
    control = view.take_turn(name)
    since = view.now if control.paused is None else control.paused
    if control.paused is None or control.extras:
        _store(view, name, control, "paused", paused=since, extras=())
    return {"name": name, "paused_since": instant(since), "called_off": len(control.extras)}


def resume(name: str, view: View) -> Row:
    if (control := view.take_turn(name)).paused is not None:
        _store(view, name, control, "resumed", paused=None)
    return {"name": name, "was_paused": control.paused is not None}


def trigger(handler: TickHandler, unless_since: float | None, view: View) -> Row | None:
    if unless_since is not None:
        view.take_turn(handler.name)
        runs = [run for run in view.tx.runs() if run.name == handler.name]
        if any(run.status == "triggered" and run.began >= unless_since for run in runs):
            return None
    _ask(view, handler, Extra(secrets.randbits(31), "trigger", view.now - 1, view.now, 0), "triggered", 1)
    return {"name": handler.name, "key": None, "at": instant(view.now)}


def rerun(handler: TickHandler, start: int, end: int, really: bool, view: View) -> Row:
    """A tick that is still owed, or that ends in the future, is not among them."""
    if start > end:
        raise ValueError(f"the rerun begins at {instant(start)}, which is after its end at {instant(end)}")
    position = view.position(handler).through
    extra = Extra(secrets.randbits(31), "rerun", start - 1, min(end, position), position)
    ticks = takewhile(lambda owed: owed[0] <= view.now, extra.ticks(view.timetable(handler), None))
    count, first, last = _span(islice(ticks, LONGEST_RERUN + 1))
    if not (first and last):
        raise ValueError(
            f"{handler.name!r} has no past tick that ends from {instant(start)} to {instant(end)}: "
            f"it has come as far as {instant(min(position, view.now))}"
        )
    if count > LONGEST_RERUN:
        raise ValueError(f"that is more than {LONGEST_RERUN:,} ticks: rerun a shorter time")
    if really:
        _ask(view, handler, replace(extra, through=last[1][0]), "rerun", count)
    return {"name": handler.name, "count": count, "first": instant(first[1][0]), "last": instant(last[1][0])}


def skip_missed_ticks(handler: TickHandler, really: bool, view: View) -> Row:
    position = view.positions.get(handler.name)
    owed = view.timetable(handler).after(position) if position else iter(())
    count, first, last = _span(takewhile(lambda each: each[0] <= view.now, owed))
    if really and position and last:
        view.tx.move(handler.name, position, last[2].position_at(last[1][0]))
        record(view, handler.name, "skipped", count)
    return {"count": count, "first": instant(first and first[0]), "last": instant(last and last[0])}


def forget(name: str, keys: int, view: View) -> None:
    """All but its keys, which have gone, and its runs, which stay."""
    view.take_turn(name)
    for row in name, EXTRA + name:
        view.tx.remove_position(row)
    _store(view, name, Control(), "forgotten", size=keys)


def _span(ticks: Iterator[Owed]) -> tuple[int, Owed | None, Owed | None]:
    first = last = next(ticks, None)
    count = int(first is not None)
    for each in ticks:
        count, last = count + 1, each
    return count, first, last


def _ask(view: View, handler: TickHandler, extra: Extra, status: str, size: int) -> None:
    control = view.take_turn(handler.name)
    if len(control.extras) >= MOST_EXTRAS:
        raise ValueError(f"{handler.name!r} has {MOST_EXTRAS} requests waiting: is a replica running?")
    _store(view, handler.name, control, status, size=size, extras=(*control.extras, extra))


def _store(view: View, name: str, control: Control, status: str, size: int = 1, **changes: Any) -> None:
    write_controls(view.tx, {**view.controls, name: replace(control, **changes)})
    record(view, name, status, size)
