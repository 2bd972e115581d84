"""`rate=`: spacing a handler's runs across all replicas.

The store holds the time at which the next run may start. A worker advances that time for the runs that it is
about to claim, which reserves a slot for each. Slots are slightly further apart than the rate requires, so a
run may start slightly late. A run that is later than that does not start, and is claimed again.
"""

import re
from time import monotonic
from typing import NamedTuple

from haspassed import host
from haspassed.stores.store import Transaction

FASTEST = 1_000_000
LATE_BY = 0.05  # of the period
# A run is claimed while it waits for its slot, so slots are taken only just ahead.
ASK_AHEAD, TAKE_AHEAD = 0.08, 0.16
MOST_SLACK = 10

_PERIODS = {"s(ec(ond)?)?": 1, "m(in(ute)?)?": 60, "h(r|our)?": 3600}


class Rate(NamedTuple):
    runs: int
    period: int


def read_rate(rate: str) -> Rate:
    for unit, period in _PERIODS.items() if isinstance(rate, str) else ():
        found = re.fullmatch(rf"\s*(\d{{1,7}})\s*(?:/|per)\s*{unit}\s*", rate, re.IGNORECASE)
        if found and 1 <= int(found[1]) <= FASTEST:
            return Rate(int(found[1]), period)
    raise ValueError(
        f"rate={rate!r:.40} must be 1 to {FASTEST:,} runs and a period: write it as '25/s', '25/m' or '25/h'"
    )


class Pace:
    """Reserves start times for one handler with a rate, on behalf of one worker."""

    def __init__(self, name: str, rate: Rate) -> None:
        self.ask_at = 0.0  # no slot is available before this time
        self.late_by = rate.period * LATE_BY
        self.slack = 0.0  # extra lateness allowed because recent runs were late; it delays later slots
        self._name = name
        self._taken_to = 0
        self._gap = (rate.period + self.late_by) / rate.runs

    def take(self, tx: Transaction, wanted: int) -> list["Slot"]:
        before = monotonic()
        stored, now_us = tx.next_start(self._name)
        now_us, after = now_us or int(host.now() * 1e6), monotonic()
        first = max(0, (stored - now_us) / 1e6)
        if first > TAKE_AHEAD + self._gap + MOST_SLACK:  # the rate was lower, or a clock has been set back
            tx.move_next_start(self._name, stored, now_us + int(self._gap * 1e6))
            return []
        count = max(0, min(wanted, int((TAKE_AHEAD - first) // self._gap) + 1))
        end = first + (count * self._gap + self.slack if count else 0)
        if count and not tx.move_next_start(self._name, stored, now_us + int(end * 1e6) + 1):
            return []
        self.ask_at, self._taken_to = after + end - ASK_AHEAD, now_us + int(end * 1e6) + 1
        waits = (first + number * self._gap for number in range(count))
        slots = [
            Slot(self, self.slack, after + wait, before + wait + self.late_by + self.slack) for wait in waits
        ]
        self.slack *= 0.8 if count else 1
        return slots

    def give_back(self, tx: Transaction, count: int) -> None:
        """Release the last `count` slots just reserved, unless another replica has reserved later ones."""
        if count and tx.move_next_start(
            self._name, self._taken_to, self._taken_to - int(count * self._gap * 1e6)
        ):
            self.ask_at -= count * self._gap


class Slot(NamedTuple):
    """The window in which one run may start, in `monotonic` time."""

    pace: Pace
    slack: float
    opens: float
    closes: float

    def is_missed(self) -> bool:
        """Return whether the window has closed, and if so allow more slack.

        Call this just before the handler.
        """
        if is_missed := monotonic() > self.closes:
            self.pace.slack = min(MOST_SLACK, max(self.pace.slack, 2 * self.slack + self.pace.late_by / 2))
        return is_missed
