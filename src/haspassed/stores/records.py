"""What a store holds.

Instants are whole epoch seconds on the subscriber's time line. `began_us` and a backoff are the host's time.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

NEVER = 10**12  # the instant of a row that is not waiting to run
LONGEST_SILENCE = 10  # seconds without a heartbeat, after which a worker's claims do not count as running

# An "extra" is a trigger or a rerun of a tick handler.
Kind = Literal["key", "counter", "tick", "extra", "event"]
State = Literal[
    "waiting",  # for its instant
    "delayed",  # by a Retry, to a later instant
    "postponed",  # by `Later` or `during=`, to a later instant. It holds its subject from `held_at`.
    "deferred",  # until `retry_at_ms`, with no tick. Meanwhile later work of its subject is blocked.
    "paused",
    "given_up",  # its `at` is when its next repeat is due, or NEVER
    "idle",  # a counter, a tick handler with no next tick, or an event with no handler
]
Named = tuple[str, str]  # a handler's name and a key
Ranks = Mapping[str, int]  # by `rank_key`: the work that may run, and its order at one instant


UNHANDLED = "unhandled:"  # begins the name of events that no handler has taken yet
ERASED = 0  # the `firing` of a claim whose key was erased during its run


def new_token() -> int:
    return secrets.randbits(63)


def subject_of(key: str) -> str:
    return f"key:{key}"


def key_in(subject: str) -> str | None:
    """Return the key or event subject that `subject_of` was given, or None for any other kind of subject."""
    return subject[4:] if subject.startswith("key:") else None


def rank_key(kind: str, name: str) -> str:
    return f"{kind} {name}"


class WorkRow(NamedTuple):
    """A key, an event for one handler, or a tick handler's next tick, whose key is empty."""

    name: str
    key: str
    kind: Kind
    subject: str
    token: int  # new with each write, so that a write based on an older read does nothing
    firing: int  # the same through all attempts of one firing
    started: int
    due: int  # the instant in the firing's id
    at: int  # the instant by which it is ordered and run
    state: State
    terms: str | None = None  # JSON: how its next firings are worked out
    payload: str | None = None  # JSON
    group_name: str | None = None
    arrival: int = 0  # events are numbered from 1 as they arrive
    publisher: str | None = None
    fired_at: int | None = None  # by `fire`, or by a resume that found it due
    tried: bool = False  # its handler has been called, so `due` may not move any more
    attempts: int = 0  # how many have failed
    expected_errors: int = 0
    deaths: int = 0  # how many times in a row a worker died while running it
    retry_at_ms: int | None = None
    error: str | None = None
    last_expected: str | None = None  # the error that used up a Retry's delays, for `then`
    state_before_pause: State | None = None
    next_firings: str | None = None  # JSON: the firings that replace its repeats; see keys/firings.py
    delay_ends: int | None = None  # when the Retry's delay that an extra attempt interrupted ends
    extra_errors: int = 0  # how many of `expected_errors` came from extra attempts
    held_at: int | None = None  # its place among its subject's work, if that is not `at`
    calendar: str | None = None  # the calendar that its terms use
    revision: int | None = None  # of that calendar, when the deadline was calculated; 0 if it is declared
    traceparent: str | None = None  # of the span that started the key or published the event

    @property
    def named(self) -> Named:
        return self.name, self.key

    @property
    def place(self) -> int:
        return self.at if self.held_at is None else self.held_at

    def changed(self, **fields: Any) -> "WorkRow":
        return self._replace(token=new_token(), **fields)


Change = tuple[WorkRow, WorkRow | None]  # a row as it was read, and what it becomes


class Progress(NamedTuple):
    """A subscriber's single row of shared state."""

    simulated: bool
    reached: int | None = None  # the latest instant heard
    changes: int = 0  # rises when workers must read the handlers' rows again
    arrivals: int = 0  # the number of the last event that arrived
    sendings: int = 0  # how often events were sent, under a fake clock
    marker: int = 0  # the last flush marker that came through the event queue
    boot: str = ""  # what local:// believed of its host's time: see LeapGuard
    moved_to: str = ""  # the store that `copy` has moved the subscriber to, without its password
    peers: str = ""  # JSON: how far its publishers have got; see progress/stored.py
    own: str = ""  # JSON: what it has reported of its own progress


