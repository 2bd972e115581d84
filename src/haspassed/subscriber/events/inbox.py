"""Taking events into a subscriber's store, from wherever they come."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from time import monotonic

from haspassed import host
from haspassed.events.domain import Envelope
from haspassed.events.encoding import BadMessage
from haspassed.masking import printable
from haspassed.recurrence import format_instant
from haspassed.subscriber.events import rows
from haspassed.subscriber.events.rows import Arrival
from haspassed.subscriber.worker import Worker

log = logging.getLogger("haspassed.subscriber")

LONGEST_OVERTAKING = 10  # seconds


class EventInbox:
    def __init__(self, worker: Worker, dropped: Counter[str]) -> None:
        self.worker = worker
        self._dropped = dropped
        self._unhandled: set[str] = set()

    @property
    def types(self) -> set[str]:
        return {handler.type for handler in self.worker.declared.handlers.events}

    @property
    def now(self) -> int:
        reached = self.worker.reached
        return reached if self.worker.simulated and reached is not None else int(host.now())

    async def _wait_for_the_clock(self, instant: int) -> None:
        """An event can overtake a fake clock's word of its instant. One from further ahead moves no time."""
        worker, deadline = self.worker, monotonic() + LONGEST_OVERTAKING
        while worker.reached is None or worker.reached < instant:
            if monotonic() > deadline:
                log.warning(
                    "an event of %s is ahead of the clock, and is handled now", format_instant(instant)
                )
                return
            await asyncio.sleep(0.002)

    async def take(self, bodies: Sequence[bytes]) -> None:
        """Once this returns, the messages may be lost. It is safe to take one twice."""
        worker, name = self.worker, self.worker.declared.subscriber
        arrivals = [Arrival.of(body, simulated=worker.simulated) for body in bodies]
        events = [each for _, each in arrivals if isinstance(each, Envelope)]
        times = [int(each.time.timestamp()) for each in events if each.haspassedsimulated and each.time]
        if times:
            await self._wait_for_the_clock(max(times))
        await worker.link.once(partial(rows.receive, worker.declared.handlers, arrivals, self.now))
        worker.wake()
        for _, error in arrivals:
            if isinstance(error, BadMessage):
                self._dropped[reason := f"{error.reason} event"] += 1
                if (count := self._dropped[reason]).bit_count() == 1:  # a flood is logged ever more rarely
                    log.warning("%s set aside one %s; that makes %d", name, printable(str(error)), count)
        for event_type in {each.type for each in events} - self.types - self._unhandled:
            self._unhandled.add(event_type)
            log.warning(
                "%s has no handler for event %r, and keeps it for a replica that has. If none is to come, "
                "remove the binding from its queue",
                name,
                event_type,
            )
