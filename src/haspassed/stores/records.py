"""What a store holds.

Instants are whole epoch seconds on the subscriber's time line. `began` is the host's time.
"""

from enum import IntEnum
from typing import Literal, NamedTuple

LAST_RUNS_KEPT = 7 * 86400  # seconds
LONGEST_BACKOFF = 3600
TICK = ""  # in place of a key, for the work of a tick handler


class Progress(NamedTuple):
    simulated: bool
    reached: int | None  # the latest instant heard


class Turn(NamedTuple):
    """What a worker sees once no other is claiming."""

    reached: int | None
    is_older_at_work: bool  # a replica of 0.1 stored that instant
    controls: str | None  # see subscriber/ticks/controls.py


class Wait(IntEnum):
    """What a key that has left the order waits for. The numbers are stored."""

    BACKOFF = 0  # the host's time
    LADDER = 1  # the time it really is, which may be a fake clock's
    GIVEN_UP = 2  # an operator
    PAUSED = 3


class Failure(NamedTuple):
    instant: int
    attempts: int
    error: str
    wait: Wait | None = None  # None after a death that leaves the work in its place
    retry_at: float = 0
    rung: int = 0  # how many expected errors there have been
    last_expected: str | None = None  # the one that used up the ladder, for `then`


class Position(NamedTuple):
    """How far a tick handler has been run."""

    through: int
    offset: int  # its zone's UTC offset at `through`, by the rules of the time
    failure: Failure | None = None


class Sequel(NamedTuple):
    """A key's next firing, if that was changed while this one ran. With no terms there is none."""

    firing: int  # the token that the key had
    terms: str | None
    due: int | None


class Entry(NamedTuple):
    """One key of a countdown or, with no `due`, of a counter."""

    token: int  # new for each firing, so that work on an earlier one cannot commit
    started: int
    due: int | None = None
    terms: str | None = None  # JSON
    payload: str | None = None  # JSON
    group: str | None = None
    failure: Failure | None = None
    paused: int | None = None  # when
    sequel: Sequel | None = None

    @property
    def firing(self) -> int:
        return self.sequel.firing if self.sequel else self.token

    @property
    def place(self) -> tuple[Wait | None, float | None]:
        """The line that it stands in, and where."""
        if self.paused is not None:
            return Wait.PAUSED, 0
        if self.failure is None or self.failure.wait is None:
            return None, self.due
        return self.failure.wait, self.failure.retry_at


Keyed = tuple[str, Entry]
Named = tuple[str, str]  # a countdown's name and a key, or a tick handler's name and TICK

# Work stands aside when it still has its key and holds back nothing else.
Lane = Literal["ordered", "concurrent", "aside"]


class Claim(NamedTuple):
    """A key or a tick in a worker's hands. With no worker, it only remembers deaths."""

    name: str
    key: str
    token: int  # the key's token, or the position, to which the rest applies
    worker: int | None
    lane: Lane
    instant: int
    attempt: int
    began: float
    deaths: int


PENDING, SUCCESSFUL, FAILED, TERMINATED = "pending", "successful", "failed", "terminated"


class RunRecord(NamedTuple):
    name: str
    number: int  # rises by one with each run of this name
    key: str | None  # of a batch, the first
    size: int
    instant: int
    attempt: int
    began: float
    status: str  # one of those, or what an operator did
    duration: float | None = None
    error: str | None = None


class Tally(NamedTuple):
    live: int = 0
    overdue: int = 0
    failing: int = 0
    given_up: int = 0
    paused: int = 0


class Conflict(Exception):
    """A compare-and-set lost: another replica, an operator or the application got there first."""


class Locked(Exception):
    """A worker has waited in vain for a row that another transaction holds."""
