"""What a store holds, and the changes that can be made to it.

Instants are whole epoch seconds on the subscriber's time line. `retry_at` and `began` are the host's time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

KEPT_RUNS = 100


class Progress(NamedTuple):
    simulated: bool
    reached: int | None  # the latest instant heard


class Failure(NamedTuple):
    instant: int
    attempts: int
    retry_at: float
    error: str


class Position(NamedTuple):
    """How far a tick handler has been run."""

    through: int
    offset: int  # its zone's UTC offset at `through`, by the rules of the time
    failure: Failure | None = None


class Entry(NamedTuple):
    """One key of a countdown or, with no `due`, of a counter."""

    token: int  # new at every write, so that work on an older entry cannot commit
    started: int
    due: int | None = None
    terms: str | None = None  # JSON
    payload: str | None = None  # JSON
    group: str | None = None
    failure: Failure | None = None


Keyed = tuple[str, Entry]


class RunRecord(NamedTuple):
    name: str
    number: int  # rises by one with each run of this name
    key: str | None  # of a batch, the first
    size: int
    instant: int
    attempt: int
    began: float
    status: str  # pending, successful, failed or terminated
    duration: float | None = None
    error: str | None = None


class Tally(NamedTuple):
    live: int
    overdue: int
    failing: int


class Conflict(Exception):
    """A compare-and-set lost: another replica, an operator or the application got there first."""


@dataclass(slots=True)
class Follow:
    """Record which kind of clock is followed, unless one is recorded."""

    subscriber: str
    simulated: bool


@dataclass(slots=True)
class Reach:
    """Raise the latest instant heard."""

    subscriber: str
    instant: int


@dataclass(slots=True)
class Move:
    """Compare-and-set a position. With no `old`, add it unless there is one."""

    subscriber: str
    name: str
    old: Position | None
    new: Position


@dataclass(slots=True)
class Take:
    """Remove entries, which must all still be as they were read."""

    subscriber: str
    name: str
    entries: Sequence[Keyed]


@dataclass(slots=True)
class Start:
    """Give distinct keys the same entry."""

    subscriber: str
    name: str
    keys: Sequence[str]
    entry: Entry
    replace: bool = True


@dataclass(slots=True)
class Cancel:
    """Remove one key, or else one group."""

    subscriber: str
    name: str
    key: str | None = None
    group: str | None = None


@dataclass(slots=True)
class Retry:
    """End the backoff of a name's failed work, or of one key's."""

    subscriber: str
    name: str
    key: str | None = None


@dataclass(slots=True)
class Record:
    """Add or overwrite runs, and forget all but the latest KEPT_RUNS of their names."""

    subscriber: str
    runs: Sequence[RunRecord]


@dataclass(slots=True)
class TakeOver:
    """Roll back the transaction of a replica that froze at its work, where the database can."""

    subscriber: str


Change = Follow | Reach | Move | Take | Start | Cancel | Retry | Record | TakeOver
