"""Events as pieces of work: one for a handler, or some of the outbox to be sent."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from haspassed.events.domain import Envelope, decode_event
from haspassed.recurrence import to_datetime
from haspassed.stores.records import Keyed
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import CountdownHandler, EventHandler
from haspassed.subscriber.work import KeyWork, Verdict

# Under a fake clock, a subscriber takes so many events at one instant that each come of so long a chain.
LONG_CHAIN = 10
MOST_OF_LONG_CHAINS = 250


class Endless(RuntimeError):
    """Services answer each other without end."""


class Chains:
    """Depth alone would not do: where each event makes two, the chain grows wide and hardly longer."""

    def __init__(self) -> None:
        self._instant = 0
        self._count = 0

    def check(self, envelope: Envelope, instant: int) -> None:
        if envelope.haspasseddepth >= LONG_CHAIN:
            self._count = self._count + 1 if instant == self._instant else 1
            self._instant = instant
            if self._count > MOST_OF_LONG_CHAINS:
                raise Endless(
                    f"the events of {' and '.join(envelope.services)} answer each other without end, so time "
                    f"cannot move on: this {envelope.type!r} comes of a chain of {envelope.haspasseddepth}"
                )


class _Rows(KeyWork):
    """Keys with no deadline: they are done once, and their instant is when they were started."""

    def __init__(self, handler: CountdownHandler, keyed: Sequence[Keyed]) -> None:
        super().__init__(handler, keyed, {})
        self.instant = self.now = keyed[0][1].started
        self.counts_from_actual = True  # the event's time is another host's

    @cached_property
    def successors(self) -> list[Keyed]:
        return []

    @cached_property
    def moved(self) -> list[Keyed]:
        return []

    def fail(self, tx: Transaction, verdict: Verdict) -> None:
        live = self.unchanged(tx)
        failed = [(key, each._replace(failure=verdict(each.failure, each.started))) for key, each in live]
        tx.put(self.handler.name, failed)


class EventWork(_Rows):
    def __init__(
        self, handler: EventHandler, keyed: Sequence[Keyed], check: Callable[[Envelope], None] | None = None
    ) -> None:
        super().__init__(handler, keyed)
        self._event_handler = handler
        self._check = check

    @cached_property
    def envelope(self) -> Envelope:
        return decode_event((self.keyed[0][1].payload or "").encode())

    def only(self, keyed: Sequence[Keyed]) -> "EventWork":
        return EventWork(self._event_handler, keyed, self._check)

    def argument(self, subscriber: str, simulated: bool) -> Any:
        if self._check:
            self._check(self.envelope)
        event, model = self.envelope.event(to_datetime(self.instant)), self._event_handler.data
        return event if model is None else replace(event, data=model.validate_json(json.dumps(event.data)))


class Outgoing(_Rows):
    def only(self, keyed: Sequence[Keyed]) -> "Outgoing":
        return Outgoing(self.handler, keyed)
