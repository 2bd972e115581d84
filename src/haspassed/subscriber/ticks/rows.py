"""Pure functions on a tick handler's rows: one row for its next tick, and one for each trigger or rerun."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from haspassed.stores.records import NEVER, WorkRow, new_token
from haspassed.subscriber.ticks.schedules import NextTick, Position, Timetable


class Extra(NamedTuple):
    """A trigger or a rerun that an operator asked for. It covers the ticks that end in (after, through]."""

    kind: Literal["trigger", "rerun"]
    after: int
    through: int
    position: int  # the handler's position when the operator asked

    def ticks(self, timetable: Timetable) -> Iterator[NextTick]:
        if self.kind == "rerun":
            yield from timetable.again(self.after, self.through, self.position)
        elif self.after < self.through and (schedule := timetable.current):
            instants, end = schedule.series.instants, self.through
            start = instants.at_or_before(end - 1)
            yield end, (end, end if start is None else start, instants.count(0, end)), schedule


def position_of(row: WorkRow) -> Position:
    return Position(**json.loads(row.terms or ""))


def extra_of(row: WorkRow) -> Extra:
    return Extra(**json.loads(row.terms or ""))


def tick_row(name: str, position: Position, due: int | None = None) -> WorkRow:
    """Return a tick handler's row. With no `due` it is idle: its next tick is unknown, or there is none."""
    token, terms = new_token(), f'{{"through": {position.through}, "offset": {position.offset}}}'
    row = WorkRow(
        name, "", "tick", f"handler:{name}", token, token, position.through, NEVER, NEVER, "idle", terms
    )
    return row if due is None else WorkRow(*row[:7], due, due, "waiting", terms)


def extra_row(name: str, key: str, extra: Extra, due: int, place: int) -> WorkRow:
    """Return the row for a trigger or a rerun.

    It is stored like a retry that is due, so it waits for no tick, and a long rerun holds nothing back.
    """
    token, terms = new_token(), json.dumps(extra._asdict())
    return WorkRow(
        name, key, "extra", f"handler:{name}", token, token, 0, due, place, "deferred", terms, retry_at_ms=0
    )


def next_tick(row: WorkRow, timetable: Timetable, latest_by: int | None = None) -> NextTick | None:
    if row.kind == "extra":
        return next(extra_of(row).ticks(timetable), None)
    return timetable.next_tick(position_of(row), latest_by)


def after_tick(row: WorkRow, tick: NextTick, timetable: Timetable) -> WorkRow | None:
    """Return the row once its tick has run, or None if that finishes a trigger or a rerun."""
    _, (end, _, _), schedule = tick
    if row.kind == "tick":
        following = timetable.next_tick(position := schedule.position_at(end))
        return tick_row(row.name, position, following[0] if following else None)
    following = next((rest := extra_of(row)._replace(after=end)).ticks(timetable), None)
    return extra_row(row.name, row.key, rest, following[0], row.at) if following else None


def moved_to(row: WorkRow, tick: NextTick | None) -> WorkRow | None:
    """Return the row, moved to the instant of `tick`. If it is there already, return the same object."""
    if row.kind == "extra":
        return tick and (row if row.due == tick[0] else row.changed(due=tick[0]))
    if row.due == (tick[0] if tick else NEVER):
        return row
    moved = tick_row(row.name, position_of(row), tick[0] if tick else None)._replace(firing=row.firing)
    return (
        moved._replace(tried=True, attempts=row.attempts, deaths=row.deaths, error=row.error)
        if row.tried
        else moved
    )