class HandlerRow(NamedTuple):
    paused_at: int | None
    schedules: str  # JSON
    holders: str  # JSON


class CalendarRow(NamedTuple):
    name: str
    revision: int  # a hash of the definition
    definition: str  # JSON: see deadlines/stored.py


class Want(NamedTuple):
    """How many of one handler's first rows a worker wants to see."""

    name: str
    kind: Kind
    rank: int
    wanted: int
    ordered: bool


class Look(NamedTuple):
    """What a worker reads in one step: the next rows, and a summary of the subscriber's state."""

    reached: int | None
    changes: int
    order_is_taken: bool  # some worker is running ordered work
    is_busy: bool  # some worker is running anything that is not stuck
    has_blocked: bool
    next_retry_ms: int | None
    unsent_from: int | None  # the earliest time among the outbox's first events that are not kept
    has_kept: bool
    has_calendars: bool  # whether there are stored calendars
    peers: str  # as in Progress
    own: str
    rows: list[tuple[WorkRow, bool]]  # in order, each with whether its subject has earlier work


class Earliest(NamedTuple):
    """The first instant of some of a handler's unfinished work."""

    name: str
    at: int
    is_in_order: bool  # or else it has failed, is blocked, or has been postponed
    publisher: str | None  # set for events that are not in order


class Blocked(NamedTuple):
    name: str
    key: str
    kind: Kind
    subject: str
    by_name: str | None  # None if nothing holds it back any more
    by_key: str | None


class Range(NamedTuple):
    """One name's rows in one state: those after an instant and a key, and before another instant."""

    name: str
    state: State
    after: int = -NEVER * 1000
    after_key: str = ""
    before: int = NEVER * 1000


class Claim(NamedTuple):
    """A worker's right to run one subject's work."""

    subject: str
    name: str
    key: str
    firing: int
    worker: int
    number: int  # of the run, which the keys of a batch share
    ordered: bool  # a subscriber has one such claim at most
    stuck: bool  # it waits for a lock or a hung thread, and holds back only its subject
    due: int
    attempt: int
    began_us: int


PENDING, SUCCESSFUL, FAILED, TERMINATED = "pending", "successful", "failed", "terminated"
GIVEN_UP = "given up"  # work ended with no success: a Retry's `then` ran, or the next repeat fell due
HOOK_FAILED = "hook failed"  # after its run had committed


class HistoryRow(NamedTuple):
    """One attempt at one row of work.

    Any other entry, such as an operator's change, has an `attempt` of 0.
    """

    name: str
    key: str | None  # a countdown's key or an event's subject
    subject: str | None
    group_name: str | None
    due: int
    attempt: int
    size: int  # of the batch, or of the change
    status: str  # one of those above, or what an operator did
    began_us: int
    ended: int  # on the subscriber's time line. The history is sorted by this, and then by `id`.
    duration_us: int | None = None
    error: str | None = None
    early: bool = False  # a success of a key that was fired ahead of its instant
    work_id: str | None = None  # the id that the handler was given
    of_an_event: bool = False
    changed_by: str | None = None  # the operator
    id: int = 0  # the store numbers the rows


HistoryPlace = tuple[int, int]  # a row's `ended` and `id`


class HistoryQuery(NamedTuple):
    """Selects the history rows between `after` and `before` that match every filter that is set."""

    names: Sequence[str] | None = None
    key: str | None = None
    group: str | None = None
    status: str | None = None
    after: HistoryPlace = (-NEVER, 0)
    before: HistoryPlace = (NEVER, 0)
    newest_first: bool = False


class OutboxRow(NamedTuple):
    """An event to send. If it is not delivered, it is "kept" in a queue with the others of its type."""

    event_id: str
    body: str
    published_at: int
    kept_as: str = ""  # its type, while it is kept
    kept_since: int | None = None
    attempts: int = 0
    error: str | None = None  # why it was not delivered
    subject: str | None = None
    id: int = 0  # the store numbers the rows


class Conflict(Exception):
    """A compare-and-set lost: another replica, an operator or the application got there first."""


class Locked(Exception):
    """A worker timed out waiting for a row that another transaction has locked."""
