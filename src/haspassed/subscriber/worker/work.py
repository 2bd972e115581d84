"""One piece of work: what its handler is given, and what its rows become. It reads and writes no store."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, Generic, Literal, Self

from typing_extensions import TypeVar

from haspassed.deadlines import (
    Deadline,
    corrected,
    following,
    is_past_its_until,
    latest_missed,
    named_instant,
    read_terms,
)
from haspassed.events.domain import Envelope, decode_event
from haspassed.recurrence import format_instant, to_datetime
from haspassed.stores.records import NEVER, Change, Named, WorkRow
from haspassed.subscriber.handlers import CountdownHandler, EventHandler, Handler, TickHandler
from haspassed.subscriber.keys.calendars import Known, recounted
from haspassed.subscriber.keys.firings import (
    deadline_of,
    has_begun,
    instant_of,
    postponed,
    repeats_through,
    successor_by,
    successor_of,
    with_deadline,
)
from haspassed.subscriber.rates import Slot
from haspassed.subscriber.ticks.rows import after_tick, moved_to, next_tick
from haspassed.subscriber.ticks.schedules import Timetable
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.tracing import RunInfo

_Payload = TypeVar("_Payload", covariant=True, default=Any)


@dataclass(frozen=True)
class Due(Generic[_Payload]):
    """What a countdown's handler receives when a key fires."""

    id: str
    """Identifies this firing. It is the same on every attempt."""
    key: str
    at: datetime
    """When the firing was due, however late it is handled."""
    payload: _Payload = None  # type: ignore[assignment]
    attempt: int = 1
    error: str | None = None
    """The last expected error. It is set only for a Retry's `each` and `then`."""
    idempotency_key: str = ""
    """A key to pass to another system, such as a payment API.

    It is `id`, but new after each expected error.
    """
    number: int = 1
    """Which of the key's firings this is, counting from 1."""
    next_at: datetime | None = None
    """When the key's next firing is due, or None if this firing is the last."""
    group: str | None = None

    def __post_init__(self) -> None:
        if not self.idempotency_key:
            object.__setattr__(self, "idempotency_key", self.id)


class Work:
    """The work of one run: one row, or a batch of keys."""

    slot: Slot | None = None  # under a rate
    expected_error: str | None = None  # the error that a Retry's `each` is called for
    _failed: Callable[[WorkRow], WorkRow] | None = None
    cause: Envelope | None = None  # the event that it handles
    subject: str | None = None  # of the events that its handler publishes

    def __init__(self, handler: Handler, rows: Sequence[WorkRow]) -> None:
        self.handler = handler
        self.function = handler.then if handler.then and rows[0].last_expected else handler.function
        self.rows = rows
        self.now = rows[0].due
        # After a Retry's delay, what its handler starts counts from the actual time, and not from `now`.
        self.counts_from_actual = any(row.expected_errors for row in rows)
        self.moves: list[Change] = []  # rows that are not due after all. If there are any, nothing runs.
        self.dropped: list[WorkRow] = []  # the rows in `moves` that were given up, and are now dropped
        self.changes: list[Change] = []  # what a success writes
        self._successes = self.changes  # `changes` of the handler itself, not of a Retry's `each`
        self.error: Exception | None = None  # a row cannot be read, or a calendar has raised

    def plan(self, through: int, actual: int) -> None:
        try:
            self.moves = self._moves(through, actual) or self._postponements(max(through, actual))
            self.changes = self._successes = [] if self.moves else self.completion(self.rows)
        except Exception as error:
            self.error = error

    def for_each(self, error: str, failed: Callable[[WorkRow], WorkRow]) -> Self:
        """Return the work that calls a Retry's `each`. Its commit is what records the expected error."""
        assert self.handler.each
        work = copy(self)
        work.function, work.slot, work.expected_error, work._failed = self.handler.each, None, error, failed
        work.changes = work.completion(self.rows)
        return work

    def argument(self, subscriber: str, time: Time) -> Any:
        raise NotImplementedError

    def info(self, argument: object) -> RunInfo:
        """Describe this run for `around` and tracing. `argument` is None if the work could not be read."""
        row, its_id = self.rows[0], getattr(argument, "id", None)
        is_own, is_each = self.function is self.handler.function, self.function is self.handler.each
        part: Literal["handler", "each", "then"] = "handler" if is_own else "each" if is_each else "then"
        return RunInfo(row.name, self.subject, its_id, to_datetime(row.due), row.attempts + 1, part)

    def completion(self, rows: Sequence[WorkRow]) -> list[Change]:
        return [(row, self._failed(row)) for row in rows] if self._failed else self._successors(rows)

    def placed(self, row: WorkRow) -> WorkRow:
        """Return a row that has just failed, with its `at` adjusted if it was given up."""
        return row

    def still_running(self, stored: Mapping[Named, WorkRow]) -> list[WorkRow]:
        """Return the stored rows that belong to this work and have not been cancelled or restarted."""
        return [row for named, row in stored.items() if self._firings.get(named) == row.firing]

    @cached_property
    def _firings(self) -> dict[Named, int]:
        return {row.named: row.firing for row in self.rows}

    def _successors(self, rows: Sequence[WorkRow]) -> list[Change]:
        return [(row, None) for row in rows]

    def _moves(self, through: int, actual: int) -> list[Change]:
        return []

    def _zone_of(self, row: WorkRow) -> str:
        return self.handler.zone or "UTC"

    def _postponements(self, now: int) -> list[Change]:
        """Return the changes that postpone rows until their `during=` hours.

        Work that was due outside those hours gets a new place in the order. Work that is only late keeps its
        place, so an outage does not change the order of a subject's work.
        """
        moves: list[Change] = []
        for row in self.rows if (during := self.handler.during) else ():
            assert during
            zone = self._zone_of(row)
            place = during.first_from(row.at, zone) if row.held_at is None else row.held_at
            if (opens := during.first_from(now, zone)) > now:
                moves.append((row, postponed(row, max(opens, place), place)))
            elif place > row.at:
                moves.append((row, postponed(row, place, place)))
        return moves


