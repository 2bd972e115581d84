"""One piece of work: what its handler is given, and what its rows become. It reads and writes no store."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any

from haspassed.deadlines import Calendars, Deadline, corrected, following, latest_missed
from haspassed.events.domain import Envelope, decode_event
from haspassed.recurrence import format_instant, to_datetime
from haspassed.stores.records import NEVER, Change, Named, WorkRow
from haspassed.subscriber.handlers import CountdownHandler, EventHandler, Handler, TickHandler
from haspassed.subscriber.keys.firings import (
    deadline_of,
    has_begun,
    instant_of,
    repeats_through,
    successor_by,
    successor_of,
    with_deadline,
)
from haspassed.subscriber.ticks.rows import after_tick, moved_to, next_tick
from haspassed.subscriber.ticks.schedules import Timetable
from haspassed.subscriber.time.time import Time


@dataclass(frozen=True, slots=True)
class Due:
    """A countdown has run out."""

    id: str
    """Names this firing. It is the same on every attempt."""
    key: str
    at: datetime
    """When it was due, however late it is handled."""
    payload: Any = None
    attempt: int = 1
    error: str | None = None
    """For a Retry's `then`: the last expected error."""
    idempotency_key: str = ""
    """For another system. It is `id` until the first expected error, and new after each."""

    def __post_init__(self) -> None:
        if not self.idempotency_key:
            object.__setattr__(self, "idempotency_key", self.id)


class Work:
    """One row, or a batch of keys."""

    counts_from_actual = False  # what its handler starts counts from the actual time, and not from `now`
    cause: Envelope | None = None  # the event that it handles
    subject: str | None = None  # of the events that its handler publishes

    def __init__(self, handler: Handler, rows: Sequence[WorkRow]) -> None:
        self.handler = handler
        self.function = handler.then if handler.then and rows[0].last_expected else handler.function
        self.rows = rows
        self.now = rows[0].due
        self.moves: list[Change] = []  # rows that are not due after all. If there are any, nothing runs.
        self.dropped: list[WorkRow] = []  # those of them that were given up, and make way for a repeat
        self.changes: list[Change] = []  # what a success writes
        self.error: Exception | None = None  # a row cannot be read, or a calendar has raised

    def plan(self, through: int) -> None:
        try:
            self.moves = self._moves(through)
            self.changes = [] if self.moves else self.completion(self.rows)
        except Exception as error:
            self.error = error

    def argument(self, subscriber: str, time: Time) -> Any:
        raise NotImplementedError

    def completion(self, rows: Sequence[WorkRow]) -> list[Change]:
        return [(row, None) for row in rows]

    def placed(self, row: WorkRow) -> WorkRow:
        """A row that has just failed, at its place on the time line."""
        return row

    def still_running(self, stored: Mapping[Named, WorkRow]) -> list[WorkRow]:
        """Those of some stored rows that are this work's, and have not been cancelled or restarted."""
        return [row for named, row in stored.items() if self._firings.get(named) == row.firing]

    @cached_property
    def _firings(self) -> dict[Named, int]:
        return {row.named: row.firing for row in self.rows}

    def _moves(self, through: int) -> list[Change]:
        return []


class TickWork(Work):
    def __init__(self, handler: TickHandler, row: WorkRow, timetable: Timetable) -> None:
        super().__init__(handler, [row])
        self._timetable = timetable

    def argument(self, subscriber: str, time: Time) -> Any:
        _, period, schedule = self._tick
        return schedule.series.tick(period, time.is_simulated)

    def completion(self, rows: Sequence[WorkRow]) -> list[Change]:
        return [(row, self._successor) for row in rows]

    def _moves(self, through: int) -> list[Change]:
        tick = next_tick(row := self.rows[0], self._timetable, through if self.handler.only_latest else None)
        if (moved := moved_to(row, tick)) is not row or tick is None:
            return [(row, moved)]
        self._tick, self._successor = tick, after_tick(row, tick, self._timetable)
        return []


class KeyWork(Work):
    handler: CountdownHandler

    def __init__(
        self,
        handler: CountdownHandler,
        rows: Sequence[WorkRow],
        calendars: Calendars,
        early: Mapping[str, int],
    ) -> None:
        """`early` says, by subject, how often a key was fired ahead of the instant that it is now due at."""
        super().__init__(handler, rows)
        self.now = max(max(instant_of(row), row.started) for row in rows)
        self.counts_from_actual = any(row.expected_errors for row in rows)
        self.subject = None if handler.batch else rows[0].key
        self._calendars = calendars
        self._early = early

    def argument(self, subscriber: str, time: Time) -> Any:
        prefix, read, dues = f"{subscriber}/{self.handler.name}", self.handler.payloads.read, []
        instants = {due: (format_instant(due), to_datetime(due)) for due in {row.due for row in self.rows}}
        for row in self.rows:
            (text, at), earlier = instants[row.due], self._early[row.subject]
            its_id = f"{prefix}/{row.key}/{text}/{earlier + 1}" if earlier else f"{prefix}/{row.key}/{text}"
            its_key = f"{its_id}/retry-{row.expected_errors}" if row.expected_errors else its_id
            dues.append(
                Due(its_id, row.key, at, read(row.payload), row.attempts + 1, row.last_expected, its_key)
            )
        return dues if self.handler.batch else dues[0]

    def completion(self, rows: Sequence[WorkRow]) -> list[Change]:
        after = partial(following, calendars=self._calendars)
        once = cache(after) if rows[1:] else after  # keys that were started together have one deadline
        return [(row, successor_by(row, once)) for row in rows]

    def placed(self, row: WorkRow) -> WorkRow:
        if row.state == "given_up":
            with suppress(Exception):  # of its calendar. The row then stays due, and `_moves` reports that.
                successor = successor_of(row, self._calendars)
                return row.changed(at=successor.due if successor else NEVER)
        return row

    def _moves(self, through: int) -> list[Change]:
        """By new zone rules, new holidays or `missed="latest"`; or because a firing stays given up."""

        @cache
        def moved(deadline: Deadline, through: int) -> Deadline:
            new = corrected(deadline, self._calendars) or deadline
            return latest_missed(new, through, self._calendars) if self.handler.only_latest else new

        moves: list[Change] = []
        for row in self.rows:
            if row.state == "given_up":
                successor = successor_of(row, self._calendars)
                if successor and successor.due <= through:
                    self.dropped.append(row)
                    moves.append((row, successor))
                else:
                    moves.append((row, self.placed(row)))
            elif not has_begun(row):
                new = moved(deadline_of(row), min(through, repeats_through(row)))
                if new != deadline_of(row):
                    moves.append((row, with_deadline(row, new)._replace(next_firings=row.next_firings)))
        return moves


class EventWork(Work):
    handler: EventHandler

    def argument(self, subscriber: str, time: Time) -> Any:
        self.cause = envelope = decode_event((self.rows[0].payload or "").encode())
        self.subject = envelope.subject
        time.check_chain(envelope)
        event, model = envelope.event(to_datetime(self.now)), self.handler.data
        return event if model is None else replace(event, data=model.validate_json(json.dumps(event.data)))
