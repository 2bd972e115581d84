"""One piece of work: what its handler is given, and what success and failure write."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from haspassed.events.series import Period
from haspassed.recurrence import format_instant, has_fixed_times, same_reading, to_datetime
from haspassed.stores.records import Change, Entry, Failure, Keyed, Move, Position, Start, Take
from haspassed.subscriber.handlers import CountdownHandler, TickHandler
from haspassed.subscriber.terms import following, new_token


@dataclass(frozen=True, slots=True)
class Due:
    """A countdown has run out."""

    id: str
    """The same on every attempt: an idempotency key."""
    key: str
    at: datetime
    """When it was due, however late it is handled."""
    payload: Any = None
    attempt: int = 1


class Track:
    """A tick handler at its position. As work, it is the next tick that the handler is owed."""

    keys = (None,)

    def __init__(self, subscriber: str, handler: TickHandler, position: Position, simulated: bool) -> None:
        self.handler = handler
        self.failure = position.failure
        self._subscriber = subscriber
        self._simulated = simulated
        self._position = self._moved = position
        series, after = handler.series, position.through
        if position.offset != series.zone.offset(after) and has_fixed_times(series.recurrence):
            # The zone or its rules have changed: go on from the same reading of the wall clock.
            after = same_reading(after, position.offset, series.zone)
        self._periods: Iterator[Period] = islice(
            series.periods(after), handler.every - 1, None, handler.every
        )
        self._period = next(self._periods, None)
        self._following = next(self._periods, None)
        self.due = self._period and self._period[0]

    def pass_over_missed(self, reached: int) -> None:
        while self._following and self._following[0] <= reached:
            self._step()

    def argument(self) -> Any:
        assert self._period
        return self.handler.series.tick(self._period, self._simulated)

    def done(self) -> list[Change]:
        assert self.due is not None
        self._moved = self.handler.position_at(self.due)
        return [Move(self._subscriber, self.handler.name, self._position, self._moved)]

    def failed(self, failure: Failure) -> list[Change]:
        return [
            Move(
                self._subscriber, self.handler.name, self._position, self._position._replace(failure=failure)
            )
        ]

    def committed(self) -> None:
        self._position, self.failure = self._moved, None
        self._step()

    def _step(self) -> None:
        self._period, self._following = self._following, next(self._periods, None)
        self.due = self._period and self._period[0]


class Firing:
    """One key of a countdown, or a batch of keys that are due at one instant.

    In a streak, `earlier` keys have been handled and commit with this one, and `later` ones are next in line.
    """

    def __init__(
        self,
        subscriber: str,
        handler: CountdownHandler,
        entries: Sequence[Keyed],
        *,
        earlier: Sequence[Keyed] = (),
        later: Sequence[Keyed] = (),
    ) -> None:
        self.subscriber = subscriber
        self.handler = handler
        self.entries = entries
        self.earlier = earlier
        self.later = later
        self.keys = [key for key, _ in entries]
        self.due = entries[0][1].due
        self.failure = entries[0][1].failure

    def argument(self) -> Any:
        assert self.due is not None
        at, attempt = to_datetime(self.due), attempt_after(self.failure)
        prefix, suffix = f"{self.subscriber}/{self.handler.name}", format_instant(self.due)
        dues = [
            Due(f"{prefix}/{key}/{suffix}", key, at, entry.payload and json.loads(entry.payload), attempt)
            for key, entry in self.entries
        ]
        return dues if self.handler.batch else dues[0]

    def next_in_streak(self) -> "Firing":
        earlier = [*self.earlier, *self.entries]
        return Firing(self.subscriber, self.handler, self.later[:1], earlier=earlier, later=self.later[1:])

    def done(self) -> list[Change]:
        return self.replaced(following)

    def failed(self, failure: Failure) -> list[Change]:
        return self.replaced(lambda entry: entry._replace(token=new_token(), failure=failure))

    def replaced(self, successor: Callable[[Entry], Entry | None]) -> list[Change]:
        """Take the entries, and put back their successors."""
        take = Take(self.subscriber, self.handler.name, [*self.earlier, *self.entries])
        return [take, *self._starts(self.earlier, following), *self._starts(self.entries, successor)]

    def _starts(self, entries: Sequence[Keyed], successor: Callable[[Entry], Entry | None]) -> list[Start]:
        """Keys that were started together stay together."""
        alike: defaultdict[Entry, list[str]] = defaultdict(list)
        for key, entry in entries:
            alike[entry].append(key)
        afters = ((keys, successor(entry)) for entry, keys in alike.items())
        return [Start(self.subscriber, self.handler.name, keys, after) for keys, after in afters if after]


Work = Track | Firing


def attempt_after(failure: Failure | None) -> int:
    return failure.attempts + 1 if failure else 1