class TickWork(Work):
    def __init__(self, handler: TickHandler, row: WorkRow, timetable: Timetable) -> None:
        super().__init__(handler, [row])
        self._timetable = timetable

    def argument(self, subscriber: str, time: Time) -> Any:
        _, period, schedule = self._tick
        return schedule.series.tick(period, time.is_simulated)

    def _successors(self, rows: Sequence[WorkRow]) -> list[Change]:
        return [(row, self._successor) for row in rows]

    def _moves(self, through: int, actual: int) -> list[Change]:
        tick = next_tick(row := self.rows[0], self._timetable, through if self.handler.only_latest else None)
        if (moved := moved_to(row, tick)) is not row or tick is None:
            return [(row, moved)]
        self._tick, self._successor = tick, after_tick(row, tick, self._timetable)
        self.dropped = [row] if row.state == "given_up" else []
        return [(row, self._successor) for row in self.dropped]


class KeyWork(Work):
    handler: CountdownHandler

    def __init__(
        self,
        handler: CountdownHandler,
        rows: Sequence[WorkRow],
        calendars: Known,
        early: Mapping[str, int],
    ) -> None:
        """`early` says, by subject, how often the key was already fired early for the same due instant."""
        super().__init__(handler, rows)
        self.now = max(max(instant_of(row), row.started) for row in rows)
        self.subject = None if handler.batch else rows[0].key
        self._calendars = calendars
        self._early = early

    def argument(self, subscriber: str, time: Time) -> Any:
        prefix, read, dues = f"{subscriber}/{self.handler.name}", self.handler.payloads.read, []

        @cache
        def about(deadline: Deadline) -> tuple[str, datetime, int]:
            number = read_terms(deadline.terms).number
            return format_instant(named_instant(deadline)), to_datetime(deadline.due), number

        for row, successor in self._successes:
            (text, at, number), earlier = about(deadline_of(row)), self._early[row.subject]
            its_id = f"{prefix}/{row.key}/{text}/{earlier + 1}" if earlier else f"{prefix}/{row.key}/{text}"
            dues.append(
                Due(
                    its_id,
                    row.key,
                    at,
                    read(row.payload),
                    row.attempts + 1,
                    self.expected_error or row.last_expected,
                    f"{its_id}/retry-{row.expected_errors}" if row.expected_errors else its_id,
                    number,
                    to_datetime(successor.due) if successor else None,
                    row.group_name,
                )
            )
        return dues if self.handler.batch else dues[0]

    def _zone_of(self, row: WorkRow) -> str:
        return read_terms(row.terms or "").zone

    def _successors(self, rows: Sequence[WorkRow]) -> list[Change]:
        after = partial(following, calendars=self._calendars)
        once = cache(after) if rows[1:] else after  # keys that were started together have one deadline
        return [(row, successor_by(row, once)) for row in rows]

    def placed(self, row: WorkRow) -> WorkRow:
        if row.state == "given_up":
            # if the calendar raises, the row stays due and `_moves` reports the error
            with suppress(Exception):
                successor = successor_of(row, self._calendars)
                return row.changed(at=successor.due if successor else NEVER)
        return row

    def _moves(self, through: int, actual: int) -> list[Change]:
        """Return the changes for rows that must move instead of running.

        The causes are new zone rules, a changed calendar, `missed="latest"`, and firings that were given up.
        """

        @cache
        def moved(deadline: Deadline, through: int) -> Deadline:
            new = corrected(deadline, self._calendars) or deadline
            return latest_missed(new, through, self._calendars) if self.handler.only_latest else new

        moves: list[Change] = [
            *recounted(filter(self._calendars.is_stale, self.rows), self._calendars, actual)
        ]
        for row in () if moves else self.rows:
            if row.state == "given_up":
                successor = successor_of(row, self._calendars)
                if successor and successor.due <= through:
                    self.dropped.append(row)
                    moves.append((row, successor))
                else:
                    moves.append((row, self.placed(row)))
            elif not has_begun(row):
                new = moved(deadline_of(row), min(through, repeats_through(row)))
                if is_past_its_until(new):
                    moves.append((row, successor_of(row, self._calendars)))
                elif new != deadline_of(row):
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
