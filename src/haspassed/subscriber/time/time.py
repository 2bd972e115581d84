"""The one place in which a worker on the real clock differs from one on a fake clock."""

import logging

from haspassed import host
from haspassed.events.domain import Envelope
from haspassed.leaps import LEAP, TOLERATED_SKEW
from haspassed.recurrence import FIRST_INSTANT, format_instant
from haspassed.stores.records import WorkRow

log = logging.getLogger("haspassed.subscriber")

# Under a fake clock, a subscriber accepts at most MOST_OF_LONG_CHAINS events at one instant that each end a
# chain of LONG_CHAIN events or more.
LONG_CHAIN = 10
MOST_OF_LONG_CHAINS = 250


class Endless(RuntimeError):
    """Services keep publishing events in reply to each other, so time cannot advance."""


class Time:
    is_simulated: bool
    reached: int | None = None  # the latest instant heard, as the store last showed it
    through = FIRST_INSTANT  # work up to this instant is due

    def now(self) -> float:
        """Return the actual time, as opposed to the instant of some piece of work."""
        raise NotImplementedError

    def see(self, reached: int | None) -> None:
        self.reached, self.through = reached, FIRST_INSTANT if reached is None else reached

    def may_start(self, row: WorkRow, is_busy: bool) -> bool:
        """Return whether a row's time has come. `is_busy` says that other work is running or about to."""
        raise NotImplementedError

    def is_rewound(self, heard: int) -> bool:
        """Return whether `heard` shows that earlier ticks were sent early, and the clock is now corrected."""
        return False

    def check_chain(self, envelope: Envelope) -> None:
        """Raise Endless for an event that keeps time from moving on."""


class RealTime(Time):
    is_simulated = False
    _distrusted: int | None = None

    def now(self) -> float:
        return host.now()

    def see(self, reached: int | None) -> None:
        """Note the store's time. If that is in the future, use the host's time until the next tick."""
        super().see(reached)
        if self.through > host.now() + LEAP and reached != self._distrusted:
            self._distrusted = reached
            log.error(
                "the store has heard a tick of %s, which is in the future: work goes by this host's time",
                format_instant(self.through),
            )
        if reached == self._distrusted:
            self.through = min(self.through, int(host.now()))

    def may_start(self, row: WorkRow, is_busy: bool) -> bool:
        return row.at <= self.through or (
            row.kind == "event" and (row.held_at is None or row.at <= host.now())
        )

    def is_rewound(self, heard: int) -> bool:
        reached, now = self.reached, host.now()
        if reached is None or reached <= max(heard, now + TOLERATED_SKEW):
            return False
        return heard <= now + LEAP and (reached > now + LEAP or heard >= now - LEAP)


class FakeTime(Time):
    is_simulated = True
    _long_chains = FIRST_INSTANT, 0  # an instant, and how many there were at it

    def now(self) -> float:
        return self.through

    def may_start(self, row: WorkRow, is_busy: bool) -> bool:
        """Events wait for concurrent work too, so that a test has one outcome."""
        return row.at <= self.through and not (row.kind == "event" and is_busy)

    def check_chain(self, envelope: Envelope) -> None:
        """Count the events of long chains. Depth alone is not enough: a branching chain stays shallow."""
        if envelope.haspasseddepth < LONG_CHAIN:
            return
        instant, count = self._long_chains
        self._long_chains = self.through, count + 1 if instant == self.through else 1
        if self._long_chains[1] > MOST_OF_LONG_CHAINS:
            raise Endless(
                f"the events of {' and '.join(envelope.services)} answer each other without end, so time "
                f"cannot move on: this {envelope.type!r} ends a chain of {envelope.haspasseddepth} events"
            )
